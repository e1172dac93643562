"""`firstpath reproduce`."""

from dataclasses import replace
from pathlib import Path
from typing import Annotated, Literal

import typer

from firstpath.cli.options import Cluster, Seed, Workers

_DATA = (
    "cir-lstm: a ranges table or eWINE file, or a folder of them, in place of the simulated offices."
    " trajectory-lstm: a real run to train on, as well as the simulation. Repeat for several."
)


def command(
    study: Annotated[Literal["trajectory-lstm", "cir-lstm"], typer.Argument(help="The paper.")],
    output: Annotated[Path, typer.Option("--output", "-o", help="Folder for the results. Run again to resume.")],
    quick: Annotated[bool, typer.Option("--quick", help="Run every part at a small size, with no verdicts.")] = False,
    data: Annotated[list[Path] | None, typer.Option("--data", help=_DATA)] = None,
    test: Annotated[
        list[Path] | None, typer.Option("--test", help="trajectory-lstm: the run to score, one for each --data.")
    ] = None,
    sweep_epochs: Annotated[int | None, typer.Option(min=1, help="trajectory-lstm: epochs in the sweeps.")] = None,
    seeds: Annotated[
        int | None, typer.Option(min=1, help="cir-lstm: how many seeds to run, from --seed on; 3 if simulated, else 1.")
    ] = None,
    seed: Seed = 0,
    workers: Workers = None,
    cluster: Cluster = None,
) -> None:
    """Run a published study and report its claims beside our results."""
    from firstpath.cli.console import say
    from firstpath.core.errors import FirstpathError, require_extra

    data, test = data or [], test or []
    if study == "cir-lstm" and test:
        raise FirstpathError("cir-lstm splits its --data itself: leave out --test")
    if study == "cir-lstm" and sweep_epochs:
        raise FirstpathError("cir-lstm has no sweeps: leave out --sweep-epochs")
    if study == "trajectory-lstm" and seeds:
        raise FirstpathError("trajectory-lstm runs one seed: leave out --seeds")
    if study == "trajectory-lstm" and len(data) != len(test):
        raise FirstpathError("give one --test run for each --data run")
    if any(training.samefile(scored) for training, scored in zip(data, test, strict=False)):
        raise FirstpathError("--test must be another run than its --data")
    require_extra("train")
    from firstpath.papers.jobs import Workshop

    workshop = Workshop(output, workers, cluster, say)
    workshop.refuse_foreign_results(study)
    if study == "cir-lstm":
        from firstpath.papers.cir import study as cir

        extent = cir.QUICK if quick else cir.FULL
        results = cir.run_study(workshop, seed, replace(extent, seeds=seeds or (1 if data else extent.seeds)), data)
    else:
        from firstpath.papers.trajectory import study as trajectory

        size = trajectory.QUICK if quick else trajectory.FULL
        size = replace(size, sweep_epochs=sweep_epochs or size.sweep_epochs)
        results = trajectory.run_study(workshop, seed, size, list(zip(data, test, strict=True)))
    held = sum(claim["holds"] for claim in results["claims"])
    verdict = (
        "a quick run, too small to judge the paper" if quick else f"{held} of {len(results['claims'])} claims hold"
    )
    say(f"Wrote {output / 'report.html'} and results.json: {verdict}.")
