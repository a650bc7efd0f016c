"""The sizes at which one way of computing on columns overtakes another. None changes a result."""

from typing import Final

KERNEL_ROWS: Final = 16  # below this, setting up numpy costs more than it saves
BULK_ROWS: Final = 64  # from here on, it pays to treat rows together and to keep what is learnt
PRUNING_ROWS: Final = 256  # from here on, it pays to drop rows that cannot win before ranking
RADIX_ROWS: Final = 512  # from here on, sorting packed keys beats `numpy.lexsort`
SPARSE_SELECTION: Final = 3  # picking out one row in so many costs as much as reading them all
# Longer arrays are as quick one at a time, and listing their elements would take much memory.
MAX_MEAN_LENGTH: Final = 64
