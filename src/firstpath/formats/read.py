"""Reading anchors, ranges, sensors, bodies, truth and fixes.

A source is a path, "-", a data frame, an Arrow table, a mapping of columns, a NumPy array, or the core type itself.
Every reader takes `NamingOptions`. One with a `skipped` counter adds the rows that it leaves out to that.
"""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Unpack

import numpy as np

from firstpath.core.errors import FirstpathError
from firstpath.core.limits import MAX_ANCHORS
from firstpath.core.text import match_ids
from firstpath.core.types import Array, Bodies, Fixes, Imu, Mount, Odometry, Ranges, Recording, Site, Status, Track
from firstpath.formats import bags, recordings
from firstpath.formats.clock import undo_resets
from firstpath.formats.devices import crazyflie
from firstpath.formats.devices.parser import DEFAULT_RATE
from firstpath.formats.options import Naming, NamingOptions
from firstpath.formats.rotations import angles_of
from firstpath.formats.tables import names
from firstpath.formats.tables.checks import check_time_unit, checked_tags
from firstpath.formats.tables.decode import decode
from firstpath.formats.tables.find import about, find_table, rank_as, refusal, why_unfit
from firstpath.formats.tables.names import ANCHORS, BODY, FIXES, IMU, ODOMETRY, RANGES, TRUTH, Kind, find_columns
from firstpath.formats.tables.parse import Parsed, parse
from firstpath.formats.tables.radio import Radio
from firstpath.formats.tables.table import Table

MAX_COORDINATE = 1e8  # m; UTM northings reach 1e7
_SUMMARIES = ("total", "sum", "average", "mean")  # a spreadsheet's last row
_ROUGH_ANCHORS = replace(ANCHORS, needed=("anchor",))


def _pages(source: object) -> dict[str, bytes] | None:
    return decode(source) if isinstance(source, str | PathLike) else None


def _parsed(
    source: Any, kind: Kind, options: NamingOptions, skipped: Counter[str] | None = None, strict: str = ""
) -> Parsed:
    """A table other than the radio's. `strict` has the axes whose cells may be blank but not unreadable."""
    naming = Naming.of(**options)
    if bags.is_bag(source):
        source, naming = bags.read_rows(Path(source), kind, naming), Naming()
    pages = _pages(source)
    if kind is IMU and pages and crazyflie.is_log(pages.get("", b"")):
        imu = crazyflie.read_imu(pages[""])
        source, pages = np.column_stack([imu.time, imu.force, imu.rate]), None
    table = find_table(source, pages, kind, naming, partial(rank_as, kind))
    columns = find_columns(table.names, kind)
    if not columns.keys() >= set(kind.needed):
        raise why_unfit(table, kind, kind.needed, naming)
    for axes in [
        [role for role in (f"{start}x", f"{start}y", f"{start}z") if role in columns] for start in ("", "a", "g")
    ]:
        if None in (units := {columns[role].per_unit for role in axes}) and units - {None, 1}:
            raise refusal(table, kind, f"only some of the headers {', '.join(axes)} name a unit: give one for each")
    parsed = parse(table, kind, columns, [role for role in kind.needed if role not in set(strict)], list(strict))
    if "time" in kind.roles:
        values, link = parsed.values, np.zeros(len(parsed.rows), np.int32)
        along = np.nan_to_num(values["x"] + 0.6 * values["y"]) if "x" in values else None  # changes on nearly any path
        values["tag"], parsed.ids["tag"] = checked_tags(
            table, kind, parsed, slice(None), link, link if along is None else along
        )
        if "time" in values:
            check_time_unit(table, kind, parsed, values["time"], values["tag"], link, along)
    elif parsed.skipped:
        raise refusal(table, kind, f"cannot read every {kind.needed[0]}: {next(iter(parsed.skipped))}")
    if skipped is not None:
        skipped.update(parsed.skipped)
    return parsed


