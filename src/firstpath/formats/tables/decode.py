"""A file's content as plain bytes: unpacked, and with text in UTF-8."""

import csv
import gzip
import io
import json
import sys
import zlib
from functools import cache
from pathlib import Path
from typing import BinaryIO

from firstpath.core.errors import FirstpathError
from firstpath.core.files import PathLike
from firstpath.core.limits import MAX_UNPACKED_BYTES

_WORKBOOKS = (b"PK\x03\x04", b"\xd0\xcf\x11\xe0")
_BAGS = (b"#ROSBAG V", b"\x89MCAP", b"SQLite format 3")


def decode(source: PathLike) -> dict[str, bytes]:
    """Each sheet of a workbook as CSV, by its name; any other file's content, under the name ""."""
    path = Path(source)
    if str(source) == "-" or path.is_fifo():
        data = _read_once(sys.stdin.buffer if str(source) == "-" else path)
    elif path.is_char_device():
        raise FirstpathError("this is a device, not a file: `firstpath serve` reads a live port")
    else:
        data = path.read_bytes()
    if data.startswith(b"\x1f\x8b"):
        data = _unpacked(data)
    if data.startswith(_WORKBOOKS):
        return _sheets(data)
    if data.startswith(_BAGS):
        raise FirstpathError("a bag must be a file whose name ends in .bag, .mcap or .db3, or a ROS 2 bag's folder")
    encoding = json.detect_encoding(data[:3])  # by a byte-order mark alone, so that a board's frames stay as they are
    return {"": data if encoding == "utf-8" else data.decode(encoding, "backslashreplace").encode()}


@cache
def _read_once(pipe: BinaryIO | Path) -> bytes:
    return pipe.read_bytes() if isinstance(pipe, Path) else pipe.read()


def _unpacked(data: bytes) -> bytes:
    unpacked = io.BytesIO()
    try:
        with gzip.open(io.BytesIO(data)) as file:
            while unpacked.write(file.read(2**24)):
                if unpacked.tell() > MAX_UNPACKED_BYTES:
                    raise FirstpathError(f"this unpacks to over {MAX_UNPACKED_BYTES >> 30} GB: unpack it first")
    except (EOFError, zlib.error, gzip.BadGzipFile) as error:
        raise FirstpathError(f"this gzip file is damaged or cut short ({error})") from None
    return unpacked.getvalue()


def _sheets(data: bytes) -> dict[str, bytes]:
    from python_calamine import CalamineError, load_workbook

    try:
        book = load_workbook(io.BytesIO(data))
        sheets = {
            name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
            for name in book.sheet_names
        }
    except CalamineError:
        raise FirstpathError("this is an archive, or a damaged or locked workbook: save the table as CSV") from None
    texts = {name: io.StringIO() for name in sheets}
    for name, rows in sheets.items():  # a workbook holds the id 7 as 7.0
        csv.writer(texts[name]).writerows(
            [f"{c:.0f}" if type(c) is float and c % 1 == 0 else c for c in row] for row in rows
        )
    return {name: text.getvalue().encode() for name, text in texts.items()}
