"""Users' text on its way in and out."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence


def normal_id(name: str) -> str:
    """One spelling for ids that look the same: accents composed, and without the NULs of fixed-width exports."""
    return unicodedata.normalize("NFC", name.strip("\0"))


def match_ids(ids: Sequence[str], known: Sequence[str]) -> tuple[str, ...]:
    """The ids, each spelt as the known one that is plainly the same hex number: 0x001A for 1a or 00:1A.

    Bare digits may also be the decimal form of an id with 0x. That reading is taken if it matches more ids.
    """
    heard, listed = set(ids), set(known)
    if heard <= listed or not listed:
        return tuple(ids)
    readings = []
    for decimal in (False, True):
        ours, theirs = ({name: _id_number(name, decimal) for name in names} for names in (heard, listed))
        counts = Counter(ours.values()), Counter(theirs.values())
        spelt = {number: name for name, number in theirs.items() if number is not None and name not in heard}
        single = {name: number for name, number in ours.items() if counts[0][number] == counts[1][number] == 1}
        readings.append({name: spelt[number] for name, number in single.items() if number in spelt})
    matches = (
        max(readings, key=len)
        if len(readings[0]) != len(readings[1])
        else dict(readings[0].items() & readings[1].items())
    )
    return tuple(matches.get(name, name) for name in ids)


def _id_number(name: str, decimal: bool) -> int | None:
    digits = re.sub(r"(?<=[0-9a-f]{2})[:-](?=[0-9a-f]{2})", "", name.lower()).removesuffix(".0")
    if not re.fullmatch(r"(0x)?[0-9a-f]+", digits):
        return None
    return int(digits, 10 if decimal and digits.isdecimal() and not re.search("[:-]", name) else 16)


def printable(line: str) -> str:
    """A line without control characters, which an id from a user's file could otherwise send to a terminal."""
    return "".join(letter if letter.isprintable() else " " if letter.isspace() else "?" for letter in line)


def listing(ids: Sequence[str], most: int = 12) -> str:
    """The first few ids, and how many more there are."""
    return ", ".join(ids[:most]) + (f" and {len(ids) - most:,} more" if len(ids) > most else "")