def read_anchors(source: object, **options: Unpack[NamingOptions]) -> Site:
    """Anchors from a table, a mapping of ids to positions, or (n, 2 or 3) positions, whose ids are 0, 1 and so on."""
    if isinstance(source, Site):
        return source
    with about(source, ANCHORS):
        ids, positions = _anchor_rows(_parsed(source, ANCHORS, options, strict="z"))
        heightless = np.isnan(positions[:, 2])
        if heightless.any() and not heightless.all():
            raise FirstpathError(f"anchor {ids[heightless.argmax()]} has no z: give every anchor's height, or none")
        return Site(ids, np.nan_to_num(positions), has_heights=not heightless.any())


def read_partial_anchors(source: object, **options: Unpack[NamingOptions]) -> tuple[tuple[str, ...], Array]:
    """Ids and (n, 3) positions of anchors that are yet to be surveyed; NaN where a cell is blank."""
    if isinstance(source, Site):
        return source.anchors, source.positions * [1, 1, 1 if source.has_heights else np.nan]
    with about(source, ANCHORS):
        ids, positions = _anchor_rows(_parsed(source, _ROUGH_ANCHORS, options, strict="xyz"))
        if (halved := np.isnan(positions[:, 0]) != np.isnan(positions[:, 1])).any():
            raise FirstpathError(f"anchor {ids[halved.argmax()]} has only one of x and y")
        if np.isnan(positions).all():
            raise FirstpathError("there is no x, y or z for any anchor")
        return ids, positions


def _anchor_rows(table: Parsed) -> tuple[tuple[str, ...], Array]:
    ids, codes, positions = table.ids["anchor"], table.values["anchor"], table.numbers("x", "y", "z")
    unique = positions[np.unique(codes, return_index=True)[1]]
    same = (unique[codes] == positions) | (np.isnan(positions) & np.isnan(unique[codes]))
    if len(differing := codes[~same.all(axis=1)]):
        raise FirstpathError(f"anchor {ids[differing[0]]} is listed twice, at different positions")
    if len(ids) > 1 and ids[-1].lower() in _SUMMARIES:
        ids, unique = ids[:-1], unique[:-1]
    if (np.abs(unique) > MAX_COORDINATE).any():
        raise FirstpathError(f"a coordinate is larger than {MAX_COORDINATE:,.0f} m")
    return ids, unique


def read_bodies(source: object, **options: Unpack[NamingOptions]) -> Bodies:
    """Each tag's body, and its antenna in that body's frame. With no z, it is 0."""
    if isinstance(source, Mapping) and all(isinstance(mount, Mount) for mount in source.values()):
        return source
    with about(source, BODY):
        table = _parsed(source, BODY, options, strict="z")
        (tag, tags), places = table.tags(), np.nan_to_num(table.numbers("x", "y", "z")).tolist()
        mounts: dict[str, Mount] = {}
        for code, body, (x, y, z) in zip(tag, table.values["body"], places, strict=True):
            mount = Mount(table.ids["body"][body], (x, y, z))
            if mounts.setdefault(tags[code], mount) != mount:
                raise FirstpathError(f"tag {tags[code]} is listed twice, with different mounts")
        return {tag: mount for tag, mount in mounts.items() if mount.body.lower() not in _SUMMARIES}


def read_imu(source: object, skipped: Counter[str] | None = None, **options: Unpack[NamingOptions]) -> Imu:
    """Specific force and angular rate, in the source's order; also from a bag or a Crazyflie's log."""
    if isinstance(source, Imu):
        return source
    with about(source, IMU):
        table = _parsed(source, IMU, options, skipped)
    (tag, tags), force = table.tags(), table.numbers("ax", "ay", "az")
    return Imu(
        undo_resets(table.values["time"], tag, 0 * tag, force[:, 0]), tag, force, table.numbers("gx", "gy", "gz"), tags
    )


def read_odometry(source: object, skipped: Counter[str] | None = None, **options: Unpack[NamingOptions]) -> Odometry:
    """Forward speed and yaw rate, in the source's order; also from a bag."""
    if isinstance(source, Odometry):
        return source
    with about(source, ODOMETRY):
        table = _parsed(source, ODOMETRY, options, skipped)
    (tag, tags), speed = table.tags(), table.values["speed"]
    return Odometry(undo_resets(table.values["time"], tag, 0 * tag, speed), tag, speed, table.values["yaw_rate"], tags)


