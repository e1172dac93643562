"""Starting the service, and stopping it with every output flushed."""

import asyncio
import gc
import signal
import socket
import sys
import time
from collections.abc import Callable, Coroutine
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from firstpath.core.errors import FirstpathError
from firstpath.core.files import refuse_overwrite
from firstpath.core.types import Site
from firstpath.live.addresses import Address, bind, host_and_port, is_loopback, parse_address
from firstpath.live.decode import Decoding
from firstpath.live.engine import Engine, Tracking
from firstpath.live.intake import Inlet, Intake
from firstpath.live.ledger import Ledger
from firstpath.live.sinks.base import Sink
from firstpath.live.sinks.files import GrowingFileSink, Recorder, StreamSink, WholeFileSink, grows
from firstpath.live.sinks.network import MqttSink, UdpSink
from firstpath.live.sinks.nmea import NmeaSink, Origin
from firstpath.live.sources.network import MqttSource, TcpSource, UdpSource
from firstpath.live.sources.ports import PipeSource, SerialSource
from firstpath.live.sources.replay import Replay, ReplaySource, is_scenario, load_files, load_scenario
from firstpath.live.status import Monitor
from firstpath.live.web.app import Routes, WebServer
from firstpath.live.web.backdrop import Backdrop

DEFAULT_PORT = 8765
SHORTEST_TOKEN = 16  # characters


@dataclass(frozen=True)
class Settings:
    """What `firstpath serve` was asked to do; docs/live.md explains each."""

    sources: list[Address]
    sinks: list[Address]
    site: Site | None
    tracking: Tracking
    inputs: list[Path]  # other files that were read, which no output may replace
    format: str | None
    rate: float | None
    units: str | None
    speed: float
    loop: bool
    record: Path | None
    origin: Origin | None
    backdrop: Backdrop
    web: bool
    listen: str | None
    token: str | None
    expiry: float


def serve(settings: Settings, say: Callable[[str], None]) -> None:
    """Run until the sources end or a signal comes. Whatever can be refused is refused before any output is made."""
    _check(settings)
    replay = _load_replay(settings)
    if replay:
        backdrop = (
            settings.backdrop if settings.backdrop.walls is not None else replace(settings.backdrop, walls=replay.walls)
        )
        backdrop = replace(backdrop, simulated=replay.simulated)
        settings = replace(settings, site=settings.site or replay.site, backdrop=backdrop)
        if settings.site is None:
            raise FirstpathError(f"{replay.label} does not carry its anchors' coordinates: give --anchors")
    sys.setswitchinterval(0.001)  # the writers' threads then hold up the tracker for a millisecond at most
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        runner.run(_run(settings, replay, say))


def _is_stream(address: Address) -> bool:
    path = Path(address.path)
    return address.scheme == "file" and (address.path == "-" or path.is_fifo() or path.is_char_device())


def _is_replay(address: Address) -> bool:
    return address.scheme in ("file", "scenario") and not _is_stream(address)


def _check(settings: Settings) -> None:
    if not settings.speed >= 0 or not settings.expiry > 0:
        raise FirstpathError("--speed must be 0 or more, and --expire more than 0")
    if settings.units not in (None, "m") and not all(map(_is_replay, settings.sources)):
        raise FirstpathError("--units is for tables; a live JSON row gives its unit by its key, such as range_mm")
    if settings.token is not None and len(settings.token) < SHORTEST_TOKEN:
        raise FirstpathError(f"the token needs at least {SHORTEST_TOKEN} characters")
    outputs = [Path(sink.path) for sink in settings.sinks if sink.scheme == "file" and sink.path != "-"]
    outputs += filter(None, [settings.record])
    if len({path.resolve() for path in outputs}) < len(outputs):
        raise FirstpathError("two outputs have the same name")
    for output in outputs:
        refuse_overwrite(output, [*settings.inputs, *[s.path for s in settings.sources if _is_replay(s)]])


def _load_replay(settings: Settings) -> Replay | None:
    played = [source for source in settings.sources if _is_replay(source)]
    if any(map(is_scenario, played)):
        if len(played) > 1:
            raise FirstpathError("a scenario plays alone, without other scenarios or files")
        return load_scenario(played[0])
    return load_files([s.path for s in played], settings.units, settings.format, settings.rate) if played else None


def _listener(settings: Settings) -> socket.socket:
    if settings.listen is None:
        try:
            return bind(Address("http", host="127.0.0.1", port=DEFAULT_PORT), socket.SOCK_STREAM)
        except FirstpathError:  # most likely another firstpath
            return bind(Address("http", host="127.0.0.1"), socket.SOCK_STREAM)
    place = settings.listen.removeprefix("http://")
    place = f"127.0.0.1:{place.lstrip(':')}" if place.lstrip(":").isdigit() else place
    address = parse_address(f"http://{place if place.rpartition(':')[2].isdigit() else f'{place}:{DEFAULT_PORT}'}")
    if not is_loopback(address.host) and settings.token is None:
        raise FirstpathError(f"positions are private: to serve on {address.host}, set FIRSTPATH_TOKEN or give --token")
    return bind(address, socket.SOCK_STREAM)


