"""From logs to fixes files: one log on this machine's cores, or many over processes or a cluster."""

import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from firstpath.core.errors import FirstpathError
from firstpath.core.files import check_output, refuse_overwrite
from firstpath.core.types import Fixes, Progress, Recording, Site, no_progress
from firstpath.formats.bags import is_bag
from firstpath.formats.options import NamingOptions
from firstpath.formats.read import read_anchors, read_ranges
from firstpath.formats.write import open_fixes, write_fixes
from firstpath.models.load import BUILT_IN
from firstpath.pipeline.locate import LogRun
from firstpath.pipeline.summary import Summary


@dataclass(frozen=True)
class Job:
    anchors: Path | None
    model: str | None
    reading: Mapping[str, Any]  # options of read_ranges
    locating: Mapping[str, Any]  # other options of locate
    anchor_reading: NamingOptions = field(default_factory=NamingOptions)

    def site(self) -> Site | None:
        return None if self.anchors is None else read_anchors(self.anchors, **self.anchor_reading)


def locate_file(
    job: Job, log: Path | list[Path], output: Path, threads: int | None = None, progress: Progress = no_progress
) -> Summary:
    """Several logs are joined into one recording."""
    check_output(output, [*(log if isinstance(log, list) else [log]), job.anchors, job.model])
    with open_fixes(output) as out, ThreadPoolExecutor(1) as writer:
        site = job.site()
        run = LogRun(
            read_ranges(log, anchors=site, **job.reading), site, model=job.model, threads=threads, **job.locating
        )
        written = writer.submit(lambda: None)
        for fixes in run.checked(run.blocks(progress)):  # one block is written while the next is located
            written.result()
            written = writer.submit(out.write, fixes)
        summary = run.summary_job()()
        written.result()
        return summary


def locate_files(
    job: Job,
    logs: Sequence[Path],
    output: Path,
    workers: int | None = None,
    cluster: str | None = None,
    progress: Progress = no_progress,
) -> list[Summary]:
    """Write each log's fixes as NAME.fixes.csv in the folder `output`; a lone log's may go to a file.

    Workers are sent the files' contents, so a cluster needs no shared disk.
    """
    from firstpath.parallel.map import parallel_map

    to_file = len(logs) == 1 and not output.is_dir()
    if not to_file and (str(output) == "-" or (output.suffix and not output.is_dir())):
        raise FirstpathError(
            "with several logs, -o names the folder for their fixes; or give --join if they are one recording"
        )
    targets = [output] if to_file else [output / f"{log.stem}.fixes.csv" for log in logs]
    for log, target in zip(logs, targets, strict=True):
        log.stat()
        refuse_overwrite(target, [*logs, job.anchors, job.model])
        if targets.count(target) > 1:
            raise FirstpathError(f"two logs would both be written to {target}: rename one, or run them apart")
    site = job.site()
    model = Path(job.model).read_bytes() if job.model and job.model not in BUILT_IN else None
    # A bag may be a folder, and holds much else beside ranges, so it is read here.
    contents = (
        (log, read_ranges(log, anchors=site, **job.reading) if is_bag(log) else log.read_bytes()) for log in logs
    )
    summaries = []
    with closing(parallel_map(partial(_locate_sent, job, site, model), contents, workers, cluster, ahead=4)) as results:
        for target, (fixes, summary) in zip(targets, results, strict=True):
            if not to_file:
                output.mkdir(parents=True, exist_ok=True)
            write_fixes(target, fixes)
            summaries.append(summary)
            progress(len(summaries) / len(logs))
    return summaries


def _locate_sent(
    job: Job, site: Site | None, model: bytes | None, sent: tuple[Path, bytes | Recording]
) -> tuple[Fixes, Summary]:
    name, content = sent
    with tempfile.TemporaryDirectory() as folder:
        log, choice = Path(folder, name.name), job.model
        if isinstance(content, bytes):
            log.write_bytes(content)
        if model is not None:
            choice = f"{log}.model"
            Path(choice).write_bytes(model)
        try:
            recording = read_ranges(log, anchors=site, **job.reading) if isinstance(content, bytes) else content
            run = LogRun(recording, site, model=choice, threads=1, **job.locating)
            return Fixes.concatenate(list(run.checked(run.blocks()))), run.summary_job()()
        except FirstpathError as error:
            message = str(error).replace(f"{log}.model", str(job.model)).replace(str(log), str(name))
            error.args = (message if str(name) in message else f"{name}: {message}",)
            raise
