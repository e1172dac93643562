"""Ai-Thinker's BU03 and BU04: the frames on the USB port, and the shorter ones on the header pins."""

import struct
from functools import reduce
from operator import xor

from firstpath.formats.devices.parser import FrameParser

_USB, _USB_LENGTH = b"CmdM:4\x5b", 101
_PINS, _PINS_LENGTH = b"\xaa\x25\x01", 35
_FARTHEST = 1_000_000  # mm


class Bu03(FrameParser):
    """The slot is the anchor's id. The raw ranges are used, not the filtered ones."""

    name = "bu03"
    marks = (_USB, _PINS)
    counter_period = 256
    slack = 2  # the frame on the pins may have two more bytes, whose meaning is not published

    def length_at(self, data: bytes, start: int) -> int | None:
        for mark, length in (_USB, _USB_LENGTH), (_PINS, _PINS_LENGTH):
            if mark.startswith(data[start : start + len(mark)]):
                return length
        return None

    def read_frame(self, frame: bytes) -> bool:
        tag, counter, mask = None, None, 0xFF
        if frame.startswith(_USB):
            if reduce(xor, frame[6:98]) != frame[98] or not frame.endswith(b"\r\n"):
                return False
            number, _, counter, mask, *millimetres = struct.unpack_from("<HHBB8i", frame, 11)
            tag = str(number)
        else:  # with no checksum, a frame that was cut shows by the next one's start
            millimetres = list(struct.unpack_from("<8I", frame, 3))
            if _PINS in frame[1:] or max(millimetres) > _FARTHEST:
                return False
        heard = {str(slot): value / 1000 for slot, value in enumerate(millimetres) if value and mask >> slot & 1}
        self.emit(tag, list(heard), list(heard.values()), counter=counter)
        return True
