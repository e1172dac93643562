"""Nooploop LinkTrack's binary frames: anchor frame 0, tag frame 0, node frames 2 to 5, and the AOA frame."""

import struct
from typing import NamedTuple

from firstpath.formats.devices.parser import FrameParser


class _NodeFrame(NamedTuple):
    """Offsets in bytes. A frame and each of its nodes start with a role and an id."""

    count_at: int
    times_at: tuple[int, int]  # the network's, and the node's own
    node_bytes: int
    id_bytes: int = 1
    levels_at: int = 5  # in a node: of the first path, then in all


_ANCHOR_FRAME, _TAG_FRAME, _TAGS_FRAME = 0, 1, 6
_FIXED_LENGTHS = {_ANCHOR_FRAME: 896, _TAG_FRAME: 128}
_NODE_FRAMES = {  # by the type's byte
    4: _NodeFrame(118, (6, 102), 13),
    5: _NodeFrame(20, (10, 6), 7),
    7: _NodeFrame(20, (10, 6), 11, levels_at=7),
    8: _NodeFrame(23, (13, 9), 10, id_bytes=4, levels_at=8),
}
_TAGS_AT, _LONGEST_FRAME = 21, 4096
_ANCHOR_ROLE, _TAG_ROLE = 1, 2
_LAST_ROLE, _FARTHEST = 7, 2000.0  # m
_EMPTY_SLOT = 0xFF


def _metres(frame: bytes, offset: int) -> float:
    return int.from_bytes(frame[offset : offset + 3], "little", signed=True) / 1000


def _seconds(frame: bytes, system_at: int, local_at: int) -> float:
    """The network's shared time, or the node's own while there is none."""
    return (struct.unpack_from("<I", frame, system_at)[0] or struct.unpack_from("<I", frame, local_at)[0]) / 1000


class LinkTrack(FrameParser):
    """One in 256 spliced frames passes the sum, so a frame's layout and values must be believable as well."""

    name = "linktrack"
    marks = tuple(bytes([0x55, kind]) for kind in (*_FIXED_LENGTHS, _TAGS_FRAME, *_NODE_FRAMES))

    def length_at(self, data: bytes, start: int) -> int | None:
        if data[start] != 0x55:
            return None
        if len(data) < start + 4:
            return 4
        kind, stated = struct.unpack_from("<BH", data, start + 1)
        if kind == _TAGS_FRAME:
            return stated if _TAGS_AT < stated <= _LONGEST_FRAME else None
        if kind not in _NODE_FRAMES:
            return _FIXED_LENGTHS.get(kind)
        nodes, spare = divmod(stated - _NODE_FRAMES[kind].count_at - 2, _NODE_FRAMES[kind].node_bytes)
        return stated if 0 <= nodes < 256 and not spare else None

    def read_frame(self, frame: bytes) -> bool:
        if frame[1] == _ANCHOR_FRAME:
            return self._anchor_frame(frame)
        if sum(frame[:-1]) % 256 != frame[-1] or (frame[1] != _TAG_FRAME and frame[:5] in frame[1:]):
            return False
        if frame[1] == _TAG_FRAME:
            self._slots(frame[2], {slot: _metres(frame, 22 + 3 * slot) for slot in range(8)}, _seconds(frame, 112, 108))
            return True
        return self._tags(frame) if frame[1] == _TAGS_FRAME else self._nodes(frame, _NODE_FRAMES[frame[1]])

    def _slots(self, tag: int, ranges: dict[int, float], clock: float) -> None:
        heard = {str(slot): metres for slot, metres in ranges.items() if metres}
        self.emit(str(tag), list(heard), list(heard.values()), clock=clock)

    def _anchor_frame(self, frame: bytes) -> bool:
        """It has no checksum, so the roles stand in for one."""
        filled = [at for at in range(2, 812, 27) if frame[at] != _EMPTY_SLOT]
        if frame[-1] != 0xEE or any(frame[at + 1] != _TAG_ROLE for at in filled):
            return False
        for at in filled:
            centimetres = struct.unpack_from("<8H", frame, at + 11)
            self._slots(
                frame[at], {slot: value / 100 for slot, value in enumerate(centimetres)}, _seconds(frame, 889, 879)
            )
        return True

    def _tags(self, frame: bytes) -> bool:
        """Node frame 4, with a round of each of several tags."""
        rounds, at = [], _TAGS_AT
        while at + 5 < len(frame) and (end := at + 5 + 4 * frame[at + 4]) < len(frame):
            rounds.append((frame[at], {frame[item]: _metres(frame, item + 1) for item in range(at + 5, end, 4)}))
            at = end
        far = any(abs(metres) > _FARTHEST for _, ranges in rounds for metres in ranges.values())
        if at != len(frame) - 1 or len(rounds) != frame[_TAGS_AT - 1] or far:
            return False
        for tag, ranges in rounds:
            self._slots(tag, ranges, _seconds(frame, 10, 6))
        return True

    def _nodes(self, frame: bytes, layout: _NodeFrame) -> bool:
        def identity(node: bytes) -> str:
            return str(int.from_bytes(node[1 : 1 + layout.id_bytes], "little"))

        def metres(node: bytes) -> float:
            return _metres(node, 1 + layout.id_bytes)

        starts = range(layout.count_at + 1, len(frame) - 1, layout.node_bytes)
        nodes = [frame[at : at + layout.node_bytes] for at in starts]
        if len(nodes) != frame[layout.count_at] or any(n[0] > _LAST_ROLE or abs(metres(n)) > _FARTHEST for n in nodes):
            return False
        role, own = frame[4], identity(frame[4:])
        # Tags and anchors are numbered apart, so only the other role's nodes are links of a tag to an anchor.
        nodes = [node for node in nodes if metres(node) and (node[0] != role or role not in (_ANCHOR_ROLE, _TAG_ROLE))]
        at_anchor = role == _ANCHOR_ROLE
        for group in [[node] for node in nodes] if at_anchor else [nodes]:
            self.emit(
                identity(group[0]) if at_anchor else own,
                [own if at_anchor else identity(node) for node in group],
                [metres(node) for node in group],
                clock=_seconds(frame, *layout.times_at),
                whole=not at_anchor,
                extras={
                    "fp_power": [node[layout.levels_at] / -2 or None for node in group],
                    "rx_power": [node[layout.levels_at + 1] / -2 or None for node in group],
                },
            )
        return True
