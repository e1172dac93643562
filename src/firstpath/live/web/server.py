"""Uvicorn, inside the service's own event loop."""

import socket
from collections.abc import Iterator
from contextlib import contextmanager

import uvicorn
from starlette.types import ASGIApp

from firstpath.live.web.access import Guard
from firstpath.live.web.sockets import MAX_CLIENTS


class WebServer(uvicorn.Server):
    def __init__(self, app: ASGIApp, listener: socket.socket, token: str | None) -> None:
        self._listener = listener
        config = uvicorn.Config(
            Guard(app, token, listener.getsockname()[1]),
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
