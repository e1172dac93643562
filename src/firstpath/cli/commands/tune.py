"""`firstpath tune`."""

from pathlib import Path
from typing import Annotated

import typer

from firstpath.cli import options


@options.reads
def command(
    logs: Annotated[list[Path], typer.Argument(metavar="RANGES...", help="Ranges tables or device logs.")],
    output: Annotated[Path, typer.Option("-o", "--output", help="Where to save the best model.")],
    architecture: Annotated[str, typer.Option(metavar="NAME", help="As for `train`.")] = "geometric-lstm",
    anchors: options.Anchors = None,
    site: options.SiteFile = None,
    truth: options.Truth = None,
    height: options.Heights = None,
    side: options.Side = None,
    trials: Annotated[int, typer.Option(min=1, help="Trials in all, counting those of earlier runs.")] = 30,
    epochs: Annotated[int | None, typer.Option(min=1, help="Epochs a trial [the architecture's own].")] = None,
    study: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Keeps the trials, so that a search resumes [OUTPUT.study].")
    ] = None,
    seed: options.Seed = 0,
    workers: options.Workers = None,
    cluster: options.Cluster = None,
    *,
    reading: options.Reading,
) -> None:
    """Search a network's hyperparameters on your own data, and save the best model."""
    from firstpath.cli.console import say, say_skipped
    from firstpath.core.errors import require_extra
    from firstpath.core.files import check_output
    from firstpath.papers.architectures.recipes import recipe_named

    recipe_named(architecture)
    setup = reading.setup(site, anchors, height=height, side=side)
    named = [path for path in setup.inputs if str(path) != setup.model]  # the site's model may be replaced
    check_output(output, [*logs, *(truth or []), anchors, *named])
    require_extra("train")
    from firstpath.papers.architectures.tuning import tune_architecture

    data = reading.runs(logs, truth, setup)
    say_skipped(data.skipped)
    trained = tune_architecture(
        architecture,
        data,
        study or Path(f"{output}.study"),
        trials=trials,
        epochs=epochs,
        seed=seed,
        workers=workers,
        cluster=cluster,
        announce=say,
    )
    trained.model.to_file().write(output)
    say(f"{trained}\nWrote {output}")
