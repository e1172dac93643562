"""Where each block of the state lies. Vectors are in the site's frame unless said.

Every tracked thing has the blocks up to REFERENCE. A body has those up to TWIST too. Its links come last, each
with an offset and then a drift.
"""

from typing import NamedTuple

LANES = 8  # states handled at once; the state and its moving part are whole multiples of this

POSITION = 0  # 3, m
VELOCITY = 3  # 3, m/s
COMMON = 6  # m, added to every range
SCALE = 7  # share by which every range reads long
REFERENCE = 8  # m, the white noise that a round's differences share
ATTITUDE = 10  # 3, rad: the sum of all corrections so far
FORCE_BIAS = 13  # 3, m/s^2 in the body's frame
RATE_BIAS = 16  # 3, rad/s in the body's frame
LAG = 19  # s by which the sensor's stamps are late
SPEED_SCALE = 20  # share by which the wheels read slow
TURN_SCALE = 21  # likewise, their rate of turn, or a gyro's about its z axis
FORCE_SCALE = 22  # likewise, the accelerometer
TWIST = 23  # rad by which the antennas seem turned on the body, as their errors follow their own direction

OFFSET, DRIFT = 0, 1  # within a link's block, both in m


class Blocks(NamedTuple):
    """The sizes of one kind of state."""

    moving: int  # leading states that a motion model may mix
    reported: int  # leading states that a fix is made from
    first_link: int
    links: int
    hypotheses: int

    @property
    def states(self) -> int:
        return self.first_link + 2 * self.links


TAG = Blocks(moving=8, reported=VELOCITY + 3, first_link=10, links=15, hypotheses=4)
BODY = Blocks(moving=24, reported=LAG + 1, first_link=24, links=24, hypotheses=14)