def read_truth(source: object, skipped: Counter[str] | None = None, **options: Unpack[NamingOptions]) -> Track:
    """Known positions, and headings if there are any. With no time column, each tag's one row holds at all times."""
    if isinstance(source, Track):
        return source
    with about(source, TRUTH):
        table = _parsed(source, TRUTH, options, skipped)
        tag, tags = table.tags()
        if "time" not in table.values and len(tag) > len(tags):
            raise FirstpathError("a tag has several positions but no time: name it with --columns truth:time=NAME")
    time = table.values.get("time", np.zeros(len(tag)))
    return Track(time, tag, table.numbers("x", "y", "z"), tags, _angles(table, skipped).get("yaw"))


def _angles(table: Parsed, skipped: Counter[str] | None) -> dict[str, Array]:
    angles = angles_of(table.numbers("qx", "qy", "qz", "qw")) if "qw" in table.values else {}
    given = {name: table.values[name] for name in ("yaw", "yaw_sd", "roll", "pitch") if name in table.values}
    if "yaw" in given and "yaw" in table.unitless and (np.abs(given["yaw"]) > 2.1 * np.pi).any():
        given = {}
        if skipped is not None:
            skipped["the yaw alone, which passes a full turn: name it yaw_deg or yaw_rad"] = len(table.rows)
    return {name: column for name, column in (angles | given).items() if np.isfinite(column).any()}


def read_fixes(source: object, skipped: Counter[str] | None = None, **options: Unpack[NamingOptions]) -> Fixes:
    """Fixes, ours or another tool's: only time, x and y are needed."""
    if isinstance(source, Fixes):
        return source
    with about(source, FIXES):
        table = _parsed(source, FIXES, options, skipped, strict="xy")
    position, others = table.numbers("x", "y", "z"), table.numbers(*names.FIX_NUMBERS)
    named = [Status.__members__.get(name.upper(), Status.OK) for name in table.ids.get("status", ())]
    status = np.array([*named, Status.OK], np.uint8)[table.values.get("status", np.full(len(position), -1))]
    status[np.isnan(position[:, :2]).any(axis=1)] = Status.LOST
    position[status == Status.LOST] = np.nan
    (tag, tags), anchors = table.tags(), np.nan_to_num(others[:, 7]).clip(0, MAX_ANCHORS).astype(np.int32)
    optional: dict[str, Any] = _angles(table, skipped)
    if "floor" in table.values:
        optional["floor"] = np.array([*table.ids["floor"], ""])[table.values["floor"]]
    time, velocity, covariance = table.values["time"], others[:, :3], others[:, 3:7]
    return Fixes(time, tag, position, velocity, covariance, anchors, others[:, 8], status, tags, **optional)


def read_ranges(
    source: object,
    *,
    units: str | None = None,
    format: str | None = None,
    rate: float | None = None,
    anchors: Site | Sequence[str] | None = None,
    anchor_id: str | None = None,
    tags: Sequence[str] | None = None,
    **options: Unpack[NamingOptions],
) -> Recording:
    """Ranges, differences of distance or raw arrivals, from a table, a device's log or a bag, in the source's order.

    Args:
        source: Also a list of paths, which are joined into one recording. A plain array has rows of
            time,anchor,range or time,tag,anchor,range, or is one round to the anchors 0, 1 and so on.
        units: Of a table's ranges: m, cm or mm.
        format: A device's format, if it is not recognised.
        rate: Rounds a second, for rounds that have no time.
        anchors: The site or its ids. They pick a wide table's columns, and settle how hex ids are spelt.
        anchor_id: The anchor of a log of one link that names none.
        tags: The tags to keep.
    """
    if rate is not None and not 0 < rate < np.inf:
        raise FirstpathError("the rate must be a positive number of rounds a second")
    if units is not None and units not in names.LENGTHS:
        raise FirstpathError(f"the units must be m, cm or mm, not {units!r}")
    known = tuple(anchors.anchors if isinstance(anchors, Site) else anchors or ())
    naming = Naming.of(**options)
    radio = Radio(units, rate, known, isinstance(source, Mapping), anchor_id).under(naming)
    if isinstance(source, Recording | Ranges):
        recording = source if isinstance(source, Recording) else Recording(source)
    elif isinstance(source, list | tuple) and source and all(isinstance(path, str | PathLike) for path in source):
        parts = [_recording(path, format, replace(radio, link=_anchor_in_name(path, known)), naming) for path in source]
        recording = recordings.join([recordings.spelt_as(part, known) for part in parts], list(map(str, source)))
    else:
        recording = _recording(source, format, radio, naming)
    recording = recordings.spelt_as(recording, known)
    return recordings.recording_of_tags(recording, tags) if tags else recording


