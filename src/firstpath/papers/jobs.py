"""Running a study's jobs in parallel, each at most once: results are kept under a digest of what made them."""

import json
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

from firstpath.core.errors import FirstpathError
from firstpath.core.files import atomic_path
from firstpath.models.file import ModelFile, read_model_file
from firstpath.papers.architectures.digest import digest
from firstpath.parallel.map import parallel_map

Outcome = ModelFile  # JSON values, arrays and graphs: the model file holds any job's result


class Job:
    """A function that returns an `Outcome`, with its arguments."""

    def __init__(self, function: Callable[..., Outcome], *arguments: Any) -> None:
        self.function, self.arguments = function, arguments

    def __call__(self) -> Outcome:
        return self.function(*self.arguments)

    def digest(self) -> str:
        return digest((self.function.__name__, self.arguments))


@dataclass(frozen=True)
class Workshop:
    """A study's output folder, and where its jobs run."""

    folder: Path
    workers: int | None = None
    cluster: str | None = None
    announce: Callable[[str], None] | None = None  # given a line for each job computed

    @property
    def store(self) -> Path:
        """Where outcomes are kept. Another version of the code may give others, so it has its own."""
        return self.folder / "jobs" / version("firstpath")

    def run(self, jobs: Mapping[str, Job], stage: str = "") -> dict[str, Outcome]:
        """Each job's outcome by name. Only jobs with none on disk are computed, and equal jobs only once."""
        self.store.mkdir(parents=True, exist_ok=True)
        paths = {name: self.store / f"{job.digest()}.zip" for name, job in jobs.items()}
        outcomes = {path: _stored(path) for path in set(paths.values())}
        waiting = {path: name for name, path in paths.items() if outcomes[path] is None}
        results = parallel_map(Job.__call__, [jobs[name] for name in waiting.values()], self.workers, self.cluster)
        with closing(results):
            for done, (path, outcome) in enumerate(zip(waiting, results, strict=True), 1):
                outcome.write(path)
                outcomes[path] = _stored(path)  # so that a fresh run and a resumed one see the same values
                if self.announce:
                    self.announce(f"{stage}: {waiting[path]} ({done} of {len(waiting)})")
        return {name: outcomes[path] for name, path in paths.items()}  # type: ignore[misc]

    def refuse_foreign_results(self, study: str) -> None:
        """Raise if the folder's results.json, which a run replaces, is not this study's."""
        path = self.folder / "results.json"
        if self.folder.exists() and not self.folder.is_dir():
            raise FirstpathError(f"{self.folder} is a file: give a folder for the results")
        if path.exists() and f'"study": "{study}"'.encode() not in path.read_bytes():
            raise FirstpathError(f"{path} is not from {study}: choose another folder")

    def write_results(self, results: Mapping[str, Any]) -> None:
        """Write results.json. A figure that does not exist is null, since JSON has no NaN."""
        plain = json.loads(json.dumps(results), parse_constant=lambda name: None)
        with atomic_path(self.folder / "results.json") as path:
            path.write_text(json.dumps(plain, indent=1) + "\n")


def _stored(path: Path) -> Outcome | None:
    try:
        return read_model_file(path)
    except (FileNotFoundError, FirstpathError):  # a damaged result is computed again
        return None
