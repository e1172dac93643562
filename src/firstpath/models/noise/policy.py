"""The tracker's noise policy as a stored model: its constants, and the LSTM's weights if it has any."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from functools import cache
from importlib.resources import as_file, files
from typing import Self

import numpy as np

from firstpath.core.types import Array
from firstpath.estimate.state import lazy_zeros
from firstpath.models.file import ModelFile, read_model_file
from firstpath.statespace.lstm import WEIGHTS
from firstpath.statespace.noise import POLICY, Constants

KIND = "policy"
SHIPPED = "policy.model"
CELLS = ("link", "tag")
CALIBRATION = ("common", "scale", "reopening")
_LEFT = 0.15  # of the priors, chosen by trial on real recordings; training searches on from there


@dataclass(frozen=True, eq=False)
class Policy:
    constants: Constants = field(default_factory=Constants)
    weights: Array | None = None  # (2,) WEIGHTS, in the order of CELLS; None for the plain policy

    def scaled(self, factors: Mapping[str, float]) -> Self:
        """With some constants multiplied."""
        changed = {name: getattr(self.constants, name) * factor for name, factor in factors.items()}
        return replace(self, constants=replace(self.constants, **changed))

    def at_least(self, other: "Policy", *names: str) -> Self:
        """With some constants no smaller than another policy's."""
        own, others = vars(self.constants), vars(other.constants)
        return self.scaled({name: max(others[name] / own[name], 1.0) for name in names})

    def towards(self, other: "Policy", share: float) -> Self:
        """A share of the way to another of its kind: the constants by their logarithms, and the weights as they are."""
        own, weights = vars(self.constants), self.weights
        if weights is not None and other.weights is not None:
            weights = ((1 - share) * weights.view(np.float32) + share * other.weights.view(np.float32)).view(WEIGHTS)
        factors = {name: (value / own[name]) ** share for name, value in vars(other.constants).items()}
        return replace(self.scaled(factors), weights=weights)

    def trusted(self, share: float) -> Self:
        """With the LSTM's heads scaled, which draws every factor towards 1."""
        assert self.weights is not None
        weights = self.weights.copy()
        for name in ("head", "bias"):
            weights[name] *= np.float32(share)
        return replace(self, weights=weights)

    def wider(self, size: float) -> Self:
        """With the reported ellipses `size` times as wide."""
        return self.scaled({"widening": size**2, "unaveraged": size**2, "floor": size, "height_floor": size})

    def calibrated(self) -> Self:
        """For ranges that a site's terms have corrected, which leave little common offset or scale to find."""
        return self.scaled(dict.fromkeys(CALIBRATION, _LEFT))

    def to_file(self) -> ModelFile:
        arrays = {} if self.weights is None else {f"policy.{name}": self.weights[name] for name in WEIGHTS.names or ()}
        return ModelFile(KIND, {"constants": asdict(self.constants)}, arrays)

    @classmethod
    def from_file(cls, file: ModelFile) -> Self:
        constants, weights = {name: float(value) for name, value in file.settings["constants"].items()}, None
        if not all(1e-9 < value < 1e6 for value in constants.values()):
            raise ValueError("a constant is out of range")
        if "policy.gates" in file.arrays:
            weights = np.zeros(len(CELLS), WEIGHTS)
            for name in WEIGHTS.names or ():
                weights[name] = np.asarray_chkfinite(file.arrays[f"policy.{name}"]).reshape(weights[name].shape)
        return cls(Constants(**constants), weights)


def as_records(*policies: Policy) -> Array:
    """(n,) POLICY, for compiled code."""
    records = lazy_zeros(len(policies), POLICY)
    for record, policy in zip(records, policies, strict=True):
        for name, value in vars(policy.constants).items():
            record[name] = value
        if policy.weights is not None:
            record["link"], record["tag"], record["learned"] = *policy.weights, True
    return records


@cache
def shipped_policy() -> Policy:
    """The LSTM that comes with firstpath, trained on simulated sites alone."""
    with as_file(files("firstpath.models.noise") / SHIPPED) as path:
        return Policy.from_file(read_model_file(path))
