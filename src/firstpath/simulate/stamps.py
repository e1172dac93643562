"""Raw arrivals: what free-running clocks read when the tags' packets and the anchors' own arrive."""

import numpy as np
from scipy.spatial import KDTree

from firstpath.core.ticks import LIGHT, TICKS_PER_SECOND, WRAP
from firstpath.core.types import Array, Arrivals, Ranges
from firstpath.simulate.links import Polls, World
from firstpath.simulate.scenario import SYNC_NEIGHBOURS, Scenario
from firstpath.site.schema import Clocks

_BOOT_SECONDS = 2.0  # for which a restarted anchor is deaf and dumb
_WANDER = 2 * np.pi / np.geomspace(2000, 0.05, 40)  # rad/s; their sum is a random walk between those periods
_DRAWS = 16  # receptions of each link between anchors, from which its packets pick


class Crystals:
    """Each node's clock reads origin + t + drift t + the integral of a random walk, and wraps."""

    def __init__(self, clocks: Clocks, restarts: Array, rng: np.random.Generator) -> None:
        self._restarts = restarts  # (nodes,) s, or infinite
        self._origins = rng.uniform(0, WRAP, len(restarts))
        self._drifts = 1e-6 * rng.normal(0, clocks.drift, len(restarts))
        # A walk of variance q t has the spectrum q / (pi w^2). Dividing each wave by w integrates it.
        self._sizes = 1e-6 * clocks.wander * np.sqrt(2 * np.gradient(_WANDER) / np.pi) / _WANDER**2
        self._phases = rng.uniform(0, 2 * np.pi, (len(restarts), len(_WANDER)))

    def read(self, node: Array, time: Array, flight: Array | float) -> Array:
        """The (n,) ticks at `flight` seconds after (n,) times. A sum of the two would round the flight away."""
        restarted = time >= self._restarts[node]
        since = time - np.where(restarted, self._restarts[node], 0)
        ahead = self._drifts[node] * since + np.sin(np.outer(time, _WANDER) + self._phases[node]) @ self._sizes
        ticks = TICKS_PER_SECOND * (since % (WRAP / TICKS_PER_SECOND) + ahead + flight)
        return np.rint(ticks + np.where(restarted, 0, self._origins[node])) % WRAP

    def running(self, node: Array, time: Array) -> Array:
        """(n,) whether the nodes are not starting up."""
        return (time < self._restarts[node]) | (time > self._restarts[node] + _BOOT_SECONDS)


class Stamper:
    """Stamps packets. Nodes are numbered anchors first. Blocks must pass through it in order."""

    def __init__(
        self, scenario: Scenario, clocks: Clocks, world: World, offsets: Array, rng: np.random.Generator
    ) -> None:
        """`offsets` holds the anchors' (anchors,) antenna delays in metres."""
        self._radio, self._rate, self._rng = scenario.radio, clocks.sync_rate, rng
        self._anchors, self._modes = len(world.anchors), np.array(scenario.modes())
        restarts = [np.inf if anchor.restart is None else anchor.restart for anchor in scenario.anchors]
        self._crystals = Crystals(clocks, np.array(restarts + [np.inf] * len(self._modes)), rng)
        self._ends, paths = _sync_links(world, rng)
        self._paths = paths + (self._radio.offset + offsets[self._ends].sum(axis=1))[:, None]

    def stamp(self, links: Ranges, start: float, end: float) -> Arrivals:
        """The arrivals of the TDoA tags' links, and of the packets that anchors send from `start` to `end`."""
        mode = self._modes[links.tag]
        tag, up = self._anchors + links.tag, mode == "uplink"
        of_tags = links.time, np.where(up, tag, links.anchor), np.where(up, links.anchor, tag), links.range
        parts = zip((column[mode != "ranging"] for column in of_tags), self._sync_packets(start, end), strict=True)
        time, sender, receiver, path = map(np.concatenate, parts)
        logged = time + np.minimum(self._rng.exponential(self._radio.jitter, len(time)), 0.9 * (end - time))
        names = links.anchors + links.tags
        arrivals = Arrivals(
            logged.round(6),
            sender.astype(np.int32),
            receiver.astype(np.int32),
            self._crystals.read(receiver, time, path / LIGHT),
            np.where(sender < self._anchors, self._crystals.read(sender, time, 0.0), np.nan),
            names,
            names,
        )
        rows = np.flatnonzero(self._crystals.running(sender, time) & self._crystals.running(receiver, time))
        return arrivals.take(rows[np.argsort(logged[rows], kind="stable")])

    def _sync_packets(self, start: float, end: float) -> tuple[Array, Array, Array, Array]:
        """Times, senders, receivers and path lengths. The anchors take turns."""
        radio, rng = self._radio, self._rng
        turns = np.arange(np.floor(start * self._rate), np.ceil(end * self._rate))
        time = (turns[:, None] + (self._ends[:, 0] + 0.5) / self._anchors) / self._rate
        turn, link = np.nonzero((start <= time) & (time < end))
        path = self._paths[link, rng.integers(0, _DRAWS, len(link))] + rng.normal(0, radio.noise, len(link))
        path += np.where(rng.random(len(link)) < radio.long_outliers, rng.exponential(6.0, len(link)), 0)
        heard = np.isfinite(path) & (rng.random(len(link)) >= radio.dropouts)
        return time[turn, link][heard], self._ends[link[heard], 0], self._ends[link[heard], 1], path[heard]


def _sync_links(world: World, rng: np.random.Generator) -> tuple[Array, Array]:
    """(links, 2) senders and receivers, and (links, _DRAWS) measured paths, NaN where unheard. Links are reciprocal."""
    count = len(world.anchors)
    nearest = KDTree(world.anchors).query(world.anchors, range(1, min(count, SYNC_NEIGHBOURS + 1) + 1))[1]
    pairs = np.column_stack([np.repeat(np.arange(count), nearest.shape[1]), nearest.ravel()])
    pairs = np.unique(np.sort(pairs[pairs[:, 0] != pairs[:, 1]], axis=1), axis=0)
    sender, receiver = np.repeat(pairs, _DRAWS, axis=0).T
    zeros = np.zeros(len(sender))
    paths, _, reception = world.measure(
        Polls(zeros, sender - count, receiver, world.anchors[sender], zeros, zeros), rng, cir=False
    )
    paths = np.where(reception.heard, paths, np.nan).reshape(-1, _DRAWS)
    return np.vstack([pairs, pairs[:, ::-1]]), np.vstack([paths, paths])
