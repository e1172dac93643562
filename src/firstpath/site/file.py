"""Reading a site file."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.files import PathLike
from firstpath.core.types import Bodies, Site
from firstpath.site.schema import Floor, Serve, SiteKeys, Wall, Zone, check_keys
from firstpath.site.tags import known_heights, tag_mounts, tag_names

MAX_SITE_BYTES = 2 * 2**20
_NOT_A_FILE = re.compile(r"-|COM\d+|[a-z][a-z0-9+]+:.*", re.IGNORECASE)  # a scheme; one letter is a Windows drive
_SCENARIO_FILE = re.compile(r"(scenario:)(.*\.toml(?:\?.*)?)", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class SiteFile:
    """A site, its tags and how to serve it. Every path in it is ready to open from the working directory."""

    path: Path
    site: Site | None  # with its floors' levels; None when the file lists no anchors
    model: str | None  # a path, or a built-in model's name
    side: Literal["above", "below"] | None
    inside: tuple[float, ...] | None  # x, y and perhaps z of a point on the tags' side of the anchors
    floors: tuple[Floor, ...]  # lowest first
    zones: tuple[Zone, ...]
    walls: tuple[Wall, ...]
    # These three match globs on look-up, so ask them with `get` or `in`.
    heights: Mapping[str, float]  # m above its floor, of a tag or of its body's origin
    names: Mapping[str, str]
    bodies: Bodies
    serve: Serve
    inputs: tuple[Path, ...]  # itself, and the anchors, model and plans that it names


def load_site_file(path: PathLike) -> SiteFile:
    """Read a site file or a scenario. A mistake is named by its key."""
    path = Path(path)
    given, site = read_keys(path)
    table = given.pop("anchors") if site is not None else None
    try:
        keys = check_keys(SiteKeys, given)
        if len(keys.floors) > 1 and site is not None and not site.has_heights:
            raise FirstpathError("floors: to tell them apart, the anchors need a z")
    except FirstpathError as error:
        raise FirstpathError(f"{path}: {error}") from None
    if keys.anchors:
        site = Site(tuple(anchor.id for anchor in keys.anchors), np.array([a.position for a in keys.anchors]))
    folder = path.parent
    built_in = keys.model in ("prior", "shipped")
    model = keys.model if built_in else _beside(folder, keys.model)
    floors = tuple(floor.model_copy(update={"plan": _beside(folder, floor.plan)}) for floor in keys.floors)
    serve = _place_serve(keys, folder)
    named = [_beside(folder, table), None if built_in else model, serve.floor_plan, *(f.plan for f in floors)]
    return SiteFile(
        path=path,
        site=site and replace(site, floors=keys.levels()),
        model=model,
        side=keys.side,
        inside=keys.inside,
        floors=floors,
        zones=keys.zones,
        walls=keys.walls,
        heights=known_heights(keys.tags),
        names=tag_names(keys.tags),
        bodies=tag_mounts(keys.tags),
        serve=serve,
        inputs=(path, *(Path(name) for name in named if name)),
    )


def read_keys(path: Path) -> tuple[dict[str, Any], Site | None]:
    """A file's keys, unchecked, and the anchors if it names a table of them."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_SITE_BYTES + 1)
        if len(content) > MAX_SITE_BYTES:
            raise FirstpathError(f"a site file may be at most {MAX_SITE_BYTES // 2**20} MB")
        keys = tomllib.loads(content.decode("utf-8-sig"))
    except OSError as error:
        raise FirstpathError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise FirstpathError(f"{path}: a TOML file must be saved as UTF-8 text") from None
    except RecursionError:
        raise FirstpathError(f"{path}: not valid TOML: its brackets nest too deeply") from None
    except ValueError as error:
        raise FirstpathError(f"{path}: not valid TOML: {error}") from None
    except FirstpathError as error:
        raise FirstpathError(f"{path}: {error}") from None
    if not isinstance(keys.get("anchors"), str):
        return keys, None
    from firstpath.formats.read import read_anchors  # which loads Arrow

    table = Path(_beside(path.parent, keys["anchors"].strip()) or "")
    if not table.is_file():
        raise FirstpathError(f"{path}: anchors: there is no file {table}")
    return keys, read_anchors(table)


def _beside(folder: Path, name: str | None) -> str | None:
    """A path that is relative to the site file. It is made absolute, so that it cannot be taken for an address."""
    return name and str(folder.absolute() / name)


def _place_serve(keys: SiteKeys, folder: Path) -> Serve:
    def place(address: str) -> str | None:
        if scenario := _SCENARIO_FILE.fullmatch(address):
            return f"{scenario[1]}{_beside(folder, scenario[2])}"
        return address if _NOT_A_FILE.fullmatch(address) else _beside(folder, address)

    serve = keys.serve
    placed: dict[str, Any] = {key: tuple(map(place, getattr(serve, key))) for key in ("sources", "to", "events")}
    for key in ("record", "history", "floor_plan", "imu", "odometry", "body"):
        placed[key] = (name := getattr(serve, key)) and place(name)
    return serve.model_copy(update=placed | {"inside": serve.inside or keys.inside})
