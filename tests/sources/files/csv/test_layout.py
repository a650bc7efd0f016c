"""Separators, quotes, headers and rows, as programs and people write them."""

import csv
import gzip
import io
import random
import re
import tracemalloc
from datetime import datetime

import pytest
from bson import ObjectId
from hypothesis import given, settings
from hypothesis import strategies as st

import aggpipe
from aggpipe import AggregationError, MemoryLimitError
from tests.sources.files.csv.support import table
from tests.sources.files.dumps.support import zipped
from tests.sources.files.support import Trickle, exactly, read, saved

CLEAN = 'name,n\n"Berg, Ola",1.5\nAna,2\n'
ROWS = [{"name": "Berg, Ola", "n": 1.5}, {"name": "Ana", "n": 2.0}]
COUNT = [{"$count": "n"}]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        CLEAN[:-1],
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        '\n,\nname,n\n  \n"Berg, Ola",1.5\n"",""\n , \nAna,2\n,\n\n',
        'name , n \n "Berg, Ola" , 1.5\n Ana ,2',
        '"name","n"\n"Berg, Ola","1.5"\n"Ana","2"\n',
        'name,n,\n"Berg, Ola",1.5,\nAna,2,,,\n',
        "name;n\nBerg, Ola;1,5\nAna;2\n",
        "name\tn\nBerg, Ola\t1.5\nAna\t2\n",
        "sep=|\nname|n\nBerg, Ola|1.5\nAna|2\n",
    ],
)
def test_the_same_table(tmp_path, text):
    assert repr(read(saved(tmp_path, "f.CSV", text))) == repr(ROWS)


def test_a_table_wherever_a_file_can_be(tmp_path):
    data = CLEAN.encode()
    saved(tmp_path, "people.csv.gz", gzip.compress(data))
    assert read([], [{"$unionWith": "people"}], collections=tmp_path) == ROWS
    assert read(saved(tmp_path, "export.zip", zipped({"people.csv": data}))) == ROWS
    assert read(saved(tmp_path, "export.txt", data)) == read(Trickle(data, [1, 5])) == ROWS
    assert read(Trickle(data, [9]), [{"$sortByCount": "$n"}, *COUNT]) == [{"n": 2}]
    saved(tmp_path, "people.jsonl", '{"typed": true}')
    assert read([], [{"$unionWith": "people"}], collections=tmp_path) == [{"typed": True}]


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("", []),
        ("a,b\n", []),
        ("a,b\nx,-\ny,1\nz,2", [{"a": "x", "b": None}, {"a": "y", "b": 1}, {"a": "z", "b": 2}]),
        ("a,b\n1\n,2\n", [{"a": 1}, {"b": 2}]),
        ("price\n1,5\n2\n", [{"price": 1.5}, {"price": 2.0}]),
        (
            "last, first;n\nBerg, Ola;1\nAna;2",
            [{"last, first": "Berg, Ola", "n": 1}, {"last, first": "Ana", "n": 2}],
        ),
        (",a\n0,x\n", [{"field0": 0, "a": "x"}]),
        ("country,2023\nNO,1", [{"country": "NO", "2023": 1}]),
        ('a,b\n5" disk," x "\n', [{"a": '5" disk', "b": " x "}]),
        ("No.,Amt. due,$x\n1,2,3", [{"No.": 1, "Amt. due": 2, "$x": 3}]),
        (
            "a.b,c,a.d.e,f.0\n1,2,3,4\n,5,,",
            [{"a": {"b": 1, "d": {"e": 3}}, "c": 2, "f": {"0": 4}}, {"c": 5}],
        ),
        ("a,a.b\nx,\n,1", [{"a": "x"}, {"a": {"b": 1}}]),
        (
            "company,n\nShell,1\nBP,2\nTotal,5",
            [{"company": c, "n": n} for c, n in [("Shell", 1), ("BP", 2), ("Total", 5)]],
        ),
    ],
)
def test_rows(text, rows):
    assert exactly(table(text)) == exactly(rows)


