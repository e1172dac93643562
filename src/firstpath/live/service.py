"""Starting the service, and stopping it with every output flushed."""

import asyncio
import gc
import signal
import socket
import sys
import time
from collections.abc import Callable, Coroutine
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

from firstpath.core.errors import FirstpathError
from firstpath.live.addresses import Address, bind, host_and_port, is_loopback, parse_address
from firstpath.live.decode import Decoding
from firstpath.live.engine import NO_ANCHORS, Engine, warm_up
from firstpath.live.intake import Inlet, Intake
from firstpath.live.ledger import Ledger
from firstpath.live.outputs import Observer, open_outputs
from firstpath.live.premises import Description, Premises
from firstpath.live.reload import Reloader
from firstpath.live.settings import Settings, is_replay
from firstpath.live.sources.network import MqttSource, TcpSource, UdpSource
from firstpath.live.sources.ports import PipeSource, SerialSource
from firstpath.live.sources.replay import Replay, ReplaySource, is_scenario, load_files, load_scenario
from firstpath.live.status import Monitor
from firstpath.live.web.app import make_app
from firstpath.live.web.server import WebServer
from firstpath.site.schema import Serve

DEFAULT_PORT = 8765


def serve(settings: Settings, description: Description, say: Callable[[str], None]) -> None:
    """Run until the sources end or a signal comes. Whatever can be refused is refused before any output is made."""
    hangup_reloads = description.site_file is not None
    premises = description.load()
    if replay := _load_replay(settings, premises):
        site_file = description.site_file or replay.site_file
        description = replace(description, site_file=site_file, carried=replay.site, simulated=replay.simulated)
        premises = description.load()
    if replay and premises.site is None:
        raise FirstpathError(f"{replay.label} does not carry its anchors' coordinates: give --anchors")
    settings.check_outputs(premises.inputs)
    sys.setswitchinterval(0.001)  # the writers' threads then hold up the tracker for a millisecond at most
    with asyncio.Runner(loop_factory=asyncio.SelectorEventLoop) as runner:
        runner.run(_run(settings, description, premises, replay, hangup_reloads, say))


def _load_replay(settings: Settings, premises: Premises) -> Replay | None:
    played = [source for source in settings.sources if is_replay(source)]
    sensors = {name: address.path for name, address in settings.sensors.items() if is_replay(address)}
    if any(map(is_scenario, played)):
        if len(played) + len(sensors) > 1:
            raise FirstpathError("a scenario plays alone, without other scenarios or files")
        return load_scenario(played[0])
    if sensors and not played:
        raise FirstpathError(f"--{min(sensors)}: a file plays only with files of ranges; live, give its address")
    return load_files([source.path for source in played], sensors, premises) if played else None


def _listener(options: Serve) -> socket.socket:
    if options.listen is None:
        try:
            return bind(Address("http", host="127.0.0.1", port=DEFAULT_PORT), socket.SOCK_STREAM)
        except FirstpathError:  # most likely another firstpath
            return bind(Address("http", host="127.0.0.1"), socket.SOCK_STREAM)
    place = options.listen.removeprefix("http://")
    place = f"127.0.0.1:{place.lstrip(':')}" if place.lstrip(":").isdigit() else place
    address = parse_address(f"http://{place if place.rpartition(':')[2].isdigit() else f'{place}:{DEFAULT_PORT}'}")
    if not is_loopback(address.host) and options.token is None:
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


def _heed_signals(ledger: Ledger, reloader: Reloader | None, stack: ExitStack) -> None:
    """SIGHUP reloads a site file. Without one it stops the service, as when its terminal closes, unless under nohup."""
    actions: dict[int, Callable[..., None]] = dict.fromkeys((signal.SIGINT, signal.SIGTERM), lambda *_: ledger.stop())
    if hasattr(signal, "SIGHUP") and (reloader or signal.getsignal(signal.SIGHUP) != signal.SIG_IGN):
        actions[signal.SIGHUP] = reloader.ask if reloader else actions[signal.SIGTERM]
    for number, action in actions.items():
        stack.callback(signal.signal, number, signal.signal(number, action))


