"""Qorvo DWM3001CDK's command-line firmware: JSON blocks (SDK 1.0) and SESSION_INFO_NTF records (SDK 1.1)."""

import json
import operator
import re
from typing import Any

from firstpath.formats.devices.parser import LineParser

_NOTICE = "SESSION_INFO_NTF"
_BLOCK = '{"Block"'
_HEADER = re.compile(r"block_index=(\d{1,10}), ?n_measurements=(\d{1,3})", re.ASCII)
_MEASUREMENT = re.compile(r'0x([0-9A-Fa-f]{4,16}), ?status="(\w{1,40})"', re.ASCII)
_DISTANCE = re.compile(r"distance\[cm\]=(-?\d{1,7})[,\]]", re.ASCII)
_POWER = re.compile(r"RSSI\[dBm\]=(-\d{1,3}(?:\.\d{1,3})?)[,\]]", re.ASCII)
_LONGEST_RECORD = 16_384  # characters; a record that is still open then has lost its end


class Dwm3001(LineParser):
    """Anchor ids are the addresses as four upper-case hex digits. The block index gives the time."""

    name = "dwm3001"
    marks = (_NOTICE.encode(), _BLOCK.encode())
    default_rate = 5.0  # the firmware's default block of 200 ms
    counter_period = 2**32

    def __init__(self, rate: float | None = None) -> None:
        super().__init__(rate)
        self._open: str | None = None  # the record so far
        self._prefix = ""

    def parse_line(self, line: str) -> None:
        if (start := line.rfind(_BLOCK)) >= 0:
            try:
                self._block(json.JSONDecoder().raw_decode(line, start)[0], line[:start])
            except (ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError):
                self.garbled()
            return
        before, *records = line.split(_NOTICE)
        if self._open is not None:
            before = self._extend(before)
        elif '"D_cm"' in before or ("[mac_address=" in before and "}" in before):
            self.garbled()  # the end of a record whose start was lost
        for record in records:
            self.end_of_stream()
            self._open, self._prefix = "", before
            before = self._extend(record)

    def end_of_stream(self) -> None:
        if self._open is not None:
            self._open = None
            self.garbled()

    def _extend(self, text: str) -> str:
        """Add to the open record, and return what follows its closing brace."""
        inside, closed, rest = text.partition("}")
        self._open = f"{self._open} {inside}"
        if closed:
            self._notice(self._open)
            self._open = None
        elif len(self._open) > _LONGEST_RECORD:
            self.end_of_stream()
        return rest

    def _notice(self, record: str) -> None:
        head, *parts = record.split("[mac_address=")
        header = _HEADER.search(head)
        anchors, ranges, powers = [], [], []
        for part in parts:
            found, distance, power = _MEASUREMENT.match(part), _DISTANCE.search(part), _POWER.search(part)
            if not found or (found[2] == "SUCCESS" and not distance):
                header = None
            elif found[2] == "SUCCESS" and distance:
                anchors.append(found[1].upper())
                ranges.append(int(distance[1]) / 100)
                powers.append(float(power[1]) if power else None)
        if header and int(header[2]) == len(parts):
            extras = {"rx_power": powers}
            self.emit(None, anchors, ranges, prefix=self._prefix, counter=int(header[1]), extras=extras)
        else:
            self.garbled()

    def _block(self, block: dict[str, Any], prefix: str) -> None:
        # The block's RSSI_dBm belongs to no one responder, so it is not kept.
        good = [result for result in block["results"] if result["Status"].lower() == "ok"]
        anchors = [f"{int(result['Addr'], 16):04X}" for result in good]
        ranges = [operator.index(result["D_cm"]) / 100 for result in good]
        if any(len(anchor) > 16 for anchor in anchors):
            raise ValueError(anchors)
        self.emit(None, anchors, ranges, prefix=prefix, counter=int(block["Block"]))
