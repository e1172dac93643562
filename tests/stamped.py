"""Walks in a room, stamped as loggers really stamp them."""

from dataclasses import replace

import numpy as np
from walks import laps, measure, site_at, walk

ROOM = site_at((0, 0, 2.5), (10, 0, 2.5), (10, 8, 2.5), (0, 8, 2.5))

# From the true times of rows, four to a round and ten rounds a second, and their places within that second.
STAMPINGS = {
    "whole seconds": lambda time, place: np.floor(time),
    "one stamp a burst": lambda time, place: np.floor(time) + 0.95,
    "one stamp a round": lambda time, place: np.floor(time) + 0.95 + 0.001 * (place // 4),
    "one stamp a range": lambda time, place: np.floor(time) + 0.95 + 0.0001 * place,
}


def walker(stamping, seconds=30):
    ranges, truth = walk(seconds, size=0.8, site=ROOM)
    return replace(ranges, time=STAMPINGS[stamping](ranges.time, np.arange(len(ranges)) % 40)), truth


def slow_rounds(count=60):
    """Four ranges 10 ms apart, every 5 s, and the truth throughout."""
    time = (5.0 * np.arange(count)[:, None] + 0.01 * np.arange(4)).ravel()
    ranges, _ = measure(time, laps(time, 0.8), ROOM)
    dense = np.arange(-1, 5 * count, 0.05)
    return ranges.take(ranges.anchor == np.arange(len(time)).repeat(4) % 4), measure(dense, laps(dense, 0.8))[1]
