"""Waking a DWM1001's shell. `lec` is a toggle, so sending it to a board that streams would stop the stream."""

import re

LISTEN_FIRST = 1.5  # s of silence before anything is sent
REPLY = 0.7  # s that an open shell gets to show its prompt
SLOWEST_TAG = 12.0  # s; a tag at rest may report only every 10 s

_RECORD = re.compile(rb"DIST,|\]=|POS,|le_us|loc_data")
_BANNER, _PROMPT = b"Location System", b"dwm>"


class ShellWaker:
    """Decides what to send on one connection, from what was heard and when. Times are in seconds.

    A shell that has just opened is not streaming. One that was open already may be, however slowly.
    """

    def __init__(self, now: float) -> None:
        self._text = b""  # since the last record or the last thing sent
        self._heard_at = self._record_at = now
        self._sent, self._sent_at = b"", now
        self._streams = False

    def hear(self, data: bytes, now: float) -> None:
        self._text, self._heard_at = (self._text + data)[-2048:], now
        *before, self._text = _RECORD.split(self._text)
        if before:
            self._streams, self._record_at, self._sent = True, now, b""

    def to_send(self, now: float) -> bytes:
        command = self._choose(now)
        if command:
            self._sent, self._sent_at, self._text = command, now, b""
        if command == b"lec\r":
            self._record_at = now
        return command

    def _choose(self, now: float) -> bytes:
        if _PROMPT in self._text:
            just_opened = _PROMPT in self._text.partition(_BANNER)[2] or self._sent == b"\r\r"
            if just_opened or (not self._streams and now - self._record_at > SLOWEST_TAG):
                return b"lec\r"
        elif self._sent == b" \r" and now - self._sent_at > REPLY:
            return b"\r\r"  # no shell answered, so open one
        patience = SLOWEST_TAG if self._sent or self._streams else LISTEN_FIRST
        # The space wakes a sleeping board, and keeps an open shell from taking Enter for "the last command again".
        return b" \r" if now - max(self._heard_at, self._sent_at) > patience else b""
