"""Messages and progress, on standard error so that standard output stays data."""

import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager


def say(message: str) -> None:
    """Print lines as plain text. Ids come from users' files, so control characters are not passed on."""
    print("".join(letter if letter.isprintable() or letter == "\n" else "?" for letter in message), file=sys.stderr)


def say_skipped(skipped: Mapping[str, int]) -> None:
    for reason, count in skipped.items():
        say(f"skipped {count:,} {reason}")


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
