"""What a site does to each range: walls, furniture, carriers and antennas, and then the receiver."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from firstpath.core.types import Array, Rows
from firstpath.simulate.building import Building
from firstpath.simulate.channel import CHANNELS
from firstpath.simulate.echoes import ENVIRONMENTS, Echoes
from firstpath.simulate.fields import Field
from firstpath.simulate.receiver import ARRIVAL, RESPONSE_TAPS, SEARCHED, TAP_METRES, Reception, receive
from firstpath.simulate.scenario import Scenario
from firstpath.simulate.walls import BENDS

NLOS_LOSS = 3.0  # dB; a link through a wall is obstructed whatever it loses
_NEAREST = 0.1  # m; power grows no further
_METRES_PER_DB = 0.011  # a pulse creeps around a body or a cupboard
_DEEPEST_SHADOW = 30.0  # dB; so something always arrives
_PATTERN_DB = 1.5  # deviation of an antenna's gain by direction


@dataclass(frozen=True, eq=False)
class Links(Rows):
    """What the walls alone do to n links: no fading, furniture, people or faults."""

    loss: Array  # (n,) dB, of the direct path
    delay: Array  # (n,) m added to the direct path
    nlos: Array  # (n,) bool
    level: Array  # (n,) dBm of all paths; the link works above receiver.SENSITIVITY


@dataclass(frozen=True, eq=False)
class Polls(Rows):
    """Ranges to be measured."""

    time: Array  # (n,) s
    tag: Array  # (n,); an anchor that stands in for one is its index less the number of anchors
    anchor: Array  # (n,)
    position: Array  # (n, 3) m, of the tag
    heading: Array  # (n,) radians
    crowd_loss: Array  # (n,) dB, from people in the way


def expected_links(scenario: Scenario, starts: Array, ends: Array) -> Links:
    """Trace links between (n, 3) or (3,) starts and ends through a scenario's walls and slabs."""
    starts, ends = (
        np.array(points, np.float64, order="C").reshape(-1, 3) for points in np.broadcast_arrays(starts, ends)
    )
    extra, amplitude = Building.of(scenario).trace(starts, ends, _wavelength(scenario))
    clear, diffuse = _clear_and_diffuse(scenario, np.linalg.norm(ends - starts, axis=1), amplitude)
    loss = -20 * np.log10(amplitude[:, 0] + 1e-15)
    level = 20 * np.log10(clear) + 10 * np.log10((amplitude**2).sum(axis=1) + diffuse**2 + 1e-30)
    return Links(np.maximum(loss, 0), extra[:, 0], extra[:, 0] > 0, level)


def _wavelength(scenario: Scenario) -> float:
    return 0.2998 / scenario.radio.frequency


def _clear_and_diffuse(scenario: Scenario, distance: Array, amplitude: Array) -> tuple[Array, Array]:
    """The amplitude of a clear direct path in root milliwatts, and that of the diffuse echoes relative to it.

    Echoes fall off more slowly than the direct path, by the environment's exponent, and find ways around walls.
    """
    distance = np.maximum(distance, _NEAREST)
    exponent = CHANNELS[ENVIRONMENTS[scenario.environment][0]].loss[1]
    passing = np.minimum((amplitude**2).sum(axis=1), 1)
    diffuse = 10 ** (scenario.clutter.scatter / 20) * distance ** (1 - exponent / 2) * passing**0.25
    return 10 ** (scenario.radio.power / 20) / distance, diffuse


