"""UWB indoor positioning: ranges in, accurate positions with an honest uncertainty out."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from firstpath.core.errors import FirstpathError as FirstpathError
    from firstpath.core.types import ErrorMixture as ErrorMixture
    from firstpath.core.types import Fixes as Fixes
    from firstpath.core.types import Imu as Imu
    from firstpath.core.types import Odometry as Odometry
    from firstpath.core.types import Ranges as Ranges
    from firstpath.core.types import Site as Site
    from firstpath.core.types import Status as Status
    from firstpath.formats.read import read_anchors as read_anchors
    from firstpath.formats.read import read_bodies as read_bodies
    from firstpath.formats.read import read_fixes as read_fixes
    from firstpath.formats.read import read_imu as read_imu
    from firstpath.formats.read import read_odometry as read_odometry
    from firstpath.formats.read import read_ranges as read_ranges
    from firstpath.formats.read import read_truth as read_truth
    from firstpath.formats.write import write_fixes as write_fixes
    from firstpath.models.load import load_model as load_model
    from firstpath.pipeline.correct import correct as correct
    from firstpath.pipeline.locate import Result as Result
    from firstpath.pipeline.locate import locate as locate
    from firstpath.pipeline.tracker import Tracker as Tracker

# Loaded on first use, so that the command line starts without NumPy.
_MODULES = {
    "core.errors": ("FirstpathError",),
    "core.types": ("ErrorMixture", "Fixes", "Imu", "Odometry", "Ranges", "Site", "Status"),
    "formats.read": (
        "read_anchors",
        "read_bodies",
        "read_fixes",
        "read_imu",
        "read_odometry",
        "read_ranges",
        "read_truth",
    ),
    "formats.write": ("write_fixes",),
    "models.load": ("load_model",),
    "pipeline.correct": ("correct",),
    "pipeline.locate": ("Result", "locate"),
    "pipeline.tracker": ("Tracker",),
}
__all__ = sorted(name for names in _MODULES.values() for name in names)


def __getattr__(name: str) -> Any:
    for module, names in _MODULES.items():
        if name in names:
            return getattr(import_module(f"firstpath.{module}"), name)
    raise AttributeError(f"module 'firstpath' has no attribute {name!r}")
