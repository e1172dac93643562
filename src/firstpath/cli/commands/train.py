from collections import Counter
from pathlib import Path
from typing import Annotated

import typer

from firstpath.cli import options


@options.reads
def command(
    logs: Annotated[list[Path], typer.Argument(metavar="RANGES...", help="Ranges tables or device logs.")],
    output: Annotated[Path, typer.Option("-o", "--output", help="The model file to write.")],
    anchors: options.Anchors = None,
    truth: options.Truth = None,
    height: options.Heights = None,
    side: options.Side = None,
    inside: options.Inside = None,
    architecture: Annotated[
        str | None, typer.Option(metavar="NAME", help="One of the papers' networks, instead of a site model.")
    ] = None,
    epochs: Annotated[int | None, typer.Option(min=1, help="With --architecture: the most epochs.")] = None,
    seed: options.Seed = 0,
    *,
    reading: options.Reading,
) -> None:
    """Learn a site from recordings, with or without truth, for `locate --model`."""
    from firstpath.cli.console import progress_bar, say, say_skipped
    from firstpath.core.errors import FirstpathError, require_extra
    from firstpath.core.files import check_output

    require_extra("train")
    check_output(output, [*logs, *(truth or []), anchors])
    if epochs and not architecture:
        raise FirstpathError("--epochs goes with --architecture: a site model stops by itself")
    from firstpath.learn.data import load_runs

    site, skipped = reading.site(anchors), Counter[str]()
    runs = reading.recordings(logs, anchors=site), reading.truths(truth, skipped)
    with progress_bar("training") as progress:
        data = load_runs(*runs, site, options.parse_heights(height), side, options.parse_point(inside))
        if architecture:
            from firstpath.papers.architectures.train import train_architecture

            trained = train_architecture(architecture, data, seed=seed, epochs=epochs, progress=progress)
        else:
            from firstpath.learn.site import train_site

            trained = train_site(data, seed=seed, progress=progress)
    trained.model.to_file().write(output)
    say_skipped(skipped + data.skipped)
    print(trained)
    say(f"wrote {output}")
