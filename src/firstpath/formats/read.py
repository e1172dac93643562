"""Reading anchors, ranges, truth and fixes.

A source is a path, "-", a data frame, an Arrow table, a mapping of columns, a NumPy array, or the core type itself.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from typing import Any

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.limits import MAX_ANCHORS, MAX_CIR_TAPS
from firstpath.core.tracks import group_rows
from firstpath.core.types import (
    Array,
    Arrivals,
    Bodies,
    Fixes,
    Imu,
    Mount,
    Odometry,
    Ranges,
    Recording,
    Site,
    Status,
    Track,
    encode_ids,
)
from firstpath.formats import headers
from firstpath.formats.cells import Ids
from firstpath.formats.clock import undo_resets
from firstpath.formats.columns import Parsed, naming, open_source, parse
from firstpath.formats.headers import Column, Roles, find_columns
from firstpath.formats.rotations import angles_of
from firstpath.formats.sources import Table, local_file, read_head

MAX_COORDINATE = 1e8  # m; UTM northings reach 1e7


def _is_plain_array(source: object) -> bool:
    if isinstance(source, np.ndarray):
        return not source.dtype.names
    return isinstance(source, list | tuple) and not any(isinstance(row, Mapping) for row in source)


def _name_array(source: Any, layouts: Sequence[str]) -> dict[str, Array]:
    """Name the columns of a plain array by how many it has."""
    forms = {len(layout.split(",")): layout.split(",") for layout in layouts}
    array = source if isinstance(source, np.ndarray) else np.array(source, dtype=object)
    if array.ndim != 2 or array.shape[1] not in forms:
        raise FirstpathError(f"an array needs rows of {' or '.join(layouts)}, but its shape is {array.shape}")
    return dict(zip(forms[array.shape[1]], array.T, strict=True))


def _open(source: object, roles: Roles, needed: Sequence[str]) -> tuple[Table, dict[str, Column]]:
    def is_header(names: list[str], below: list[str]) -> bool:
        found = find_columns(names, roles)
        return len(found) > 1 and found.keys() >= set(needed)

    table = open_source(source, is_header)
    table = table or open_source(source, lambda names, below: len(names) > 1 and bool(find_columns(names, roles)))
    if table is None:
        raise FirstpathError(f"found no header row with the columns {', '.join(needed)}")
    columns = find_columns(table.names, roles)
    _require(table, columns, needed)
    units = {columns[axis].per_unit for axis in "xyz" if axis in columns} - {None}
    if len(units) == 1 and units != {1.0} and any(axis in columns and not columns[axis].per_unit for axis in "xyz"):
        raise FirstpathError("only some of the headers x, y and z name a unit: give one for each")
    return table, columns


def _require(table: Table, columns: Mapping[str, Column], needed: Sequence[str]) -> None:
    if missing := [role for role in needed if role not in columns]:
        raise FirstpathError(
            f"there is no column {' or '.join(missing)}; the header has {', '.join(table.names)[:200]}"
        )


def read_anchors(source: object) -> Site:
    """Anchors from a table, a mapping of ids to positions, or (n, 2 or 3) positions, whose ids are 0, 1 and so on."""
    if isinstance(source, Site):
        return source
    with naming(source, "anchors"):
        ids, positions = _anchor_rows(source, ["anchor", "x", "y"])
        heightless = np.isnan(positions[:, 2])
        if heightless.any() and not heightless.all():
            raise FirstpathError(f"anchor {ids[heightless.argmax()]} has no z: give every anchor's height, or none")
        return Site(ids, np.nan_to_num(positions), has_heights=not heightless.any())


def read_partial_anchors(source: object) -> tuple[tuple[str, ...], Array]:
    """Ids and (n, 3) positions of anchors that are yet to be surveyed; NaN where a cell is blank."""
    if isinstance(source, Site):
        return source.anchors, source.positions * [1, 1, 1 if source.has_heights else np.nan]
    with naming(source, "anchors"):
        ids, positions = _anchor_rows(source, ["anchor"])
        if (halved := np.isnan(positions[:, 0]) != np.isnan(positions[:, 1])).any():
            raise FirstpathError(f"anchor {ids[halved.argmax()]} has only one of x and y")
        if np.isnan(positions).all():
            raise FirstpathError("there is no x, y or z for any anchor")
        return ids, positions


def _anchor_rows(source: object, needed: Sequence[str]) -> tuple[tuple[str, ...], Array]:
    if _is_plain_array(source):
        source = _name_array(source, ["x,y", "x,y,z", "anchor,x,y,z"])
        source = {"anchor": np.arange(len(source["x"]))} | source
    elif isinstance(source, Mapping) and len(find_columns(list(map(str, source)), headers.ANCHOR_ROLES)) < 2:
        source = {"anchor": list(source)} | _name_array(list(source.values()), ["x,y", "x,y,z"])
    table = parse(*_open(source, headers.ANCHOR_ROLES, needed), needed, strict=[a for a in "xyz" if a not in needed])
    if table.skips.counts:
        raise FirstpathError(f"cannot read every anchor: {next(iter(table.skips.named()))}")
    ids, codes, positions = table.ids["anchor"], table.values["anchor"], table.numbers("x", "y", "z")
    unique = positions[np.unique(codes, return_index=True)[1]]
    same = (unique[codes] == positions) | (np.isnan(positions) & np.isnan(unique[codes]))
    if len(differing := codes[~same.all(axis=1)]):
        raise FirstpathError(f"anchor {ids[differing[0]]} is listed twice, at different positions")
    if len(ids) > 1 and ids[-1].lower() in ("total", "sum", "average", "mean"):  # a spreadsheet's last row
        ids, unique = ids[:-1], unique[:-1]
    if (np.abs(unique) > MAX_COORDINATE).any():
        raise FirstpathError(f"a coordinate is larger than {MAX_COORDINATE:,.0f} m")
    return ids, unique


def read_truth(source: object, skipped: Counter[str] | None = None) -> Track:
    """Known positions. With no time column, each tag's one row holds at all times. Adds rows left out to `skipped`."""
    if isinstance(source, Track):
        return source
    with naming(source, "truth"):
        source = _name_array(source, ["time,x,y", "time,x,y,z"]) if _is_plain_array(source) else source
        table = parse(*_open(source, headers.TRUTH_ROLES, ["x", "y"]), ["x", "y"])
        tag, tags = table.tags()
        if "time" not in table.values and len(tag) > len(tags):
            raise FirstpathError("there is no column time, which a tag with several positions needs")
        if skipped is not None:
            skipped.update(table.skips.named())
        time, position = table.values.get("time", np.zeros(len(tag))), table.numbers("x", "y", "z")
        return Track(time, tag, position, tags, _angles(table).get("yaw"))


