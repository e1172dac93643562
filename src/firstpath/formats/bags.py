"""ROS 1 bags, ROS 2 bags and MCAP, as columns. UWB has no standard message, so topics are found by their fields."""

import os
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import is_dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from firstpath.core.errors import FirstpathError, require_extra
from firstpath.core.text import listing, match_ids
from firstpath.core.types import Site
from firstpath.formats.options import Naming
from firstpath.formats.poses import covariance_columns, tag_of_topic
from firstpath.formats.tables.names import ANCHORS, IMU, ODOMETRY, RANGES, Kind, find_columns, renamed, role_of

MAX_SLOTS = 64  # a longer list of ranges is a laser's
MAX_DELAY = 10.0  # s; a header's stamp further from the time of recording is on some other clock
PROBED = 50  # messages of a topic that are looked at for its fields, as a list of ranges may start empty
_ANCHOR_ROLE, _TAG_ROLE = 1, 2  # Nooploop's

Row = dict[str, Any]
RowsOf = Callable[[Row], list[Row]]


class RadioRows(NamedTuple):
    ranges: list[Row]
    site: Site | None
    skipped: Counter[str]
    imu: list[Row]  # empty unless just one topic has it
    odometry: list[Row]


def is_bag(source: object) -> bool:
    if not isinstance(source, str | os.PathLike):
        return False
    return Path(source).suffix in (".bag", ".mcap", ".db3") or Path(source, "metadata.yaml").is_file()


class _Bag:
    def __init__(self, reader: Any, folder: Path) -> None:
        from rosbags.typesys import get_types_from_msg

        self._reader, self.types = reader, {link.topic: link.msgtype for link in reader.connections}
        self.counts = {topic: info.msgcount for topic, info in reader.topics.items()}
        # Older ROS 2 bags hold no definitions of their own messages.
        for package in {name.partition("/")[0] for name in set(self.types.values()) - reader.typestore.types.keys()}:
            for path in folder.glob("*.msg"):
                reader.typestore.register(get_types_from_msg(path.read_text(), f"{package}/msg/{path.stem}"))
        self.undefined = sorted(set(self.types.values()) - reader.typestore.types.keys())

    def messages(self, topics: Sequence[str]) -> Iterator[tuple[str, Row]]:
        """Each message's topic and fields, with its time and its frame."""
        links = [
            link for link in self._reader.connections if link.topic in topics and link.msgtype not in self.undefined
        ]
        stamped: dict[str, bool] = {}
        for link, nanoseconds, data in self._reader.messages(links) if links else ():
            fields, time = _fields(self._reader.deserialize(data, link.msgtype)), nanoseconds / 1e9
            stamp = fields.get("header.stamp.sec", -np.inf) + fields.get("header.stamp.nanosec", 0) / 1e9
            time = stamp if stamped.setdefault(link.topic, abs(stamp - time) < MAX_DELAY) else time
            named = role_of(word := link.topic.rpartition("/")[2]) in ("range", "difference")
            word = (
                word if named else {"Twr": "range", "Tdoa": "difference"}.get(link.msgtype.rpartition("/")[2], "data")
            )
            fields = {word if name == "data" else name: value for name, value in fields.items()}
            yield link.topic, fields | {"": time}

    def topics(self, rows_of: RowsOf, globs: Sequence[str] = ()) -> dict[str, Row]:
        """The topics that give rows, each with its first."""
        found = {}
        for topic in sorted(self.types):
            if not globs or any(fnmatchcase(topic.lstrip("/"), glob.rpartition("=")[2].lstrip("/")) for glob in globs):
                for _, (_, fields) in zip(range(PROBED), self.messages([topic]), strict=False):
                    if rows := rows_of(fields):
                        found[topic] = rows[0]
                        break
        return found

    def rows(self, topics: Mapping[str, Row], rows_of: RowsOf) -> list[Row]:
        """Of these topics, each with its columns for rows that lack them."""
        return [
            topics[topic] | row | {"time_s": fields[""]}
            for topic, fields in self.messages(list(topics))
            for row in rows_of(fields)
        ]

    def measured(self, topics: Iterable[str]) -> list[str]:
        """Without bare twists, which are most often commands."""
        return [topic for topic in topics if "/Twist" not in self.types[topic]]

    def none_with(self, what: str, globs: Sequence[str]) -> FirstpathError:
        if self.undefined:
            return FirstpathError(
                f"the bag does not define {listing(self.undefined)}: put the .msg files in its folder"
            )
        return FirstpathError(
            f"no topic {' or '.join(globs)}{' ' * bool(globs)}has {what}; the topics are {listing(sorted(self.types))}"
        )


