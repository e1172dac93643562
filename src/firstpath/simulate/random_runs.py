"""Random runs for fitting the noise policy: random sites, with the layouts, rates, motions and faults that real
recordings show, and only those columns that a real radio might give.
"""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from firstpath.core.types import Array, Ranges
from firstpath.simulate.random_sites import KINDS, Dice, random_keys
from firstpath.simulate.run import Simulation, simulate
from firstpath.simulate.scenario import build_scenario

# What a run is of, and the share of each.
SORTS = {"moving": 0.5, "still": 0.12, "single": 0.06, "tdoa": 0.16, "body": 0.16}
_KINDS = {"room": 0.52, "flat": 0.07, "office": 0.08, "hall": 0.06, "warehouse": 0.1, "outdoor": 0.17}
_USUAL_RANGES, _MOST_RANGES = 5_000, 26_000


@dataclass(frozen=True, eq=False)
class Run:
    sort: str
    simulation: Simulation  # whose anchors are as surveyed, not as they are
    heights: dict[str, float]  # m, of the tags and bodies for which a user would give one


def random_run(rng: np.random.Generator, sort: str | None = None) -> Run:
    """Draw and simulate a run of one of SORTS."""
    dice, sort = Dice(rng), sort or str(rng.choice(list(SORTS), p=list(SORTS.values())))
    kind = str(rng.choice(list(_KINDS), p=list(_KINDS.values())))
    if sort in ("still", "single"):  # these are surveys of hard places
        kind = str(rng.choice(list(KINDS), p=[0.25, 0.15, 0.15, 0.15, 0.25, 0.05]))
    count = dice.pick(4, 4, 4, 4, 5, 6, 6, 8, 8, 8, 10) + 4 * (kind in ("warehouse", "office")) * dice.happens(0.7)
    keys = random_keys(rng, kind, tags=1, anchors=3 if sort == "moving" and dice.happens(0.04) else count)
    _rearrange(dice, keys, kind, moving=sort not in ("still", "single"))
    _add_faults(dice, keys)
    {"still": _still, "single": _single}.get(sort, _moving)(dice, keys)
    if sort == "tdoa" or (sort == "body" and dice.happens(0.2)):
        keys["radio"] |= {"mode": dice.pick("uplink", "downlink"), "sync_error": dice.scale(0.01, 0.25), "scale": 0}
        keys["radio"]["noise"] = dice.scale(0.02, 0.2)
        keys["radio"] |= {"polling": "together" if keys["radio"]["mode"] == "uplink" else "in-turn", "hold": 0}
    if sort == "body":
        _add_body(dice, keys)
    cir = sort in ("moving", "still", "single") and dice.happens(0.06)
    run = simulate(build_scenario(keys), int(rng.integers(2**31)), cir=cir)
    ranges = _as_logged(dice, run.ranges)
    if not cir and dice.happens(0.06):
        ranges = _partly_known(dice, ranges, run.device_error)
    if sort == "single":  # a few of the anchors, as in a large site
        ranges = ranges.take(rng.random(len(ranges)) < max(dice.between(5, 9) / len(ranges.anchors), 0.5))
    surveyed = run.site.positions + rng.normal(
        0, dice.scale(0.002, 0.02) * (1 + _width(keys) / 40), (len(ranges.anchors), 3)
    )
    if dice.happens(0.04):  # an ideal radio, as in a user's own tests
        noise = rng.normal(0, dice.pick(0.0005, 0.02, 0.05, 0.05, 0.1), len(ranges))
        ranges = replace(ranges, range=np.asarray(ranges.true_range) + noise, rx_power=None, fp_power=None, cir=None)
        surveyed = run.site.positions
    heights = {}
    if keys["tags"][0]["motion"] != "drone" and dice.happens(0.7):
        error = rng.normal(0, dice.scale(0.005, 0.06))
        known = zip(run.truth.tag.tolist(), run.truth.position[:, 2].tolist(), strict=True)
        heights = {run.truth.tags[tag]: z + error for tag, z in reversed(list(known))}
    return Run(sort, replace(run, ranges=ranges, site=replace(run.site, positions=surveyed)), heights)


