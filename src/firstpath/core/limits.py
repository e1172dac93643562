"""Sizes past which input is refused. Each is well above real use; docs/limits.md lists them."""

from firstpath.core.errors import FirstpathError

MAX_ANCHORS = 10_000
MAX_TAGS = 100_000
MAX_ID_LENGTH = 256  # characters
MAX_CIR_TAPS = 4_096
MAX_CIR_PADDING = 2**27  # taps added to short and absent CIRs, as every row is as wide as the longest
MAX_LINE_BYTES = 1_048_576
MAX_UNPACKED_BYTES = 2**31  # of a gzip file
MAX_MODEL_BYTES = 256 * 2**20  # unpacked
MAX_RANGE = 10_000.0  # metres; longer readings are failure codes, such as 2**32 - 1 mm


def check_padding(rows: int, width: int, filled: int) -> None:
    """Refuse, before making it, an array of CIRs that would be huge although the input holds few taps."""
    if rows * width - filled > MAX_CIR_PADDING:
        raise FirstpathError(
            f"some CIRs have {width:,} taps, but many rows have fewer or none: split the file, or remove its CIRs"
        )