async def _run(
    settings: Settings,
    description: Description,
    premises: Premises,
    replay: Replay | None,
    hangup_reloads: bool,
    say: Callable[[str], None],
) -> None:
    ledger, options = Ledger(say), settings.options
    ledger.loop.set_exception_handler(lambda loop, context: _on_error(ledger, context))
    with ExitStack() as stack:
        listener = None if options.no_web else stack.enter_context(_listener(options))
        engine = Engine(premises, settings.expiry, ledger)
        intake, reloader = Intake(engine, ledger), Reloader(description, engine, ledger)
        live = [address for address in settings.sources if not is_replay(address)]
        inlets = [
            Inlet(intake, Decoding.of(address, options, premises.site.anchors if premises.site else ()))
            for address in live
        ]
        warm_up(premises)
        sources = [_source(address, inlet, len(live) > 1) for address, inlet in zip(live, inlets, strict=True)]
        for name, address in settings.sensors.items():
            if not is_replay(address) and address not in live:  # one stream may carry everything
                live.append(address)
                inlets.append(Inlet(intake, Decoding.of_sensor(address, options, name)))
                sources.append(_source(address, inlets[-1], several=False))
        if replay:
            speed = 1.0 if options.speed is None else options.speed
            sources.append(ReplaySource(replay, engine, ledger, speed, bool(options.loop)).run)

        _heed_signals(ledger, reloader if hangup_reloads else None, stack)
        observers, monitor = open_outputs(settings, engine, ledger, stack), Monitor(engine, ledger)
        history = Path(options.history) if options.history else None
        server = listener and WebServer(make_app(engine, monitor, history, ledger), listener, options.token)
        if server:
            server.config.load()
        gc.freeze()  # a full collection of all that the libraries loaded would stall the fixes

        reading = [asyncio.create_task(_guarded(source(), ledger)) for source in sources]
        ending = asyncio.gather(*reading, return_exceptions=True)
        ending.add_done_callback(lambda _: ledger.stop())
        chores = _keep_house(intake, observers), monitor.run(), reloader.run()
        housekeeping = [asyncio.create_task(_guarded(chore, ledger)) for chore in chores]
        serving = server and asyncio.create_task(_guarded(server.run_until_told(), ledger))
        if listener:
            hint = "?token=YOUR-TOKEN" if options.token else ""
            ledger.say(f"Map: http://{host_and_port(*listener.getsockname()[:2])}/{hint}")
        await ledger.stopping.wait()

        for task in (*reading, *housekeeping):
            task.cancel()
        await ending
        for inlet in inlets:
            inlet.close()
        intake.flush(everything=True)
        engine.desk.flush()
        for observe in observers:
            observe(time.monotonic())
        if server and serving:
            server.should_exit = True
            await serving
    if ledger.error:
        raise ledger.error
    if ledger.ranges and engine.scene.site is None and not engine.recorder:
        raise FirstpathError(NO_ANCHORS)
    monitor.say_totals()
    if ledger.failure:
        raise FirstpathError(ledger.failure)


def _on_error(ledger: Ledger, context: dict[str, Any]) -> None:
    """An error in a callback ends the service, as it would any program. A client's broken connection does not."""
    if "handle" in context and "exception" in context:
        ledger.stop(context["exception"])


async def _guarded(job: Coroutine[Any, Any, None], ledger: Ledger) -> None:
    try:
        await job
    except Exception as error:
        ledger.stop(error)


async def _keep_house(intake: Intake, observers: list[Observer]) -> None:
    while True:
        await asyncio.sleep(1.01 - (time.time() - 0.5) % 1)  # mid-second, so that the history misses none
        now = time.monotonic()
        intake.engine.desk.check_silence()
        for observe in observers:
            observe(now)
        intake.expire(now)
        intake.engine.check_units()
