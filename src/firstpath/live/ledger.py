"""What every part of the service reports to: counts, connection states, messages, and the reason to stop."""

import asyncio
import threading
from collections import Counter
from collections.abc import Callable
from contextlib import suppress


class Ledger:
    """Made inside the event loop. `skipped` belongs to the loop's thread; the methods may be called from any."""

    def __init__(self, say: Callable[[str], None]) -> None:
        self.loop = asyncio.get_running_loop()
        self.stopping = asyncio.Event()
        self.error: BaseException | None = None
        self.ranges = self.fixes = 0
        self.skipped: Counter[str] = Counter()  # input that could not be used, by reason
        self._dropped: Counter[str] = Counter()  # good data that found no room, by place
        self._problems: dict[str, str] = {}  # by source or sink; empty while it is connected
        self._say, self._said = say, set[str]()
        self._lock = threading.RLock()

    def say(self, message: str) -> None:
        with self._lock, suppress(OSError):
            self._say(message)

    def say_once(self, message: str) -> None:
        if message not in self._said and len(self._said) < 1000:
            self._said.add(message)
            self.say(message)

    def drop(self, place: str, count: int = 1) -> None:
        with self._lock:
            self._dropped[place] += count

    def dropped(self) -> dict[str, int]:
        with self._lock:
            return dict(+self._dropped)

    def connection(self, label: str, problem: str = "", *, quiet: bool = False) -> None:
        """Note that a source or sink is connected, or why not. Only a change is told."""
        with self._lock:
            if self._problems.get(label) != problem and not quiet:
                self.say(f"{label}: {problem}; trying again" if problem else f"{label}: connected")
            self._problems[label] = problem

    def connections(self) -> dict[str, str]:
        with self._lock:
            return dict(self._problems)

    def stop(self, error: BaseException | None = None) -> None:
        self.error = self.error or error
        with suppress(RuntimeError):  # the loop has already ended
            self.loop.call_soon_threadsafe(self.stopping.set)