@contextmanager
def _opened(path: Path) -> Iterator[_Bag]:
    require_extra("bags")
    from rosbags.highlevel import AnyReader
    from rosbags.typesys import Stores, get_typestore

    path.stat()
    try:
        with AnyReader([path], default_typestore=get_typestore(Stores.ROS2_HUMBLE)) as reader:
            yield _Bag(reader, path if path.is_dir() else path.parent)
    except (FirstpathError, MemoryError):
        raise
    except Exception as error:  # a damaged file fails in any of several storage and compression libraries
        raise FirstpathError(f"cannot read this bag ({str(error)[:120]}): reindex it if it was cut short") from error


def _fields(message: Any, prefix: str = "") -> Row:
    """By paths such as pose.position.x. A list of messages becomes a list of their fields."""
    fields: Row = {}
    for name in message.__dataclass_fields__:
        value = getattr(message, name)
        if is_dataclass(value):
            fields |= _fields(value, f"{prefix}{name}.")
        elif name != "__msgtype__" and not name.isupper():
            nested = isinstance(value, list) and value and is_dataclass(value[0])
            fields[prefix + name] = [_fields(item) for item in value] if nested else value
    return fields


def _by_role(fields: Row, kind: Kind, naming: Naming) -> Row:
    """The values that have a role, in our units. A message's own times are left to `messages`."""
    names = tuple(
        name for name, value in fields.items() if not (isinstance(value, list) and value and isinstance(value[0], dict))
    )
    columns = find_columns(renamed(names, [pair for pair in naming.columns if not pair[1] or pair[1] in names]), kind)
    row = {role: (fields[names[place]], per_unit) for role, (place, per_unit) in columns.items()}
    return {
        role: np.divide(v, per) if per else v for role, (v, per) in row.items() if role not in ("time", "nanoseconds")
    }


def _range_rows(fields: Row, naming: Naming, nested: bool = False) -> list[Row]:
    """An id beside a range is the anchor's. One beside a list of ranges is the tag's."""
    own = _by_role(fields, RANGES, naming)
    measured = own.get("difference" if "reference" in own else "range")
    if measured is not None and np.isscalar(measured):
        place = _by_role(fields, ANCHORS, Naming()) if nested else {}
        frame = {"frame": fields["header.frame_id"]} if fields.get("header.frame_id") else {}
        return [
            own
            | frame
            | {"place": tuple(map(place.get, "xyz")), "role": fields.get("role"), "stale": fields.get("ra") == 0}
        ]
    outer = {role: value for role, value in own.items() if np.isscalar(value)}
    if measured is not None:
        lists = {role: value for role, value in own.items() if not np.isscalar(value) and len(value) == len(measured)}
        slots = np.flatnonzero(measured) if len(measured) <= MAX_SLOTS else ()
        rows = [{"anchor": slot} | {role: value[slot] for role, value in lists.items()} for slot in slots]
    else:
        items = [
            item for value in fields.values() if isinstance(value, list) for item in value if isinstance(item, dict)
        ]
        rows = [row for item in items for row in _range_rows(item, naming, nested=True)]
    if (role := fields.get("role")) in (_ANCHOR_ROLE, _TAG_ROLE):  # each is numbered apart
        rows = [row for row in rows if row.get("role") != role]
    identity = {"tag": outer.pop("anchor")} if "anchor" in outer and all("anchor" in row for row in rows) else {}
    rows = [identity | outer | row for row in rows]
    return [
        row | {"tag": row["anchor"], "anchor": row["tag"], "role": None} if row.get("role") == _TAG_ROLE else row
        for row in rows
    ]


def _plain_rows(fields: Row, kind: Kind, naming: Naming) -> list[Row]:
    row = {role: value for role, value in _by_role(fields, kind, naming).items() if np.isscalar(value)}
    if "cov_xx" in kind.roles and len(covariance := fields.get("pose.covariance", ())) == 36:
        row |= covariance_columns(covariance)
    return [row] if row.keys() >= set(kind.needed) - {"time"} else []


def _varying(topics: Sequence[str], known: Sequence[str] = ()) -> dict[str, list[str]]:
    """The parts in which the topics' names differ, as ids: 5 and 1 from /uwb/n_5/n_1/range."""
    paths = [topic.split("/") for topic in topics]
    if len(set(map(len, paths))) > 1:
        return {topic: [topic] for topic in topics}
    places = [place for place, words in enumerate(zip(*paths, strict=True)) if len(set(words)) > 1]
    words = sorted({path[place] for path in paths for place in places})
    common = os.path.commonprefix(words).rstrip("0123456789")  # noqa: RUF071 (of words, not of paths)
    starts = [common.rfind("_") + 1, 0, len(common)]
    start = max(starts, key=lambda start: len(set(known) & set(match_ids([word[start:] for word in words], known))))
    return {topic: [path[place][start:] for place in places] for topic, path in zip(topics, paths, strict=True)}


