"""Messages and progress, on standard error so that standard output stays data."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager

from firstpath.core.text import printable


def say(message: str) -> None:
    print(*map(printable, message.split("\n")), sep="\n", file=sys.stderr)


def say_skipped(skipped: Mapping[str, int], table: str = "") -> None:
    for reason, count in skipped.items():
        say(f"skipped {count:,}{table and f' in the {table}'}: {reason}")


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[float], None]]:
    """Yield a callback that takes the share done. The bar shows only on a terminal."""
    if not sys.stderr.isatty():
        yield lambda share: None
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=1.0)
        yield lambda share: bar.update(task, completed=share)
