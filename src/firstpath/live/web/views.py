"""The site and its tags, as the API and the map show them."""

import math
import time
from dataclasses import replace
from itertools import islice
from typing import Any

from pydantic_core import to_json
from starlette.responses import Response

from firstpath.live.engine import Engine
from firstpath.live.sinks.base import Batch
from firstpath.live.status import Monitor

TAGS_WITH_LINKS = 3  # with more tags than this, only the chosen one's links are drawn
SHOWN_EVENTS = 30
_DRAWN = ("time", "tag", "x", "y", "z", "cov_xx", "cov_xy", "cov_yy", "status", "yaw", "yaw_sd", "floor")


def json_response(content: object, status: int = 200) -> Response:
    return Response(to_json(content, inf_nan_mode="null"), status, media_type="application/json")


def site_view(engine: Engine) -> dict[str, Any]:
    site, premises = engine.scene.site, engine.premises
    floors = [
        {
            "floor": backdrop.floor,
            "level": backdrop.level,
            "walls": backdrop.walls,
            "plan": backdrop.picture and {"url": f"floor-plan/{backdrop.picture.digest}", "extent": backdrop.extent},
        }
        for backdrop in premises.backdrops
    ]

    def floor_at(z: float) -> str | None:
        return [premises.backdrops[0], *(below for below in premises.backdrops if below.level <= z)][-1].floor

    anchors = zip(site.anchors, site.positions.tolist(), strict=True) if site else ()
    return {
        "anchors": [{"anchor": name, "x": x, "y": y, "z": z, "floor": floor_at(z)} for name, (x, y, z) in anchors],
        "walls": list(dict.fromkeys(wall for backdrop in premises.backdrops for wall in backdrop.walls)),
        "floor_plan": premises.backdrops[0].extent,
        "floors": floors,
        "zones": [{"zone": zone.id, "floor": zone.floor, "points": zone.points} for zone in premises.zones],
        "simulated": premises.simulated,
    }


def tag_views(engine: Engine, tag: str | None = None) -> list[dict[str, Any]]:
    """The latest row of the fixes table for one tag, or for each, with its name, zones and age in seconds."""
    if (latest := engine.scene.latest(time.monotonic(), tag=tag)) is None:
        return []
    names, zones_of = engine.premises.names, engine.desk.watcher.zones_of
    return [
        fix | {"name": names.get(fix["tag"], fix["tag"]), "zones": zones_of(fix["tag"]), "age": age}
        for fix, age in zip(Batch(latest[0]).rows, latest[1].tolist(), strict=True)
    ]


class Frames:
    """One page's. Each has every tag's newest fix, by column, and whatever else has changed since the last."""

    def __init__(self, engine: Engine, monitor: Monitor) -> None:
        self._engine, self._monitor = engine, monitor
        self._site: tuple[object, object] = None, None
        self._named: set[str] = set()
        self._events, self._status_at = -1, -math.inf

    def next(self, chosen: str) -> str:
        engine, now = self._engine, time.monotonic()
        frame: dict[str, Any] = {"now": time.time(), "tags": {"tag": []}}
        if self._site != (site := (engine.premises, engine.scene.site)):
            self._site, self._named, frame["site"] = site, set(), site_view(engine)
        if latest := engine.scene.latest(now):
            fixes = latest[0]
            columns = Batch(
                replace(fixes, position=fixes.position.round(3), covariance=fixes.covariance.round(6))
            ).columns
            frame["tags"] = {name: columns[name] for name in _DRAWN if name in columns} | {"age": latest[1].tolist()}
        tags = set(frame["tags"]["tag"])
        frame["names"] = [[tag, name] for tag in tags - self._named if (name := engine.premises.names.get(tag))]
        self._named, linked = tags, tags if len(tags) <= TAGS_WITH_LINKS else tags & {chosen}
        frame["details"] = [
            [tag, engine.scene.links(tag, engine.premises.setup.body), engine.desk.watcher.zones_of(tag)]
            for tag in linked
        ]
        if self._events != engine.desk.count:
            self._events, frame["events"] = engine.desk.count, list(islice(reversed(engine.desk.recent), SHOWN_EVENTS))
        if now > self._status_at + 1:
            self._status_at, frame["status"] = now, self._monitor.status()
        return to_json(frame, inf_nan_mode="null").decode()
