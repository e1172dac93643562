"""The HTTP and WebSocket routes. They run in the service's own event loop, so they need no locks."""

import asyncio
import socket
import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import uvicorn
from pydantic_core import to_json
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route, WebSocketRoute
from starlette.websockets import WebSocket, WebSocketDisconnect

from firstpath.live.engine import Engine
from firstpath.live.ledger import Ledger
from firstpath.live.sinks.base import Batch
from firstpath.live.status import Monitor
from firstpath.live.web.access import Guard
from firstpath.live.web.backdrop import Backdrop
from firstpath.live.web.metrics import metrics_text

MAX_CLIENTS = 100  # connections at a time
MAX_CLIENT_FIXES = 5_000  # waiting for one WebSocket client
FRAME_INTERVAL = 0.08  # s between the map's frames, at the least
MAP_SHARE = 0.1  # of the service's time that all maps together may take
TAGS_WITH_LINKS = 3  # with more tags than this, only the chosen one's links are drawn
_STATIC = {"index.html": "text/html", "map.css": "text/css", "icon.svg": "image/svg+xml"} | dict.fromkeys(
    ("main.js", "map.js", "panel.js", "gestures.js"), "text/javascript"
)


def _json(content: object, status: int = 200) -> Response:
    return Response(to_json(content, inf_nan_mode="null"), status, media_type="application/json")


class _Subscriber:
    """A sink for one WebSocket client."""

    def __init__(self, tags: list[str], ledger: Ledger) -> None:
        self._tags, self._ledger = set(tags), ledger
        self._waiting: list[bytes] = []
        self._some = asyncio.Event()

    def send(self, batch: Batch) -> None:
        pairs = zip(batch.rows, batch.messages, strict=True)
        self._waiting += [message for row, message in pairs if not self._tags or row["tag"] in self._tags]
        if (excess := len(self._waiting) - MAX_CLIENT_FIXES) > 0:
            self._ledger.drop("rows for WebSocket clients", excess)
            del self._waiting[:excess]
        if self._waiting:
            self._some.set()

    async def next_message(self) -> str:
        await self._some.wait()
        self._some.clear()
        # Clients commonly refuse messages over 1 MB.
        messages, self._waiting = self._waiting[:1000], self._waiting[1000:]
        if self._waiting:
            self._some.set()
        return (b"[" + b",".join(messages) + b"]").decode()

    def backed_up(self) -> bool:
        return False

    def close(self) -> None:
        pass


