"""What the map draws under each floor's anchors: a picture, and walls."""

import hashlib
import io
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from xml.etree import ElementTree

from firstpath.core.errors import FirstpathError
from firstpath.site.file import load_site_file
from firstpath.site.schema import Floor, Wall

MAX_PICTURE_BYTES = 32 * 2**20
_RASTERS = ("PNG", "JPEG", "WEBP")


@dataclass(frozen=True)
class Picture:
    content: bytes
    media_type: str
    digest: str  # is in its address, so that no browser shows an earlier one


@dataclass(frozen=True)
class Backdrop:
    floor: str | None  # None where the site has no floors
    level: float  # m
    walls: list[tuple[float, ...]]  # m: x1, y1, x2, y2
    picture: Picture | None
    extent: tuple[float, ...] | None  # m: the picture's left, bottom, right and top


def load_backdrops(
    floors: Sequence[Floor], walls: Sequence[Wall], plan: Path | None, extent: tuple[float, ...] | None
) -> tuple[Backdrop, ...]:
    """`plan` is a picture for the floors that have none of their own, or a site file with walls."""
    if plan and plan.suffix.lower() == ".toml":
        walls, plan = load_site_file(plan).walls, None
    if plan and not extent:
        raise FirstpathError("a picture needs --extent LEFT,BOTTOM,RIGHT,TOP: where its edges are, in metres")
    common = (load_picture(plan), extent) if plan else (None, None)

    def pieces(floor: str | None) -> list[tuple[float, ...]]:
        standing = [wall for wall in walls if floor is None or wall.floor in (None, floor)]
        return [(*start, *end) for wall in standing for start, end in pairwise(wall.points)]

    return tuple(
        Backdrop(f.id, f.level, pieces(f.id), *((load_picture(Path(f.plan)), f.extent) if f.plan else common))
        for f in floors
    ) or (Backdrop(None, 0.0, pieces(None), *common),)


def load_picture(path: Path) -> Picture:
    """It is decoded here, since a browser would show a broken one as nothing at all."""
    from PIL import Image

    if path.stat().st_size > MAX_PICTURE_BYTES:
        raise FirstpathError(f"{path}: a floor plan may be at most {MAX_PICTURE_BYTES // 2**20} MB")
    content = path.read_bytes()
    try:
        if path.suffix.lower() == ".svg":
            if ElementTree.fromstring(content).tag != "{http://www.w3.org/2000/svg}svg":
                raise ValueError(path)
            media_type = "image/svg+xml"
        else:
            with (
                warnings.catch_warnings(action="error", category=Image.DecompressionBombWarning),
                Image.open(io.BytesIO(content), formats=_RASTERS) as picture,
            ):
                picture.load()
                media_type = "image/jpeg" if picture.format == "MPO" else f"image/{str(picture.format).lower()}"
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        raise FirstpathError(f"{path}: this floor plan has too many pixels for a browser") from None
    except (OSError, ValueError, SyntaxError, LookupError):
        raise FirstpathError(
            f"{path}: a floor plan is a whole PNG, JPEG, WebP or SVG picture, and this is not"
        ) from None
    return Picture(content, media_type, hashlib.sha256(content).hexdigest()[:16])
