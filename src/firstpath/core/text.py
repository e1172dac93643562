"""Users' text on its way in and out."""

import unicodedata
from collections.abc import Sequence


def normal_id(name: str) -> str:
    """One spelling for ids that look the same: accents composed, and without the NULs of fixed-width exports."""
    return unicodedata.normalize("NFC", name.strip("\0"))


def printable(line: str) -> str:
    """A line without control characters, which an id from a user's file could otherwise send to a terminal."""
    return "".join(letter if letter.isprintable() else " " if letter.isspace() else "?" for letter in line)


def listing(ids: Sequence[str], most: int = 12) -> str:
    """The first few ids, and how many more there are."""
    return ", ".join(ids[:most]) + (f" and {len(ids) - most:,} more" if len(ids) > most else "")
