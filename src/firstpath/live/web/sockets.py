"""The two WebSockets: every fix for programs, and frames for the map."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress

from starlette.websockets import WebSocket, WebSocketDisconnect

from firstpath.live.engine import Engine
from firstpath.live.ledger import Ledger
from firstpath.live.sinks.base import Batch
from firstpath.live.status import Monitor
from firstpath.live.web.views import Frames

MAX_CLIENTS = 100  # connections at a time
MAX_CLIENT_FIXES = 5_000  # waiting for one WebSocket client
FRAME_INTERVAL = 0.08  # s between a map's frames, at the least
LONGEST_INTERVAL = 1.0  # and at the most, or the page would take the service for hung
MAP_SHARE = 0.05  # of the service's time that all maps together may take


class _Subscriber:
    """A sink for one WebSocket client."""

    def __init__(self, tags: list[str], ledger: Ledger) -> None:
        self._tags, self._ledger = set(tags), ledger
        self._waiting: list[bytes] = []
        self._some = asyncio.Event()

    def send(self, batch: Batch) -> None:
        pairs = zip(batch.tags, batch.messages, strict=True)
        self._waiting += [message for tag, message in pairs if not self._tags or tag in self._tags]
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


class Sockets:
    def __init__(self, engine: Engine, monitor: Monitor, ledger: Ledger) -> None:
        self._engine, self._monitor, self._ledger = engine, monitor, ledger
        self._maps = self._sockets = 0

    async def stream(self, client: WebSocket) -> None:
        subscriber = _Subscriber(client.query_params.getlist("tag"), self._ledger)
        self._engine.sinks.append(subscriber)
        try:
            await self._converse(client, subscriber.next_message, lambda text: None)
        finally:
            self._engine.sinks.remove(subscriber)

    async def map(self, client: WebSocket) -> None:
        """The page asks for each frame, with the id of its chosen tag. So none can queue up for a slow one."""
        frames, asked, chosen, due = Frames(self._engine, self._monitor), asyncio.Event(), "", 0.0

        def hear(tag: str) -> None:
            nonlocal chosen
            chosen = tag
            asked.set()

        async def next_frame() -> str:
            nonlocal due
            await asked.wait()
            await asyncio.sleep(due - time.monotonic())
            asked.clear()
            start, text = time.monotonic(), frames.next(chosen)
            due = start + min(
                max((time.monotonic() - start) / MAP_SHARE * self._maps, FRAME_INTERVAL), LONGEST_INTERVAL
            )
            return text

        self._maps += 1
        try:
            await self._converse(client, next_frame, hear)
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
