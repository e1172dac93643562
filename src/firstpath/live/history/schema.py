"""The history's file. Times are Unix seconds by the service's clock, since each tag may have a clock of its own."""

import sqlite3
from contextlib import closing
from pathlib import Path

from firstpath.core.errors import FirstpathError

APPLICATION_ID = 0x46504831  # "FPH1"
VERSION = 1

# Fixes are in order of time, so that writing only appends and retention only trims. `minutes` finds one tag's.
_TABLES = """
CREATE TABLE names (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);  -- of tags, floors and zones
CREATE TABLE fixes (  -- a tag's latest in each second; lengths in mm, yaw in mrad
    second INTEGER, tag INTEGER, x INTEGER, y INTEGER, z INTEGER, sd INTEGER, status INTEGER, floor INTEGER,
    yaw INTEGER, PRIMARY KEY (second, tag)
) WITHOUT ROWID;
CREATE TABLE minutes (tag INTEGER, second INTEGER, PRIMARY KEY (tag, second)) WITHOUT ROWID;  -- its first fix in each
CREATE TABLE events (at REAL NOT NULL, time REAL, tag INTEGER, event TEXT, zone INTEGER);
CREATE INDEX events_by_time ON events (at);
CREATE TABLE visits (tag INTEGER, zone INTEGER, entered REAL NOT NULL, ended REAL);  -- not ended while it lasts
CREATE INDEX visits_by_end ON visits (ended, tag, zone, entered);
"""


def open_to_write(path: Path) -> sqlite3.Connection:
    """Makes the file if need be. Any other database is left as it is."""
    try:
        database = sqlite3.connect(path, timeout=2, check_same_thread=False)
    except sqlite3.Error as error:
        raise FirstpathError(f"cannot open {path}: {error}") from None
    try:
        kind, version = (
            database.execute(f"PRAGMA {name}").fetchone()[0] for name in ("application_id", "user_version")
        )
        if not kind and not database.execute("SELECT 1 FROM sqlite_master").fetchone():
            marks = f"PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {VERSION};"
            database.executescript(f"BEGIN; {_TABLES} {marks} COMMIT;")
        elif kind != APPLICATION_ID:
            raise FirstpathError(f"{path} is another program's database: choose another name for the history")
        elif version != VERSION:
            raise FirstpathError(
                f"{path} is a history of version {version}, and this firstpath reads {VERSION}: upgrade"
            )
        database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL;")
    except (sqlite3.Error, FirstpathError) as error:
        database.close()
        raise FirstpathError(f"cannot open {path}: {error}" if isinstance(error, sqlite3.Error) else error) from None
    return database


def open_to_read(path: Path) -> closing[sqlite3.Connection]:
    return closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", timeout=2, uri=True))
