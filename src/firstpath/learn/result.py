"""What training returns."""

from dataclasses import dataclass

from firstpath.models.noise.cir import CirNetwork
from firstpath.models.position.network import PositionNetwork
from firstpath.models.site.model import SiteModel


@dataclass(frozen=True)
class Trained:
    model: SiteModel | PositionNetwork | CirNetwork
    measure: str  # what `before` and `after` are, such as "mean position error on held-out stretches of time"
    before: float  # m, with the default model
    after: float  # m
    notes: tuple[str, ...] = ()

    def __str__(self) -> str:
        return "\n".join([*self.notes, f"{self.measure}: {self.before:.3f} m before, {self.after:.3f} m after"])