def _width(keys: dict[str, Any]) -> float:
    return float(np.ptp(keys["area"], axis=0).max())


def _rearrange(dice: Dice, keys: dict[str, Any], kind: str, moving: bool) -> None:
    """Besides the site's own layout: anchors bunched together, at about the tag's height, or far apart outdoors."""
    positions, area = np.array([anchor["position"] for anchor in keys["anchors"]]), np.array(keys["area"])
    if kind == "outdoor" and moving and dice.happens(0.35):
        growth = dice.scale(1.5, 8)
        positions[:, :2], area = growth * positions[:, :2], growth * area
        keys |= {"walls": [], "people": 0}
        keys["radio"] |= {"power": keys["radio"]["power"] + 20 * np.log10(growth), "outages": dice.between(0, 0.5)}
    elif moving and dice.happens({"room": 0.08, "outdoor": 0.35}.get(kind, 0)):
        size = max(np.ptp(area, axis=0).mean() * dice.between(0.08, 0.25), 1.2)
        positions[:, :2] = area.mean(axis=0) + (positions[:, :2] - area.mean(axis=0)) / np.ptp(area, axis=0) * size
    if dice.happens(0.25):
        positions[:, 2] = dice.between(0.2, 2.0) + dice.rng.uniform(-1, 1, len(positions)) * dice.scale(0.005, 0.15)
    for anchor, position in zip(keys["anchors"], positions.tolist(), strict=True):
        anchor["position"] = position
    keys["area"] = area.tolist()


def _add_faults(dice: Dice, keys: dict[str, Any]) -> None:
    radio, rng = keys["radio"], dice.rng
    uncalibrated, coarse = dice.happens(0.2), _width(keys) > 25 and dice.happens(0.15)
    radio["offset"] = dice.between(-0.3, 0.7) if uncalibrated else rng.normal(0.02, dice.pick(0.03, 0.1)) - 0.05
    radio["antenna_delay"] = dice.scale(0.05, 0.15) if dice.happens(0.08) else dice.scale(0.005, 0.05)
    if uncalibrated and dice.happens(0.35):
        radio["antenna_delay"] = abs(radio["offset"]) * dice.between(0.15, 0.4)
    radio["level_bias"] = dice.between(-0.02, 0.04) if dice.happens(0.35) else dice.between(0.05, 0.25)
    radio["scale"] = rng.normal(0, 0.04 if coarse else dice.pick(0.001, 0.001, 0.003, 0.01) * min(30 / _width(keys), 1))
    radio["noise"] = dice.scale(0.1, 0.5) if coarse else dice.scale(0.008, 0.035 if dice.happens(0.8) else 0.12)
    radio["flutter"], radio["flutter_time"] = dice.scale(0.008, 0.08, chance=0.65), dice.scale(0.1, 4)
    radio["antenna_pattern"] = dice.scale(0.005, 0.06)
    keys["tags"][0]["shadow"] = dice.scale(4, 25, chance=0.6)
    radio["elevation_bias"] *= dice.between(0, 1)
    keys["clutter"]["multipath"] = dice.scale(0.008, 0.06)
    radio["detours"] = dice.scale(0.004, 0.12, chance=0.25)
    radio["hold"] = dice.scale(0.5, 30, chance=0.25) * bool(radio["outages"])


def _set_rate(dice: Dice, keys: dict[str, Any], rate: float, seconds: float) -> None:
    """`rate` is of each link, in Hz."""
    radio = keys["radio"]
    radio["smoothing"] = dice.scale(0.2, 0.8, chance=0.15 * (rate > 8))
    radio["repeats"] = dice.scale(0.03, 0.5, chance=0.2 * (rate > 5))
    radio["rate"], keys["duration"] = rate, seconds


