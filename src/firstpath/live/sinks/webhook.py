"""Events to a web server: one POST of JSON for each, in order, each tried until it is taken."""

import ssl
import time
from base64 import b64encode
from http.client import HTTPConnection, HTTPException, HTTPSConnection
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from pydantic_core import to_json

from firstpath.core.errors import FirstpathError
from firstpath.live.addresses import host_and_port
from firstpath.live.ledger import Ledger
from firstpath.live.sinks.base import Writer

TIMEOUT = 5.0  # s
PAUSES = 0.25, 30.0  # s between tries, at first and at most
NEVER_TAKEN = (400, 413, 415, 422)  # answers that fault the event itself, which would otherwise hold up the rest


class WebhookSink(Writer[list[dict[str, Any]]]):
    """The path is often a secret, so messages name only the host. Redirects are not followed."""

    def __init__(self, text: str, ledger: Ledger) -> None:
        try:
            url = urlsplit(text)
            host, port = url.hostname or "", url.port or (443 if url.scheme == "https" else 80)
            if not host.encode("idna"):
                raise ValueError(host)
            self._connection: HTTPConnection = (
                HTTPSConnection(host, port, timeout=TIMEOUT, context=ssl.create_default_context())
                if url.scheme == "https"
                else HTTPConnection(host, port, timeout=TIMEOUT)
            )
        except (ValueError, HTTPException):
            raise FirstpathError("a webhook's address is like https://HOST[:PORT]/PATH") from None
        self._target = quote((url.path or "/") + (url.query and f"?{url.query}"), safe="/?&=%:@!$'()*+,;~")
        self._headers = {"Content-Type": "application/json", "User-Agent": "firstpath"}
        if url.username:
            secret = f"{unquote(url.username)}:{unquote(url.password or '')}"
            self._headers["Authorization"] = f"Basic {b64encode(secret.encode()).decode()}"
        self._given_up = False
        super().__init__(f"{url.scheme}://{host_and_port(host, port)}", ledger)

    def backed_up(self) -> bool:
        return False  # a server that is away must not hold up a replay

    def write(self, items: list[list[dict[str, Any]]]) -> None:
        for record in (record for records in items for record in records):
            if self._given_up or not self._deliver(to_json(record)):
                self.drop(1)
            self.progress = time.monotonic()

    def _deliver(self, body: bytes) -> bool:
        pause, last_try = 0.0, False
        while True:
            try:
                self._connection.request("POST", self._target, body, self._headers)
                with self._connection.getresponse() as answer:
                    answer.read(65_536)
                    if not answer.isclosed():
                        self._connection.close()
                if answer.status // 100 == 2 or answer.status in NEVER_TAKEN:
                    self.ledger.connection(self.label)
                    if answer.status in NEVER_TAKEN:
                        self.ledger.say_once(f"{self.label}: an event was refused with {answer.status}")
                    return answer.status // 100 == 2
                problem = f"it answers {answer.status}"
            except (OSError, HTTPException) as error:
                self._connection.close()
                reason = getattr(error, "verify_message", None) or getattr(error, "strerror", None) or "no answer"
                problem = f"cannot connect ({reason})"
            if pause:  # the first failure may be no more than a kept connection that was closed
                self.ledger.connection(self.label, problem)
            if last_try:
                self._given_up = True
                return False
            last_try = self.closing.wait(pause)
            pause = min(max(2 * pause, PAUSES[0]), PAUSES[1])

    def finish(self) -> None:
        self._connection.close()