def _source(address: Address, inlet: Inlet, several: bool) -> Callable[[], Coroutine[Any, Any, None]]:
    # With several boards that print no tag id, each is named after its port.
    name = (Path(address.path).name or host_and_port(address.host, address.port)) if several else None
    match address.scheme:
        case "file":
            return PipeSource(address, inlet, name).run
        case "serial":
            return SerialSource(address, inlet, name).run
        case "tcp":
            return TcpSource(address, inlet, name).run
        case "udp":
            return UdpSource(address, inlet, name).run
        case "mqtt" | "mqtts":
            return MqttSource(address, inlet, name).run
    raise FirstpathError("a source is a file, -, or a serial:, tcp:, udp:, mqtt:, mqtts: or scenario: address")


def _sink(address: Address, settings: Settings, ledger: Ledger) -> Sink:
    match address.scheme, address.path:
        case ("file", "-" | "stdout" | "/dev/stdout") | ("stdout", "" | "csv" | "jsonl"):
            return StreamSink(".jsonl" if address.path == "jsonl" else ".csv", ledger)
        case "file", name:
            path = Path(name)
            if path.is_fifo():
                raise FirstpathError(f"{path} is a pipe: use --to - and redirect standard output to it")
            if path.is_file() and not all(map(_is_replay, settings.sources)):
                raise FirstpathError(f"{path} exists, and live data cannot be had again: choose another name")
            return GrowingFileSink(path, ledger) if grows(path) and not path.exists() else WholeFileSink(path, ledger)
        case "udp", _:
            return UdpSink(address, ledger)
        case "mqtt" | "mqtts", _:
            return MqttSink(address, ledger)
        case "nmea+udp" | "nmea+serial", _ if settings.origin:
            return NmeaSink(address, settings.origin, ledger)
    raise FirstpathError(
        "a sink is a file, -, stdout:jsonl, or a udp:, mqtt:, mqtts:, nmea+udp: or nmea+serial: address"
    )


async def _run(settings: Settings, replay: Replay | None, say: Callable[[str], None]) -> None:
    ledger = Ledger(say)
    ledger.loop.set_exception_handler(lambda loop, context: _on_error(ledger, context))
    with ExitStack() as outputs:
        listener = outputs.enter_context(_listener(settings)) if settings.web else None
        engine = Engine(settings.site, settings.tracking, ledger)
        intake, monitor = Intake(engine, ledger), Monitor(engine, ledger)
        live = [address for address in settings.sources if not _is_replay(address)]
        inlets = [Inlet(intake, Decoding.of(address, settings.format, settings.rate)) for address in live]
        settings.tracking.warm_up(settings.site)
        sources = [_source(address, inlet, len(live) > 1) for address, inlet in zip(live, inlets, strict=True)]
        if replay:
            sources.append(ReplaySource(replay, engine, ledger, settings.speed, settings.loop).run)

        for number in (signal.SIGINT, signal.SIGTERM, *([signal.SIGHUP] if hasattr(signal, "SIGHUP") else [])):
            if number != getattr(signal, "SIGHUP", None) or signal.getsignal(number) != signal.SIG_IGN:  # under nohup
                outputs.callback(signal.signal, number, signal.signal(number, lambda *_: ledger.stop()))
        if settings.record:
            engine.recorder = Recorder(settings.record, ledger)
            outputs.callback(engine.recorder.close)
        for address in settings.sinks:
            engine.sinks.append(sink := _sink(address, settings, ledger))
            outputs.callback(sink.close)
        server = listener and WebServer(Routes(engine, monitor, settings.backdrop, ledger), listener, settings.token)
        if server:
            server.config.load()
        gc.freeze()  # a full collection of all that the libraries loaded would stall the fixes

        reading = [asyncio.create_task(_guarded(source(), ledger)) for source in sources]
        ending = asyncio.gather(*reading, return_exceptions=True)
        ending.add_done_callback(lambda _: ledger.stop())
        housekeeping = asyncio.create_task(_guarded(_keep_house(intake, monitor, settings.expiry), ledger))
        serving = server and asyncio.create_task(_guarded(server.run_until_told(), ledger))
        if listener:
            hint = "?token=YOUR-TOKEN" if settings.token else ""
            ledger.say(f"Map: http://{host_and_port(*listener.getsockname()[:2])}/{hint}")
        await ledger.stopping.wait()

        for task in (*reading, housekeeping):
            task.cancel()
        await ending
        for inlet in inlets:
            inlet.close()
        intake.flush(everything=True)
        if server and serving:
            server.should_exit = True
            await serving
    if ledger.error:
        raise ledger.error
    monitor.say_totals()


def _on_error(ledger: Ledger, context: dict[str, Any]) -> None:
    """An error in a callback ends the service, as it would any program. A client's broken connection does not."""
    if "handle" in context and "exception" in context:
        ledger.stop(context["exception"])


async def _guarded(job: Coroutine[Any, Any, None], ledger: Ledger) -> None:
    try:
        await job
    except Exception as error:
        ledger.stop(error)


async def _keep_house(intake: Intake, monitor: Monitor, expiry: float) -> None:
    while True:
        await asyncio.sleep(min(1.0, expiry))
        before = time.monotonic() - expiry
        intake.expire(before)
        intake.engine.scene.expire(before)
        await monitor.refresh()
