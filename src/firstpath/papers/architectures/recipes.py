"""The architectures on offer, each with its default hyperparameters. This module does not import PyTorch."""

from dataclasses import dataclass, replace

from firstpath.core.errors import FirstpathError


@dataclass(frozen=True)
class Recipe:
    """A network's shape and how it is trained."""

    architecture: str
    widths: tuple[int, ...] = ()  # of the hidden layers
    steps: int = 1  # rounds or packets in a window
    dropout: float = 0.0
    spread: float = 1.0  # the deviation that ranges and positions are scaled to, or the size given to a 0.2 m error
    epochs: int = 100
    batch: int = 5
    optimiser: str = "nadam"
    learning_rate: float = 1e-4
    schedule: str = "constant"  # or "step" (times 0.8 every 50 epochs), or "cosine"
    loss: str = "mse"
    epoch_windows: int | None = None  # an epoch draws at most this many windows, so long recordings cost no more
    judge: str = "held-out"  # whose least error chooses the epoch to keep; "training" where the held-out data is a test
    patience: int | None = None  # stop after this many epochs with no gain
    ridge: float = 1e-8  # ELM: penalty on the output weights, per example
    pitch: float = 0.1  # fingerprinting: m between the map's cells
    neighbours: int = 4  # fingerprinting: cells averaged


_LSTM = Recipe("lstm", widths=(256, 256), steps=30, dropout=0.2, spread=4.0, epoch_windows=1907)
_CIR = Recipe(
    "cir-lstm",
    widths=(64, 48, 32, 24),
    dropout=0.25,
    epochs=200,
    batch=64,
    optimiser="adam",
    learning_rate=2e-3,
    schedule="step",
    loss="log-cosh",
    epoch_windows=20_000,
)

POSITION_RECIPES = {
    recipe.architecture: recipe
    for recipe in (
        _LSTM,
        replace(_LSTM, architecture="rnn"),
        replace(_LSTM, architecture="cnn-lstm", widths=(64, 256)),
        replace(_LSTM, architecture="bp", steps=1, dropout=0.0),
        Recipe("elm", widths=(256,)),
        Recipe("fingerprint"),
        Recipe(
            "geometric-lstm",
            widths=(32,),
            dropout=0.3,
            steps=30,
            epochs=30,
            batch=64,
            optimiser="adam",
            learning_rate=5e-3,
            schedule="cosine",
            loss="distance",
            epoch_windows=8192,
        ),
    )
}
RANGE_RECIPES = {
    recipe.architecture: recipe
    for recipe in (
        _CIR,
        replace(_CIR, architecture="cir-lstm-packets", steps=5),
        replace(_CIR, architecture="cir-range-lstm", steps=5),
        # Errors in metres, so it learns their mean. The median is often near 0, which WLS takes for a perfect range.
        replace(_CIR, architecture="diagnostics-lstm", spread=0.2),
    )
}
RECIPES = POSITION_RECIPES | RANGE_RECIPES


def recipe_named(name: str, epochs: int | None = None) -> Recipe:
    """An architecture's default recipe, perhaps with another number of epochs."""
    if name.lower() not in RECIPES:
        raise FirstpathError(f"there is no architecture '{name}': choose from {', '.join(RECIPES)}")
    if epochs is not None and epochs < 1:
        raise FirstpathError("training takes at least one epoch")
    recipe = RECIPES[name.lower()]
    return replace(recipe, epochs=epochs or recipe.epochs)
