"""Decawave/Qorvo DWM1001 with the PANS firmware: the shell's `les` and `lec` streams."""

import re

from firstpath.formats.devices.parser import NO_RANGES, REPEATED, LineParser

_NUMBER = r"-?\d{1,7}(?:\.\d{1,6})?"
_ID = r"[0-9A-F]{4}"
_FLAGS = re.ASCII | re.IGNORECASE
_LES_ITEM = re.compile(rf"({_ID})\[({_NUMBER}),({_NUMBER}),({_NUMBER})\]=(-?\d{{1,5}}\.\d{{2,6}})(?:\s+|$)", _FLAGS)
_LES_START = re.compile(rf"{_ID}\[[-\d.,]{{5,60}}\]=", _FLAGS)
_LES_END = re.compile(r"le_us=|est\[|$")
_LEC_GROUP = re.compile(rf",AN\d\d?,({_ID}),({_NUMBER}),({_NUMBER}),({_NUMBER}),({_NUMBER})(?=,|$)", _FLAGS)
_LEC_START = re.compile(r"DIST,(\d\d?)")
_POSITION = re.compile(
    rf"\bPOS,(?:\d+,{_ID},)?(?:(?:{_NUMBER}|-?nan),){{3}}\d|\d\) {_ID}\[[-\d.,nan]{{5,60}},x", _FLAGS
)


class Dwm1001(LineParser):
    """Both forms carry the anchors' coordinates. Neither has a time or the tag's id."""

    name = "dwm1001"
    marks = (b"DIST,", b"]=", b"POS,", b",x")

    _last: tuple[str, object] = ("", None)  # the form and the items of the record before

    def parse_line(self, line: str) -> None:
        if (start := line.rfind("DIST,")) >= 0:  # the last one, in case a cut line runs into a whole one
            self._finish("lec", self._lec(line[start:].rstrip(',"')), line[:start])
        elif found := _LES_START.search(line):
            self._finish("les", self._les(line[found.start() :].rstrip('"')), line[: found.start()])
        elif _POSITION.search(line):
            self.skipped[NO_RANGES] += 1
        elif ",AN" in line or "le_us=" in line or re.search(rf"{_ID}\[-?\d", line):
            self.garbled()

    @staticmethod
    def _lec(text: str) -> list[tuple[str, ...]] | None:
        if not (start := _LEC_START.match(text)):
            return None
        items, end = [], start.end()
        while group := _LEC_GROUP.match(text, end):
            items.append(group.groups())
            end = group.end()
        cut_in_range = end == len(text) and items and len(items[-1][4].partition(".")[2]) < 2
        whole = len(items) == int(start[1]) and ",POS,".startswith(text[end : end + 5]) and not cut_in_range
        return items if whole else None

    @staticmethod
    def _les(text: str) -> list[tuple[str, ...]] | None:
        items, end = [], 0
        while item := _LES_ITEM.match(text, end):
            items.append(item.groups())
            end = item.end()
        return items if _LES_END.match(text, end) else None

    def _finish(self, form: str, items: list[tuple[str, ...]] | None, prefix: str) -> None:
        anchors = [item[0].upper() for item in items or ()]
        if items is None or len(set(anchors)) < len(anchors):
            self.garbled()
            return
        last, self._last = self._last, (form, items)
        if last[0] != form and last[1] == items:  # with both streams switched on, each round is printed twice
            self.skipped[REPEATED] += 1
        elif self.emit(None, anchors, [float(item[4]) for item in items], prefix=prefix):
            for anchor, (_, x, y, z, _) in zip(anchors, items, strict=True):
                self.layout.see(anchor, (float(x), float(y), float(z)))
