"""Opening all that the settings name for output."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from firstpath.core.errors import FirstpathError, require_extra
from firstpath.live.addresses import Address
from firstpath.live.engine import Engine
from firstpath.live.events import EventSink
from firstpath.live.history.store import History
from firstpath.live.ledger import Ledger
from firstpath.live.settings import Settings, is_replay, is_standard_output
from firstpath.live.sinks import nmea
from firstpath.live.sinks.autopilot import AutopilotSink, Origin
from firstpath.live.sinks.base import Sink
from firstpath.live.sinks.files import (
    EventFileSink,
    GrowingFileSink,
    PackedFileSink,
    Recorder,
    StreamSink,
    WholeFileSink,
    grows,
)
from firstpath.live.sinks.homeassistant import HomeAssistantSink
from firstpath.live.sinks.network import MqttEventSink, MqttSink, UdpSink
from firstpath.live.sinks.webhook import WebhookSink
from firstpath.site.schema import Serve

Observer = Callable[[float], None]  # looks at the scene once a second, given the monotonic time


def open_outputs(settings: Settings, engine: Engine, ledger: Ledger, stack: ExitStack) -> list[Observer]:
    """Attach them to the engine. The stack closes them."""

    def kept(output: Any) -> Any:
        stack.callback(output.close)
        return output

    observers, options = [], settings.options
    if options.record:
        engine.recorder = kept(Recorder(Path(options.record), settings.rotation, ledger))
    for address in settings.sinks:
        if address.scheme in ("homeassistant+mqtt", "homeassistant+mqtts"):
            observers.append(kept(HomeAssistantSink(address, engine, ledger)).observe)
        else:
            engine.sinks.append(kept(_sink(address, settings, ledger)))
    engine.desk.sinks += [kept(_event_sink(address, settings, ledger)) for address in settings.event_sinks]
    engine.desk.sinks += [kept(WebhookSink(text, ledger)) for text in settings.webhooks]
    if options.history:
        history = kept(History(Path(options.history), settings.retention, engine.scene, ledger))
        engine.desk.sinks.append(history)
        observers.append(history.observe)
    return observers


def _stream(address: Address, ledger: Ledger) -> StreamSink:
    if address.scheme == "stdout" and address.path not in ("", "csv", "jsonl"):
        raise FirstpathError("standard output is - or stdout:jsonl")
    return StreamSink(".jsonl" if address.path == "jsonl" else ".csv", ledger)


def _file(address: Address) -> Path:
    if Path(address.path).is_fifo():
        raise FirstpathError(f"{address.path} is a pipe: write to - and redirect standard output to it")
    return Path(address.path)


def _sink(address: Address, settings: Settings, ledger: Ledger) -> Sink:
    if is_standard_output(address):
        return _stream(address, ledger)
    match address.scheme:
        case "file":
            path, rotation = _file(address), settings.rotation
            # A replay can be had again, so its file is replaced. So is a device, such as /dev/null.
            once = all(map(is_replay, settings.sources)) and not (settings.options.loop or settings.options.rotate)
            if (once and (path.exists() or not grows(path))) or (path.exists() and not path.is_file()):
                return WholeFileSink(path, ledger)
            return GrowingFileSink(path, rotation, ledger) if grows(path) else PackedFileSink(path, rotation, ledger)
        case "udp":
            return UdpSink(address, ledger)
        case "mqtt" | "mqtts":
            return MqttSink(address, ledger)
        case "nmea+udp" | "nmea+serial" | "mavlink+udp" | "mavlink+serial":
            return _autopilot(address, settings.options, ledger)
    raise FirstpathError(
        "a sink is a file, -, stdout:jsonl, or an address: udp:, mqtt[s]:, homeassistant+mqtt[s]:, "
        "nmea+udp:, nmea+serial:, mavlink+udp: or mavlink+serial:"
    )


def _event_sink(address: Address, settings: Settings, ledger: Ledger) -> EventSink:
    if is_standard_output(address):
        return _stream(address, ledger)
    if address.scheme == "file":
        return EventFileSink(_file(address), settings.rotation, ledger)
    if address.scheme in ("mqtt", "mqtts"):
        return MqttEventSink(address, ledger)
    raise FirstpathError("events go to a file, -, stdout:jsonl, or an mqtt[s]: or http[s]: address")


def _autopilot(address: Address, options: Serve, ledger: Ledger) -> AutopilotSink:
    protocol, _, transport = address.scheme.partition("+")
    address.allow("tag", "rate", *["baud"] * (transport == "serial"), *["system"] * (protocol == "mavlink"))
    origin = Origin(*options.origin) if options.origin else None
    if protocol == "nmea" and origin is None:
        raise FirstpathError("NMEA needs --origin LATITUDE,LONGITUDE[,ALTITUDE] of the site's 0,0,0, in degrees and m")
    if (bearing := options.bearing) is None:
        raise FirstpathError("an autopilot needs --bearing: the site's +y axis in degrees clockwise from north")
    if protocol == "nmea" and origin:
        return AutopilotSink(address, lambda pose, at, _: nmea.sentences(pose, at, origin), bearing, nmea.RATE, ledger)
    require_extra("mavlink")
    from firstpath.live.sinks import mavlink

    encode = mavlink.MavlinkEncoder(int(address.number("system", 1, 1, 255) or 1), origin)
    return AutopilotSink(address, encode, bearing, mavlink.RATE, ledger)
