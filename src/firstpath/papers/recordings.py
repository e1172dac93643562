"""Finding a recording's companions: RUN.ranges.EXT goes with RUN.truth.EXT and anchors.EXT in the same folder."""

from pathlib import Path

from firstpath.core.types import Ranges, Site
from firstpath.formats.read import read_anchors, read_ranges


def read_with_anchors(path: Path) -> tuple[Ranges, Site | None]:
    """A recording's ranges, and the anchors in its folder or else its own. They name a wide table's columns."""
    beside = _table(path.parent, "anchors")
    site = read_anchors(beside) if beside else None
    recording = read_ranges(path, anchors=site)
    return recording.ranges, site or recording.site


def truth_beside(ranges: Path) -> Path | None:
    """The truth table of a recording."""
    return _table(ranges.parent, f"{run_name(ranges)}.truth")


def run_name(ranges: Path) -> str:
    """The name without `.ranges` and the extension."""
    return ranges.stem.removesuffix(".ranges")


def _table(folder: Path, stem: str) -> Path | None:
    return next(
        (path for suffix in ("csv", "parquet", "jsonl") if (path := folder / f"{stem}.{suffix}").is_file()), None
    )