def _anchor_in_name(path: Any, known: Sequence[str]) -> str:
    """The anchor that a file of one link is named after, as in run2_A3.csv."""
    stem = Path(path).name.partition(".")[0]
    words = [stem, *reversed(re.findall(r"[^\W_]+", stem)), *re.findall(r"\d+$", stem)]
    return next((word for word in words if match_ids([word], known)[0] in known), stem)


def long_table(source: Any, **options: Unpack[NamingOptions]) -> Table:
    """The table that `read_ranges` has read a `Recording` with `rows` from."""
    with about(source, RANGES):
        return find_table(source, _pages(source), RANGES, Naming.of(**options), Radio(link="any").rank)


def _recording(source: Any, format: str | None, radio: Radio, naming: Naming) -> Recording:
    with about(source, RANGES):
        if bags.is_bag(source):
            return _bag(Path(source), radio, naming)
        pages = _pages(source)
        data = pages.get("") if pages and naming == Naming() else None  # which may be a device's
        if format and data is None:
            raise FirstpathError("--format is for a device's own log, and goes with no option that names columns")
        if data and crazyflie.is_log(data):
            return crazyflie.read_log(data)
        table = None
        # A long table comes first, as it may quote a device's lines. JSON's names are only known by parsing it all.
        if data and not format and not data.startswith(b"{"):
            with suppress(FirstpathError):
                table = find_table(source, pages, RANGES, naming, radio.rank)
        if data is not None and (table is None or radio.rank(table.names) < names.WHOLE):
            from firstpath.formats.devices import logs

            if format := format or logs.detect(data):
                return logs.read_log(data, format, radio.rate, radio.link)
        table = table or find_table(source, pages, RANGES, naming, radio.rank)
        if radio.rank(table.names) < names.WIDE:
            raise why_unfit(table, *_nearest_kind(table), naming)
        return (replace(radio, rate=radio.rate or DEFAULT_RATE) if naming.pattern else radio).read(table)


def _nearest_kind(table: Table) -> tuple[Kind, tuple[str, ...]]:
    """Which of the radio's tables this is meant to be, and the columns that that needs."""
    if len(find_columns(table.names, names.ARRIVALS)) > 2:
        return names.ARRIVALS, names.ARRIVALS.needed
    paired = find_columns(table.names, RANGES).keys() & {"reference", "difference"}
    return RANGES, ("anchor", "reference", "difference") if paired else RANGES.needed


def _bag(path: Path, radio: Radio, naming: Naming) -> Recording:
    contents = bags.read_radio(path, naming, radio.anchors)
    recording = _recording(contents.ranges, None, radio, Naming())
    tags = recording.ranges.tags
    imu = read_imu(contents.imu) if contents.imu else None
    odometry = read_odometry(contents.odometry) if contents.odometry else None
    if len(tags) == 1:
        imu, odometry = imu and replace(imu, tags=tags), odometry and replace(odometry, tags=tags)
    return Recording(recording.ranges, contents.site, recording.skipped + contents.skipped, imu=imu, odometry=odometry)
