"""Which senders a listening source takes ranges from, and how many connections there is room for."""

from contextlib import suppress
from functools import lru_cache
from ipaddress import ip_address, ip_network

from firstpath.core.errors import FirstpathError
from firstpath.live.addresses import Address
from firstpath.live.intake import MAX_SENDERS
from firstpath.live.ledger import Ledger

RESERVED_FILES = 160  # for outputs, browsers and libraries
_NAMED = {
    "private": "127.0.0.0/8 10.0.0.0/8 172.16.0.0/12 192.168.0.0/16 169.254.0.0/16 ::1 fc00::/7 fe80::/10",
    "any": "0.0.0.0/0 ::/0",
}


class Doorkeeper:
    def __init__(self, address: Address, ledger: Ledger) -> None:
        entries = [entry.strip() for entry in address.options.get("allow", "private").split(",")]
        try:
            self._networks = [ip_network(n, False) for entry in entries for n in _NAMED.get(entry, entry).split(" ")]
        except ValueError:
            advice = "allow takes private, any, or addresses and networks such as 203.0.113.7,10.1.0.0/16"
            raise FirstpathError(f"{address.label}: {advice}") from None
        self._label, self._ledger = address.label, ledger
        self._allows = lru_cache(MAX_SENDERS)(self._is_listed)

    def admits(self, host: str) -> bool:
        """A sender that is turned away is counted, and the first is named."""
        if self._allows(host):
            return True
        self._ledger.skipped[f"sender that {self._label} does not allow"] += 1
        self._ledger.say_once(f"{self._label}: {host} is not allowed; list it under ?allow=", f"allow {self._label}")
        return False

    def _is_listed(self, host: str) -> bool:
        sender = ip_address(host)
        sender = getattr(sender, "ipv4_mapped", None) or sender
        return any(sender in network for network in self._networks)


def most_connections() -> int:
    """Raises this process's limit on open files as far as it may, and leaves some of them for other uses."""
    try:
        import resource
    except ImportError:  # Windows, where a loop can watch 512 sockets
        return 512 - RESERVED_FILES
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    wanted = MAX_SENDERS + RESERVED_FILES
    if 0 <= soft < wanted:
        with suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (wanted if hard < 0 else min(wanted, hard), hard))
        soft = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
    return MAX_SENDERS if soft < 0 else min(max(soft - RESERVED_FILES, soft // 2), MAX_SENDERS)
