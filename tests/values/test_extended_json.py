"""Extended JSON's wrappers, as values."""

import subprocess
import sys

FROZEN = """
from datetime import datetime
from aggpipe.values.extended_json import converted_spec
from freezegun import freeze_time
real, expected = [datetime], [datetime(2020, 1, 1, 10, 30)]
with freeze_time("2021-01-11"):
    found = converted_spec({"$date": "2020-01-01T10:30:00Z"})
assert [found] == expected and [type(found)] == real
"""


def test_a_date_is_a_real_datetime_under_freezegun():
    assert subprocess.run([sys.executable, "-c", FROZEN]).returncode == 0