def _tagged(topics: Sequence[str], globs: Sequence[str]) -> dict[str, Row]:
    """Each topic's tag: as in TAG=TOPIC, or as we write it, or what tells it from the others."""
    given = {topic.lstrip("/"): tag for tag, _, topic in (glob.rpartition("=") for glob in globs)}
    tags = {t: given.get(t.lstrip("/")) or tag_of_topic(t) or "/".join(ids) for t, ids in _varying(topics).items()}
    return {topic: {"tag": tag} if tag else {} for topic, tag in tags.items()}


def _links(
    topics: Sequence[str], known: Sequence[str], skipped: Counter[str], counts: Mapping[str, int]
) -> dict[str, Row]:
    """The tag and the anchor of topics that carry one link each. A link that is published both ways is read once."""
    ids = _varying(topics, known)
    if any(len(pair) != 2 for pair in ids.values()):
        return {topic: {"anchor": "/".join(parts)} if parts else {} for topic, parts in ids.items()}
    peers = defaultdict(set)
    for one, other in ids.values():
        peers[one].add(other)
        peers[other].add(one)
    listed = {node for node, match in zip(peers, match_ids(list(peers), known), strict=True) if match in known}
    links: dict[tuple[str, ...], str] = {}
    for topic in sorted(topics, key=lambda topic: -counts[topic]):
        pair = tuple(
            sorted(ids[topic], key=lambda node: (node in listed, -len(peers[node]), node))
        )  # a tag has more peers
        if links.setdefault(pair, topic) != topic:
            skipped["range that is also published the other way round"] += counts[topic]
    return {topic: {"tag": tag, "anchor": anchor} for (tag, anchor), topic in links.items()}


def _site(rows: Sequence[Row]) -> Site | None:
    """The anchors' coordinates, if they come with the ranges and never change."""
    places = {(str(row.get("anchor")), row.get("place", (None,))) for row in rows}
    anchors, points = zip(*sorted(places, key=lambda pair: pair[0]), strict=True)
    sound = len(set(anchors)) == len(set(points)) == len(places) > 1 and not any(None in point for point in points)
    return Site(anchors, np.array(points).round(6)) if sound else None


def read_radio(path: Path, naming: Naming, known: Sequence[str]) -> RadioRows:
    with _opened(path) as bag:
        rows_of = partial(_range_rows, naming=naming)
        found = bag.topics(rows_of, naming.topics)
        topics = [topic for topic, row in found.items() if "anchor" in row] or list(found)  # rather than a sonar's
        if not topics:
            raise bag.none_with("ranges (--columns range=FIELD names their field)", naming.topics)
        if len({bag.types[topic] for topic in topics}) > 1 and not naming.topics:
            raise FirstpathError(f"several kinds of topic have ranges: choose with --topic from {listing(topics)}")
        skipped: Counter[str] = Counter()
        linked = "anchor" in found[topics[0]]
        rows = bag.rows(
            _tagged(topics, naming.topics) if linked else _links(topics, known, skipped, bag.counts), rows_of
        )
        sensors = []
        for kind in IMU, ODOMETRY:
            sensor_rows = partial(_plain_rows, kind=kind, naming=Naming())
            having = bag.measured(bag.topics(sensor_rows))
            sensors.append(bag.rows({having[0]: {}}, sensor_rows) if len(having) == 1 else [])
    skipped["stale range"] = sum(bool(row.get("stale")) for row in rows)
    rows = [{"anchor": row.get("frame", topics[0])} | row for row in rows if not row.get("stale")]
    ranges = [{name: value for name, value in row.items() if name in RANGES.roles or name == "time_s"} for row in rows]
    return RadioRows(ranges, _site(rows) if rows else None, +skipped, *sensors)


def read_rows(path: Path, kind: Kind, naming: Naming) -> list[Row]:
    """The truth, fixes or a sensor. Several topics are several tags, if the user chose them or we wrote them."""
    with _opened(path) as bag:
        rows_of = partial(_plain_rows, kind=kind, naming=naming)
        found = bag.topics(rows_of, naming.topics)
        topics = list(found) if naming.topics else bag.measured(found)
        if not topics:
            raise bag.none_with(", ".join(kind.needed), naming.topics)
        if len(topics) > 1 and not naming.topics and not all(map(tag_of_topic, topics)):
            raise FirstpathError(
                f"several topics could be the {kind.name}: choose with --topic {kind.name}:NAME from {listing(topics)}"
            )
        return bag.rows(_tagged(topics, naming.topics), rows_of)