def _still(dice: Dice, keys: dict[str, Any]) -> None:
    keys["tags"] = [keys["tags"][0] | {"motion": "still", "count": 6}]
    keys["radio"]["flutter"] *= dice.happens(0.4)
    rate = dice.scale(0.7, 20)
    _set_rate(dice, keys, rate, dice.scale(30, 300) / rate)


def _single(dice: Dice, keys: dict[str, Any]) -> None:
    keys["tags"] = [keys["tags"][0] | {"motion": "still", "count": 80}]
    keys["radio"] |= {"polling": "together", "outages": 0, "hold": 0}
    _set_rate(dice, keys, 1.0, dice.pick(1, 1, 1, 3))


def _moving(dice: Dice, keys: dict[str, Any]) -> None:
    width, tag, anchors = _width(keys), keys["tags"][0], len(keys["anchors"])
    rate = dice.scale(*dice.pick(*[(4, 30)] * 4, (0.35, 4), (0.35, 100), (40, 100)))
    wanted = _MOST_RANGES if dice.happens(0.1) else _USUAL_RANGES
    seconds = min(max(wanted / (rate * anchors), 30), _MOST_RANGES / (rate * anchors), 1200)
    _set_rate(dice, keys, rate, seconds)
    keys["radio"]["polling"] = dice.pick("together", "in-turn", "in-turn" if rate < 2 else "together")
    if tag["motion"] == "still" and dice.happens(0.7):
        tag["motion"] = "vehicle"
    fastest = min(1 + width / 8, 8, 1.5 * rate + 0.5)
    if tag["motion"] != "walking":
        tag["speed"] = dice.scale(0.08 * max(width / 10, 1) ** 0.8, fastest) if fastest > 0.08 * width else fastest
    tag["speed"] = min(tag["speed"], fastest)
    tag["turn"] = dice.scale(0.4, 2.5) * max(tag["speed"] / 1.5, 1)
    if tag["motion"] in ("walking", "drone"):
        tag["wobble"] = dice.scale(0.02, 0.25, chance=0.5) * min(tag["turn"], 1)
    area, agile = np.array(keys["area"]), tag["motion"] != "still" and rate > 8 and dice.happens(0.15)
    if agile:
        tag |= {"speed": dice.between(1, 2.5) * max(width / 8, 1) ** 0.5, "turn": dice.scale(0.3, 1)}
    if dice.happens(0.7 if agile else 0.4) and tag["motion"] != "still":
        tag |= {"path": _laps(dice, area).tolist(), "pause": 0}
    if tag["motion"] == "drone" and dice.happens(0.5):
        tag["path"] = _flight(dice, np.array(tag.get("path") or _laps(dice, area)), keys["ceiling"] or 12.0).tolist()


def _flight(dice: Dice, lap: Array, ceiling: float) -> Array:
    """Some laps at a height that waves, with a climb or a descent on the spot between them."""
    laps = []
    wave = dice.scale(0.05, 0.6, chance=0.6) * np.sin(np.linspace(0, 2 * np.pi * dice.pick(1, 2, 3), len(lap)))
    for _ in range(dice.pick(2, 3, 4)):
        height = dice.between(0.2, 0.9 * ceiling)
        laps.append(np.column_stack([lap, np.clip(height + wave, 0.1, 0.95 * ceiling)]))
    return np.concatenate([*laps, laps[0][:1]])


def _laps(dice: Dice, area: Array) -> Array:
    """(n, 2) points on a closed, smooth curve inside an area: an ellipse, or one with loops."""
    angle, orders = np.linspace(0, 2 * np.pi, 121)[:, None], np.arange(1, 6)
    sizes = np.where(orders == 1, 1, dice.rng.normal(0, dice.pick(0, 0.3, 1), 5) / orders**0.5)
    curve = np.exp(1j * (angle * orders * dice.rng.choice([-1, 1], 5) + dice.rng.uniform(0, 2 * np.pi, 5))) @ sizes
    points = np.column_stack([curve.real, curve.imag])
    return (area.mean(axis=0) + points / np.abs(points).max() * np.ptp(area, axis=0) / 2 * dice.between(0.4, 1)).round(
        6
    )


