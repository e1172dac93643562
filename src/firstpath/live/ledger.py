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
        self._connections: dict[str, str] = {}  # what is wrong with each source or sink; empty while it is connected
        self._problems: dict[str, str] = {}  # with anything else
        self.failure: str | None = None  # of an output that had not recovered when it was closed
        self._say, self._said = say, set[str]()
        self._lock = threading.RLock()

    def say(self, message: str) -> None:
        with self._lock, suppress(OSError):
            self._say(message)

    def say_once(self, message: str, key: str | None = None) -> None:
        """Messages with the same `key` count as one."""
        if (key or message) not in self._said and len(self._said) < 1000:
            self._said.add(key or message)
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
            if self._connections.get(label) != problem and not quiet:
                self.say(f"{label}: {problem}; trying again" if problem else f"{label}: connected")
            self._connections[label] = problem

    def problem(self, subject: str, problem: str = "", *, quiet: bool = False, gist: bool = False) -> None:
        """Note what is wrong with something, or that nothing is. With `gist`, a change of wording is not told."""
        with self._lock:
            before = self._problems.pop(subject, "")
            if problem:
                self._problems[subject] = problem
            if not quiet and (bool(before) != bool(problem) if gist else before != problem):
                self.say(f"{subject}: {problem or 'in order again'}")

    def connections(self) -> dict[str, str]:
        with self._lock:
            return dict(self._connections)

    def problems(self) -> dict[str, str]:
        """All that is wrong now, connections included."""
        with self._lock:
            return {subject: text for subject, text in (self._connections | self._problems).items() if text}

    def stop(self, error: BaseException | None = None) -> None:
        self.error = self.error or error
        with suppress(RuntimeError):  # the loop has already ended
            self.loop.call_soon_threadsafe(self.stopping.set)
