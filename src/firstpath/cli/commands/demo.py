"""`firstpath demo`."""

from pathlib import Path
from typing import Annotated

import typer

from firstpath.cli import options

_SCENARIO = "office"


def command(
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="DIR", help="For the tables and the report.")
    ] = Path("firstpath-demo"),
    seed: options.Seed = 0,
    live: Annotated[
        bool, typer.Option("--live", help="Show a warehouse on the live map instead, until Ctrl-C.")
    ] = False,
    port: Annotated[int | None, typer.Option("--port", min=0, max=65535, help="Of the live map; 0 picks one.")] = None,
) -> None:
    """Simulate an office, locate its tag, and compare with plain least squares."""
    if live:
        from tempfile import TemporaryDirectory

        from firstpath.cli.commands.serve import command as serve

        listen = None if port is None else f"127.0.0.1:{port}"
        with TemporaryDirectory(prefix="firstpath-") as folder:
            serve([f"scenario:warehouse?seed={seed}"], loop=True, listen=listen, history=Path(folder, "history.db"))
        return

    from firstpath.cli.console import say
    from firstpath.cli.simulated import TABLES, simulated_folder, write_tables
    from firstpath.evaluate.metrics import evaluate
    from firstpath.evaluate.report import write_report
    from firstpath.formats.write import write_fixes
    from firstpath.pipeline.locate import locate
    from firstpath.simulate.run import simulate
    from firstpath.simulate.scenario import load_scenario

    scenario = load_scenario(_SCENARIO)
    height = scenario.tags[0].height
    with simulated_folder(output, (*TABLES, "fixes.csv", "report.html"), scenario, seed) as (*tables, fixes, report):
        say("Simulating and locating.")
        office = simulate(scenario, seed)
        write_tables(tables, [office], scenario.duration)
        plain = locate(office.ranges, office.site, height=height, method="ls").fixes
        ours = locate(office.ranges, office.site, height=height).fixes
        write_fixes(fixes, ours)
        note = f"The data are simulated, with seed {seed}. {scenario.description}"
        scores = {
            "least squares": evaluate(plain, office.truth),
            "firstpath": write_report(report, ours, office.truth, office.ranges, office.site, office.walls, note),
        }

    print(note)
    print(f"{len(office.ranges):,} ranges to {len(office.site.anchors)} anchors.\n")
    print(f"{'Horizontal error, m':20}{'mean':>8}{'95%':>8}{'max':>8}")
    for name, score in scores.items():
        if errors := score.overall.horizontal:
            print(f"{name:20}{errors.mean:8.3f}{errors.p95:8.3f}{errors.max:8.3f}")
    print(f"\nReport: {output / 'report.html'}")
