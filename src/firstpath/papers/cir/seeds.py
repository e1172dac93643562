"""The study's main figures over several seeds, which draw the offices, the splits and the networks' starts."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np


def gain(positions: Mapping[str, Any], solver: str) -> float:
    """The share of LS's error that a solver removes, as a mean over the numbers of anchors."""
    return float(np.mean([1 - error["all"] / positions["ls"][n]["all"] for n, error in positions[solver].items()]))


def over_seeds(runs: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """Each figure's spread, from one protocol's figures under each seed."""
    errors, positions = ([run[kind] for run in runs] for kind in ("range_error", "position_error"))
    solvers = positions[0] if all(positions) else {}
    return {
        "range_error": {name: _spread([run[name]["all"] for run in errors]) for name in errors[0]},
        "position_error": {
            name: {n: _spread([run[name][n]["all"] for run in positions]) for n in solvers[name]} for name in solvers
        },
        "gain": {name: _spread([gain(run, name) for run in positions]) for name in solvers},
    }


def _spread(values: Sequence[float]) -> dict[str, float]:
    deviation = float(np.std(values, ddof=1)) if len(values) > 1 else np.nan
    return {"mean": float(np.mean(values)), "sd": deviation, "least": min(values), "most": max(values)}
