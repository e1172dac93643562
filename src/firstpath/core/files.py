"""Writing files so that a failure leaves nothing half-written and no input is lost."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from firstpath.core.errors import FirstpathError

PathLike = str | os.PathLike[str]


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path, with the same extension, that replaces `path` only if the block succeeds."""
    _check_target(path)
    if Path(path).exists() and not Path(path).is_file():
        yield Path(path)  # a device or a pipe, such as /dev/null, must not be replaced
        return
    target = Path(path).resolve()
    temporary = target.with_name(f".{secrets.token_hex(6)}{target.suffix}")
    try:
        if target.exists():  # a private file stays private
            temporary.touch(0o600)
            shutil.copymode(target, temporary)
        yield temporary
        temporary.replace(target)
    except FirstpathError as error:  # from a writer that was handed the temporary path
        error.args = (str(error).replace(str(temporary), str(path)),)
        raise
    except OSError as error:
        if error.filename not in (None, str(temporary)):
            raise
        raise FirstpathError(f"cannot write {path}: {error.strerror or error}") from error
    finally:
        if temporary.exists():
            temporary.unlink()


def check_output(output: PathLike | None, inputs: Iterable[PathLike | None]) -> None:
    """Fail before a long job, rather than after it, if its output could not be written."""
    if output is not None and str(output) != "-":
        refuse_overwrite(output, inputs)
        _check_target(output)


def _check_target(path: PathLike) -> None:
    target = Path(path).resolve()
    if target.is_dir():
        raise FirstpathError(f"cannot write {path}: it is a folder")
    if not target.parent.is_dir():
        raise FirstpathError(f"cannot write {path}: its folder does not exist")
    if not os.access(path if Path(path).exists() else target.parent, os.W_OK):
        raise FirstpathError(f"cannot write {path}: it or its folder is read-only")


def refuse_overwrite(output: PathLike | None, inputs: Iterable[PathLike | None]) -> None:
    """Raise if `output` is one of `inputs`, under any name. The input "-" is whatever standard input comes from."""
    if output is None or not Path(output).is_file():
        return
    for source in filter(None, inputs):
        with suppress(OSError):
            if os.path.samestat(os.fstat(0) if str(source) == "-" else Path(source).stat(), Path(output).stat()):
                raise FirstpathError(f"{output} is also an input: choose another name for the output")
