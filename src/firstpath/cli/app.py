"""The `firstpath` program."""

import os
import pkgutil
import sys
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from firstpath.cli import commands
from firstpath.cli.stopping import signals_unwind
from firstpath.core.errors import FirstpathError
from firstpath.core.text import printable

if TYPE_CHECKING:
    import typer


def build_app() -> "typer.Typer":
    import typer  # late, so that Ctrl-C is already handled while it loads

    def print_version(wanted: bool) -> None:
        if wanted:
            from importlib.metadata import version

            print(f"firstpath {version('firstpath')}")
            raise typer.Exit

    app = typer.Typer(no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)

    @app.callback()
    def options(
        version: Annotated[bool, typer.Option("--version", callback=print_version, help="Print the version.")] = False,
    ) -> None:
        """UWB indoor positioning: ranges in, accurate positions with an honest uncertainty out."""

    for module in pkgutil.iter_modules(commands.__path__):
        command = import_module(f"{commands.__name__}.{module.name}").command
        app.command(module.name, short_help=command.__doc__.partition("\n")[0])(command)  # or the list cuts it short
    return app


def main() -> None:
    """Run a command. Whatever the user can fix ends in one line on standard error and status 1."""
    _prepare_streams()
    try:
        with signals_unwind():
            build_app()()
    except BrokenPipeError:
        _fail(None)
    except FirstpathError as error:
        _fail(str(error))
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}" if error.filename else error.strerror or str(error))
    except MemoryError:
        _fail("out of memory")


def _prepare_streams() -> None:
    """Replace closed streams. Standard output takes any id, and a write that fails, even in part, raises at once."""
    for name, mode in ("stdin", "r"), ("stdout", "w"), ("stderr", "w"):
        if getattr(sys, name) is None:
            setattr(sys, name, Path(os.devnull).open(mode))  # noqa: SIM115 (open until the process ends)
    sys.stdout = os.fdopen(os.dup(sys.stdout.fileno()), "w", 1, sys.stdout.encoding, "backslashreplace")


def _fail(message: str | None) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or a failed write is tried again at exit
    sys.exit(1 if message is None else f"firstpath: {printable(message)}")
