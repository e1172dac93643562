"""The URLs that name sources and sinks. They may hold credentials, so no message quotes more than a `label`."""

import re
import socket
from collections.abc import Mapping
from dataclasses import dataclass, field
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

from firstpath.core.errors import FirstpathError

_SCHEME = re.compile(r"([A-Za-z][A-Za-z0-9+]+):(.*)", re.DOTALL)  # one letter is a Windows drive
_PORT_NAME = re.compile(r"COM\d+|/dev/(?:tty\w|cu\.|serial/|pts/|rfcomm).*", re.IGNORECASE)
_LOCAL_SCHEMES = ("serial", "nmea+serial", "mavlink+serial", "scenario", "stdout")
_DEFAULT_PORTS = {"mqtt": 1883, "mqtts": 8883, "homeassistant+mqtt": 1883, "homeassistant+mqtts": 8883}


@dataclass(frozen=True)
class Address:
    scheme: str  # "file" for a plain path
    path: str = ""  # a file, a serial port, a scenario or a topic
    host: str = ""
    port: int = 0
    options: Mapping[str, str] = field(default_factory=dict)
    username: str | None = field(default=None, repr=False)
    password: str | None = field(default=None, repr=False)

    @property
    def label(self) -> str:
        if self.scheme == "file":
            return self.path
        if not self.host:
            return f"{self.scheme}:{self.path}".rstrip(":")
        return f"{self.scheme}://{host_and_port(self.host, self.port)}/{self.path}".rstrip("/")

    def allow(self, *names: str) -> None:
        """Refuse other options, so that a misspelt one does not pass unnoticed."""
        if self.options.keys() - set(names):
            raise FirstpathError(f"{self.label} has an unknown option; it takes {', '.join(names) or 'none'}")

    def number(self, name: str, default: float | None, lowest: float, highest: float) -> float | None:
        if name not in self.options:
            return default
        try:
            if lowest <= (value := float(self.options[name])) <= highest:
                return value
        except ValueError:
            pass
        raise FirstpathError(f"{self.label}: {name} must be a number from {lowest:,g} to {highest:,.0f}")


def parse_address(text: str) -> Address:
    if _PORT_NAME.fullmatch(text):
        text = f"serial:{text}"
    found = _SCHEME.fullmatch(text)
    if not found or ("//" not in text and Path(text).exists()):
        if "@" in text and ":" in text.partition("@")[0][2:] and not Path(text).exists():
            raise FirstpathError("an address with a password needs a scheme, such as mqtt://")
        return Address("file", text)
    scheme, rest = found[1].lower(), found[2]
    if scheme in _LOCAL_SCHEMES:
        path, _, query = rest.removeprefix("//").partition("?")
        return Address(scheme, path, options=dict(parse_qsl(query, keep_blank_values=True)))
    credentials, _, rest = rest.removeprefix("//").rpartition("@")
    if "/" in credentials:
        raise FirstpathError("in an address, write / in a password as %2F, and @ in a topic as %40")
    try:
        url = urlsplit(f"//{rest}", allow_fragments=False)
        port = _DEFAULT_PORTS.get(scheme) if url.port is None else url.port
        (url.hostname or "").encode("idna")
    except ValueError:
        port = None
    if port is None or not url.hostname:
        known = scheme.rpartition("+")[2] in ("udp", "tcp", *_DEFAULT_PORTS)
        raise FirstpathError(f"an address needs a host and a port, as in {scheme if known else 'udp'}://127.0.0.1:5005")
    username, colon, password = credentials.partition(":")
    options = dict(parse_qsl(url.query, keep_blank_values=True))
    secret = unquote(password) if colon else None
    return Address(scheme, unquote(url.path[1:]), url.hostname, port, options, unquote(username) or None, secret)


def host_and_port(host: str, port: int) -> str:
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ip_address(host).is_loopback
    except ValueError:
        return False


def resolve(address: Address, kind: socket.SocketKind) -> tuple[socket.AddressFamily, tuple]:
    """A host's socket address, IPv4 if it has one, since that is what boards and `localhost` clients use."""
    try:
        found = socket.getaddrinfo(address.host, address.port, type=kind)
    except OSError as error:
        raise FirstpathError(f"{address.label}: {error.strerror}") from None
    family, *_, where = min(found, key=lambda entry: entry[0] != socket.AF_INET)
    return family, where


def bind(address: Address, kind: socket.SocketKind) -> socket.socket:
    """A non-blocking socket that listens on an address."""
    family, where = resolve(address, kind)
    try:
        if kind == socket.SOCK_STREAM:
            listener = socket.create_server(where[:2], family=family, backlog=socket.SOMAXCONN)
            # Connections inherit this. Without it, each answer to a kept-alive client waits 40 ms for an ACK.
            listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        else:
            listener = socket.socket(family, kind)
            listener.bind(where)
    except OSError as error:
        reason = (error.strerror or str(error)).partition(" (while")[0]
        raise FirstpathError(f"cannot listen on {host_and_port(address.host, address.port)}: {reason}") from None
    listener.setblocking(False)
    return listener