def _add_body(dice: Dice, keys: dict[str, Any]) -> None:
    tag, rng = keys["tags"][0], dice.rng
    tag |= {"body": "B", "mount": rng.normal(0, dice.scale(0.02, 0.2), 3).tolist()}
    tag["mount"][2] = abs(tag["mount"][2]) / 2
    sensor = dice.pick("imu", "imu", "odometry", "odometry", "none") if tag["motion"] == "vehicle" else "imu"
    if sensor == "imu":
        noises = {"force_noise": dice.scale(0.01, 0.15), "gyro_noise": dice.scale(0.001, 0.02)}
        noises |= {"force_bias": dice.scale(0.02, 0.25), "gyro_bias": dice.scale(0.0005, 0.015)}
        noises |= {
            "vibration": dice.scale(0.03, 1.0),
            "scale": rng.normal(0, 0.015),
            "gyro_scale": rng.normal(0, 0.008),
        }
        tag["imu"] = noises | {"rate": dice.pick(50, 100, 100), "lag": rng.normal(0.01, dice.pick(0.01, 0.05))}
    if sensor == "odometry":
        noises = {"speed_noise": dice.scale(0.01, 0.1) * tag["speed"], "yaw_rate_noise": dice.scale(0.004, 0.15)}
        noises |= {"scale": rng.normal(0, 0.025), "yaw_rate_scale": rng.normal(0, 0.025), "lag": rng.normal(0, 0.05)}
        noises |= {"yaw_rate_bias": rng.normal(0, dice.scale(0.001, 0.01)), "slip": dice.scale(0.002, 0.03, chance=0.3)}
        tag["odometry"] = noises | {"rate": dice.pick(5, 10, 20, 50)}
    if sensor == "none" or dice.happens(0.25):
        angle, reach = dice.between(0, 2 * np.pi), dice.scale(0.25, 0.8)
        mount = np.add(tag["mount"], [reach * np.cos(angle), reach * np.sin(angle), 0]).tolist()
        keys["tags"].append({"id": "T2", "body": "B", "mount": mount, "shadow": tag["shadow"]})
        keys["duration"] = max(keys["duration"] / 2, 20)
    keys["duration"] = min(keys["duration"], 200)


def _as_logged(dice: Dice, ranges: Ranges) -> Ranges:
    """Most radios give no powers, and some give them on a scale of their own."""
    rx, fp = np.asarray(ranges.rx_power), np.asarray(ranges.fp_power)
    if ranges.cir is None and dice.happens(0.55 if ranges.reference is None else 0.9):
        return replace(ranges, rx_power=None, fp_power=None, preamble_count=None)
    shift, gap = dice.between(-3, 3) + dice.happens(0.3) * dice.between(-10, 10), rx - fp
    if dice.happens(0.25):
        shift, gap = dice.between(45, 120), gap * dice.between(0.3, 1.5) + dice.between(-3, 2)
    powers: list[Array | None] = [rx + shift, rx + shift - gap + dice.rng.normal(0, dice.scale(0.1, 1.5), len(gap))]
    if dice.happens(0.25):
        powers[dice.pick(0, 1)] = None
    return replace(ranges, rx_power=powers[0], fp_power=powers[1])


def _partly_known(dice: Dice, ranges: Ranges, device_error: Array) -> Ranges:
    """With what a site's model, or a user's own, might predict: most of the offsets, and some of the rest."""
    rest = np.clip(ranges.range - ranges.true_range - device_error, -0.3, 1.0)
    predicted = dice.between(0.7, 1.1) * device_error + dice.between(0, 0.5) * rest
    spread = dice.scale(0.05, 0.2) * (1 + dice.between(0, 3) * np.abs(rest)) if dice.happens(0.7) else None
    return replace(ranges, predicted_error=predicted, error_sd=spread)
