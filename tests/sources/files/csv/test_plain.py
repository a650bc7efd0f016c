"""The quick ways for plain cells give what the general ones give."""

import csv
import io
import json
import re
import tracemalloc
from datetime import datetime, timedelta

import pytest
from bson import ObjectId
from hypothesis import given, settings
from hypothesis import strategies as st

import aggpipe
from aggpipe import AggregationError
from aggpipe.sources.files.csv import dates, plain
from aggpipe.sources.files.csv.cells import Cells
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


def test_the_cells_that_short_rows_leave_out_stay_under_the_memory_limit(tmp_path):
    header = ",".join(f"c{number}" for number in range(100))
    (path := tmp_path / "short.csv").write_text(header + "\n" + "1\n2,a\n" * 30_000)
    cursor = aggpipe.aggregate(path, [], memory_limit="32MB")
    tracemalloc.start()
    try:
        for row, expected in zip(cursor, [{"c0": 1}, {"c0": 2, "c1": "a"}] * 30_000, strict=True):
            assert row == expected
        assert tracemalloc.get_traced_memory()[1] < 32 << 20
    finally:
        tracemalloc.stop()


def test_a_refusal_among_many_short_rows_has_its_line():
    header = ",".join(f"c{number}.int32()" for number in range(100))
    with pytest.raises(AggregationError, match="line 7002: 'x'"):
        table(header + "\n" + "1\n" * 7000 + "x\n1\n")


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


@given(st.lists(st.text("-.,019e ", min_size=1, max_size=8), min_size=1), st.sampled_from(".,"))
def test_short_numbers_are_those_that_python_reads(cells, mark):
    found = Cells.of(cells).short_numbers(mark)
    spelling = re.compile(rf"-?(?:\d+[{mark}]?\d*|[{mark}]\d+)")
    if all(spelling.fullmatch(cell) and len(cell) < 8 for cell in cells):
        assert found.raw() == [float(cell.replace(mark, ".")) for cell in cells]
    else:
        assert found is None


@pytest.mark.parametrize("odd", ["2024-04-03 01:02", "2024-04-03T01:02:03.5Z", "2024-04-03 01:02Z"])
def test_dates_of_more_than_one_shape(odd):
    expected = datetime.fromisoformat(odd.removesuffix("Z"))
    assert column(odd, odd) == [expected] * 2
    assert column("2024-04-03T00:00", odd, "2024-04-03") == [DAY, expected, DAY]


@pytest.mark.parametrize(
    ("name", "parser"), [("v", "_date"), ("v.date(Monday 2 January 2006)", "_in_layout")]
)
def test_a_date_that_repeats_among_empty_cells_is_parsed_once(monkeypatch, name, parser):
    parse, calls = getattr(dates, parser), []
    monkeypatch.setattr(dates, parser, lambda *given: calls.append(given) or parse(*given))
    cells = ["Wednesday 3 April 2024", *[""] * 9] * 20
    assert column(*cells, name=name) == [DAY if cell else ... for cell in cells]
    assert len(calls) == 1


@given(st.lists(st.text('a"\0\n þÿ', max_size=4)))
def test_cells_give_back_the_texts_that_they_were_made_of(items):
    assert Cells.of(items).items == items


@pytest.mark.parametrize("quote", ["", '"'])
def test_zero_bytes_stay_in_cells_that_repeat(quote):
    cells = ["a", "a\0", "\0a", "a\0\0"] * 20
    assert table("v\n" + "".join(f"{quote}{cell}{quote}\n" for cell in cells)) == [
        {"v": cell} for cell in cells
    ]


@pytest.mark.parametrize("longest", [3, 300])
@pytest.mark.parametrize("wanted", [[], [5], range(0, 1000, 3), range(1000)], ids=len)
def test_json_is_decoded_for_any_rows(wanted, longest):
    values = [[n, "", "é," * (n % longest), {"a b": None}] for n in range(1000)]
    writer = csv.writer(text := io.StringIO())
    writer.writerows([("n", "v"), *((v[0], json.dumps(v, ensure_ascii=False)) for v in values)])
    found = table(text.getvalue(), [{"$match": {"n": {"$in": list(wanted)}}}])
    assert found == [{"n": n, "v": values[n]} for n in wanted]


@pytest.mark.parametrize("gaps", [0, 3, 7])
def test_every_plain_type_in_many_rows_of_one_block(tmp_path, gaps):
    def document(n):
        fields = {
            "id": ObjectId(n.to_bytes(12)),
            "same": ObjectId((n % 9).to_bytes(12)),
            "at": DAY + timedelta(milliseconds=n * 86_399_999),
            "whole": n - 5000,
            "double": (n - 5000) / 8,
            "name": f"é{n % 50}",
            "tags": [f"t{n}"] * (n % 3),
            "to": {"zip": n},
        }
        kept = (item for k, item in enumerate(fields.items()) if not (gaps and (n + k) % gaps == 1))
        return {"n": n} | dict(kept)

    documents = list(map(document, range(12_000)))
    aggpipe.aggregate(documents, []).write(path := tmp_path / "all.csv")
    assert aggpipe.aggregate(path, []).to_list() == documents
    assert aggpipe.aggregate(path, [{"$match": {"n": {"$gt": 9}}}]).to_list() == documents[10:]


@pytest.mark.parametrize("late", ["[1", "[1] [2]", '"{""$minKey"":1}"'])
def test_json_that_changes_after_the_first_pass_is_refused(tmp_path, late):
    (path := tmp_path / "log.csv").write_text("n,v\n" + "1,[1]\n" * 20_000)
    cursor = aggpipe.aggregate(path, [], **SMALL)
    assert cursor.next() == {"n": 1, "v": [1]}
    with path.open("a") as file:
        file.write(f"1,{late}\n")
    with pytest.raises(AggregationError, match="has changed while it was read"):
        cursor.to_list()


@pytest.mark.parametrize("tags", ["[1]", '"[""$5""]"'])
def test_results_share_nothing(tags):
    text = "tags,to.zip,n\n" + f'{tags},7,"[1,2]"\n{tags},,[]\n' * 100
    for tail in [], [{"$unwind": "$n"}], [{"$sort": {"to.zip": -1}}]:
        rows = table(text, [{"$set": {"same": "$tags", "also": "$to"}}, *tail])
        parts = [row[name] for row in rows for name in row.keys() - {"n"}]
        assert len(set(map(id, parts))) == len(parts) >= 600
