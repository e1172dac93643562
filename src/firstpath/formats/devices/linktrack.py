"""Nooploop LinkTrack's binary frames: anchor frame 0, tag frame 0, and node frames 2 and 3."""

import struct

from firstpath.formats.devices.parser import Parser

_ANCHOR_FRAME, _TAG_FRAME = 0, 1
_FIXED_LENGTHS = {_ANCHOR_FRAME: 896, _TAG_FRAME: 128}
_NODE_FRAMES = {4: (118, 13, (6, 102)), 5: (20, 7, (10, 6))}  # type -> offset of the count, bytes a node, of times
_ANCHOR_ROLE, _TAG_ROLE = 1, 2
_LAST_ROLE, _FARTHEST = 7, 2000.0  # m
_EMPTY_SLOT = 0xFF


def _metres(frame: bytes, offset: int) -> float:
    return int.from_bytes(frame[offset : offset + 3], "little", signed=True) / 1000


def _seconds(frame: bytes, system_at: int, local_at: int) -> float:
    """The network's shared time, or the node's own while there is none."""
    return (struct.unpack_from("<I", frame, system_at)[0] or struct.unpack_from("<I", frame, local_at)[0]) / 1000


class LinkTrack(Parser):
    """There is no escaping, so after a bad frame the search goes on one byte later."""

    name = "linktrack"
    marks = (b"U\x00", b"U\x01", b"U\x04", b"U\x05")

    def __init__(self, rate: float | None = None) -> None:
        super().__init__(rate)
        self.framed_bytes = 0
        self._pending = b""
        self._in_step = True

    def parse(self, data: bytes, final: bool) -> None:
        data, start = self._pending + data, 0
        while start < len(data):
            length = self._length(data, start)
            if length is not None and start + length > len(data) and not final:
                break
            frame = data[start : start + (length or 0)]
            if len(frame) == length and self._is_sound(frame):
                self._frame(frame)
                self.framed_bytes += length
                self._in_step, start = True, start + length
            else:
                if self._in_step:
                    self.garbled()
                following = data.find(b"\x55", start + 1)
                self._in_step, start = False, following if following >= 0 else len(data)
        self._pending = data[start:]

    @staticmethod
    def _length(data: bytes, start: int) -> int | None:
        """How many bytes a frame here needs, at the least; None if none can start here."""
        if data[start] != 0x55:
            return None
        if len(data) < start + 4:
            return 4
        kind, stated = struct.unpack_from("<BH", data, start + 1)
        if kind not in _NODE_FRAMES:
            return _FIXED_LENGTHS.get(kind)
        count_at, node_bytes, _ = _NODE_FRAMES[kind]
        nodes, spare = divmod(stated - count_at - 2, node_bytes)
        return stated if 0 <= nodes < 256 and not spare else None

    @staticmethod
    def _is_sound(frame: bytes) -> bool:
        if frame[1] == _ANCHOR_FRAME:  # it has no checksum, so the roles stand in for one
            slots = range(2, 812, 27)
            return frame[-1] == 0xEE and all(frame[at] == _EMPTY_SLOT or frame[at + 1] == _TAG_ROLE for at in slots)
        if frame[1] in _NODE_FRAMES:
            count_at, node_bytes, _ = _NODE_FRAMES[frame[1]]
            if count_at + 2 + frame[count_at] * node_bytes != len(frame):
                return False
            # One in 256 spliced frames passes the sum, but hardly any has believable nodes as well.
            nodes = range(count_at + 1, len(frame) - 1, node_bytes)
            if any(frame[at] > _LAST_ROLE or abs(_metres(frame, at + 2)) > _FARTHEST for at in nodes):
                return False
        return sum(frame[:-1]) % 256 == frame[-1]

    def _frame(self, frame: bytes) -> None:
        if frame[1] == _TAG_FRAME:
            self._slots(frame[2], [_metres(frame, 22 + 3 * slot) for slot in range(8)], _seconds(frame, 112, 108))
        elif frame[1] == _ANCHOR_FRAME:
            for at in range(2, 812, 27):
                if frame[at] != _EMPTY_SLOT:
                    centimetres = struct.unpack_from("<8H", frame, at + 11)
                    self._slots(frame[at], [value / 100 for value in centimetres], _seconds(frame, 889, 879))
        else:
            self._nodes(frame)

    def _slots(self, tag: int, ranges: list[float], clock: float) -> None:
        heard = {str(slot): metres for slot, metres in enumerate(ranges) if metres}
        self.emit(str(tag), list(heard), list(heard.values()), clock=clock)

    def _nodes(self, frame: bytes) -> None:
        count_at, node_bytes, time_at = _NODE_FRAMES[frame[1]]
        role, own, clock = frame[4], str(frame[5]), _seconds(frame, *time_at)
        nodes = [frame[at : at + 7] for at in range(count_at + 1, len(frame) - 1, node_bytes)]
        # Tags and anchors are numbered apart, so only the other role's nodes are links of a tag to an anchor.
        nodes = [node for node in nodes if _metres(node, 2) and (node[0] != role or role not in (1, 2))]
        at_anchor = role == _ANCHOR_ROLE
        for group in [[node] for node in nodes] if at_anchor else [nodes]:
            self.emit(
                str(group[0][1]) if at_anchor else own,
                [own if at_anchor else str(node[1]) for node in group],
                [_metres(node, 2) for node in group],
                clock=clock,
                whole=not at_anchor,
                extras={
                    "fp_power": [node[5] / -2 or None for node in group],
                    "rx_power": [node[6] / -2 or None for node in group],
                },
            )
