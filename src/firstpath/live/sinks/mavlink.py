"""A vehicle's pose as MAVLink 2 external navigation.

It goes as VISION_POSITION_ESTIMATE, which ArduPilot and PX4 both take as north, east and down. ODOMETRY will not do
for both: ArduPilot takes only its frame LOCAL_FRD, which PX4 turns by a heading that a lone tag does not have.
"""

import math

import numpy as np
from pymavlink.dialects.v20 import common as mavlink

from firstpath.live.sinks.autopilot import Origin, Pose

RATE = 30.0  # Hz, as PX4 asks
TILT_SD = 0.05  # rad
_UPPER = np.triu_indices(6)


class MavlinkEncoder:
    def __init__(self, system: int, origin: Origin | None) -> None:
        self._link = mavlink.MAVLink(None, system, mavlink.MAV_COMP_ID_VISUAL_INERTIAL_ODOMETRY)
        self._system, self._origin, self._greeted = system, origin, -math.inf

    def __call__(self, pose: Pose | None, unix_time: float, resets: int) -> bytes:
        """With no pose there is only the heartbeat, so that the autopilot's own timeout acts."""
        messages = self._greetings(unix_time) + (self._estimates(pose, unix_time, resets % 256) if pose else [])
        packets = []
        for message in messages:
            packets.append(message.pack(self._link))
            self._link.seq = (self._link.seq + 1) % 256
        return b"".join(packets)

    def _greetings(self, unix_time: float) -> list[mavlink.MAVLink_message]:
        if unix_time < self._greeted + 1:
            return []
        self._greeted, link = unix_time, self._link
        kind = mavlink.MAV_TYPE_ONBOARD_CONTROLLER, mavlink.MAV_AUTOPILOT_INVALID
        messages = [link.heartbeat_encode(*kind, 0, 0, mavlink.MAV_STATE_ACTIVE)]
        # ArduPilot estimates nothing until it has an origin, and may be started at any time.
        if (origin := self._origin) and int(unix_time) % 5 == 0:
            place = round(origin.latitude * 1e7), round(origin.longitude * 1e7), round(origin.altitude * 1e3)
            messages.append(link.set_gps_global_origin_encode(self._system, *place, round(unix_time * 1e6)))
        return messages

    def _estimates(self, pose: Pose, unix_time: float, resets: int) -> list[mavlink.MAVLink_message]:
        # ArduPilot sums the three variances into one, so a large one for an assumed height would spoil the others.
        vertical = pose.covariance.diagonal().max() if pose.vertical_sd is None else pose.vertical_sd**2
        angles = [TILT_SD, TILT_SD, pose.heading_sd] if pose.attitude else [math.pi] * 3
        covariance = np.diag([0, 0, vertical, *np.square(angles)])
        covariance[:2, :2] = pose.covariance
        stamp, attitude, link = round(unix_time * 1e6), pose.attitude or (0.0, 0.0, 0.0), self._link
        spread = (pose.speed_sd**2 * np.eye(3)).ravel().tolist()
        return [
            link.vision_position_estimate_encode(stamp, *pose.position, *attitude, covariance[_UPPER].tolist(), resets),
            link.vision_speed_estimate_encode(stamp, *pose.velocity, spread, resets),
        ]
