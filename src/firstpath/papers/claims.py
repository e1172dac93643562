"""A paper's claim beside what we measured."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Claim:
    claim: str
    holds: bool
    measured: str


def listed(errors: Mapping[str, float]) -> str:
    """Errors in metres as text, the least first."""
    return ", ".join(f"{name}: {errors[name]:.3f} m" for name in sorted(errors, key=errors.__getitem__))


def ordering(claim: str, errors: Mapping[str, float], better: Sequence[str], worse: Sequence[str] = ()) -> Claim:
    """Whether each of `better` has less error than each of `worse`, which by default is all the rest."""
    worse = worse or [name for name in errors if name not in better]
    holds = max(errors[name] for name in better) < min(errors[name] for name in worse)
    return Claim(claim, holds, listed({name: errors[name] for name in (*better, *worse)}))


def falling(claim: str, errors: Mapping[str, float]) -> Claim:
    """Whether the errors fall in the order given."""
    values = list(errors.values())
    measured = ", ".join(f"{name}: {error:.3f} m" for name, error in errors.items())
    return Claim(claim, values == sorted(values, reverse=True), measured)
