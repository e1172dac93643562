"""What the paper reports, and whether our results agree."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from firstpath.papers.cir.protocols import SHUFFLED, UNSEEN
from firstpath.papers.claims import Claim, falling, listed

PUBLISHED: dict[str, Any] = {
    "range_error": {"T1": 0.032, "T2": 0.039, "T3": 0.022, "T4": 0.018},  # m, table 2
    "position_error": {  # m, table 3: tag 4, with 4 to 8 anchors
        "ls": [3.24, 2.83, 2.46, 2.34, 1.17],
        "wls": [1.51, 1.38, 1.12, 1.01, 0.43],
        "wrls": [1.40, 1.22, 0.97, 0.90, 0.31],
    },
    "gain": 0.62,  # of WRLS over LS, the mean over those numbers of anchors
}
_GAIN_WITHIN = 0.05
_OUR_OWN = "cir-range-lstm"  # reads more than the paper's network does, so it cannot bear out a claim


def check_claims(results: Mapping[str, Any]) -> list[Claim]:
    """Each claim, for each data set and protocol, judged on the mean over the seeds."""
    return [
        claim
        for data in results["data"]
        for protocol in (SHUFFLED, UNSEEN)
        for claim in _claims(f"{data['name']}, {protocol}", data[protocol])
    ]


def _claims(where: str, figures: Mapping[str, Any]) -> Iterator[Claim]:
    """The paper gets the benefit of the doubt: its claims are held against the better reading of its network."""
    summary = figures["over_seeds"]
    errors = {name: error["mean"] for name, error in summary["range_error"].items()}
    reading = min((name for name in figures["training"] if name != _OUR_OWN), key=errors.__getitem__)
    worst = max(PUBLISHED["range_error"].values())
    yield Claim(f"{where}: range errors are predicted within {worst} m", errors[reading] <= worst, listed(errors))
    if not (positions := summary["position_error"]):
        return
    ls, wls, wrls = (
        {count: error["mean"] for count, error in positions[name].items()}
        for name in ("ls", f"wls, {reading}", f"wrls, {reading}")
    )
    means = {name: float(np.mean(list(row.values()))) for name, row in (("ls", ls), ("wls", wls), ("wrls", wrls))}
    holds = all(wrls[count] < wls[count] < ls[count] for count in ls)
    yield Claim(f"{where}: WRLS beats WLS, and WLS beats LS, with any number of anchors", holds, listed(means))
    gain = summary["gain"][f"wrls, {reading}"]
    measured = f"{gain['mean']:.0%}; by seed, from {gain['least']:.0%} to {gain['most']:.0%}"
    claim = f"{where}: WRLS cuts LS's error by about {PUBLISHED['gain']:.0%} or more"
    yield Claim(claim, gain["mean"] >= PUBLISHED["gain"] - _GAIN_WITHIN, measured)
    yield falling(f"{where}: WRLS's error falls with each further anchor", wrls)
