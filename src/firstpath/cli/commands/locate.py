from pathlib import Path
from typing import Annotated, Any

import typer

from firstpath.cli import options


@options.reads
def command(
    logs: Annotated[list[Path], typer.Argument(metavar="RANGES...", help="Tables, device logs or bags; - for stdin.")],
    output: Annotated[
        Path,
        typer.Option("-o", "--output", help=".csv, .parquet, .jsonl, .tum or .mcap; for several logs, a folder."),
    ] = Path("-"),
    anchors: options.Anchors = None,
    site: options.SiteFile = None,
    height: options.Heights = None,
    side: options.Side = None,
    causal: Annotated[bool, typer.Option("--causal", help="Use only the past, as a live run does.")] = False,
    model: options.Model = None,
    method: Annotated[
        str, typer.Option(metavar="NAME", help="Or a single-round solver: llse, mle, centroid, ls, wls, wrls.")
    ] = "tracker",
    max_age: Annotated[
        float, typer.Option(min=0, metavar="S", help="How long single-round solvers keep an anchor's latest range.")
    ] = 1.0,
    inside: options.Inside = None,
    imu: options.Imu = None,
    odometry: options.Odometry = None,
    body: options.Body = None,
    output_rate: options.OutputRate = None,
    events: Annotated[
        Path | None, typer.Option("--events", help="Also write when tags enter and leave the site's zones.")
    ] = None,
    tag: options.Tags = None,
    workers: options.Workers = None,
    cluster: options.Cluster = None,
    *,
    reading: options.Reading,
) -> None:
    """Turn ranges into positions, each with a covariance and a status."""
    from firstpath.cli.console import progress_bar, say
    from firstpath.core.errors import FirstpathError
    from firstpath.pipeline.files import Job, locate_file, locate_files

    setup = reading.setup(site, anchors, body, height=height, side=side, inside=inside, model=model)
    locating: dict[str, Any] = {"causal": causal, "method": method, "max_age": max_age, "output_rate": output_rate}
    inputs = [anchors, imu, odometry, body, *setup.inputs]
    job = Job(setup, reading.of_ranges() | {"tags": tag}, locating | reading.sensors(imu, odometry), inputs)
    with progress_bar("locating") as progress:
        if reading.join and cluster:
            raise FirstpathError("--join makes one recording, which is located here: leave out --cluster")
        if reading.join or (len(logs) == 1 and cluster is None and not output.is_dir()):
            report = str(locate_file(job, logs if reading.join else logs[0], output, workers, progress, events))
        elif events:
            raise FirstpathError(
                "--events takes one recording, located here into a file: run each log apart, or --join"
            )
        else:
            summaries = locate_files(job, logs, output, workers, cluster, progress)
            report = "\n\n".join(f"{log}\n{summary}" for log, summary in zip(logs, summaries, strict=True))
    say(report)