def test_a_column_that_is_spelt_another_way_gets_a_warning():
    with pytest.warns(UserWarning, match="no column 'unit_price'; did you mean 'Unit Price'"):
        assert table("Unit Price,id\n1,2", [{"$project": {"unit_price": 1}}]) == [{}]


@pytest.mark.parametrize(
    ("text", "row"),
    [
        ("a,b\n1,x\n", {"a": 1, "b": "x"}),
        ("a;b\n1,5;x\n", {"a": 1.5, "b": "x"}),
        ("a,b\tc\nx,y\tz\n", {"a,b": "x,y", "c": "z"}),
        ("Last, first\nLee, Bo\n", {"Last, first": "Lee, Bo"}),
        ("a\nx;y\n", {"a": "x;y"}),
    ],
)
def test_a_file_that_is_named_tsv_may_have_another_separator(text, row):
    assert table(text, format="tsv") == [row]


@pytest.mark.parametrize("format", ["csv", "tsv"])
def test_a_separator_in_the_only_name_that_we_write(format):
    for name in "a,b", "a;b", 'a|"b':
        aggpipe.aggregate([{name: name}], []).write(out := io.BytesIO(), format)
        assert table(out.getvalue(), format=format) == [{name: name}]


def test_tsv_need_not_quote():
    text = 'a\tb\n"Hi" she said\t["x"]\n"two\nlines"\t[]\n"open\t[]\n'
    assert [row["a"] for row in table(text, format="tsv")] == [
        '"Hi" she said',
        "two\nlines",
        '"open',
    ]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\r\n1,2\r\n1,Berg, Ola\r\n", "line 3: 'Ola' is in column 3"),
        ("a,b,c\n1,2,3\n1,2,3,4\n", "line 3: .*put a cell with a separator in quotes"),
        ("Report,\n,\na,b\n1,2\n", "line 3: 'b' is in column 2, .* no title above"),
        ("Report\na;b\n1;2\n", "line 2: 'b' is in column 2, .* no title above"),
        ("# From: a, b\na,b\n", "line 1: this is a comment"),
        ("```csv\na,b\n```", "line 1: this is a Markdown fence"),
        ('{"a": 1, "b": 2}', "line 1: this is JSON"),
        ("1,2024-01-01\n2,2024-01-02", "line 1: this line has values"),
        ("a,b,a\n1,2,3", "line 1: 2 columns have the name 'a'"),
        ("a,b\n,kg\nx,1\ny,2", "line 2: 'kg' stands above numbers"),
        ("a,b\n,-\nx,1\ny,2", "line 2: '-' stands above numbers"),
        ("a,b\nx,1\ny,2\nTotal,3\n,\n", "line 4: 'Total' looks like a row of totals"),
        ("a,b\n" + "x,1\n" * 9000 + "Sum,9000\n", "line 9002: 'Sum' looks like a row of totals"),
        ('a,b\n"x\ny",1\n"open,2\nz,3\n', "line 4: truncated, or a quote is never closed"),
        ('a,b\n"say \\"x\\"",1\n', "line 2: text follows the quote"),
        ("a,b,c\n1,2,3\n1,2", "line 3: truncated: the file ends after 2 of 3 cells"),
        ("a,a.b\n1,2\n", "line 2: the column 'a' has a value, and so does one inside it"),
        ("a,b\n1,é\n".encode("latin-1"), 'line 2: not UTF-8 text.*"CSV UTF-8"'),
        ("a,b\n1,2\n".encode("utf-16"), "line 1: not UTF-8 text"),
        (gzip.compress(b"a,b\n1,2\n", mtime=0)[:-1], "line 1: truncated or damaged"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_refusal_names_the_line_and_the_cause(text, message):
    with pytest.raises(AggregationError, match=f"<stream>, {message}"):
        table(text)


@settings(max_examples=60)
@given(
    st.lists(st.lists(st.text('x,;\t"\n\r é\0', max_size=5), min_size=3, max_size=3), min_size=1),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from([1, 400]),
)
def test_what_pythons_writer_writes_in_blocks_of_any_size(rows, separator, quoting, copies):
    rows = [[f"x{a}x", b.strip(" "), c.strip(" ")] for a, b, c in rows] * copies
    csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting).writerows(
        ["abc", *rows]
    )
    expected = [{name: cell for name, cell in zip("abc", row) if cell} for row in rows]
    assert table(text.getvalue(), memory_limit="500KB") == expected


