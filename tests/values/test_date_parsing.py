"""Dates read from text. The answers are MongoDB 8.0's, in UTC; None is its error 241."""

import pytest

from aggpipe.errors import AggregationError
from aggpipe.values.dates import from_millis
from aggpipe.values.dates.parsing import check_input_format, parse_date
from aggpipe.values.dates.zones import zone_named

WITHOUT_FORMAT = [
    ("2024-01-15", "2024-01-15T00:00:00.000"),
    ("2024-01-15T10:30:45.123Z", "2024-01-15T10:30:45.123"),
    ("2024-01-15 10:30:45-0530", "2024-01-15T16:00:45.000"),
    ("2024-01-15T10:30:45.123456789+02:00", "2024-01-15T08:30:45.123"),
    ("1969-12-31T23:59:59.9995Z", "1970-01-01T00:00:00.000"),
    ("2024-1-5", "2024-01-05T00:00:00.000"),
    ("69-01-15", "2069-01-15T00:00:00.000"),
    ("70-01-15", "1970-01-15T00:00:00.000"),
    ("2024/01/15", "2024-01-15T00:00:00.000"),
    ("1/2/2024", "2024-01-02T00:00:00.000"),
    ("1/2/24 3:04 PM", "2024-01-02T15:04:00.000"),
    ("15.01.2024", "2024-01-15T00:00:00.000"),
    ("15-01-2024 10.30.45", "2024-01-15T10:30:45.000"),
    ("January 15th, 2024", "2024-01-15T00:00:00.000"),
    ("15 Sept 2024 12am", "2024-09-15T00:00:00.000"),
    ("15-JAN-24", "2024-01-15T00:00:00.000"),
    ("15 XI 2024", "2024-11-15T00:00:00.000"),
    ("Jan 2024", "2024-01-01T00:00:00.000"),
    ("2024-02", "2024-02-01T00:00:00.000"),
    ("Mon, 15 Jan 2024 10:30:45 +0100", "2024-01-15T09:30:45.000"),
    ("Wed, 15 Jan 2024 10:30:45 GMT", "2024-01-17T10:30:45.000"),
    ("2024-01-15 10:30 Mon", "2024-01-15T00:00:00.000"),
    ("Mon Jan 15 10:30:45 2024", "2024-01-15T10:30:45.000"),
    ("Mon Jan 15 10:30:45 PST 1999", "1999-01-18T18:30:45.000"),
    ("Mon Jan 15 2024 10:30:45 GMT+0100", "2024-01-15T09:30:45.000"),
    ("15/Jan/2024:10:30:45 -0700", "2024-01-15T17:30:45.000"),
    ("2024:01:15 10:30:45", "2024-01-15T10:30:45.000"),
    ("20240115", "2024-01-15T00:00:00.000"),
    ("20240115T103045Z", "2024-01-15T10:30:45.000"),
    ("20240115103045", "2024-01-15T10:30:45.000"),
    ("20240115T1030", "2024-01-15T10:29:50.000"),
    ("2024-W03-2", "2024-01-16T00:00:00.000"),
    ("2020W53", "2020-12-28T00:00:00.000"),
    ("2024-046", None),
    ("2024-01-15 noon", "2024-01-15T12:00:00.000"),
    ("2024-01-15 10:30\u202fPM", "2024-01-15T22:30:00.000"),
    ("2024-01-15 10:30 (CEST)", "2024-01-15T08:30:00.000"),
    ("2024-01-15 10:30 IST", "2024-01-15T08:30:00.000"),
    ("@1700000000", "2023-11-14T22:13:20.000"),
    ("@-1.5", "1969-12-31T23:59:58.500"),
    ("", None),
    ("not a date", None),
    ("2024", None),
    ("10:30", None),
    ("Jan 15", None),
    ("2023-02-29", None),
    ("2024-13-01", None),
    ("15/01/2024", None),
    ("2024-01-15T24:00:00", None),
    ("2024-01-15T23:59:60", None),
    ("2024-01-15 13:00 PM", None),
    ("2024-01-15 2024-01-16", None),
    ("2024-01-15 10:30 Europe/Paris", None),
    ("2024-01-15 10:30 +0100 (CET)", None),
    ("٢٠٢٤-01-15", None),
]
WITH_FORMAT = [
    ("15/01/2024 10:30", "%d/%m/%Y %H:%M", "2024-01-15T10:30:00.000"),
    ("5/1/24", "%d/%m/%Y", "0024-01-05T00:00:00.000"),
    ("20240115103045123", "%Y%m%d%H%M%S%L", "2024-01-15T10:30:45.123"),
    ("2024-01-15 5", "%Y-%m-%d %L", "2024-01-15T00:00:00.500"),
    ("january 15 2024", "%b %d %Y", "2024-01-15T00:00:00.000"),
    ("15 Jan 2024%", "%d %B %Y%%", "2024-01-15T00:00:00.000"),
    ("2024 60", "%Y %j", "2024-03-01T00:00:00.000"),
    ("2020-W53-7", "%G-W%V-%u", "2021-01-03T00:00:00.000"),
    ("2021", "%G", "2021-01-04T00:00:00.000"),
    ("2024-01-15 +05:30", "%Y-%m-%d %z", "2024-01-14T18:30:00.000"),
    ("2024-01-15 EST", "%Y-%m-%d %z", "2024-01-15T05:00:00.000"),
    ("2024-01-15 -90", "%Y-%m-%d %Z", "2024-01-15T01:30:00.000"),
    ("2024-01-15 90", "%Y-%m-%d %Z", None),
    ("60 2024", "%j %Y", None),
    ("2024 3", "%Y %V", None),
    ("2024 54", "%G %V", None),
    ("2024-01", "%Y-%m", None),
    ("2024-01-15", "%Y-%m-%d %H", None),
    ("2024-01-15 10", "%Y-%m-%d", None),
    ("2024-01-15 10:5", "%Y-%m-%d %H:%M", None),
    ("2024x01x15", "%Y.%m.%d", None),
    ("15 Foo 2024", "%d %b %Y", None),
]
WITH_ZONE = [
    ("2024-07-15 10:30", "America/New_York", "2024-07-15T14:30:00.000"),
    ("July 15, 2024", "+05:30", "2024-07-14T18:30:00.000"),
    ("2024-03-10T02:30", "America/New_York", "2024-03-10T07:30:00.000"),
    ("2024-11-03T01:30", "America/New_York", "2024-11-03T06:30:00.000"),
    ("2024-01-15T10:30Z", "+00:00", "2024-01-15T10:30:00.000"),
    ("2024-01-15T10:30Z", "Europe/London", None),
    ("2024-01-15 10:30 EST", "-05", None),
]


