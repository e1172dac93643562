"""The one error class."""

import sys
from importlib.util import find_spec

_EXTRAS = {
    "train": ("torch", "onnx", "optuna"),
    "live": ("serial", "paho", "starlette", "uvicorn", "websockets", "prometheus_client"),
    "cluster": ("distributed",),
    "mavlink": ("pymavlink",),
    "mcap": ("mcap",),
    "bags": ("rosbags",),
}


class FirstpathError(Exception):
    """A problem that the user can fix. The message is one line that names the cause.

    The refusal of a table also has notes: its first rows as they were understood.
    """


def require_extra(extra: str) -> None:
    """Say how to install an optional group of dependencies, if any of it is missing."""
    if not all(find_spec(module) for module in _EXTRAS[extra]):
        command = f'{sys.executable} -m pip install "firstpath[{extra}]"'  # adds to the copy that is installed there
        raise FirstpathError(f"this needs the '{extra}' extra: run {command}")