def _angles(table: Parsed) -> dict[str, Array]:
    angles = angles_of(table.numbers("qx", "qy", "qz", "qw")) if "qw" in table.values else {}
    angles |= {name: table.values[name] for name in headers.ANGLES if name in table.values}
    return {name: column for name, column in angles.items() if np.isfinite(column).any()}


def _sensor(source: object, what: str, roles: Roles, skipped: Counter[str] | None) -> Parsed:
    needed = [role for role in roles if role != "tag"]
    with naming(source, what):
        source = _name_array(source, [",".join(needed), ",".join(roles)]) if _is_plain_array(source) else source
        table = parse(*_open(source, roles, needed), needed)
    if skipped is not None:
        skipped.update(table.skips.named())
    return table


def read_imu(source: object, skipped: Counter[str] | None = None) -> Imu:
    """Specific force and angular rate, in the source's order. Adds rows left out to `skipped`."""
    if isinstance(source, Imu):
        return source
    table = _sensor(source, "IMU", headers.IMU_ROLES, skipped)
    tag, tags = table.tags()
    return Imu(table.values["time"], tag, table.numbers("ax", "ay", "az"), table.numbers("gx", "gy", "gz"), tags)


def read_odometry(source: object, skipped: Counter[str] | None = None) -> Odometry:
    """Forward speed and yaw rate, in the source's order. Adds rows left out to `skipped`."""
    if isinstance(source, Odometry):
        return source
    table = _sensor(source, "odometry", headers.ODOMETRY_ROLES, skipped)
    tag, tags = table.tags()
    return Odometry(table.values["time"], tag, table.values["speed"], table.values["yaw_rate"], tags)


