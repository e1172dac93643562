"""The one error class."""

from importlib.util import find_spec

_EXTRAS = {
    "train": ("torch", "onnx", "optuna"),
    "live": ("serial", "paho", "starlette", "uvicorn", "websockets", "prometheus_client"),
    "cluster": ("distributed",),
    "mcap": ("mcap", "mcap_ros2"),
}


class FirstpathError(Exception):
    """A problem that the user can fix. The message is one line that names the cause."""


def require_extra(extra: str) -> None:
    """Say how to install an optional group of dependencies, if any of it is missing."""
    if not all(find_spec(module) for module in _EXTRAS[extra]):
        raise FirstpathError(f"this needs the '{extra}' extra: in firstpath's folder, run pip install '.[{extra}]'")
