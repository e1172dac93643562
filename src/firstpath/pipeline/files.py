"""From logs to fixes files: one log on this machine's cores, or many over processes or a cluster."""

import tempfile
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from firstpath.core.errors import FirstpathError
from firstpath.core.files import check_output, refuse_overwrite
from firstpath.core.types import Fixes, Progress, Site, no_progress
from firstpath.formats.read import read_anchors, read_ranges
from firstpath.formats.write import open_fixes, write_fixes
from firstpath.models.load import BUILT_IN
from firstpath.pipeline.locate import LogRun, locate
from firstpath.pipeline.summary import Summary


@dataclass(frozen=True)
class Job:
    anchors: Path | None
    model: str | None
    reading: Mapping[str, Any]  # options of read_ranges
    locating: Mapping[str, Any]  # other options of locate


def locate_file(
    job: Job, log: Path, output: Path, threads: int | None = None, progress: Progress = no_progress
) -> Summary:
    check_output(output, [log, job.anchors, job.model])
    with open_fixes(output) as out, ThreadPoolExecutor(1) as writer:
        run = LogRun(read_ranges(log, **job.reading), job.anchors, model=job.model, threads=threads, **job.locating)
        written = writer.submit(lambda: None)
        for fixes in run.blocks(progress):  # one block is written while the next is located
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
        raise FirstpathError("with several logs, -o names the folder for their fixes")
    targets = [output] if to_file else [output / f"{log.stem}.fixes.csv" for log in logs]
    for log, target in zip(logs, targets, strict=True):
        log.stat()
        refuse_overwrite(target, [*logs, job.anchors, job.model])
        if targets.count(target) > 1:
            raise FirstpathError(f"two logs would both be written to {target}: rename one, or run them apart")
    site = read_anchors(job.anchors) if job.anchors else None
    model = Path(job.model).read_bytes() if job.model and job.model not in BUILT_IN else None
    contents = ((log, log.read_bytes()) for log in logs)
    summaries = []
    with closing(parallel_map(partial(_locate_sent, job, site, model), contents, workers, cluster, ahead=4)) as results:
        for target, (fixes, summary) in zip(targets, results, strict=True):
            if not to_file:
                output.mkdir(parents=True, exist_ok=True)
            write_fixes(target, fixes)
            summaries.append(summary)
            progress(len(summaries) / len(logs))
    return summaries


def _locate_sent(job: Job, site: Site | None, model: bytes | None, sent: tuple[Path, bytes]) -> tuple[Fixes, Summary]:
    name, content = sent
    with tempfile.TemporaryDirectory() as folder:
        log, choice = Path(folder, name.name), job.model
        log.write_bytes(content)
        if model is not None:
            choice = f"{log}.model"
            Path(choice).write_bytes(model)
        try:
            result = locate(read_ranges(log, **job.reading), site, model=choice, threads=1, **job.locating)
            return result.fixes, result.summary
        except FirstpathError as error:
            message = str(error).replace(f"{log}.model", str(job.model)).replace(str(log), str(name))
            raise FirstpathError(message if str(name) in message else f"{name}: {message}") from None
