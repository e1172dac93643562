"""`firstpath simulate`."""

from pathlib import Path
from typing import Annotated

import typer

from firstpath.cli import options


def command(
    scenario: Annotated[
        str,
        typer.Argument(
            metavar="SCENARIO",
            help="A TOML file; hall, office, warehouse, factory, floors or robots; or random[:KIND].",
        ),
    ],
    output: Annotated[
        Path, typer.Option("-o", "--output", metavar="DIR", help="For the anchors, the measurements and the truth.")
    ],
    seed: options.Seed = 0,
    duration: Annotated[
        float | None, typer.Option("--duration", metavar="S", help="Instead of the scenario's.")
    ] = None,
    cir: Annotated[bool, typer.Option("--cir/--no-cir", help="Keep each range's CIR; the ranges are the same.")] = True,
    workers: options.Workers = None,
    cluster: options.Cluster = None,
) -> None:
    """Simulate a site's ranges, TDoA and sensors, with the truth."""
    from contextlib import closing

    import numpy as np

    from firstpath.cli.console import progress_bar, say
    from firstpath.cli.simulated import RECORD, SITE_FILE, file_names, simulated_folder, write_site_file, write_tables
    from firstpath.core.errors import FirstpathError
    from firstpath.core.files import refuse_overwrite
    from firstpath.simulate.random_sites import random_scenario
    from firstpath.simulate.run import simulate_blocks
    from firstpath.simulate.scenario import load_scenario

    word, _, kind = scenario.lower().partition(":")
    drawn = word == "random" and not Path(scenario).is_file()
    source = random_scenario(np.random.default_rng(seed), kind=kind or None) if drawn else scenario
    plan = load_scenario(source, **({} if duration is None else {"duration": duration}))
    names = file_names(plan)
    for name in (*names, RECORD):
        refuse_overwrite(output / name, [scenario])

    with (
        simulated_folder(output, names, plan, seed) as paths,
        progress_bar("Simulating") as progress,
        closing(simulate_blocks(plan, seed, cir=cir, workers=workers, cluster=cluster)) as blocks,
    ):
        count = write_tables(paths, blocks, plan.duration, progress)
        if not count:
            raise FirstpathError(
                "no range was heard: check radio.power, radio.dropouts and that positions are in metres"
            )
        if SITE_FILE in names:
            write_site_file(paths[names.index(SITE_FILE)], plan)
    devices = f"tags: {sum(tag.count for tag in plan.tags)}, anchors: {len(plan.anchors)}"
    kinds = sorted({"ranges" if mode == "ranging" else "differences" for mode in plan.modes()}, reverse=True)
    say(f"{count:,} simulated {' and '.join(kinds)} over {plan.duration:,.1f} s in {output}; {devices}")