def read_bodies(source: object) -> Bodies:
    """Each tag's body, and its antenna in that body's frame. With no z column, z is 0."""
    if isinstance(source, Mapping) and all(isinstance(mount, Mount) for mount in source.values()):
        return source
    with naming(source, "bodies"):
        needed = ["body", "tag", "x", "y"]
        table = parse(*_open(source, headers.BODY_ROLES, needed), needed, strict=["z"])
        if table.skips.counts:
            raise FirstpathError(f"cannot read every mount: {next(iter(table.skips.named()))}")
        (tag, tags), places = table.tags(), np.nan_to_num(table.numbers("x", "y", "z")).tolist()
        mounts: dict[str, Mount] = {}
        for code, body, (x, y, z) in zip(tag, table.values["body"], places, strict=True):
            mount = Mount(table.ids["body"][body], (x, y, z))
            if mounts.setdefault(tags[code], mount) != mount:
                raise FirstpathError(f"tag {tags[code]} is listed twice, with different mounts")
        return mounts


def read_fixes(source: object, skipped: Counter[str] | None = None) -> Fixes:
    """Fixes, ours or another tool's: only time, x and y are needed. Adds rows left out to `skipped`."""
    if isinstance(source, Fixes):
        return source
    with naming(source, "fixes"):
        source = _name_array(source, ["time,x,y", "time,x,y,z"]) if _is_plain_array(source) else source
        table = parse(*_open(source, headers.FIX_ROLES, ["time", "x", "y"]), [], strict=["x", "y"])
        if skipped is not None:
            skipped.update(table.skips.named())
    position, others = table.numbers("x", "y", "z"), table.numbers(*headers.FIX_NUMBERS)
    named = [Status.__members__.get(name.upper(), Status.OK) for name in table.ids.get("status", ())]
    status = np.array([*named, Status.OK], np.uint8)[table.values.get("status", np.full(len(position), -1))]
    status[np.isnan(position[:, :2]).any(axis=1)] = Status.LOST
    position[status == Status.LOST] = np.nan
    tag, tags = table.tags()
    anchors = np.nan_to_num(others[:, 7]).clip(0, MAX_ANCHORS).astype(np.int32)
    optional: dict[str, Any] = _angles(table)
    if "floor" in table.values:
        optional["floor"] = np.array([*table.ids["floor"], ""])[table.values["floor"]]
    time, velocity, covariance = table.values["time"], others[:, :3], others[:, 3:7]
    return Fixes(time, tag, position, velocity, covariance, anchors, others[:, 8], status, tags, **optional)


def is_long_header(names: list[str], below: Sequence[str] = ()) -> bool:
    roles = find_columns(names, headers.RANGE_ROLES).keys()
    return roles >= {"anchor", "range"} or roles >= {"anchor", "reference", "difference"}


def _is_arrivals_header(names: list[str]) -> bool:
    return find_columns(names, headers.ARRIVAL_ROLES).keys() >= {"time", "sender", "receiver", "received"}


def _read_arrivals(table: Table) -> Recording:
    parsed = parse(table, find_columns(table.names, headers.ARRIVAL_ROLES), ["sender", "receiver", "received"])
    columns = [parsed.values[role] for role in ("time", "sender", "receiver", "received")]
    time, sender, receiver, received = columns
    arrivals = Arrivals(
        time, sender, receiver, received, parsed.numbers("sent")[:, 0], parsed.ids["sender"], parsed.ids["receiver"]
    )
    none = Ranges(time[:0], sender[:0], sender[:0], time[:0], (), ())
    return Recording(none, skipped=parsed.skips.named(), arrivals=arrivals)


