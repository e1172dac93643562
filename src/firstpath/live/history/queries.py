"""Questions to the history. Each opens the file for itself, so it can run in any thread while the service writes."""

import math
import sqlite3
from pathlib import Path
from typing import Any

import numpy as np

from firstpath.core.types import Status
from firstpath.live.history.schema import open_to_read

EVERY_SECOND = 6 * 3600  # s; over a longer span, a tag's track has a fix a minute at most
LOOK_BACK = 15  # s within which a tag still shows at a moment
HEAT_ROWS = 300_000  # that are sampled

Row = dict[str, Any]
_NAMED = "(SELECT id FROM names WHERE name = :{})"
_FIX = """f.second AS time, t.name AS tag, x / 1e3 AS x, y / 1e3 AS y, z / 1e3 AS z, sd / 1e3 AS sd, status,
    (SELECT name FROM names WHERE id = floor) AS floor, yaw / 1e3 AS yaw"""
_STEPS = "WITH RECURSIVE steps(n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM steps WHERE n + 1 < :steps)"


def _ask(path: Path, query: str, **values: object) -> list[Row]:
    with open_to_read(path) as database:
        database.row_factory = sqlite3.Row
        return list(map(dict, database.execute(query, values)))


def _fixes(rows: list[Row]) -> list[Row]:
    return [row | {"status": Status(row["status"]).name.lower()} for row in rows]


def span(path: Path) -> Row:
    """The first and the last second that have a fix; None while there is none."""
    return _ask(path, 'SELECT (SELECT min(second) FROM fixes) AS "from", (SELECT max(second) FROM fixes) AS "to"')[0]


def track(path: Path, tag: str, start: float, end: float, limit: int) -> list[Row]:
    """A tag's fixes, thinned evenly to at most `limit`."""
    own = f"m.tag = {_NAMED.format('tag')} AND m.second BETWEEN :start - 59 AND :end"
    minutes = _ask(path, f"SELECT count(*) AS n FROM minutes m WHERE {own}", tag=tag, start=start, end=end)[0]["n"]
    query = f"""{_STEPS} SELECT DISTINCT {_FIX} FROM minutes m CROSS JOIN steps
        CROSS JOIN fixes f ON f.second = m.second + n AND f.tag = m.tag JOIN names t ON t.id = m.tag
        WHERE {own} AND f.second BETWEEN :start AND :end ORDER BY f.second"""
    rows = _ask(path, query, tag=tag, start=start, end=end, steps=60 if 60 * minutes <= EVERY_SECOND else 1)
    return _fixes(rows[:: max(math.ceil(len(rows) / limit), 1)])


def moment(path: Path, at: float) -> list[Row]:
    """Each tag's last fix before a time."""
    query = f"""SELECT {_FIX} FROM (
            SELECT max(second) AS second, tag, x, y, z, sd, status, floor, yaw FROM fixes
            WHERE second BETWEEN :at - {LOOK_BACK} AND :at GROUP BY tag
        ) f JOIN names t ON t.id = f.tag"""
    return _fixes(_ask(path, query, at=at))


def events(path: Path, tag: str | None, zone: str | None, start: float, end: float, limit: int) -> list[Row]:
    """The latest `limit` of them, oldest first."""
    query = f"""SELECT time, t.name AS tag, event, coalesce(z.name, '') AS zone, at
        FROM events e CROSS JOIN names t ON t.id = e.tag LEFT JOIN names z ON z.id = e.zone
        WHERE at BETWEEN :start AND :end AND (:tag IS NULL OR e.tag = {_NAMED.format("tag")})
        AND (:zone IS NULL OR e.zone = {_NAMED.format("zone")}) ORDER BY at DESC, e.rowid DESC LIMIT :limit"""
    return _ask(path, query, tag=tag, zone=zone, start=start, end=end, limit=limit)[::-1]


def time_in_zones(path: Path, tag: str | None, start: float, end: float) -> list[Row]:
    """Seconds and visits by zone and tag. A visit that still lasts counts until `end`."""
    query = f"""SELECT z.name AS zone, t.name AS tag, round(seconds, 1) AS seconds, visits FROM (
            SELECT zone, tag, count(*) AS visits,
            sum(min(coalesce(ended, :end), :end) - max(entered, :start)) AS seconds
            FROM visits WHERE (ended IS NULL OR ended >= :start) AND entered < :end
            AND (:tag IS NULL OR tag = {_NAMED.format("tag")}) GROUP BY zone, tag
        ) v JOIN names z ON z.id = v.zone JOIN names t ON t.id = v.tag ORDER BY z.name, t.name"""
    return _ask(path, query, tag=tag, start=start, end=end)


def heat(path: Path, tag: str | None, floor: str | None, start: float, end: float, cell: float) -> list[list[float]]:
    """The middle of each square that tags were in, and for about how many seconds. Long spans are sampled."""
    known = span(path)
    if known["from"] is None or (start := max(math.ceil(start), known["from"])) > (end := min(end, known["to"])):
        return []
    seconds = int(end - start) + 1
    crowd = 10 if tag else _ask(path, "SELECT count(*) AS n FROM names")[0]["n"]
    steps = min(max(HEAT_ROWS // crowd, 20), seconds)
    # The samples are jittered, so that they cannot keep in step with a tag's rounds or a shift's routine.
    query = f"""{_STEPS} SELECT x, y FROM steps
        CROSS JOIN fixes ON second = :start + CAST((n + n * 40503 % 65536 / 65536.0 * :jitter) * :stride AS INTEGER)
        {f"AND tag = {_NAMED.format('tag')}" if tag else ""}
        WHERE :floor IS NULL OR floor IS NULL OR floor = {_NAMED.format("floor")}"""
    values = {"steps": steps, "start": start, "stride": seconds / steps, "jitter": steps < seconds}
    with open_to_read(path) as database:  # one text of numbers, since fetching row by row would hold up the tracker
        joined = f"SELECT group_concat(x || ' ' || y, ' ') FROM ({query})"
        text = database.execute(joined, values | {"tag": tag, "floor": floor}).fetchone()[0]
    points = np.fromstring(text or "", sep=" ").reshape(-1, 2) / 1000
    squares, counts = np.unique(np.floor(points / cell) @ [1, 1j], return_counts=True)
    middles = (squares.real + 0.5) * cell, (squares.imag + 0.5) * cell
    return np.column_stack([*middles, counts * seconds / steps]).round(3).tolist()
