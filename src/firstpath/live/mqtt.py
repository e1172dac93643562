"""An MQTT client that keeps itself connected, for the source and the sink alike."""

import os
import ssl
import sys
from collections.abc import Callable
from functools import lru_cache
from typing import Any
from urllib.parse import quote

from paho.mqtt.client import Client
from paho.mqtt.enums import CallbackAPIVersion

from firstpath.core.errors import FirstpathError
from firstpath.live.addresses import Address
from firstpath.live.ledger import Ledger

TLS_OPTIONS = ("ca", "cert", "key")
KEEPALIVE = 15  # s


def make_client(
    address: Address,
    ledger: Ledger,
    on_ready: Callable[[Client], object] | None = None,
    will: tuple[str, str] | None = None,
) -> Client:
    """A client that connects once its loop is started. `on_ready` runs after each connection.

    `will` is a topic and what the broker is to leave there if the client vanishes.
    """
    client = Client(CallbackAPIVersion.VERSION2)
    username = address.username or os.environ.get("FIRSTPATH_MQTT_USERNAME")
    if username:
        client.username_pw_set(username, address.password or os.environ.get("FIRSTPATH_MQTT_PASSWORD"))
    if address.scheme.endswith("mqtts"):
        client.tls_set_context(_tls_context(address))
    elif address.options.keys() & set(TLS_OPTIONS):
        raise FirstpathError(f"{address.label}: certificates need mqtts://")
    if will:
        client.will_set(*will, qos=1, retain=True)
    refused = False

    def connected(client: Client, data: Any, flags: Any, reason: Any, properties: Any) -> None:
        nonlocal refused
        refused = reason.is_failure
        if refused:
            ledger.connection(address.label, f"the broker refused ({reason})")
        elif on_ready:
            on_ready(client)
        else:
            ledger.connection(address.label)

    def disconnected(client: Client, data: Any, flags: Any, reason: Any, properties: Any) -> None:
        if reason.is_failure and not refused:
            ledger.connection(address.label, "the connection was lost")

    def failed(client: Client, data: Any) -> None:
        error = sys.exception()  # paho calls this while it handles the error, and passes it no other way
        reason = getattr(error, "verify_message", None) or getattr(error, "strerror", None) or "no answer"
        ledger.connection(address.label, f"cannot connect ({reason})")

    client.on_connect, client.on_disconnect, client.on_connect_fail = connected, disconnected, failed
    client.reconnect_delay_set(1, 4)
    client.connect_timeout = 3
    if not address.port:
        raise FirstpathError(f"{address.label}: the broker's port cannot be 0")
    client.connect_async(address.host, address.port, KEEPALIVE)
    ledger.connection(address.label, "connecting", quiet=True)
    return client


@lru_cache(4096)
def topic_level(tag: str) -> str:
    """A tag's id as exactly one level of a topic: /, +, #, $ and all else but letters, digits and _.-~ are escaped."""
    return quote(tag, safe="", errors="backslashreplace")


def topic_prefix(address: Address, default: str, given: str | None = None) -> str:
    """The topic to publish under, by default from the address's path."""
    prefix = (address.path if given is None else given).rstrip("/") or default
    if {"+", "#", "\0"} & set(prefix):
        raise FirstpathError(f"{address.label}: a topic to publish to cannot hold + or #")
    return prefix


def stop_client(client: Client) -> None:
    client.disconnect()
    client.loop_stop()


def _tls_context(address: Address) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=address.options.get("ca"))
        if "cert" in address.options:
            context.load_cert_chain(address.options["cert"], address.options.get("key"))
    except OSError as error:
        raise FirstpathError(f"{address.label}: cannot load the certificates ({error.strerror})") from None
    return context
