"""A plan as maps of the expected error."""

from pathlib import Path

import numpy as np
from matplotlib import colormaps
from matplotlib.colors import BoundaryNorm
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch

from firstpath.core.errors import FirstpathError
from firstpath.core.files import PathLike, atomic_path
from firstpath.core.types import Array, Site
from firstpath.deploy.plan import Plan
from firstpath.formats.figures import draw_floor, image_bytes, literal, new_figure

STEPS = np.array([0, 1 / 6, 1 / 3, 1 / 2, 2 / 3, 1, 1.5, 2, 3, 5])  # of the colours, times the wanted accuracy
NO_POSITION = "0.75"


def picture_kind(path: PathLike) -> str:
    kind = Path(path).suffix.lower().lstrip(".")
    if kind not in ("png", "svg", "pdf"):
        raise FirstpathError(f"cannot write {path}: end its name in .png, .svg or .pdf")
    return kind


def write_picture(path: PathLike, plan: Plan) -> None:
    image = image_bytes(draw_plan(plan), picture_kind(path))
    with atomic_path(path) as temporary:
        temporary.write_bytes(image)


def draw_plan(plan: Plan) -> Figure:
    """Blue is within the wanted accuracy and red is not."""
    known, spatial = plan.known_height, plan.in_3d
    panels = [("Horizontal error at a known height", known.horizontal, np.isfinite(known.mirror[:, 0]))]
    if spatial:
        panels.append(("Horizontal error in 3D", spatial.horizontal, np.hypot(*spatial.mirror[:, :2].T) > plan.wanted))
        panels.append(("Vertical error in 3D", spatial.vertical, np.isfinite(spatial.mirror[:, 0])))
    width, depth = np.ptp(np.vstack([plan.floor.outline, plan.site.positions[:, :2]]), axis=0)
    stacked, count = width > 2 * depth, len(panels)
    size = (
        (9.0, count * (7 * depth / width + 0.9) + 0.6)
        if stacked
        else (4.2 * count + 1.6, min(3.7 * depth / width, 7) + 1.3)
    )
    figure = new_figure(max(size[0], 7), size[1])
    grid = figure.subplots(*((count, 1) if stacked else (1, count)), squeeze=False).ravel()
    low, high = plan.floor.outline.min(axis=0), plan.floor.outline.max(axis=0)
    extent = (low[0], high[0], low[1], high[1])
    colours, norm = colormaps["RdYlBu_r"], BoundaryNorm(STEPS * plan.wanted, 256, extend="max")
    added = plan.site.positions[len(plan.site.anchors) - plan.suggested :]
    z = plan.site.positions[:, 2]
    own = np.flatnonzero((plan.floor.level <= z) & (z < plan.floor.ceiling) | (not plan.floor.name))
    shown = Site(tuple(plan.site.anchors[index] for index in own), plan.site.positions[own])
    for axes, (title, errors, mirrored) in zip(grid, panels, strict=True):
        image = axes.imshow(
            _spread(plan, errors), colours, norm, origin="lower", extent=extent, interpolation="nearest"
        )
        for flags, style in (
            (np.isinf(errors), {"colors": [NO_POSITION]}),
            (mirrored, {"colors": "none", "hatches": ["//"]}),
        ):
            if flags.any():
                axes.contourf(_spread(plan, flags), [0.5, 2], origin="lower", extent=extent, **style)
        axes.use_sticky_edges = False
        axes.scatter(added[:, 0], added[:, 1], 170, "none", edgecolors="magenta", linewidths=2, zorder=6)
        draw_floor(axes, shown, plan.floor.walls)
        axes.set_title(f"{literal(plan.floor.name)}: {title}" if plan.floor.name else title, fontsize=11)
    figure.colorbar(image, ax=grid, label="RMS error (m)", format="%.2f", shrink=0.85, aspect=40 if stacked else 20)
    keys = [
        Patch(facecolor="white", edgecolor="black", hatch="//", label="a mirror position is possible"),
        Patch(facecolor=NO_POSITION, label="no position"),
        Line2D([], [], color="magenta", marker="o", fillstyle="none", linestyle="", markersize=10, label="suggested"),
    ]
    figure.legend(handles=keys[: 2 + bool(plan.suggested)], loc="outside lower center", ncols=3, frameon=False)
    return figure


def _spread(plan: Plan, values: Array) -> Array:
    image = np.full(plan.inside.shape, np.nan)
    image[plan.inside] = values
    return image
