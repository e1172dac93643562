"""Fixes as JSON over UDP and MQTT."""

import socket
import time
from collections.abc import Iterator
from functools import lru_cache
from urllib.parse import quote

from paho.mqtt.client import MQTTMessageInfo

from firstpath.core.errors import FirstpathError
from firstpath.live.addresses import Address, resolve
from firstpath.live.ledger import Ledger
from firstpath.live.mqtt import TLS_OPTIONS, make_client, stop_client
from firstpath.live.sinks.base import Batch, Writer


class Datagrams:
    """Sends without ever waiting."""

    def __init__(self, address: Address, ledger: Ledger) -> None:
        self._label, self._ledger = address.label, ledger
        family, self._target = resolve(address, socket.SOCK_DGRAM)
        self._socket = socket.socket(family, socket.SOCK_DGRAM)
        self._socket.setblocking(False)

    def send(self, data: bytes) -> None:
        try:
            self._socket.sendto(data, self._target)
        except OSError:
            self._ledger.drop(f"rows for {self._label}")

    def close(self) -> None:
        self._socket.close()


class UdpSink:
    """One line of JSON per datagram, so that a receiver needs no framing."""

    def __init__(self, address: Address, ledger: Ledger) -> None:
        address.allow()
        self._out = Datagrams(address, ledger)

    def send(self, batch: Batch) -> None:
        for message in batch.messages:
            self._out.send(message + b"\n")

    def backed_up(self) -> bool:
        return False

    def close(self) -> None:
        self._out.close()


@lru_cache(4096)
def topic_level(tag: str) -> str:
    """A tag's id as exactly one level of a topic: /, +, #, $ and all else but letters, digits and _.-~ are escaped."""
    return quote(tag, safe="", errors="backslashreplace")


def _published(info: MQTTMessageInfo) -> bool | None:
    """None once the message is known to be lost."""
    try:
        return info.is_published()
    except (RuntimeError, ValueError):
        return None


class MqttSink(Writer[Batch]):
    """Publishes each fix to PREFIX/TAG. While the broker is away, fixes are dropped, since they would be stale."""

    capacity = 20_000

    def __init__(self, address: Address, ledger: Ledger) -> None:
        address.allow(*TLS_OPTIONS)
        self._prefix = address.path.rstrip("/") or "firstpath/fixes"
        if {"+", "#", "\0"} & set(self._prefix):
            raise FirstpathError(f"{address.label}: a topic to publish to cannot hold + or #")
        self._client = make_client(address, ledger)
        self._client.loop_start()
        self._connect_by = time.monotonic() + self._client.connect_timeout
        super().__init__(address.label, ledger)

    def write(self, items: list[Batch]) -> None:
        while not self._client.is_connected() and time.monotonic() < self._connect_by:
            time.sleep(0.01)  # the first fixes may come before the first connection
        self._connect_by = 0.0
        sent = [self._client.publish(topic, message) for topic, message in self._messages(items)]
        # The client's own queue has no bound, so let it empty before it gets more.
        while self._client.is_connected() and _published(sent[-1]) is False:
            time.sleep(0.002)
        self.drop(sum(not _published(info) for info in sent))

    def _messages(self, items: list[Batch]) -> Iterator[tuple[str, bytes]]:
        for batch in items:
            for row, message in zip(batch.rows, batch.messages, strict=True):
                yield f"{self._prefix}/{topic_level(row['tag'])}", message

    def finish(self) -> None:
        stop_client(self._client)
