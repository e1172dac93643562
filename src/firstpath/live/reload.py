"""Reading the site again when one of its files changes, or when asked to."""

import asyncio
from contextlib import suppress
from pathlib import Path

from firstpath.core.errors import FirstpathError
from firstpath.live.engine import Engine, warm_up
from firstpath.live.ledger import Ledger
from firstpath.live.premises import RELOADED, Description, Premises
from firstpath.site.file import load_site_file

POLL = 0.5  # s; a file must stay the same this long, so that it is not read half-written
LABEL = "the site"


def _versions(paths: tuple[Path, ...]) -> list[object]:
    def version(path: Path) -> object:
        with suppress(OSError):
            found = path.stat()
            return found.st_mtime_ns, found.st_size, found.st_ino
        return None

    return [version(path) for path in paths]


class Reloader:
    def __init__(self, description: Description, engine: Engine, ledger: Ledger) -> None:
        self._asked = False
        self._description, self._engine, self._ledger = description, engine, ledger
        self._options, self._loaded = self._read_options(), _versions(engine.premises.inputs)

    def ask(self, *signal: object) -> None:
        self._asked = True

    async def run(self) -> None:
        before, failed = self._loaded, 0
        while True:
            await asyncio.sleep(POLL)
            now = _versions(self._engine.premises.inputs)
            # What mends a bad edit may be a file that the old site does not name, so try again now and then.
            if self._asked or (now == before and now != self._loaded) or failed % 10 == 9:
                self._asked, self._loaded, inputs = False, now, self._engine.premises.inputs
                failed = 0 if await self._reload() else 1
                if self._engine.premises.inputs != inputs:
                    now = self._loaded = _versions(self._engine.premises.inputs)
            before, failed = now, failed and failed + 1

    async def _reload(self) -> bool:
        try:
            premises, options = await asyncio.to_thread(self._read)
            self._engine.move_in(premises)
        except (FirstpathError, OSError) as error:
            self._ledger.problem(LABEL, f"{error}; the old one stays")
            return False
        self._ledger.problem(LABEL, quiet=True)
        pending = "" if options == self._options else " Changes under [serve] need a restart."
        self._ledger.say(f"The site was read again.{pending}")
        return True

    def _read(self) -> tuple[Premises, object]:
        premises, old = self._description.load(), self._engine.premises
        if premises.site is None and old.site is not None:
            raise FirstpathError("it now has no anchors")
        warm_up(premises, steps=2)
        return premises, self._read_options()

    def _read_options(self) -> object:
        """Those that only a start takes in."""
        path = self._description.site_file
        return path and load_site_file(path).serve.model_copy(update=dict.fromkeys(RELOADED))