class Routes:
    def __init__(self, engine: Engine, monitor: Monitor, backdrop: Backdrop, ledger: Ledger) -> None:
        self._engine, self._scene, self._monitor = engine, engine.scene, monitor
        self._backdrop, self._ledger = backdrop, ledger
        self._maps = self._sockets = 0

    def app(self) -> Starlette:
        return Starlette(
            routes=[
                Route("/", self.static),
                Route("/static/{name}", self.static),
                Route("/floor-plan", self.floor_plan),
                Route("/api/site", self.site),
                Route("/api/tags", self.tags),
                Route("/api/tags/{tag:path}", self.tag),
                Route("/api/status", self.status),
                Route("/health", self.health),
                Route("/metrics", self.metrics),
                WebSocketRoute("/api/stream", self.stream),
                WebSocketRoute("/map", self.map),
            ]
        )

    async def static(self, request: Request) -> Response:
        if (name := request.path_params.get("name", "index.html")) not in _STATIC:
            return Response(status_code=404)
        return Response((Path(__file__).with_name("static") / name).read_bytes(), media_type=_STATIC[name])

    async def floor_plan(self, request: Request) -> Response:
        return Response(self._backdrop.picture, 200 if self._backdrop.picture else 404, None, self._backdrop.media_type)

    async def site(self, request: Request) -> Response:
        return _json(self._site())

    async def tags(self, request: Request) -> Response:
        return _json(self._tags())

    async def tag(self, request: Request) -> Response:
        if (tag := request.path_params["tag"]) not in self._scene.latest:
            return _json({"error": "no such tag has been heard lately"}, 404)
        return _json(self._scene.fix(tag, time.monotonic()) | {"links": self._scene.links(tag)})

    async def status(self, request: Request) -> Response:
        return _json(self._monitor.status())

    async def health(self, request: Request) -> Response:
        problems = {name: problem for name, problem in self._ledger.connections().items() if problem}
        return _json({"status": "degraded" if problems else "ok", "problems": problems}, 503 if problems else 200)

    async def metrics(self, request: Request) -> Response:
        return Response(metrics_text(self._monitor.status()), media_type="text/plain; version=0.0.4")

    async def stream(self, client: WebSocket) -> None:
        subscriber = _Subscriber(client.query_params.getlist("tag"), self._ledger)
        self._engine.sinks.append(subscriber)
        try:
            await self._converse(client, subscriber.next_message, lambda text: None)
        finally:
            self._engine.sinks.remove(subscriber)

    async def map(self, client: WebSocket) -> None:
        """Frames of the newest state, so a slow page only sees fewer. The page sends the id of its chosen tag."""
        page: dict[str, Any] = {"chosen": "", "site": "none sent yet", "status_at": 0.0, "pause": 0.0}

        async def next_frame() -> str:
            await asyncio.sleep(page["pause"])
            start, latest = time.monotonic(), self._scene.latest
            linked = latest if len(latest) <= TAGS_WITH_LINKS else latest.keys() & {page["chosen"]}
            frame = {"tags": self._tags(), "links": [[tag, self._scene.links(tag)] for tag in linked]}
            if page["site"] is not self._scene.site:
                page["site"], frame["site"] = self._scene.site, self._site()
            if start > page["status_at"] + 1:
                page["status_at"], frame["status"] = start, self._monitor.status()
            text = to_json(frame, inf_nan_mode="null").decode()
            page["pause"] = max(FRAME_INTERVAL, min((time.monotonic() - start) / MAP_SHARE, 1.0) * self._maps)
            return text

        self._maps += 1
        try:
            await self._converse(client, next_frame, lambda text: page.update(chosen=text))
        finally:
            self._maps -= 1

    async def _converse(
        self, client: WebSocket, next_message: Callable[[], Awaitable[str]], hear: Callable[[str], None]
    ) -> None:
        """Send messages until the client goes."""

        async def talk() -> None:
            while True:
                message = await next_message()
                with suppress(WebSocketDisconnect, RuntimeError, OSError):
                    await client.send_text(message)
                    continue
                return

        if self._sockets >= MAX_CLIENTS:
            await client.close(1013)
            return
        self._sockets += 1
        talking = None
        try:
            await client.accept()
            talking = asyncio.create_task(talk())
            while (message := await client.receive())["type"] == "websocket.receive":
                hear(message.get("text") or "")
        finally:
            self._sockets -= 1
            if talking:
                talking.cancel()

    def _tags(self) -> list[dict[str, Any]]:
        now = time.monotonic()
        return [self._scene.fix(tag, now) for tag in self._scene.latest]

    def _site(self) -> dict[str, Any]:
        site, backdrop = self._scene.site, self._backdrop
        anchors = zip(site.anchors, site.positions.tolist(), strict=True) if site else ()
        return {
            "anchors": [{"anchor": name, "x": x, "y": y, "z": z} for name, (x, y, z) in anchors],
            "walls": [] if backdrop.walls is None else backdrop.walls.tolist(),
            "floor_plan": backdrop.extent,
            "simulated": backdrop.simulated,
        }


class WebServer(uvicorn.Server):
    def __init__(self, routes: Routes, listener: socket.socket, token: str | None) -> None:
        self._listener = listener
        config = uvicorn.Config(
            Guard(routes.app(), token, listener.getsockname()[1]),
            lifespan="off",
            log_config=None,
            log_level="critical",  # its lines would quote addresses, and with them the token
            access_log=False,
            proxy_headers=False,
            server_header=False,
            ws_max_size=4096,
            ws_per_message_deflate=False,
            limit_concurrency=2 * MAX_CLIENTS,
            timeout_graceful_shutdown=1,
        )
        super().__init__(config)

    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        yield  # the service handles them

    async def run_until_told(self) -> None:
        """Serve until `should_exit` is set."""
        await self.serve([self._listener])
