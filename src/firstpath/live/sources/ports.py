"""Sources that need a thread of their own: a serial port, and standard input or another pipe."""

import asyncio
import errno
import os
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import TypeVar

import serial

from firstpath.core.errors import FirstpathError
from firstpath.formats.devices.reyax import ReyaxPoller
from firstpath.live.addresses import Address
from firstpath.live.decode import DECODING_OPTIONS
from firstpath.live.intake import Inlet
from firstpath.live.sources.shell import ShellWaker

RETRY = 0.5  # s between attempts to open a port
KEY_PAUSE = 0.02  # s; bytes sent back to back are taken for one request of the DWM1001's binary mode
T = TypeVar("T")

try:
    from termios import error as _TerminalError  # pyserial lets it through when a port goes while it is being opened
except ImportError:
    _TerminalError = OSError  # type: ignore[assignment, misc]
PORT_ERRORS = (OSError, ValueError, _TerminalError)


def port_problem(error: Exception) -> str:
    number = getattr(error, "errno", None)
    if number in (errno.EAGAIN, errno.EBUSY):
        return "another program has the port"
    return os.strerror(number) if number else "the port has gone, or is no serial port"


def open_port(address: Address, baud: int) -> serial.Serial:
    return serial.Serial(address.path, baud, timeout=0.1, write_timeout=1.0, exclusive=True)


def baud_of(address: Address, default: int = 115_200) -> int:
    if not address.path:
        raise FirstpathError(f"name the port, as in {address.scheme}:/dev/ttyACM0")
    return int(address.number("baud", default, 50, 20e6) or default)


class SerialSource:
    def __init__(self, address: Address, inlet: Inlet, name: str | None) -> None:
        address.allow("baud", *DECODING_OPTIONS)
        self._address, self._inlet, self._name = address, inlet, name
        self._baud = baud_of(address, 921_600 if inlet.dialect == "linktrack" else 115_200)
        self._stop = threading.Event()
        self._polled = inlet.dialect == "reyax"
        if self._polled:
            ReyaxPoller(self._anchors(), 0.0)  # refuses ids that are no addresses now, not once the port is open

    def _anchors(self) -> tuple[str, ...]:
        site = self._inlet.engine.scene.site
        return site.anchors if site else ()

    async def run(self) -> None:
        reading = asyncio.ensure_future(in_thread(self._keep_reading))
        try:
            await asyncio.shield(reading)
        finally:
            self._stop.set()
            await reading

    def _keep_reading(self) -> None:
        ledger = self._inlet.ledger
        while not self._stop.is_set():
            try:
                with open_port(self._address, self._baud) as port:
                    ledger.connection(self._address.label)
                    self._poll(port) if self._polled else self._read(port)
            except FirstpathError as error:  # an edit has given the anchors ids that cannot be polled
                ledger.connection(self._address.label, str(error))
                self._stop.wait(RETRY)
            except PORT_ERRORS as error:
                ledger.connection(self._address.label, port_problem(error))
                self._inlet.post(None)
                self._stop.wait(RETRY)

    def _read(self, port: serial.Serial) -> None:
        waker = ShellWaker(time.monotonic())
        while not self._stop.is_set():
            data = self._take(port)
            if self._inlet.dialect in (None, "dwm1001"):
                if data:
                    waker.hear(data, time.monotonic())
                for byte in waker.to_send(time.monotonic()):
                    port.write(bytes([byte]))
                    time.sleep(KEY_PAUSE)

    def _poll(self, port: serial.Serial) -> None:
        while not self._stop.is_set():
            poller = ReyaxPoller(anchors := self._anchors(), time.monotonic())
            while anchors is self._anchors() and not self._stop.is_set():
                port.write(poller.to_send(time.monotonic()))
                poller.hear(self._take(port), time.monotonic())

    def _take(self, port: serial.Serial) -> bytes:
        if data := port.read(1):
            data += port.read(port.in_waiting)
            self._inlet.post(data, name=self._name)
        return data


class PipeSource:
    """Ends with its input. A pipe can wait, so nothing is dropped."""

    def __init__(self, address: Address, inlet: Inlet, name: str | None) -> None:
        self._path, self._inlet, self._name = address.path, inlet, name

    async def run(self) -> None:
        self._inlet.ledger.connection(self._inlet.label, quiet=True)
        descriptor = 0 if self._path == "-" else await in_thread(os.open, self._path, os.O_RDONLY)
        while data := await in_thread(os.read, descriptor, 65_536):
            self._inlet.feed(data, name=self._name, message=False)
            await self._inlet.engine.sinks_have_room()
        decoder = self._inlet.decoder(name=self._name)
        self._inlet.end()
        if decoder.parser is None:
            raise FirstpathError(f"{self._inlet.label} {decoder.why_nothing()}")


async def in_thread(function: Callable[..., T], *arguments: object) -> T:
    """Like `asyncio.to_thread`, but a call that blocks holds up neither other calls nor the program's end."""
    result: Future[T] = Future()

    def work() -> None:
        try:
            if result.set_running_or_notify_cancel():
                result.set_result(function(*arguments))
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return await asyncio.wrap_future(result)