def _is_other_header(names: list[str], below: list[str]) -> bool:
    """The header of a wide table, or of a long one that lacks a column, above a row of as many cells."""
    roles = find_columns(names, headers.RANGE_ROLES)
    if roles.keys() & {"time", "anchor", "range"}:
        return len(names) > 2 and (len(below) >= len(names) - 1 or not below)
    ranges = [below[column.index] for column in headers.anchor_columns(names).values() if column.index < len(below)]
    return len(names) == len(below) and sum(map(_is_number, ranges)) >= max(3, len(ranges) - 1) > sum(
        map(_is_number, names)
    )


def _is_number(cell: str) -> bool:
    return cell.lstrip("-").replace(",", ".").replace(".", "", 1).isdecimal()


def read_ranges(
    source: object, *, units: str | None = None, format: str | None = None, rate: float | None = None
) -> Recording:
    """Ranges from a long or wide table or a device log, in the source's order.

    `units` is that of a table's ranges, `format` names a device format, and `rate` (Hz) times rounds that have no time.
    A plain array has rows of time,anchor,range or time,tag,anchor,range, or is one round to the anchors 0, 1 and so on.
    """
    if isinstance(source, Recording | Ranges):
        return source if isinstance(source, Recording) else Recording(source)
    if rate is not None and not 0 < rate < np.inf:
        raise FirstpathError("the rate must be a positive number of rounds a second")
    if units is not None and units not in headers.LENGTH_UNITS:
        raise FirstpathError(f"the units must be m, cm or mm, not {units!r}")
    with naming(source, "ranges"):
        source = _name_ranges(source) if _is_plain_array(source) else source
        table = (
            None
            if format
            else open_source(source, lambda names, _: is_long_header(names) or _is_arrivals_header(names))
        )
        if table is not None and _is_arrivals_header(table.names):
            return _read_arrivals(table)
        if table is not None and is_long_header(table.names):
            return _read_long(table, units, rate)
        if isinstance(source, str | PathLike):
            from firstpath.formats.devices import logs

            path = local_file(source)
            if format := format or logs.detect(read_head(path)):
                return logs.read_log(path, format, rate)
        table = table or open_source(source, _is_other_header)
        if table is None:
            raise FirstpathError(
                "this is neither a table with the columns time, anchor, range nor a known device log (see --format); "
                "a log must hold the board's own bytes, not UTF-16 or a hex dump"
            )
        return _read_wide(table, units, rate)


def _name_ranges(source: Any) -> dict[str, Array]:
    if all(map(np.isscalar, source[:1])):
        return {"anchor": np.arange(len(source)), "range": np.asarray(source)}
    columns = _name_array(source, ["time,anchor,range", "time,tag,anchor,range"])
    if columns["anchor"].dtype.kind == "f" and (columns["anchor"] % 1).any():
        raise FirstpathError("the last but one column of an array must number the anchors; name a wide table's columns")
    return columns


def _in_units(column: Column, units: str | None) -> Column:
    if units and column.per_unit and column.per_unit != headers.LENGTH_UNITS[units]:
        raise FirstpathError(f"the header gives the ranges another unit than {units}")
    return replace(column, per_unit=headers.LENGTH_UNITS[units]) if units else column