@dataclass(frozen=True, eq=False)
class World:
    """One seed's draw of everything that stays fixed in a scenario. Devices are numbered anchors first."""

    scenario: Scenario  # only its settings: walls and devices are the arrays below
    building: Building
    anchors: Array  # (anchors, 3) m
    shadows: Array  # (devices, 4): the carrier's loss in dB, and the direction in which it lies
    echoes: Echoes
    multipath: Field  # by anchor, of position
    furniture: Field
    ripple: Field  # of a shadow's depth
    antenna_gain: Field  # by device, of direction
    antenna_delay: Field

    @classmethod
    def draw(cls, scenario: Scenario, rng: np.random.Generator) -> Self:
        """Draw a scenario's echoes, clutter and antennas."""
        anchors, length = len(scenario.anchors), scenario.clutter.length
        tags = [tag for tag in scenario.tags for _ in range(tag.count)]
        # A walker's body is behind the tag; a machine is mostly under it.
        walks = np.array([carrier.motion == "walking" for carrier in scenario.carriers() for _ in range(carrier.count)])
        sides = np.where(walks[:, None], (-1.0, 0.0, -0.2), (-0.5, 0.0, -1.0)) + rng.normal(0, 0.3, (len(tags), 3))
        shadows = np.column_stack([[tag.shadow for tag in tags], sides / np.linalg.norm(sides, axis=1, keepdims=True)])
        return cls(
            scenario.model_copy(update={"walls": (), "anchors": (), "tags": ()}),
            Building.of(scenario),
            np.array([anchor.position for anchor in scenario.anchors]),
            np.pad(shadows, [(anchors, 0), (0, 0)]),
            Echoes.draw(scenario.environment, anchors, _wavelength(scenario), rng),
            Field.draw(anchors, length, rng, spread=1.2),
            Field.draw(anchors, length, rng, spread=0.8),
            Field.draw(anchors, 0.25, rng, spread=0.5),
            Field.draw(anchors + len(tags), 0.7, rng, spread=0.4),
            Field.draw(anchors + len(tags), 0.9, rng, spread=0.4),
        )

    def measure(self, polls: Polls, rng: np.random.Generator, cir: bool) -> tuple[Array, Array, Reception]:
        """Return the (n,) ranges before any device's offset or fault, which are obstructed, and the chip's report."""
        radio, clutter = self.scenario.radio, self.scenario.clutter
        ends = self.anchors[polls.anchor]
        distance = np.linalg.norm(ends - polls.position, axis=1)
        outward = (ends - polls.position) / np.maximum(distance, 1e-9)[:, None]
        turned = (outward[:, 0] + 1j * outward[:, 1]) * np.exp(-1j * polls.heading)
        seen = np.column_stack([turned.real, turned.imag, outward[:, 2]])  # the anchor, in the tag's own frame
        tag, steepness = len(self.anchors) + polls.tag, outward[:, 2] ** 2

        shadow = self.shadows[tag]
        loss = polls.crowd_loss + shadow[:, 0] / (1 + np.exp(8 * (0.55 - np.vecdot(seen, shadow[:, 1:]))))
        hidden = self.furniture.at(polls.position, polls.anchor) + 0.5 * np.log(np.maximum(distance, _NEAREST) / 5)
        loss += clutter.furniture * np.logaddexp(0, 4 * (hidden - 0.5)) / 2
        loss *= np.exp(0.35 * self.ripple.at(polls.position, polls.anchor))
        loss = _DEEPEST_SHADOW * np.tanh(loss / _DEEPEST_SHADOW)
        pattern = _PATTERN_DB * (self.antenna_gain.at(seen, tag) + self.antenna_gain.at(-outward, polls.anchor))
        antennas = 10 ** (pattern / 20) * (1 - 0.75 * steepness)  # upright antennas are weak along their axis

        wavelength = _wavelength(self.scenario)
        extra, amplitude = self.building.trace(polls.position, ends, wavelength)
        nlos = (extra[:, 0] > 0) | (loss > NLOS_LOSS)
        clear, diffuse = _clear_and_diffuse(self.scenario, distance, amplitude)
        near = np.exp(-extra / 0.7)  # paths close to the direct one pass the same things
        near[:, 0] = near[:, -BENDS:] = 1
        amplitude *= np.exp(np.log(antennas * 10 ** (-loss / 20))[:, None] * (0.25 + 0.75 * near))
        diffuse *= 10 ** (-0.15 * loss / 20)
        left = np.clip(np.hypot(amplitude[:, 0], amplitude[:, -BENDS:].sum(axis=1)), 1e-6, 1)
        gain = (clear[:, None] * amplitude).astype(np.float32) * _phasors(-extra / wavelength)

        phase = rng.random(len(polls))
        response, late = self.echoes.respond(
            polls.anchor,
            polls.position,
            (extra, gain),
            np.column_stack([clear * diffuse, left]),
            phase,
            RESPONSE_TAPS if cir else SEARCHED.stop,
        )
        reception = receive(response, late, radio.preamble, rng)

        ranges = distance + (reception.arrival - ARRIVAL - phase) * TAP_METRES + _METRES_PER_DB * loss
        ranges += clutter.multipath * self.multipath.at(polls.position, polls.anchor)
        ranges += radio.antenna_pattern * (
            self.antenna_delay.at(seen, tag) + self.antenna_delay.at(-outward, polls.anchor)
        )
        ranges += radio.elevation_bias * steepness - radio.level_bias * np.tanh((reception.level + 77) / 12)
        return ranges, nlos, reception


def _phasors(turns: Array) -> Array:
    angles = (2 * np.pi * (turns % 1)).astype(np.float32)
    return np.cos(angles) + 1j * np.sin(angles)


def crowd_loss(person: Array, starts: Array, ends: Array) -> Array:
    """The (n,) dB that a person, whose feet are at (n, 3) places, takes from links between (n, 3) starts and ends."""
    link, offset = ends - starts, person[:, :2] - starts[:, :2]
    share = np.vecdot(offset, link[:, :2]) / np.maximum(np.vecdot(link[:, :2], link[:, :2]), 1e-9)
    miss = offset - np.clip(share, 0, 1)[:, None] * link[:, :2]
    height = starts[:, 2] - person[:, 2] + np.clip(share, 0, 1) * link[:, 2]
    below_head = np.clip((1.9 - height) / 0.3, 0, 1) * (height >= 0)
    return 14.0 * below_head * np.exp(-np.vecdot(miss, miss) / (2 * 0.2**2))
