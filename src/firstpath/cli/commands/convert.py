"""`firstpath convert`."""

from collections import Counter
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Annotated, Any

import typer

from firstpath.cli import options
from firstpath.cli.console import say, say_skipped
from firstpath.core.errors import FirstpathError
from firstpath.core.files import atomic_path, check_output
from firstpath.core.text import listing


@options.reads
def command(
    logs: Annotated[
        list[Path], typer.Argument(metavar="LOG...", help="A device's log, a bag or a table; - for stdin.")
    ],
    output: Annotated[str, typer.Option("-o", "--output", help="The table: .csv, .parquet or .jsonl.")] = "-",
    anchors_out: Annotated[
        Path | None, typer.Option("--anchors-out", help="Also write the anchors' coordinates that the log carries.")
    ] = None,
    imu_out: Annotated[Path | None, typer.Option("--imu-out", help="Also write its IMU's samples.")] = None,
    odometry_out: Annotated[Path | None, typer.Option("--odometry-out", help="Also write a bag's odometry.")] = None,
    truth_out: Annotated[Path | None, typer.Option("--truth-out", help="Also write a bag's poses.")] = None,
    anchors: options.Anchors = None,
    site: options.SiteFile = None,
    tag: options.Tags = None,
    tag_id: Annotated[str | None, typer.Option("--tag-id", help="Name the log's one tag.")] = None,
    anchor_id: Annotated[str | None, typer.Option("--anchor-id", help="Name the log's one anchor.")] = None,
    *,
    reading: options.Reading,
) -> None:
    """Turn a device's log, a bag or any table into one of firstpath's tables."""
    from firstpath.formats import write

    others = {"anchors": anchors_out, "imu": imu_out, "odometry": odometry_out, "truth": truth_out}
    paths = {table: path for table, path in others.items() if path}
    outputs = [Path(output), *paths.values()]
    setup = reading.setup(site, anchors)
    for path in outputs:
        write.table_suffix(path)
        check_output(path, [*logs, anchors, *setup.inputs])
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise FirstpathError("each table needs a file of its own")
    writers: dict[str, Any] = {
        "ranges": write.write_ranges,
        "arrivals": write.write_arrivals,
        "anchors": write.write_anchors,
        "imu": write.write_imu,
        "odometry": write.write_odometry,
        "truth": write.write_truth,
        "body": write.write_bodies,
    }
    skipped: Counter[str] = Counter()
    tables = _main_tables(logs, reading, skipped, anchors=setup.site, tags=tag, anchor_id=anchor_id)
    main = next(iter(tables))
    if anchors_out and "anchors" not in tables:
        raise FirstpathError(
            f"{logs[0]} does not carry its anchors' coordinates: only a DWM1001's log and some bags do"
        )
    for table in paths.keys() - {"anchors"}:
        if table not in tables or any(reading.of(table).values()):
            tables[table] = _other_table(table, logs, reading, skipped)
    for field, name in ("tags", tag_id), ("anchors", anchor_id):
        for table in [table for table in (main, *paths) if name and hasattr(tables[table], field)]:
            if len(ids := getattr(tables[table], field)) > 1:
                raise FirstpathError(
                    f"--{field[:-1]}-id names the one {field[:-1]} of a log, but {logs[0]} has {len(ids)}"
                )
            tables[table] = replace(tables[table], **{field: (name,)})

    with ExitStack() as all_or_none:
        for table, path in paths.items():
            writers[table](all_or_none.enter_context(atomic_path(path)), tables[table])
        writers[main](output, tables[main])
    _describe(main, tables[main])
    say_skipped(skipped)
    for table in sorted((tables.keys() & others.keys()) - {main, *paths}):
        say(f"The log also carries its {table}: --{table}-out FILE writes that table.")


def _main_tables(logs: list[Path], reading: options.Reading, skipped: Counter[str], **more: Any) -> dict[str, Any]:
    """What the logs hold, by table; first the radio's, or else that of a sensor or of bodies."""
    try:
        recording = reading.recording(logs, **more)
    except FirstpathError as error:
        for table in ("imu", "odometry", "body") if hasattr(error, "__notes__") else ():
            with suppress(FirstpathError):
                return {table: _other_table(table, logs, reading, skipped, main=table)}
        raise
    skipped += recording.skipped
    if recording.arrivals and recording.ranges:
        raise FirstpathError("raw arrivals and ranges do not go in one table: convert their files apart")
    found = {"ranges": recording.ranges, "arrivals": recording.arrivals, "anchors": recording.site}
    return {
        table: rows for table, rows in (found | {"imu": recording.imu, "odometry": recording.odometry}).items() if rows
    }


def _other_table(
    table: str, logs: list[Path], reading: options.Reading, skipped: Counter[str], main: str = "ranges"
) -> Any:
    from firstpath.formats import read

    if table == "body":
        return {tag: mount for log in logs for tag, mount in read.read_bodies(log, **reading.of(table, main)).items()}
    reader: Any = {"imu": read.read_imu, "odometry": read.read_odometry, "truth": read.read_truth}[table]
    parts = [reader(log, skipped, **reading.of(table, main)) for log in logs]
    return type(parts[0]).concatenate(parts)


def _describe(table: str, rows: Any) -> None:
    if table == "body":
        say(f"{len(rows):,} mounts")
        return
    what = table if table in ("ranges", "arrivals") else f"samples of {table}"
    what = what if getattr(rows, "reference", None) is None else "ranges or differences"
    say(f"{len(rows):,} {what} over {rows.time.max() - rows.time.min():,.1f} s")
    for field in ("tags", "anchors", "senders", "receivers"):
        if hasattr(rows, field):
            say(f"{field}: {listing(getattr(rows, field))}")
