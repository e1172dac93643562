"""Sources on the network: UDP, TCP in either direction, and MQTT."""

import asyncio
import socket
import struct
import sys
from contextlib import suppress
from functools import lru_cache
from typing import Any

from firstpath.core.errors import FirstpathError
from firstpath.core.limits import MAX_ID_LENGTH
from firstpath.live.addresses import Address, bind, host_and_port, is_loopback
from firstpath.live.decode import DECODING_OPTIONS
from firstpath.live.intake import MAX_SENDERS, Inlet
from firstpath.live.mqtt import TLS_OPTIONS, make_client, stop_client
from firstpath.live.sources.admit import Doorkeeper, most_connections

RECEIVE_BUFFER = 8 * 2**20  # bytes asked of the system, which bounds the UDP queue
RETRY = 1.0  # s
_READS_PER_TURN = 8192  # so that a slow batch leaves the system's buffer empty for the next
_SO_MEMINFO = 55  # Linux; the ninth word counts the datagrams that found the buffer full


@lru_cache(MAX_SENDERS)
def sender_name(host: str) -> str | None:
    """Boards that print no tag id are told apart by their address."""
    return None if is_loopback(host) else host


class UdpSource:
    def __init__(self, address: Address, inlet: Inlet, name: str | None) -> None:
        address.allow("allow", *DECODING_OPTIONS)
        self._inlet, self._name, self._lost = inlet, name, 0
        self._admits = Doorkeeper(address, inlet.ledger).admits
        self._socket, self._open = bind(address, socket.SOCK_DGRAM), True
        with suppress(OSError):  # some systems refuse what is over their limit, and others cap it
            self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER)

    async def run(self) -> None:
        ledger = self._inlet.ledger
        ledger.connection(self._inlet.label, quiet=True)
        ledger.say(f"Listening on udp://{host_and_port(*self._socket.getsockname()[:2])}")
        ledger.loop.add_reader(self._socket, self._readable)
        try:
            while True:
                await asyncio.sleep(0.5)
                self._count_lost()
        finally:
            self._open = False
            ledger.loop.remove_reader(self._socket)
            self._read(RECEIVE_BUFFER // 256)
            self._count_lost()
            self._socket.close()

    def _readable(self) -> None:
        """Under load, datagrams wait in the system's buffer for the next batch, and are then parsed together."""
        if self._inlet.intake.when_rested(self._resume):
            self._inlet.ledger.loop.remove_reader(self._socket)
        else:
            self._read()

    def _resume(self) -> None:
        if self._open:
            self._read()
            self._inlet.ledger.loop.add_reader(self._socket, self._readable)

    def _read(self, most: int = _READS_PER_TURN) -> None:
        received, receive = [], self._socket.recvfrom
        with suppress(BlockingIOError, ConnectionError):
            for _ in range(most):
                data, sender = receive(65_536)
                if self._admits(sender[0]):
                    received.append((data, sender[0]))
        if not self._inlet.feed_many([data for data, _ in received]):
            for data, host in received:
                self._inlet.feed(data, host, sender_name(host) or self._name, message=True)

    def _count_lost(self) -> None:
        if sys.platform == "linux":
            with suppress(OSError, struct.error):
                lost = struct.unpack("9I", self._socket.getsockopt(socket.SOL_SOCKET, _SO_MEMINFO, 36))[8]
                self._inlet.ledger.drop(f"datagrams at {self._inlet.label}", (lost - self._lost) % 2**32)
                self._lost = lost


class TcpSource:
    """Connects to a board or a serial server; with `?listen`, boards connect to it."""

    def __init__(self, address: Address, inlet: Inlet, name: str | None) -> None:
        address.allow("listen", *["allow"] * ("listen" in address.options), *DECODING_OPTIONS)
        self._admits = Doorkeeper(address, inlet.ledger).admits
        self._address, self._inlet, self._name = address, inlet, name
        self._listener = bind(address, socket.SOCK_STREAM) if "listen" in address.options else None

    async def run(self) -> None:
        await (self._accept(self._listener) if self._listener else self._connect())

    async def _connect(self) -> None:
        ledger, address = self._inlet.ledger, self._address
        while True:
            try:
                async with asyncio.timeout(5):
                    reader, writer = await asyncio.open_connection(address.host, address.port)
            except OSError:
                ledger.connection(address.label, "cannot connect (add ?listen if the board is the one that connects)")
            else:
                ledger.connection(address.label)
                await self._read(reader, writer, self._name)
                ledger.connection(address.label, "the connection was closed")
            await asyncio.sleep(RETRY)

    async def _accept(self, listener: socket.socket) -> None:
        ledger = self._inlet.ledger
        ledger.connection(self._inlet.label, quiet=True)
        ledger.say(f"Listening on tcp://{host_and_port(*listener.getsockname()[:2])}")
        most, intake, label = most_connections(), self._inlet.intake, self._inlet.label
        async with asyncio.TaskGroup() as group:
            with listener:
                while True:
                    try:
                        connection, (host, *_) = await ledger.loop.sock_accept(listener)
                    except OSError:  # it was reset, or something else has used up the files
                        await asyncio.sleep(0.05)
                        continue
                    if not self._admits(host):
                        connection.close()
                    elif intake.connections >= most:
                        connection.close()
                        ledger.drop(f"connections to {label}")
                        advice = "raise the limit on open files (ulimit -n)" if most < MAX_SENDERS else "use UDP"
                        ledger.problem(f"boards at {label}", f"over {most:,} are connecting: {advice}")
                    else:
                        intake.connections += 1
                        group.create_task(self._attend(connection, sender_name(host) or self._name))
                    await asyncio.sleep(0)

    async def _attend(self, connection: socket.socket, name: str | None) -> None:
        try:
            with suppress(OSError):
                await self._read(*await asyncio.open_connection(sock=connection), name)
        finally:
            self._inlet.intake.connections -= 1
            self._inlet.ledger.problem(f"boards at {self._inlet.label}")

    async def _read(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter, name: str | None) -> None:
        try:
            _probe_when_idle(writer.get_extra_info("socket"))
            data = await reader.read(65_536)
            if data.startswith(b"POST "):  # no board does that, but any web page can make a browser do it
                return
            while data:
                self._inlet.feed(data, writer, name, message=False)
                await asyncio.sleep(0)
                data = await reader.read(65_536)
        except OSError:
            pass
        finally:
            self._inlet.end(writer)
            writer.close()


def _probe_when_idle(connection: Any) -> None:
    """A board that loses power closes nothing, so find out within about 15 s."""
    connection.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in ("TCP_KEEPIDLE", 5), ("TCP_KEEPINTVL", 3), ("TCP_KEEPCNT", 3):
        if hasattr(socket, option):
            connection.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)


