"""A scenario far above the floor, with four anchors and nothing wrong but what is asked for."""

from firstpath.simulate.scenario import build_scenario

_FAULTS = "noise antenna_delay antenna_pattern elevation_bias level_bias drift quantisation dropouts jitter sync_error"
_CORNERS = [(0, 0, 21), (10, 0, 23), (10, 8, 21), (0, 8, 23)]


def faultless(radio=(), **keys):
    scenario = {
        "duration": 20,
        "clutter": {"scatter": -100, "furniture": 0, "multipath": 0},
        "radio": dict.fromkeys([*_FAULTS.split(), "long_outliers", "short_outliers"], 0) | dict(radio),
        "anchors": [{"id": name, "position": at} for name, at in zip("ABCD", _CORNERS, strict=True)],
        "tags": [{"id": "T", "motion": "vehicle", "height": 20, "path": [[2, 2], [8, 2], [8, 6], [2, 6], [2, 2]]}],
    }
    return build_scenario(scenario | keys)
