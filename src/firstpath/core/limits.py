"""Sizes past which input is refused. Each is well above real use; docs/limits.md lists them."""

MAX_ANCHORS = 10_000
MAX_TAGS = 100_000
MAX_ID_LENGTH = 256  # characters
MAX_CIR_TAPS = 4_096
MAX_LINE_BYTES = 1_048_576
MAX_MODEL_BYTES = 256 * 2**20  # unpacked
MAX_RANGE = 10_000.0  # metres; longer readings are failure codes, such as 2**32 - 1 mm
