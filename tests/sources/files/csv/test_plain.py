"""The quick ways for plain cells give what the general ones give."""

import csv
import io
import json
from datetime import datetime

import pytest
from bson import ObjectId
from hypothesis import given, settings
from hypothesis import strategies as st

from aggpipe import AggregationError
from aggpipe.sources.files.csv import plain
from tests.sources.files.csv.support import column, table

OID = "6592c27389e8a9c328917d53"
DAY = datetime(2024, 4, 3)
# Under this limit a block is 4 KB, so most of a small file is between its first rows and its last.
SMALL = {"memory_limit": "500KB"}


def with_one(usual, odd, separator=",", end="\n", quoting=csv.QUOTE_MINIMAL):
    """A table whose row 3,000, on line 6,000, has the odd cell. Each row has two lines."""
    rows = [[f'a"{separator}{end}b', cell] for cell in [usual] * 2999 + [odd] + [usual] * 1000]
    writer = csv.writer(
        text := io.StringIO(), delimiter=separator, lineterminator=end, quoting=quoting
    )
    writer.writerows([["x", "v"], *rows])
    return text.getvalue()


@pytest.mark.filterwarnings("ignore:.*makes all of the column")
@pytest.mark.parametrize(
    "layout", [(",", "\n"), (";", "\r\n", csv.QUOTE_ALL), ("\t", "\n"), ("|", "\r")], ids=repr
)
@pytest.mark.parametrize(
    ("usual", "odd", "values"),
    [
        ("7", "0.5", [7.0, 0.5]),
        ("7", "1e3", [7.0, 1000.0]),
        ("7", "07", ["7", "07"]),
        ("7", "NA", [7, None]),
        ("7", "9" * 20, ["7", "9" * 20]),
        ("0.5", "-0", [0.5, -0.0]),
        ("0.5", "1.2.3", ["0.5", "1.2.3"]),
        ("0,5", "1,2,3", ["0,5", "1,2,3"]),
        ("0,5", "1.250", [0.5, 1250.0]),
        ("13.04.2024", "03.04.2024 0:00", [datetime(2024, 4, 13), DAY]),
        ("4/13/2024", "4/3.2024", ["4/13/2024", "4/3.2024"]),
        ("", "true", [..., True]),
        ("true", "truer", ["true", "truer"]),
        ("2024-04-03", "2024-13-03", ["2024-04-03", "2024-13-03"]),
        (f"ObjectId({OID})", "ObjectId(1)", [f"ObjectId({OID})", "ObjectId(1)"]),
        ('["a",1]', '["a",]', ['["a",1]', '["a",]']),
        ("[]", f'[{{"$oid":"{OID}"}}]', [[], [ObjectId(OID)]]),
    ],
)
def test_one_cell_in_the_middle_decides_the_type(usual, odd, values, layout):
    rows = table(with_one(usual, odd, *layout), **SMALL)
    assert len(rows) == 4000
    assert repr([rows[0].get("v", ...), rows[2999].get("v", ...)]) == repr(values)


@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize(("usual", "odd"), [("7", "#REF!"), ("13/04/2024", "04/13/2024")])
def test_a_refusal_after_rows_that_were_passed_has_its_line(usual, odd, end):
    with pytest.raises(AggregationError, match=f"line 6000: '{odd}'"):
        table(with_one(usual, odd, end=end), **SMALL)


@pytest.mark.parametrize("width", [2, 900, plain.MAX_COLUMNS + 1])
def test_a_table_of_any_width(width):
    header = ",".join(f"c{number}" for number in range(width))
    rows = [",".join("1" * width)] * (40_000 // width)
    text = "\n".join([header, *rows, ",".join(["0.5"] * width), *rows])
    found = table(text, [{"$project": {"c1": 1}}], **SMALL)
    assert repr(found) == repr([{"c1": n} for n in [1.0] * len(rows) + [0.5] + [1.0] * len(rows)])


def test_blocks_that_end_with_a_row():
    found = table("a,b\n" + "1,2\n" * 20_000, [{"$sortByCount": "$b"}], **SMALL)
    assert found == [{"_id": 2, "count": 20_000}]


@settings(max_examples=500)
@given(
    st.lists(st.sampled_from([*'[]{},: "0-.e\\', '"a"', '"a":', "1", "null", "[1]"]), max_size=7)
)
def test_only_valid_json_is_plain(pieces):
    for text in "[{}]".format("".join(pieces)), "{{{}}}".format("".join(pieces)):
        if plain.passing(plain.JSON + "\n")(f"{text}\n".encode()):
            assert column(text) == [json.loads(text)]


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("7", 7),
        ("0.1234567890123456789", 0.1234567890123456789),
        ("2024-04-03", DAY),
        ("TRUE", True),
        (f"ObjectId({OID})", ObjectId(OID)),
        ('[{"a": 1.5}, "é"]', [{"a": 1.5}, "é"]),
        ("two\nlines", "two\nlines"),
    ],
)
def test_empty_cells_among_plain_ones(cell, value):
    cells = ["", cell, "", "", cell, ""] * 20
    assert repr(column(*cells)) == repr([value if each else ... for each in cells])
    kept = [{"$match": {"v": {"$exists": True}}}]
    assert repr(column(*cells, pipeline=kept)) == repr([value] * 40)


def test_results_share_nothing():
    text = "tags,to.zip,n\n" + '[1],7,"[1,2]"\n[1],,[]\n' * 100
    for tail in [], [{"$unwind": "$n"}], [{"$sort": {"to.zip": -1}}]:
        rows = table(text, [{"$set": {"same": "$tags", "also": "$to"}}, *tail])
        parts = [row[name] for row in rows for name in row.keys() - {"n"}]
        assert len(set(map(id, parts))) == len(parts) >= 600
