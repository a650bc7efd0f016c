"""Dates from digits are those of Python's calendar."""

from datetime import datetime

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aggpipe.formats.iso_dates import iso_dates


def words(texts):
    return np.array(texts, "S24").view(np.uint64).reshape(-1, 3).T


@given(st.lists(st.tuples(st.datetimes(), st.sampled_from([10, 16, 19, 21, 22, 23])), min_size=1))
def test_any_date(cases):
    texts = [date.isoformat(timespec="milliseconds")[:length] for date, length in cases]
    assert iso_dates(words(texts)).raw() == list(map(datetime.fromisoformat, texts))


@pytest.mark.parametrize(
    "bad",
    [
        *("2023-02-29", "1900-02-29", "2024-04-31", "2024-00-01", "2024-13-01", "2024-01-00"),
        *("0000-01-01", "2024-01-01T24:00", "2024-01-01T00:60", "2024-01-01T00:00:60"),
    ],
)
def test_no_date(bad):
    with pytest.raises(ValueError, match="no such date"):
        iso_dates(words(["2024-01-01"] * 1000 + [bad]))
