from pathlib import Path
from typing import Annotated

import typer

from firstpath.cli import options


@options.reads
def command(
    logs: Annotated[list[Path], typer.Argument(metavar="RANGES...", help="Ranges tables or device logs.")],
    output: Annotated[Path, typer.Option("-o", "--output", help="The model file to write.")],
    anchors: options.Anchors = None,
    site: options.SiteFile = None,
    truth: options.Truth = None,
    height: options.Heights = None,
    side: options.Side = None,
    inside: options.Inside = None,
    imu: options.Imu = None,
    odometry: options.Odometry = None,
    body: options.Body = None,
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
    setup = reading.setup(site, anchors, body, height=height, side=side, inside=inside)
    named = [path for path in setup.inputs if str(path) != setup.model]  # the site's model may be replaced
    check_output(output, [*logs, *(truth or []), anchors, imu, odometry, body, *named])
    if epochs and not architecture:
        raise FirstpathError("--epochs goes with --architecture: a site model stops by itself")
    sensors = reading.sensors(imu, odometry) if imu or odometry else {}
    if sensors and truth:
        say("the sensors are not needed, as the truth gives the track")
    with progress_bar("training") as progress:
        data = reading.runs(logs, truth, setup, **({} if truth else sensors))
        if architecture:
            from firstpath.papers.architectures.train import train_architecture

            trained = train_architecture(architecture, data, seed=seed, epochs=epochs, progress=progress)
        else:
            from firstpath.learn.site import train_site

            trained = train_site(data, seed=seed, progress=progress)
    trained.model.to_file().write(output)
    say_skipped(data.skipped)
    print(trained)
    say(f"wrote {output}")