FIELDS = {
    "text": st.text(max_size=8).map("t".__add__) | st.sampled_from(["=1", "'=1", " a ", "\tb"]),
    "n": st.integers(-(2**31), 2**31 - 1),
    "x": st.floats(allow_nan=False, allow_infinity=False),
    "at": st.datetimes().map(lambda date: date.replace(microsecond=123000)),
    "id": st.binary(min_size=12, max_size=12).map(ObjectId),
    "list": st.lists(
        st.booleans() | st.text(max_size=3) | st.just(datetime(2024, 1, 1)), max_size=2
    ),
    "in": st.fixed_dictionaries({"ok": st.booleans()}),
}
PIPELINES = [
    [],
    [{"$sort": {"at": 1, "x": -1}}, {"$project": {"in": 1, "n": 1}}],
    [
        {"$group": {"_id": "$in.ok", "n": {"$sum": "$n"}, "at": {"$max": "$at"}}},
        {"$sort": {"_id": 1}},
    ],
    [{"$unwind": "$list"}, {"$match": {"x": {"$gt": 0}}}, {"$set": {"in.year": {"$year": "$at"}}}],
]


@settings(max_examples=120)
@given(
    st.lists(
        st.fixed_dictionaries(FIELDS)
        | st.fixed_dictionaries(
            {"n": FIELDS["n"]}, optional={k: v for k, v in FIELDS.items() if k != "n"}
        ),
        max_size=5,
    ),
    st.sampled_from(["csv", "tsv"]),
    st.sampled_from(PIPELINES),
)
def test_what_we_write_gives_the_results_of_the_list(documents, format, pipeline):
    documents = [{"k": "k", **document} for document in documents]
    aggpipe.aggregate(documents, []).write(out := io.BytesIO(), format)
    assert table(out.getvalue(), pipeline, format) == read(documents, pipeline)


@pytest.mark.filterwarnings("ignore:.*makes all of the column")
def test_damaged_tables_are_read_or_refused_with_their_line():
    sound = (
        b'a,b.c,d,e.int32()\n"x ""y""",1.5,2024-01-02,1\r\nz,"1,200.5",2024-01-03,2\n[1],-3,,3\n'
    )
    pieces = [*(bytes([byte]) for byte in b'",;\n\r\t \0\xff-.()$0['), b"", b"9" * 5000, b"Total"]
    rng, refused = random.Random(0), 0
    for _ in range(1000):
        data = sound
        for _ in range(rng.randint(1, 4)):
            at = rng.randrange(len(data))
            data = data[:at] + rng.choice(pieces) + data[at + rng.choice([0, 1, 4]) :]
        try:
            table(data, format=rng.choice(["csv", "csv", "tsv"]))
        except AggregationError as error:
            assert re.search(r"<stream>, line \d", str(error))
            refused += 1
    assert 100 < refused < 900


def test_a_long_cell_is_read_within_the_limit():
    text = f'a,b\n1,"{"é," * 1_000_000}"\n2,x\n'
    assert [len(row["b"]) for row in table(text, memory_limit="100MB")] == [2_000_000, 1]
    with pytest.raises(MemoryLimitError, match="line 2: one document needs"):
        table(text, memory_limit="1MB")


@pytest.mark.parametrize("is_piped", [False, True])
def test_a_grouping_holds_little_of_the_file(tmp_path, is_piped):
    data = b"k,n\n" + (b"x" * 400 + b",1\n") * 50_000
    source = Trickle(data, [1 << 16]) if is_piped else saved(tmp_path, "f.csv", data)
    pipeline = [{"$group": {"_id": "$k", "n": {"$sum": "$n"}}}]
    table("k,n\nx,1", pipeline)
    tracemalloc.start()
    try:
        assert read(source, pipeline, memory_limit="10MB") == [{"_id": "x" * 400, "n": 50_000}]
        assert tracemalloc.get_traced_memory()[1] < len(data) / 5
    finally:
        tracemalloc.stop()