class MqttSource:
    """Each topic is a sender of its own. Retained messages are old, and are skipped."""

    def __init__(self, address: Address, inlet: Inlet, name: str | None) -> None:
        address.allow(*DECODING_OPTIONS, *TLS_OPTIONS)
        topic = address.path or "firstpath/ranges/#"
        levels = topic.split("/")
        if any(level not in ("+", "#") and {"+", "#"} & set(level) for level in levels) or "#" in levels[:-1]:
            raise FirstpathError(f"{address.label}: + and # must each be a whole level of the topic, and # the last")
        self._inlet, self._name = inlet, name
        self._client = make_client(address, inlet.ledger, lambda client: client.subscribe(topic))
        self._client.on_message, self._client.on_subscribe = self._message, self._subscribed
        self._many_topics = "+" in levels or "#" in levels

    def _subscribed(self, client: Any, data: Any, number: int, reasons: Any, properties: Any) -> None:
        self._inlet.ledger.connection(
            self._inlet.label, "the broker refused the topic" if reasons[0].is_failure else ""
        )

    def _message(self, client: Any, data: Any, message: Any) -> None:
        if message.retain:
            self._inlet.ledger.drop(f"retained messages from {self._inlet.label}")
        else:
            name = message.topic[-MAX_ID_LENGTH:] if self._many_topics else self._name
            self._inlet.post(message.payload, message.topic, name, message=True)

    async def run(self) -> None:
        self._client.loop_start()
        try:
            await asyncio.Future()
        finally:
            await asyncio.to_thread(stop_client, self._client)
