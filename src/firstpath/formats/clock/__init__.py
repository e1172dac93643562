"""Time as people really log it, repaired.

    jumps       a clock's wraps, restarts and stray readings, as they arrive
    table       the same for a whole table, whose rows may be in any order
    stamps      near stamps made one round; bursts and whole seconds spread out
    sequencer   a stream of ranges through `jumps` and `stamps`, with late ranges put in their place

The last two load Numba, so they are not imported here.
"""

from firstpath.formats.clock.jumps import LATE, Clock
from firstpath.formats.clock.table import undo_resets

__all__ = ["LATE", "Clock", "undo_resets"]
