"""Fixes and events as JSON over UDP and MQTT."""

import socket
import threading
import time
from collections.abc import Iterator
from typing import Any

from paho.mqtt.client import MQTTMessageInfo
from pydantic_core import to_json

from firstpath.live.addresses import Address, resolve
from firstpath.live.ledger import Ledger
from firstpath.live.mqtt import TLS_OPTIONS, make_client, stop_client, topic_level, topic_prefix
from firstpath.live.sinks.base import Batch, Writer

IN_FLIGHT = 20  # events that the broker has yet to acknowledge


class Datagrams:
    """Sends without ever waiting."""

    def __init__(self, address: Address, ledger: Ledger) -> None:
        self._label, self._ledger = address.label, ledger
        family, self._target = resolve(address, socket.SOCK_DGRAM)
        self._socket = socket.socket(family, socket.SOCK_DGRAM)
        self._socket.setblocking(False)

    def send(self, *datagrams: bytes) -> None:
        send, target = self._socket.sendto, self._target
        for data in datagrams:
            try:
                send(data, target)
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
        self._out.send(*[message + b"\n" for message in batch.messages])

    def backed_up(self) -> bool:
        return False

    def close(self) -> None:
        self._out.close()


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
        self._prefix = topic_prefix(address, "firstpath/fixes")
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
            for tag, message in zip(batch.tags, batch.messages, strict=True):
                yield f"{self._prefix}/{topic_level(tag)}", message

    def finish(self) -> None:
        stop_client(self._client)


class MqttEventSink(Writer[list[dict[str, Any]]]):
    """Publishes each event to PREFIX/TAG at QoS 1. Unlike fixes, events wait for a broker that is away."""

    def __init__(self, address: Address, ledger: Ledger) -> None:
        address.allow(*TLS_OPTIONS)
        self._prefix = topic_prefix(address, "firstpath/events")
        self._client, self._room = make_client(address, ledger), threading.Semaphore(IN_FLIGHT)
        self._client.on_publish = lambda *_: self._room.release()
        self._client.loop_start()
        super().__init__(address.label, ledger)

    def backed_up(self) -> bool:
        return self._client.is_connected() and super().backed_up()

    def write(self, items: list[list[dict[str, Any]]]) -> None:
        for record in (record for records in items for record in records):
            self._room.acquire()  # the client sends again, in order, whatever was not acknowledged
            self._client.publish(f"{self._prefix}/{topic_level(record['tag'])}", to_json(record), qos=1)
            self.progress = time.monotonic()

    def finish(self) -> None:
        deadline = time.monotonic() + self._client.connect_timeout
        self.drop(sum(not self._room.acquire(timeout=max(deadline - time.monotonic(), 0)) for _ in range(IN_FLIGHT)))
        stop_client(self._client)
