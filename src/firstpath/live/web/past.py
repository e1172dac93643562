"""The routes for events and the history. Its queries run in threads, a few at a time."""

import asyncio
import math
import sqlite3
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from starlette.requests import Request
from starlette.responses import Response

from firstpath.live.engine import Engine
from firstpath.live.history import queries
from firstpath.live.web.views import json_response

USUAL_SPAN = 3600.0  # s before `to`, when there is no `from`
USUAL_ROWS, MOST_ROWS = 2_000, 25_000


class Refusal(Exception):
    """Its arguments are an HTTP status and a line for the user."""


def _number(request: Request, name: str, default: float, lowest: float, highest: float) -> float:
    try:
        if lowest <= (value := float(request.query_params.get(name, default))) <= highest:
            return value
    except ValueError:
        pass
    raise Refusal(400, f"{name} must be a number from {lowest:g} to {highest:g}")


def _time(request: Request, name: str, default: float) -> float:
    """Unix seconds, seconds before now if negative, or an ISO date, in UTC unless it has an offset."""
    if (text := request.query_params.get(name)) is None:
        return default
    try:
        if abs(seconds := float(text)) < 1e11:
            return seconds + time.time() * (seconds < 0)
    except ValueError:
        try:
            moment = datetime.fromisoformat(text.replace(" ", "+") if "T" in text else text)  # an offset's + in a URL
            return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()
        except ValueError:
            pass
    raise Refusal(400, f"{name} takes Unix seconds, -60 for a minute ago, or a date such as 2025-06-21T12:00Z")


def _span(request: Request) -> tuple[float, float]:
    end = _time(request, "to", time.time())
    if (start := _time(request, "from", end - USUAL_SPAN)) > end:
        raise Refusal(400, "from is after to")
    return start, end


def _limit(request: Request) -> int:
    return int(_number(request, "limit", USUAL_ROWS, 1, MOST_ROWS))


class Past:
    def __init__(self, engine: Engine, history: Path | None) -> None:
        self._engine, self._history, self._turns = engine, history, asyncio.Semaphore(2)

    async def _ask(self, query: Callable[..., Any], *arguments: object) -> Any:
        if self._history is None:
            raise Refusal(404, "no history is kept: start the service with --history FILE")
        try:
            async with self._turns:
                return await asyncio.to_thread(query, self._history, *arguments)
        except sqlite3.Error as error:
            raise Refusal(503, f"cannot read the history: {error}") from None

    def _named(self, rows: list[dict[str, Any]]) -> Response:
        names = {tag: self._engine.premises.names.get(tag, tag) for tag in {row["tag"] for row in rows}}
        return json_response([row | {"name": names[row["tag"]]} for row in rows])

    async def events(self, request: Request) -> Response:
        tag, zone, limit = request.query_params.get("tag"), request.query_params.get("zone"), _limit(request)
        start, end = _time(request, "from", 0.0), _time(request, "to", math.inf)
        if self._history:
            return self._named(await self._ask(queries.events, tag, zone, start, end, limit))
        recent = (record for record in self._engine.desk.recent if start <= record["at"] <= end)
        return json_response([r for r in recent if tag in (None, r["tag"]) and zone in (None, r["zone"])][-limit:])

    async def fixes(self, request: Request) -> Response:
        """One tag's track, or every tag at one moment."""
        if (tag := request.query_params.get("tag")) is not None:
            return self._named(await self._ask(queries.track, tag, *_span(request), _limit(request)))
        if "at" not in request.query_params:
            raise Refusal(400, "give tag=ID for a track, or at=TIME for every tag at one moment")
        return self._named(await self._ask(queries.moment, _time(request, "at", 0.0)))

    async def span(self, request: Request) -> Response:
        return json_response(await self._ask(queries.span) if self._history else None)

    async def zones(self, request: Request) -> Response:
        start, end = _span(request)
        tag = request.query_params.get("tag")
        return self._named(await self._ask(queries.time_in_zones, tag, start, min(end, time.time())))

    async def heat(self, request: Request) -> Response:
        tag, floor = request.query_params.get("tag"), request.query_params.get("floor")
        cell = _number(request, "cell", 0.5, 0.05, 1000)
        return json_response(
            {"cell": cell, "squares": await self._ask(queries.heat, tag, floor, *_span(request), cell)}
        )
