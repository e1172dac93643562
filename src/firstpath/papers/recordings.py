"""Finding a recording's companions: RUN.ranges.EXT goes with RUN.truth.EXT and anchors.EXT in the same folder."""

from pathlib import Path


def anchors_beside(ranges: Path) -> Path | None:
    """The anchors table in a recording's folder."""
    return _table(ranges.parent, "anchors")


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
