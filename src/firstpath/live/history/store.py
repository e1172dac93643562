"""Writing the history, and trimming it."""

import re
import sqlite3
import time
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.types import Fixes
from firstpath.live.history.schema import open_to_write
from firstpath.live.ledger import Ledger
from firstpath.live.scene import Scene
from firstpath.live.sinks.base import Writer

RETENTION = "7d"
TRIM_EVERY = 10.0  # s
TRIMMED_ROWS = 300_000  # at a time, so that shortening the retention does not hold up the writing
ROWS_PER_STATEMENT = 100  # each step of SQLite's lets go of the interpreter, and must then wait to get it back
_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def parse_retention(given: float | str | None) -> float:
    """Seconds. A bare number is days."""
    found = re.fullmatch(r"(\d+(?:\.\d+)?) ?([smhdw]?)", str(RETENTION if given is None else given).lower())
    if not found or not float(found[1]):
        raise FirstpathError("--retention takes a time such as 12h, 30d or 8w")
    return float(found[1]) * _UNITS[found[2] or "d"]


@dataclass(frozen=True)
class Moment:
    second: int
    fixes: Fixes  # at most one a tag, each with a position

    def __len__(self) -> int:
        return len(self.fixes)


class History(Writer[Moment | list[dict[str, Any]]]):
    """Takes events as they come, and a look at the scene each second. Every write is one transaction."""

    patience, errors = None, (sqlite3.Error,)

    def __init__(self, path: Path, retention: float, scene: Scene, ledger: Ledger) -> None:
        self.path, self._retention, self._scene = path, retention, scene
        self._database = open_to_write(path)
        self._ids: dict[str, int] = {}
        self._minutes: dict[int, int] = {}  # by tag, the latest that is listed
        self._zones: dict[int, set[int]] = {}  # that each tag is in, lost or not
        self._observed, self._trimmed = -np.inf, -np.inf
        try:
            with self._database:  # visits that a killed service left open ended with its last fix
                self._end_visits(self._database.execute("SELECT max(second) + 1 FROM fixes").fetchone()[0] or 0)
        except sqlite3.Error as error:
            ledger.problem(str(path), f"cannot write ({error})")
        super().__init__(str(path), ledger)

    def observe(self, now: float) -> None:
        latest, self._observed = self._scene.latest(now, since=self._observed), now
        if latest:
            self.send(Moment(int(time.time()), latest[0].take(np.isfinite(latest[0].position[:, 0]))))

    def write(self, items: list[Moment | list[dict[str, Any]]]) -> None:
        try:
            with self._database:
                if time.monotonic() > self._trimmed + TRIM_EVERY:  # first, as it may be what makes room
                    self._trimmed = time.monotonic()
                    self._trim(time.time() - self._retention)
            with self._database:
                for item in items:
                    self._add_moment(item) if isinstance(item, Moment) else self._add_events(item)
        except sqlite3.Error:
            self._ids, self._minutes = {}, {}  # some of what they list was rolled back
            raise

    def _id(self, name: str) -> int | None:
        if name and name not in self._ids:
            self._database.execute("INSERT OR IGNORE INTO names (name) VALUES (?)", [name])
            self._ids[name] = self._database.execute("SELECT id FROM names WHERE name = ?", [name]).fetchone()[0]
        return self._ids.get(name)

    def _insert(self, table: str, rows: list[tuple[Any, ...]]) -> None:
        for start in range(0, len(rows), ROWS_PER_STATEMENT):
            some = rows[start : start + ROWS_PER_STATEMENT]
            places = ",".join([f"({','.join('?' * len(some[0]))})"] * len(some))
            self._database.execute(f"INSERT OR REPLACE INTO {table} VALUES {places}", list(chain.from_iterable(some)))

    def _add_moment(self, moment: Moment) -> None:
        fixes, second, none = moment.fixes, moment.second, [None] * len(moment)
        tags = [self._id(fixes.tags[code]) or 0 for code in fixes.tag.tolist()]
        deviation = np.sqrt(fixes.covariance[:, 0] + fixes.covariance[:, 2])
        yaw = np.full(len(fixes), np.nan) if fixes.yaw is None else fixes.yaw
        # SQLite keeps a whole number as an integer, and NaN as NULL.
        *lengths, yaws = np.rint(1000 * np.column_stack([fixes.position, deviation, yaw])).T.tolist()
        floors = none if fixes.floor is None else list(map(self._id, fixes.floor.tolist()))
        columns = [second] * len(tags), tags, *lengths, fixes.status.tolist(), floors, yaws
        self._insert("fixes", list(zip(*columns, strict=True)))
        first = [tag for tag in tags if self._minutes.get(tag) != second // 60]
        self._insert("minutes", [(tag, second) for tag in first])
        self._minutes.update(dict.fromkeys(first, second // 60))

    def _add_events(self, records: list[dict[str, Any]]) -> None:
        rows = [(r["at"], r["time"], self._id(r["tag"]) or 0, r["event"], self._id(r["zone"]) or 0) for r in records]
        self._insert("events", rows)
        for at, _, tag, event, zone in rows:
            zones = self._zones.setdefault(tag, set())
            if event in ("enter", "found"):
                self._insert("visits", [(tag, own, at, None) for own in ([zone] if zone else zones)])
            elif zones:
                ending = "UPDATE visits SET ended = max(entered, ?) WHERE ended IS NULL AND tag = ? AND ? IN (0, zone)"
                self._database.execute(ending, (at if zone else self._last_seen(tag, at), tag, zone))
            if zone:
                zones.add(zone) if event == "enter" else zones.discard(zone)

    def _last_seen(self, tag: int, lost_at: float) -> float:
        """A lost tag's visits end when it fell silent, not when that was noticed."""
        minute = "(SELECT max(second) FROM minutes WHERE tag = :tag)"
        query = f"SELECT max(second) FROM fixes WHERE tag = :tag AND second BETWEEN {minute} AND {minute} + 59"
        return self._database.execute(query, {"tag": tag}).fetchone()[0] or lost_at

    def _end_visits(self, at: float) -> None:
        self._database.execute("UPDATE visits SET ended = max(entered, ?) WHERE ended IS NULL", [at])

    def _trim(self, before: float) -> None:
        """The space is used again, so the file stops growing."""
        run = self._database.execute
        bound = run("SELECT second FROM fixes ORDER BY second LIMIT 1 OFFSET ?", [TRIMMED_ROWS]).fetchone()
        if bound and bound[0] < before:
            before, self._trimmed = bound[0], -np.inf
        run("DELETE FROM fixes WHERE second < ?", [before])
        run("DELETE FROM minutes WHERE tag IN (SELECT id FROM names) AND second < ?", [before - 60])
        run("DELETE FROM events WHERE at < ?", [before])
        run("DELETE FROM visits WHERE ended < ?", [before])

    def finish(self) -> None:
        try:
            with self._database:
                self._end_visits(time.time())
        finally:
            self._database.close()
