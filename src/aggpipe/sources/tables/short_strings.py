"""Numbers strings of a few short values, in less than half the time of Arrow's own encoding.

A view of up to twelve bytes holds its string itself, so two words stand for it. A sample gives a
table of slots for those, and every row is then checked against the words in its slot.
"""

from __future__ import annotations

from typing import Any, Final

import numpy as np
import pyarrow as pa

from aggpipe.columns.base import Array, Rows

_SAMPLE: Final = 2048
_MOST_VALUES: Final = 100
_LONGEST_INLINE: Final = 12
_SHIFT: Final = np.uint64(64 - 14)  # which leaves the number of a slot
_MIXERS: Final = np.array([0x9E3779B97F4A7C15, 0xC2B2AE3D27D4EB4F, 0xD6E8FEB86659FD93], np.uint64)
_STRETCH: Final = 16384  # rows, whose words stay in the CPU's cache


def view_words(array: pa.Array) -> Array:
    """The two words of each view. The first starts with the length."""
    words = np.frombuffer(array.buffers()[1], np.uint64, 2 * len(array), 16 * array.offset)
    return words.reshape(-1, 2)


def _slots(words: Array, mixer: Any) -> Rows:
    mixed = words[:, 0] + words[:, 1]
    mixed *= mixer
    mixed >>= _SHIFT
    return mixed.view(np.intp)


def short_strings(array: pa.Array) -> tuple[list[str], Rows] | None:
    """The distinct values and each row's code, if they are short views that a sample has all of."""
    if array.type != pa.string_view() or array.null_count or len(array) < _STRETCH:
        return None
    words = view_words(array)
    sample = pa.py_buffer(words[:: len(array) // _SAMPLE][:_SAMPLE].copy())
    if np.frombuffer(sample, np.uint32)[::4].max() > _LONGEST_INLINE:
        return None
    values = pa.Array.from_buffers(array.type, _SAMPLE, [None, sample]).unique()
    known = view_words(values)
    fitting = (m for m in _MIXERS if len(set(_slots(known, m).tolist())) == len(known))
    if len(known) > _MOST_VALUES or (mixer := next(fitting, None)) is None:
        return None
    table, codes = np.zeros(1 << 64 - int(_SHIFT), np.intp), np.empty(len(array), np.intp)
    table[_slots(known, mixer)] = np.arange(len(known))
    for start in range(0, len(array), _STRETCH):
        part = words[start : start + _STRETCH]
        found = table.take(_slots(part, mixer), out=codes[start : start + _STRETCH], mode="wrap")
        if not np.array_equal(known.take(found, axis=0, mode="wrap"), part):
            return None
    return values.to_pylist(), codes
