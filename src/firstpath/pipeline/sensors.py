"""Getting a log's other streams ready: raw arrivals, and sensors' samples."""

from dataclasses import replace

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.text import listing
from firstpath.core.types import UNNAMED_TAG, Bodies, Imu, Odometry, Ranges, Recording, Site
from firstpath.pipeline.summary import Monitor
from firstpath.statespace.sensors import GRAVITY

_FASTEST_TURN = 20.0  # rad/s; no robot turns faster for a hundredth of its time


def with_differences(recording: Recording, site: Site, monitor: Monitor) -> Recording:
    """The recording, with its raw arrivals as differences of distance among its ranges."""
    if recording.arrivals is None:
        return recording
    from firstpath.calibrate.clocks import Synchroniser

    clocks = Synchroniser(site)
    parts = [part for part in (recording.ranges, clocks.update(recording.arrivals), clocks.flush()) if len(part)]
    monitor.clocks(clocks.report())
    ranges = Ranges.concatenate(parts or [recording.ranges])
    return replace(recording, ranges=ranges, skipped=recording.skipped + clocks.take_skipped())


def check_sensor(sensor: Imu | Odometry, ranges: Ranges, bodies: Bodies) -> Imu | Odometry:
    """Refuse a table that cannot be of these ranges, that is plainly in degrees, or that lacks gravity."""
    what, rate, column = (
        ("IMU", sensor.rate, "gz") if isinstance(sensor, Imu) else ("odometry", sensor.yaw_rate, "yaw_rate")
    )
    known = {*ranges.tags, *(bodies[tag].body for tag in ranges.tags if tag in bodies)}
    if sensor.tags != (UNNAMED_TAG,) and not any(
        tag in known or (tag in bodies and bodies[tag].body in known) for tag in sensor.tags
    ):
        raise FirstpathError(
            f"the {what} is of {listing(sensor.tags, 5)}, but the ranges are of {listing(ranges.tags, 5)}"
        )
    first, last = np.nanmin(ranges.time), np.nanmax(ranges.time)
    if not ((sensor.time > first - 1) & (sensor.time < last + 1)).any():
        raise FirstpathError(
            f"the {what}'s times ({sensor.time.min():.1f} to {sensor.time.max():.1f}) miss the ranges' "
            f"({first:.1f} to {last:.1f}): both need the same clock"
        )
    if np.mean(np.abs(rate).reshape(len(rate), -1).max(axis=1) > _FASTEST_TURN) > 0.01:
        raise FirstpathError(
            f"the {what}'s rates of turn look like degrees a second, not radians: name the columns as in {column}_deg"
        )
    if isinstance(sensor, Imu):
        size = np.linalg.norm(sensor.force, axis=1)[:, None] / (GRAVITY, 1.0, 1000.0)  # in g, for each likely unit
        steady = np.linalg.norm(np.nanmean(sensor.force, axis=0)) > 0.5 * np.nanmedian(size[:, 1])
        if np.mean(np.abs(size - 1.0) < 0.25, axis=0).max() < (0.1 if steady else 0.8):
            raise FirstpathError("the IMU's forces lack gravity: give what the accelerometer reads, 9.8 m/s^2 at rest")
    return sensor
