"""What the paper reports, and whether our results agree."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from firstpath.papers.claims import Claim, falling, listed, ordering

PUBLISHED: dict[str, Any] = {
    "error": {"lstm": 0.07},  # m; its other errors are only drawn, in figures 16 and 17
    "training_seconds": {"bp": 740, "elm": 520, "lstm": 1080, "rnn": 900},
    "test_seconds": {"bp": 0.287, "elm": 0.215, "lstm": 0.795, "rnn": 0.321},
}
_CONVENTIONAL = ("fingerprint", "llse", "mle", "centroid")
_RIVALS = ("rnn", "elm", "bp", *_CONVENTIONAL)


def check_claims(results: Mapping[str, Any]) -> list[Claim]:
    """The headline, then the comparisons of methods, then the numbers of anchors and the sweeps."""
    methods, epochs = results["methods"], results["size"]["sweep_epochs"]
    errors = {name: figures["error"] for name, figures in methods.items()}
    seconds = {name: methods[name]["cpu_seconds"] for name in ("elm", "bp", "rnn", "lstm")}
    headline = {name: errors[name] for name in ("lstm", "lstm, trilaterated labels")}
    return [
        Claim("The LSTM's mean error is 7 cm or less", errors["lstm"] <= PUBLISHED["error"]["lstm"], listed(headline)),
        ordering("The LSTM beats every rival, with 3 anchors", errors, ["lstm"], _RIVALS),
        ordering("The RNN beats ELM and BP", errors, ["rnn"], ["elm", "bp"]),
        ordering("ELM beats BP", errors, ["elm"], ["bp"]),
        ordering("Fingerprinting is the best conventional method", errors, _CONVENTIONAL[:1], _CONVENTIONAL[1:]),
        ordering("LLSE beats MLE", errors, ["llse"], ["mle"]),
        ordering("The weighted centroid is the worst", errors, _CONVENTIONAL[:3], ["centroid"]),
        Claim(
            "Training time rises from ELM to BP, RNN and LSTM",
            list(seconds.values()) == sorted(seconds.values()),
            ", ".join(f"{name}: {value:.3g} s" for name, value in seconds.items()),
        ),
        *_anchor_claims(results["anchors"]),
        *(replace(claim, claim=f"{claim.claim} (after {epochs} epochs)") for claim in _sweep_claims(results)),
    ]


def _anchor_claims(errors: Mapping[str, Mapping[str, float]]) -> list[Claim]:
    by_count = {count: {name: row[count] for name, row in errors.items()} for count in ("4", "5")}
    return [
        *(ordering(f"The LSTM is best with {n} anchors", row, ["lstm"], _RIVALS) for n, row in by_count.items()),
        falling("The LSTM's error falls from 3 to 5 anchors", errors["lstm"]),
    ]


def _sweep_claims(results: Mapping[str, Any]) -> list[Claim]:
    sweep = {name: {value: run["error"] for value, run in runs.items()} for name, runs in results["sweeps"].items()}
    return [
        ordering("The best learning rate is 0.0001", sweep["learning rate"], ["0.0001"]),
        ordering("Nadam is the best optimiser", sweep["optimiser"], ["nadam"]),
        ordering(
            "SGD and Adadelta are the worst",
            sweep["optimiser"],
            ["nadam", "adam", "adamax", "adagrad", "rmsprop"],
        ),
        ordering("MSE and MSLE beat MAE", sweep["loss"], ["mse", "msle"]),
        ordering("A batch of 5 is best", sweep["batch size"], ["5"]),
        ordering("256 hidden nodes are best", sweep["hidden nodes"], ["256"]),
        falling("More time steps give less error", sweep["time steps"]),
        ordering("Two layers beat one, three and four", sweep["layers"], ["2"]),
    ]
