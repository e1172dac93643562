"""What the map draws under the anchors: a picture of the floor, or a scenario's walls."""

import math
from dataclasses import dataclass
from pathlib import Path

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Array

MAX_PICTURE_BYTES = 32 * 2**20
_PICTURE_TYPES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".webp": "webp", ".svg": "svg+xml"}


@dataclass(frozen=True)
class Backdrop:
    walls: Array | None = None  # (n, 4) m: x1, y1, x2, y2
    picture: bytes = b""
    media_type: str = ""
    extent: tuple[float, ...] | None = None  # m: the picture's left, bottom, right and top
    simulated: bool = False


def load_floor_plan(path: Path, extent: str | None) -> Backdrop:
    if path.suffix.lower() == ".toml":
        from firstpath.simulate.scenario import load_scenario
        from firstpath.simulate.walls import wall_table

        return Backdrop(walls=wall_table(load_scenario(path).walls)[:, :4])
    if path.suffix.lower() not in _PICTURE_TYPES:
        raise FirstpathError(f"{path}: a floor plan is a PNG, JPEG, WebP or SVG picture, or a scenario's TOML file")
    try:
        left, bottom, right, top = corners = tuple(map(float, (extent or "").split(",")))
        if not (math.isfinite(sum(corners)) and left != right and bottom != top):
            raise ValueError(extent)
    except ValueError:
        raise FirstpathError("a picture needs --extent LEFT,BOTTOM,RIGHT,TOP: where its edges are, in metres") from None
    if path.stat().st_size > MAX_PICTURE_BYTES:
        raise FirstpathError(f"{path}: a floor plan may be at most {MAX_PICTURE_BYTES // 2**20} MB")
    return Backdrop(None, path.read_bytes(), f"image/{_PICTURE_TYPES[path.suffix.lower()]}", corners)