def read(text, template=None, zone="UTC"):
    try:
        millis = parse_date(text, template, zone_named(zone))
    except AggregationError as error:
        assert error.code == 241
        return None
    return from_millis(millis).isoformat(timespec="milliseconds")


@pytest.mark.parametrize(("text", "expected"), WITHOUT_FORMAT)
def test_without_a_format(text, expected):
    assert read(text) == expected
    # A leading space, which the server ignores, keeps ISO text off the fast path.
    assert read(" " + text) == expected


@pytest.mark.parametrize(("text", "template", "expected"), WITH_FORMAT)
def test_with_a_format(text, template, expected):
    assert read(text, template) == expected


@pytest.mark.parametrize(("text", "zone", "expected"), WITH_ZONE)
def test_with_a_zone(text, zone, expected):
    assert read(text, zone=zone) == expected


@pytest.mark.parametrize(
    "text", ["2024-01-15 +1 day", "2024-01-15 +2 Mondays", "2024-01-15 tomorrow"]
)
def test_relative_dates_are_refused_though_the_server_reads_them(text):
    assert read(text) is None


@pytest.mark.parametrize(("template", "code"), [("%Y%", 18535), ("%y", 18536), ("%U", 18536)])
def test_bad_formats(template, code):
    with pytest.raises(AggregationError) as raised:
        check_input_format(template)
    assert raised.value.code == code
