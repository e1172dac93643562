"""What every picture shares. Importing this loads Matplotlib, so do it late."""

import io
import warnings

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from firstpath.core.text import printable
from firstpath.core.tracks import group_rows
from firstpath.core.types import Array, Fixes, Site, Status, Track

MAX_POINTS = 30_000  # drawn on a map
MAX_COLOURS = 8  # more tags than this share one colour
MAX_LABELS = 60  # more anchors than this are drawn without their ids


class Picture(Figure):
    """A figure that a notebook shows, although pyplot has never been loaded."""

    def _repr_png_(self) -> bytes:
        return image_bytes(self)


def new_figure(width: float = 9.0, height: float = 4.0) -> Figure:
    """Sizes in inches. The figure needs no display and no pyplot."""
    return Picture(figsize=(width, height), layout="constrained")


def literal(text: str) -> str:
    """A user's text as a short label that Matplotlib does not read as mathematics."""
    text = printable(text)
    return (text if len(text) <= 24 else text[:23] + "…").replace("$", r"\$")


def image_bytes(figure: Figure, kind: str = "png") -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # an id in another script is drawn as boxes
        figure.savefig(buffer, format=kind, dpi=130)
    return buffer.getvalue()


def draw_floor(axes: Axes, site: Site | None = None, walls: Array | None = None) -> None:
    """Make the axes a map, with the anchors and (n, 4) walls of x1, y1, x2, y2."""
    if walls is not None and len(walls):
        axes.add_collection(LineCollection(list(np.reshape(walls, (-1, 2, 2))), colors="0.25", linewidths=1.5))
    if site is not None:
        east, north, _ = site.positions.T
        axes.scatter(east, north, marker="^", s=55, c="black", edgecolors="white", zorder=5, clip_on=False)
        if len(site.anchors) <= MAX_LABELS:
            _label(axes, site)
    axes.set(xlabel="x (m)", ylabel="y (m)", aspect="equal")
    axes.ticklabel_format(useOffset=False, style="plain")
    axes.autoscale_view()


def _label(axes: Axes, site: Site) -> None:
    """Anchors above one another share a label, up and to the right of them all."""
    places = site.positions[:, :2]
    near = np.linalg.norm(places[:, None] - places, axis=2) < max(np.ptp(places, axis=0).max(), 1.0) / 12
    box = {"boxstyle": "round,pad=0.15", "facecolor": "white", "alpha": 0.7, "linewidth": 0}
    for _, rows in group_rows(near.argmax(axis=1)):
        text, corner = literal(", ".join(site.anchors[row] for row in rows)), places[rows].max(axis=0)
        axes.annotate(text, tuple(corner), (5, 6), textcoords="offset points", fontsize=8, bbox=box, zorder=6)


def _thinned(count: int) -> Array:
    """Rows to draw; random, because a stride would pick the same tags from every round."""
    return np.sort(np.random.default_rng(0).choice(count, min(count, MAX_POINTS), replace=False))


def by_colour(fixes: Fixes) -> list[tuple[str, Array]]:
    if not 1 < len(fixes.tags) <= MAX_COLOURS:
        return [("fixes", np.arange(len(fixes)))]
    return [(f"tag {literal(fixes.tags[code])}", rows) for code, rows in group_rows(fixes.tag)]


def map_figure(
    fixes: Fixes, truth: Track | None, site: Site | None, walls: Array | None = None, axes: Axes | None = None
) -> Figure:
    """The fixes seen from above, in a new figure or on these axes."""
    fixes, own = fixes.take(_thinned(len(fixes))), axes is None
    if axes is None:
        places = np.vstack([(truth or fixes).position, *([site.positions] if site else [])])[:, :2]
        width, depth = np.nanmax(places, axis=0) - np.nanmin(places, axis=0) + 1
        axes = new_figure(9, float(np.clip(7.5 * depth / width + 1, 3, 7))).subplots()
    for label, rows in by_colour(fixes):
        axes.plot(*fixes.position[rows, :2].T, ".", markersize=2.5, label=label)
    doubtful = fixes.position[(fixes.status != Status.OK) & (fixes.status != Status.LOST)]
    if len(doubtful):
        axes.plot(*doubtful[:, :2].T, "x", color="crimson", markersize=3, markeredgewidth=0.6, label="not ok")
    if truth:
        _draw_truth(axes, truth.take(_thinned(len(truth))))
    draw_floor(axes, site, walls)
    figure = axes.get_figure(root=True)
    assert figure is not None
    if own:
        figure.set_layout_engine("compressed")  # which allows for the map's fixed aspect
        figure.legend(loc="outside right upper", markerscale=2, frameon=False)
    return figure


def _draw_truth(axes: Axes, truth: Track) -> None:
    order = np.lexsort((truth.time, truth.tag))
    points, starts = truth.position[order, :2], np.flatnonzero(np.diff(truth.tag[order], prepend=-1))
    axes.plot(*np.insert(points, starts, np.nan, axis=0).T, color="black", linewidth=0.6, label="truth")
    spots = np.ptp(np.stack([np.minimum.reduceat(points, starts), np.maximum.reduceat(points, starts)]), axis=0) < 0.02
    axes.plot(*points[starts[spots.all(axis=1)]].T, "+", color="black", markeredgewidth=0.8)
