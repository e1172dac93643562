"""Each tag as a device in Home Assistant, by its MQTT discovery."""

import hashlib
import math
import re
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from typing import Any

from paho.mqtt.client import Client
from pydantic_core import to_json

from firstpath.live.addresses import Address
from firstpath.live.engine import Engine
from firstpath.live.ledger import Ledger
from firstpath.live.mqtt import TLS_OPTIONS, make_client, stop_client, topic_level, topic_prefix
from firstpath.live.sinks.base import Batch
from firstpath.site.events import LOST_AFTER

INTERVAL = 5.0  # s between a tag's messages; Home Assistant stores every change
MAX_DEVICES = 500
LONGEST_STATE = 255  # characters, by Home Assistant
_METRES = {"device_class": "distance", "unit_of_measurement": "m", "suggested_display_precision": 1}
_SENSORS: dict[str, dict[str, Any]] = {
    "zone": {"name": "Zone", "icon": "mdi:map-marker-radius"},
    "floor": {"name": "Floor", "icon": "mdi:stairs"},
    "x": {"name": "X", **_METRES},
    "y": {"name": "Y", **_METRES},
}


@dataclass
class _Device:
    announced: tuple[str, bool] | None = None  # under this name, and with or without a floor
    state: dict[str, Any] | None = None  # as last sent
    sent: float = -math.inf


class HomeAssistantSink:
    """Looks at the scene once a second. A change of zone, floor or availability is sent at once."""

    def __init__(self, address: Address, engine: Engine, ledger: Ledger) -> None:
        address.allow("interval", "discovery", *TLS_OPTIONS)
        self._label, self._engine, self._ledger = address.label, engine, ledger
        self._interval = address.number("interval", INTERVAL, 1, 3600) or INTERVAL
        self._prefix = topic_prefix(address, "firstpath")
        self._discovery = topic_prefix(address, "homeassistant", address.options.get("discovery", ""))
        self._devices: dict[str, _Device] = {}
        self._origin, self._stale = {"name": "firstpath", "sw_version": version("firstpath")}, False
        self._client = make_client(address, ledger, self._connected, will=(f"{self._prefix}/status", "offline"))
        self._client.on_message = self._home_assistant_started
        self._client.loop_start()

    def _connected(self, client: Client) -> None:
        client.subscribe(f"{self._discovery}/status")
        client.publish(f"{self._prefix}/status", "online", qos=1, retain=True)
        self._ledger.connection(self._label)
        self._stale = True

    def _home_assistant_started(self, client: Client, data: Any, message: Any) -> None:
        self._stale |= message.payload == b"online"

    def observe(self, now: float) -> None:
        if not self._client.is_connected():
            return
        if self._stale:
            self._stale, self._devices = False, {tag: _Device(state=old.state) for tag, old in self._devices.items()}
        latest, watcher = self._engine.scene.latest(now), self._engine.desk.watcher
        fixes = {fix["tag"]: fix for fix in Batch(latest[0]).rows} if latest else {}
        for tag in dict.fromkeys([*self._devices, *fixes]):
            if tag not in self._devices and len(self._devices) >= MAX_DEVICES:
                self._ledger.say_once(f"{self._label}: only the first {MAX_DEVICES} tags become devices")
                continue
            device, fix = self._devices.setdefault(tag, _Device()), fixes.get(tag)
            if fix and math.isfinite(fix["x"]) and watcher.is_present(tag):
                state = {
                    "availability": "online",
                    "zone": ", ".join(watcher.zones_of(tag))[:LONGEST_STATE] or "outside",
                }
                state |= {"floor": fix.get("floor", ""), "x": round(fix["x"], 1), "y": round(fix["y"], 1)}
                self._send(tag, device, state, now)
            elif device.state and not watcher.is_present(tag):
                self._send(tag, device, device.state | {"availability": "offline"}, now)
                del self._devices[tag]

    def _send(self, tag: str, device: _Device, state: dict[str, Any], now: float) -> None:
        topic, shown = f"{self._prefix}/tags/{topic_level(tag)}", self._engine.premises.names.get(tag, tag)
        if device.announced != (shown, bool(state["floor"])):
            device.announced = shown, bool(state["floor"])
            self._announce(tag, topic, *device.announced)
        news = not device.state or any(state[key] != device.state[key] for key in ("availability", "zone", "floor"))
        if news or now >= device.sent + self._interval:
            device.state, device.sent = state, now
            self._client.publish(topic, to_json(state), qos=1)

    def _announce(self, tag: str, topic: str, name: str, floored: bool) -> None:
        # A discovery topic takes only letters, digits, _ and -. The digest keeps apart ids that then look alike.
        digest = hashlib.sha256(topic.encode()).hexdigest()[:10]
        node = f"firstpath_{re.sub(r'[^A-Za-z0-9-]', '_', tag)[:32]}_{digest}"
        common = {
            "state_topic": topic,
            "availability": [
                {"topic": f"{self._prefix}/status"},
                {"topic": topic, "value_template": "{{ value_json.availability }}"},
            ],
            "availability_mode": "all",
            "expire_after": math.ceil(
                3 * self._interval + LOST_AFTER
            ),  # for a tag that a restarted service never hears
            "device": {"identifiers": [node], "name": name, "manufacturer": "firstpath", "model": "UWB tag"},
            "origin": self._origin,
        }
        for key, sensor in _SENSORS.items():
            if key != "floor" or floored:
                config = (
                    common | sensor | {"unique_id": f"{node}_{key}", "value_template": f"{{{{ value_json.{key} }}}}"}
                )
                self._client.publish(f"{self._discovery}/sensor/{node}/{key}/config", to_json(config), 1, retain=True)

    def close(self) -> None:
        if self._client.is_connected():  # a clean goodbye sets off no will
            with suppress(RuntimeError, ValueError):
                self._client.publish(f"{self._prefix}/status", "offline", qos=1, retain=True).wait_for_publish(2)
        stop_client(self._client)
