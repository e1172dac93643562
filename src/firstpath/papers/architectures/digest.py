"""Recognising work that has been done before."""

import hashlib
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import numpy as np


def digest(value: Any) -> str:
    """Of nested data classes, containers, arrays and plain values. Absent optional fields do not count."""
    if is_dataclass(value):
        value = {f.name: getattr(value, f.name) for f in fields(value) if getattr(value, f.name) is not None}
    if isinstance(value, Mapping):
        value = sorted(value.items())
    if isinstance(value, list | tuple):
        content = " ".join(map(digest, value)).encode()
    elif isinstance(value, np.ndarray):
        content = value.tobytes()
    else:
        content = value if isinstance(value, bytes) else repr(value).encode()
    return hashlib.sha256(content).hexdigest()[:16]
