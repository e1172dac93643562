"""Opening a model of any kind."""

import os
from collections.abc import Callable
from importlib import import_module

from firstpath.core.errors import FirstpathError
from firstpath.core.files import PathLike
from firstpath.models.default import ByColumns
from firstpath.models.file import damage_reported, read_model_file
from firstpath.models.link import shipped_network
from firstpath.models.prior import Prior
from firstpath.models.protocols import PositionModel, RangeModel

Model = RangeModel | PositionModel
ModelChoice = Model | PathLike | None

BUILT_IN: dict[str, Callable[[], Model]] = {"prior": Prior, "shipped": shipped_network}
_CLASSES = {
    "default": "ByColumns",
    "prior": "Prior",
    "position": "PositionNetwork",
    "cir": "CirNetwork",
    "link": "LinkNetwork",
    "site": "SiteModel",
}


def load_model(path: PathLike) -> Model:
    """Read a model file. Each kind's class lives in the module of that name."""
    file = read_model_file(path)
    if file.kind not in _CLASSES:
        raise FirstpathError(f"{path} holds a kind of model that this firstpath does not know: upgrade firstpath")
    with damage_reported(path):
        return getattr(import_module(f"firstpath.models.{file.kind}"), _CLASSES[file.kind]).from_file(file)


def choose_model(choice: ModelChoice) -> Model:
    """The default for None, a built-in model by name, a file's model, or the model given."""
    if choice is None:
        return ByColumns()
    if isinstance(choice, str) and choice in BUILT_IN:
        return BUILT_IN[choice]()
    return load_model(choice) if isinstance(choice, str | os.PathLike) else choice