def _read_long(table: Table, units: str | None, rate: float | None) -> Recording:
    columns = find_columns(table.names, headers.RANGE_ROLES)
    columns |= {role: _in_units(columns[role], units) for role in ("range", "difference") if role in columns}
    if "reference" not in columns:
        columns.pop("difference", None)
    if "true_range" in columns and "range" in columns and not columns["true_range"].per_unit:
        columns["true_range"] = replace(columns["true_range"], per_unit=columns["range"].per_unit)
    taps = {} if "cir" in columns else {f"tap {index}": Column(index) for index in headers.tap_columns(table.names)}
    if len(taps) > MAX_CIR_TAPS:
        raise FirstpathError(f"a CIR has {len(taps):,} taps; the limit is {MAX_CIR_TAPS:,}")
    measured = [role for role in ("range", "difference") if role in columns]
    parsed = parse(table, columns | taps, ["anchor", *measured[: len(measured) == 1]])
    values, anchors, reference = parsed.values, parsed.ids["anchor"], parsed.values.pop("reference", None)
    if "difference" in values:
        assert reference is not None
        difference = values.pop("difference")
        values["range"] = np.where(reference >= 0, difference, values.get("range", np.nan))
        codes, anchors = encode_ids([*anchors, *parsed.ids["reference"]])
        reference = np.append(codes[len(parsed.ids["anchor"]) :], np.int32(-1))[reference]
    else:
        reference = None
    if taps:
        values["cir"] = np.stack([values.pop(tap) for tap in taps], axis=1, dtype=np.float32)
    tag, tags = parsed.tags()
    anchor, distance = values["anchor"], values["range"]
    time = values["time"] if "time" in values else _round_times(_count_rounds(tag, anchor), rate)
    optional = {role: values[role] for role in values.keys() - {"time", "tag", "anchor", "range"}}
    optional = {role: column for role, column in optional.items() if not np.isnan(column).all()}
    time = undo_resets(time, tag, anchor, distance)
    ranges = Ranges(time, tag, anchor, distance, tags, anchors, reference=reference, **optional)
    skipped, kept = parsed.skips.named(), np.isfinite(distance)
    if not kept.all():
        skipped["neither a range nor a difference with its reference"] = int((~kept).sum())
        return Recording(ranges.take(kept), skipped=skipped, rows=parsed.rows[kept])
    return Recording(ranges, skipped=skipped, rows=parsed.rows)


def _count_rounds(tag: Array, anchor: Array) -> Array:
    """Each row's round within its tag. A round ends when an anchor answers again."""
    rounds = np.zeros(len(tag), np.int64)
    for _, rows in group_rows(tag):
        heard_in: dict[int, int] = {}
        current, counted = 0, []
        for code in anchor[rows].tolist():
            current += heard_in.get(code) == current
            heard_in[code] = current
            counted.append(current)
        rounds[rows] = counted
    return rounds


def _round_times(rounds: Array, rate: float | None) -> Array:
    if rate is None and rounds.any():
        raise FirstpathError("there is no column time, yet several rounds: add one, or give --rate in rounds a second")
    return rounds / (rate or 1.0)


def _read_wide(table: Table, units: str | None, rate: float | None) -> Recording:
    roles = find_columns(table.names, headers.RANGE_ROLES)
    anchors = headers.anchor_columns(table.names)
    if roles.keys() & {"anchor", "range"} or len(anchors) < 2:
        _require(table, roles, ["anchor", "range"])
    ids = Ids("anchors", MAX_ANCHORS)
    columns = {f"range {ids.code(name)}": _in_units(column, units) for name, column in anchors.items()}
    parsed = parse(table, {role: roles[role] for role in ("time", "tag") if role in roles} | columns, [])
    heard = [np.flatnonzero(np.isfinite(parsed.values[role])) for role in columns]
    distance = np.concatenate([parsed.values.pop(role)[rows] for role, rows in zip(columns, heard, strict=True)])
    if not len(distance):
        _require(table, roles, ["anchor", "range"])
    rows = np.concatenate(heard)
    order = np.argsort(rows, kind="stable")
    anchor, names = ids.used(np.repeat(np.arange(len(heard), dtype=np.int32), list(map(len, heard)))[order])
    return _wide_recording(parsed, rows[order], anchor, names, distance[order], rate)


def _wide_recording(
    parsed: Parsed, rows: Array, anchor: Array, anchors: tuple[str, ...], distance: Array, rate: float | None
) -> Recording:
    tag, tags = parsed.tags()
    time = parsed.values["time"] if "time" in parsed.values else _round_times(_count_rounds(tag, 0 * tag), rate)
    time = undo_resets(time[rows], tag[rows], anchor, distance)
    return Recording(Ranges(time, tag[rows], anchor, distance, tags, anchors), skipped=parsed.skips.named())
