"""Opening a model of any kind."""

import os
from collections.abc import Callable
from importlib import import_module

from firstpath.core.errors import FirstpathError
from firstpath.core.files import PathLike
from firstpath.models.file import damage_reported, read_model_file
from firstpath.models.guide import BuiltIn
from firstpath.models.migrate import migrated
from firstpath.models.noise.policy import Policy, shipped_policy
from firstpath.models.protocols import PositionModel, RangeModel

Model = RangeModel | PositionModel
ModelChoice = Model | PathLike | None

BUILT_IN: dict[str, Callable[[], Policy]] = {"prior": Policy, "shipped": shipped_policy}
_CLASSES = {
    "policy": ("guide", "BuiltIn"),
    "prior": ("noise.prior", "Prior"),
    "cir": ("noise.cir", "CirNetwork"),
    "link": ("noise.link", "LinkNetwork"),
    "position": ("position.network", "PositionNetwork"),
    "site": ("site.model", "SiteModel"),
}


def load_model(path: PathLike) -> Model:
    """Read a model file, of this release or an earlier one."""
    with damage_reported(path):
        file = migrated(read_model_file(path))
        if file.kind not in _CLASSES:
            raise FirstpathError(f"{path} holds a kind of model that this firstpath does not know: upgrade firstpath")
        module, name = _CLASSES[file.kind]
        return getattr(import_module(f"firstpath.models.{module}"), name).from_file(file)


def choose_model(choice: ModelChoice) -> Model:
    """The default for None, a built-in model by name, a file's model, or the model given."""
    choice = "shipped" if choice is None else choice
    if isinstance(choice, str) and choice in BUILT_IN:
        return BuiltIn(BUILT_IN[choice]())
    if isinstance(choice, str | os.PathLike):
        return load_model(choice)
    if isinstance(choice, type) or not isinstance(choice, RangeModel | PositionModel):
        raise FirstpathError(
            f"a model is a path, 'prior', 'shipped' or an object with a `start` method, not {type(choice).__name__}"
        )
    return choice
