"""Many dates at once, from their digits. numpy's own cast crashes on a bad date in a long array."""

from __future__ import annotations

import numpy as np

from aggpipe.columns.base import Array
from aggpipe.columns.typed import Dates
from aggpipe.formats.spans import EACH_BYTE
from aggpipe.values.dates import DAY, SECOND


def iso_dates(words: Array) -> Dates:
    """From texts such as 2024-02-29T01:02:03.456, or their starts. Raises ValueError for no date.

    `words` has the first eight bytes of all texts, then their next eight, and so on.
    """
    digits = np.zeros((3, words.shape[1]), np.uint64)
    digits[: len(words)] = words[:3]
    digits &= EACH_BYTE * 0x0F
    pairs = digits * 10 + (digits >> 8)

    def pair(place: int, of: Array = pairs) -> Array:
        return np.array(of[place // 8].view(np.uint8)[place % 8 :: 8], np.int32)

    year, month, day = pair(0) * 100 + pair(2), pair(5) - 1, pair(8) - 1
    hour, minute, second = pair(11), pair(14), pair(17)
    months = (year - 1970) * 12 + month
    firsts = (
        np.arange(months.min(), months.max() + 2).astype("M8[M]").astype("M8[D]").view(np.int64)
    )
    days = firsts.take(months := months - months.min()) + day
    too_low = min(year.min() - 1, month.min(), day.min()) < 0
    too_high = month.max() > 11 or hour.max() > 23 or max(minute.max(), second.max()) > 59
    if too_low or too_high or (days >= firsts.take(months + 1)).any():
        raise ValueError("no such date")
    seconds = (hour * 60 + minute) * 60 + second
    return Dates(days * DAY + seconds * SECOND + pair(20) * 10 + pair(22, digits))
