"""What every picture shares. Importing this loads Matplotlib, so do it late."""

import io
import warnings

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure

from firstpath.core.text import printable
from firstpath.core.tracks import group_rows
from firstpath.core.types import Array, Site

MAX_LABELS = 60  # more anchors than this are drawn without their ids


def new_figure(width: float = 9.0, height: float = 4.0) -> Figure:
    """Sizes in inches. The figure needs no display and no pyplot."""
    return Figure(figsize=(width, height), layout="constrained")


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
