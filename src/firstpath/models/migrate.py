"""Bringing a model file of an earlier format up to the present one."""

from dataclasses import replace

import numpy as np

from firstpath.models.file import ModelFile
from firstpath.models.noise.policy import Policy, shipped_policy
from firstpath.models.noise.prior import Prior
from firstpath.statespace import terms

# Format 1 named the constants of a tracker that has since been replaced. Each is here with its default then, and the
# constant that does its work now: that one changes by the same factor, to the power given.
_TUNING = {
    "common_offset": (0.11, "common", 1),
    "slope": (0.1, "scale", 1),
    "anchor_offset": (0.035, "offset", 1),
    "lasting_share": (0.8, "reopening", 1),
    "noise": (0.092, "white", 0.5),
    "least_noise": (0.051, "white", 0.5),
    "drift_scale": (0.91, "drift", 1),
    "drift_time": (3.0, "drift_time", 1),
    "drift_length": (3.5, "drift_length", 1),
    "drift_skew": (0.4, "skew", 1),
    "jump_rate": (1.4, "jump", 1),
    "agility_target": (0.6, "acceleration", -1),
    "velocity_time": (6.0, "velocity_time", 1),
    "widening": (1.05, "widening", 1),
    "floor": (0.03, "floor", 1),
}


def migrated(file: ModelFile) -> ModelFile:
    if file.version > 1 or file.kind not in ("site", "default"):
        return file
    if file.kind == "default":  # a link network with no site
        settings = {"anchors": [], "tags": [], "familiar_scale": 1, "tuned_for_any_tag": False, "tuning": {}}
        arrays = {"keys": np.empty(0, np.int64), "coefficients": np.empty((0, terms.OUTPUTS))}
        settings |= {"height": None, "side": None, "link": file.settings}
        file = replace(file, kind="site", settings=settings, arrays={**file.arrays, **arrays})
    return _site_from_1(file)


def _site_from_1(file: ModelFile) -> ModelFile:
    """Format 1 blended the prior with a share t of the network's excess over it, and had a term p on that blend.

    The network now counts in full, so the term becomes (1 + p) t - 1 on the excess, plus p times the prior.
    """
    settings, link = dict(file.settings), dict(file.settings["link"])
    trust, prior = link.pop("trust"), Prior.from_file(replace(file, settings=link["prior"]))
    policy = Policy() if settings["anchors"] else shipped_policy()  # a site's tuning was of a filter with no network
    for name, value in settings.pop("tuning").items():
        default, constant, power = _TUNING[name]
        policy = policy.scaled({constant: (value / default) ** power})

    keys = file.arrays["keys"].astype(np.int64).ravel().tolist()
    table = dict(zip(keys, file.arrays["coefficients"].reshape(len(keys), terms.OUTPUTS), strict=True))
    blend, shifts = table.pop(terms.plain_key(terms.PREDICTED), np.zeros(terms.OUTPUTS)), terms.SIGNED
    for group, size in ((terms.COMMON, prior.offset), (terms.SLOPE, prior.slope)):
        table[terms.plain_key(group)] = table.get(terms.plain_key(group), 0.0) + size * blend * shifts
    bare = max([share for column, share in trust.items() if column != "cir"], default=0.0)
    for has_cir, share in enumerate((bare, max(bare, trust.get("cir", 0.0)))):
        table[terms.plain_key(terms.PREDICTED, has_cir)] = ((1 + blend) * share - 1) * shifts

    stored = policy.to_file()
    arrays = {"keys": np.array(sorted(table)), "coefficients": np.array([table[key] for key in sorted(table)])}
    settings |= {**stored.settings, "link": link | {"reads": list(trust)}, "usual_misfit": None}
    return replace(file, settings=settings, arrays={**file.arrays, **stored.arrays, **arrays})
