"""What `firstpath serve` was asked to do, by its options and its site file. docs/live.md explains each."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from firstpath.core.errors import FirstpathError
from firstpath.core.files import refuse_overwrite
from firstpath.live.addresses import Address, parse_address
from firstpath.live.history.store import parse_retention
from firstpath.live.sinks.files import SAMPLE_TABLES, beside
from firstpath.live.sinks.growing import Rotation
from firstpath.site.file import load_site_file
from firstpath.site.schema import Serve, SiteKeys, check_keys

SHORTEST_TOKEN = 16  # characters
EXPIRY = 60.0  # s
SENSORS = {"imu": "IMU", "odometry": "odometry"}  # by their options and tables


def is_stream(address: Address) -> bool:
    path = Path(address.path)
    return address.scheme == "file" and (address.path == "-" or path.is_fifo() or path.is_char_device())


def is_replay(address: Address) -> bool:
    return address.scheme in ("file", "scenario") and not is_stream(address)


def is_webhook(text: str) -> bool:
    return text.lower().startswith(("http://", "https://"))


def is_standard_output(address: Address) -> bool:
    return address.scheme == "stdout" or (address.scheme == "file" and address.path in ("-", "stdout", "/dev/stdout"))


@dataclass(frozen=True)
class Settings:
    given: Serve  # on the command line
    options: Serve
    sources: list[Address]
    sensors: dict[str, Address]
    sinks: list[Address]
    event_sinks: list[Address]
    webhooks: list[str]
    rotation: Rotation
    retention: float  # s

    @classmethod
    def of(cls, given: dict[str, Any], site_file: Path | None) -> "Settings":
        """`given` holds the command's options by the site file's keys. Each replaces the file's, unless it is None."""
        given = {key: value for key, value in given.items() if value is not None}
        try:
            checked = check_keys(SiteKeys, {"serve": given}).serve
        except FirstpathError as error:
            key, _, problem = str(error).removeprefix("serve.").partition(": ")
            raise FirstpathError(f"--{key.partition('[')[0].replace('_', '-')}: {problem}") from None
        options = load_site_file(site_file).serve.under(checked) if site_file else checked
        if not options.sources:
            raise FirstpathError("give a source, such as serial:/dev/ttyACM0, or a --site file that lists one")
        if options.token is not None and len(options.token) < SHORTEST_TOKEN:
            raise FirstpathError(f"the token needs at least {SHORTEST_TOKEN} characters")
        if any(map(is_webhook, options.to)):
            raise FirstpathError("a webhook takes events, not fixes: give it to --events")
        webhooks = [text for text in options.events if is_webhook(text)]
        others = [text for text in options.events if not is_webhook(text)]
        addresses = [list(map(parse_address, texts)) for texts in (options.sources, options.to, others)]
        keeping = Rotation.parse(options.rotate, options.keep), parse_retention(options.retention)
        sensors = {name: parse_address(text) for name in SENSORS if (text := getattr(options, name))}
        return cls(checked, options, addresses[0], sensors, addresses[1], addresses[2], webhooks, *keeping)

    @property
    def expiry(self) -> float:
        return self.options.expire or EXPIRY

    def check_outputs(self, inputs: tuple[Path, ...]) -> None:
        """No output may replace another, or a file that is read."""
        sinks = [*self.sinks, *self.event_sinks]
        outputs = [Path(sink.path) for sink in sinks if sink.scheme == "file" and not is_standard_output(sink)]
        outputs += [Path(name) for name in (self.options.record, self.options.history) if name]
        outputs += [beside(Path(self.options.record), table) for table in SAMPLE_TABLES] if self.options.record else []
        if len({path.resolve() for path in outputs}) < len(outputs) or sum(map(is_standard_output, sinks)) > 1:
            raise FirstpathError("two outputs have the same name")
        played = [source.path for source in (*self.sources, *self.sensors.values()) if is_replay(source)]
        for output in outputs:
            refuse_overwrite(output, [*inputs, *played])
