"""From logs to fixes files: one log on this machine's cores, or many over processes or a cluster."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller
from pathlib import Path
from typing import Any

from firstpath.core.errors import FirstpathError
from firstpath.core.files import PathLike, check_output, refuse_overwrite
from firstpath.core.types import Fixes, Progress, Recording, no_progress
from firstpath.formats.bags import is_bag
from firstpath.formats.read import read_ranges
from firstpath.formats.write import open_fixes, write_fixes
from firstpath.models.load import BUILT_IN
from firstpath.pipeline.locate import LogRun
from firstpath.pipeline.setup import Setup
from firstpath.pipeline.summary import Summary


@dataclass(frozen=True)
class Job:
    setup: Setup  # its model is a name or a path
    reading: Mapping[str, Any]  # options of read_ranges
    locating: Mapping[str, Any]  # other options of locate
    inputs: Sequence[PathLike | None] = ()  # the files that these came from

    def read(self, log: Path | list[Path]) -> Recording:
        return read_ranges(log, anchors=self.setup.site, **self.reading)

    def start(self, recording: Recording, threads: int | None) -> LogRun:
        setup = self.setup.with_anchors(recording.site)
        return LogRun(recording, setup.site, threads=threads, **setup.options(), **self.locating)


def locate_file(
    job: Job,
    log: Path | list[Path],
    output: Path,
    threads: int | None = None,
    progress: Progress = no_progress,
    events: Path | None = None,
) -> Summary:
    """Several logs are joined into one recording. `events` is for the table of the site file's zones' events."""
    for path in (output, events):
        check_output(path, [*(log if isinstance(log, list) else [log]), *job.inputs])
    if events and events.resolve() == output.resolve():
        raise FirstpathError("the fixes and the events each need a file of their own")
    with ExitStack() as all_or_none:
        outs: list[Any] = [all_or_none.enter_context(open_fixes(output))]
        if events:
            from firstpath.site.events import open_events

            outs.append(all_or_none.enter_context(open_events(events, job.setup.file.zones if job.setup.file else ())))
        run, writer = job.start(job.read(log), threads), all_or_none.enter_context(ThreadPoolExecutor(1))
        written: Iterator[None] = iter(())
        for fixes in run.checked(run.blocks(progress)):  # one block is written while the next is located
            list(written)
            written = writer.map(methodcaller("write", fixes), outs)
        summary = run.summary_job()()
        list(written)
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
        refuse_overwrite(target, [*logs, *job.inputs])
        if targets.count(target) > 1:
            raise FirstpathError(f"two logs would both be written to {target}: rename one, or run them apart")
    choice = job.setup.model
    model = Path(choice).read_bytes() if isinstance(choice, str) and choice not in BUILT_IN else None
    # A bag may be a folder, and holds much else beside ranges, so it is read here.
    contents = ((log, job.read(log) if is_bag(log) else log.read_bytes()) for log in logs)
    summaries = []
    with closing(parallel_map(partial(_locate_sent, job, model), contents, workers, cluster, ahead=4)) as results:
        for target, (fixes, summary) in zip(targets, results, strict=True):
            if not to_file:
                output.mkdir(parents=True, exist_ok=True)
            write_fixes(target, fixes)
            summaries.append(summary)
            progress(len(summaries) / len(logs))
    return summaries


def _locate_sent(job: Job, model: bytes | None, sent: tuple[Path, bytes | Recording]) -> tuple[Fixes, Summary]:
    name, content = sent
    with tempfile.TemporaryDirectory() as folder:
        log, choice = Path(folder, name.name), job.setup.model
        if isinstance(content, bytes):
            log.write_bytes(content)
        if model is not None:
            job = replace(job, setup=replace(job.setup, model=f"{log}.model"))
            Path(f"{log}.model").write_bytes(model)
        try:
            run = job.start(job.read(log) if isinstance(content, bytes) else content, 1)
            return Fixes.concatenate(list(run.checked(run.blocks()))), run.summary_job()()
        except FirstpathError as error:
            message = str(error).replace(f"{log}.model", str(choice)).replace(str(log), str(name))
            error.args = (message if str(name) in message else f"{name}: {message}",)
            raise
