"""The one type that each column gets, from its cells or from its header."""

import re
from datetime import datetime
from pathlib import Path

import pytest
from bson import Decimal128, Int64, ObjectId
from hypothesis import given
from hypothesis import strategies as st

from aggpipe import AggregationError
from tests.sources.files.csv.support import column, table
from tests.sources.files.support import exactly, read, saved
from tests.support.tools import run_tool

SAMPLES = Path(__file__).parent / "samples"
OID = "6592c27389e8a9c328917d53"
INF = float("inf")
APRIL_3, APRIL_13 = datetime(2024, 4, 3), datetime(2024, 4, 13)

VALUES = [
    (["0", "-7", "+5", ""], [0, -7, 5, ...]),
    (["3000000000", "-9223372036854775808"], [3000000000, -(2**63)]),
    (["1", "-0.0", "2.50", "-.5"], [1.0, -0.0, 2.5, -0.5]),
    (["1e+21", "1e-07", "NaN", "+Inf", "'-Infinity"], [1e21, 1e-7, float("nan"), INF, -INF]),
    (["9007199254740993", "0.5"], [Decimal128("9007199254740993"), Decimal128("0.5")]),
    (["1", "n/a", "NULL", "-", "#N/A"], [1, None, None, None, None]),
    (["1.250"], [1.25]),
    (["1,250", "7"], [1250, 7]),
    (["1,234.5", "1,234,567", "1,23,456.5"], [1234.5, 1234567.0, 123456.5]),
    (["1.234,5", "1.250", "0,5"], [1234.5, 1250.0, 0.5]),
    (["1\xa0234,5", "1 200", "1'200"], [1234.5, 1200.0, 1200.0]),
    (["\u22121.5", "(2.5)", "3.5-", "\uff14\uff0e\uff15"], [-1.5, -2.5, -3.5, 4.5]),
    (["$1,200.50", "-$3", "$-4", "($5.00)"], [1200.5, -3.0, -4.0, -5.0]),
    (["12,50 €", "3 €"], [12.5, 3.0]),
    (["true", "FALSE"], [True, False]),
    ([f"ObjectId({OID})", f'ObjectId("{OID}")'], [ObjectId(OID)] * 2),
    ([f"ObjectId({n:024x})" for n in (1, 0)], [ObjectId(f"{n:024x}") for n in (1, 0)]),
    ([f"ObjectId({n:024x})" for n in (2, 0, 2)], [ObjectId(f"{n:024x}") for n in (2, 0, 2)]),
    (["[NaN]", "[1e999]", f"[{2**70}]"], [[float("nan")], [INF], [2.0**70]]),
    (['["a"]', '{"n": {"$numberLong": "1"}}', "null"], [["a"], {"n": Int64(1)}, None]),
    (["2024-04-03", "2024-04-13"], [APRIL_3, APRIL_13]),
    (["2024-04-03T00:00:00.000Z", "2024-04-03 05:30+05:30", "2024/4/3"], [APRIL_3] * 3),
    (["1969-12-31T23:59:59.999999Z"], [datetime(1969, 12, 31, 23, 59, 59, 999000)]),
    (["03/04/2024", "13/04/2024 0:00"], [APRIL_3, APRIL_13]),
    (["4/3/2024 12:00 AM", "4/13/2024 1:05 pm"], [APRIL_3, datetime(2024, 4, 13, 13, 5)]),
    (["03.04.2024", "13.04.2024", "0000-00-00"], [APRIL_3, APRIL_13, None]),
    (["01/01/2024"], [datetime(2024, 1, 1)]),
    (["3 Apr 2024", "April 3, 2024", "Wed, 03 Apr 2024 02:00:00 +0200"], [APRIL_3] * 3),
    (["'=1+1", "''-x", "'tis"], ["=1+1", "'-x", "'tis"]),
]
TEXTS = [
    ["0150", "5003"],
    ["+4712345678", "+4787654321"],
    ["555 123 456"],
    ["192.168.100.200"],
    ["12345678901234567890", "1"],
    ["9223372036854775808"],
    ["1.2.3", "2024.1.2"],
    ["NA", "None", "-"],
    ["Nan", "inf"],
    ["1_000", "0x10"],
    ["$5", "€5"],
    ["5m", "1h"],
    ["[draft]", "[1]"],
    ["[1", "2]"],
    ["[1],0,[2]"],
    ["[1],[2]", "[3", "4]"],
    *(["é", "x" * size, "\0"] for size in (30, 95, 96)),
    ['["\\ud83d"]'],
    ["true", "1"],
    ["1\n2", " 3"],
    ["12:30", "1234-56-78"],
]


@pytest.mark.parametrize(("cells", "values"), VALUES + [(each, each) for each in TEXTS])
def test_values(cells, values):
    assert repr(column(*cells)) == repr(values)


@given(st.lists(st.decimals(-(10**7), 10**7, places=6) | st.integers(-99, 99), min_size=1))
def test_a_double_is_the_nearest_to_its_digits(numbers):
    cells = [f"{number:f}".rstrip("0").rstrip(".") if number else "0" for number in numbers]
    assert repr(column("0.5", *cells)) == repr([0.5, *map(float, cells)])


@pytest.mark.parametrize(("late", "kind"), [("0150", "string"), ("0.5", "double"), ("", "int")])
def test_a_column_keeps_one_type_to_the_end_of_its_last_file(tmp_path, late, kind):
    first = saved(tmp_path, "a.csv", "v,x\n" + "5003,x\n" * 20_000)
    second = saved(tmp_path, "b.csv", f"x;v\nx;7\nx;{late}\n")
    kinds = [{"$match": {"v": {"$ne": None}}}, {"$group": {"_id": {"$type": "$v"}}}]
    assert read([first, second], kinds) == [{"_id": kind}]
    assert table(first.read_text() + f"{late},x", kinds, memory_limit="1MB") == [{"_id": kind}]


def test_a_stray_cell_makes_text_with_a_warning():
    with pytest.warns(UserWarning, match="line 3: 'about 2' makes all of the column 'v' text"):
        assert column("1", "about 2", "3") == ["1", "about 2", "3"]


def test_a_column_that_does_not_show_its_decimal_mark():
    assert table("a;b\n1,250;x") == [{"a": 1.25, "b": "x"}]
    assert table("a;b\n1.250;0,5", [{"$project": {"a": 1}}]) == [{"a": 1250}]
    assert table("a;b\n1.250;0.5", [{"$project": {"a": 1}}]) == [{"a": 1.25}]
    assert table("a;b\n1.250.000;x") == [{"a": 1250000, "b": "x"}]


@pytest.mark.parametrize(
    ("cell", "options", "problem", "readings"),
    [
        ("03/04/2024", {}, "is an ambiguous date", [APRIL_3, datetime(2024, 3, 4)]),
        ("3.4.2024 12:00 AM", {}, "is an ambiguous date", [APRIL_3, datetime(2024, 3, 4)]),
        ("3/4/24", {}, "is a date with no century", [APRIL_3, datetime(2024, 3, 4)]),
        ("3-Apr-24", {}, "is a date with no century", [APRIL_3]),
        ("1.250", {"separator": ";"}, "could have a decimal mark", [1.25, 1250.0]),
        ("25%", {}, "has a unit", [25.0, "25%"]),
        ("1.5 kg", {}, "has a unit", [1.5, "1.5 kg"]),
        ("45385", {"name": "order_date"}, "may be a spreadsheet's number for a date", [45385.0]),
    ],
)
def test_what_is_ambiguous_is_refused_and_each_remedy_works(cell, options, problem, readings):
    with pytest.raises(AggregationError, match=f"line 2: '{cell}' in .* {problem}") as refused:
        column(cell, **options)
    remedies = re.findall(r"'(\w+\.\w+\(.*?\))'", str(refused.value))
    assert [column(cell, **options, types=[each])[0] for each in remedies] == readings
    assert [column(cell, **options | {"name": each})[0] for each in remedies] == readings


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        (["13/04/2024", "04/13/2024"], "line 3: .* has its month first, but '13/04/2024' its day"),
        (["1.5", "2,5"], "line 3: .* has a decimal comma, but others have a point"),
        (["1.5", "#DIV/0!"], "line 3: .* is a spreadsheet's error"),
        (["2023-02-28", "2023-02-29"], "line 3: '2023-02-29' .* cannot be read as a date"),
        (["2023-02-28"] * 5000 + ["2023-02-30"], "line 5002: '2023-02-30' .* cannot be read"),
        (["2023-02-28", "0000-01-01"], "line 3: .* cannot be read as a date"),
    ],
)
def test_cells_that_contradict_their_column(cells, message):
    with pytest.raises(AggregationError, match=message):
        column(*cells)
    assert len(column(*cells, pipeline=[{"$project": {"x": 1}}])) == len(cells)  # it is not used


@pytest.mark.parametrize(
    ("name", "cell", "value"),
    [
        ("v.string()", "5", "5"),
        ("v.auto()", "5", 5),
        ("v.int64()", "007", Int64(7)),
        ("v.double()", "5", 5.0),
        ("v.decimal(,)", "1.200,50", Decimal128("1200.50")),
        ("v.boolean()", "0", False),
        ("v.objectId()", OID, ObjectId(OID)),
        ("v.json()", '"a"', "a"),
        (r"v.date(\(2006\) Jan _2)", "(2024) Apr  3", APRIL_3),
        ("v.date_oracle(dd-mon-yyyy hh24:mi)", "03-APR-2024 00:00", APRIL_3),
    ],
)
def test_a_typed_header(name, cell, value):
    assert repr(column(cell, "", name=name)) == repr([value, ...])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("v.int32()\n1\n3000000000", r"line 3: '3000000000' in the column 'v' .* as int32\(\)"),
        ("v.double()\n1_0", "line 2: .* cannot be read as double"),
        ("v.double();x\n1,250;x", r"line 2: .* double\(.\) or double\(,\) would name its decimal"),
        ("v.binary(hex)\n0g", "line 2: .* cannot be read as binary"),
        ("v.strng()\n1", "line 1: .*there is no type 'strng'.*did you mean string"),
        ("v.date(yyyy-MM-dd)\n1", "line 1: .*is no layout of a date"),
        ("v.binary()\n1", "line 1: .*does not take the argument"),
    ],
)
def test_a_typed_header_that_does_not_fit(text, message):
    with pytest.raises(AggregationError, match=message):
        table(text)


def test_a_type_for_a_column_that_is_not_there():
    with pytest.raises(AggregationError, match=r"no column 'zp' to type; did you mean zip"):
        table("zip\n1", types=["zp.string()"])


def test_typed_headers_as_mongoimport_reads_them(mongo_uri, mongo_db, tmp_path):
    header, row = (SAMPLES / "import_typed.csv").read_text().splitlines()
    more = {
        "_id.int64()": "007",
        "i.double()": "-1e3",
        "j.binary(base64)": "YWI=",
        "k.binary(base32)": "MFRA====",
        "l.date_go(Jan _2 06 3:04:05PM -0700)": "Apr  3 24 1:02:03.456PM +0130",
        "m.date(2006-01-02T15:04:05.000Z07:00)": "2024-04-03T01:02:03.004Z",
        "n.date_ms(dd MMMM yyyy hh:mm tt)": "03 April 2024 12:30 AM",
        "o.date_oracle(YYYY-MM-DD HH24:MI:SS)": "2024-04-03 23:59:58",
    }
    path = saved(tmp_path, "t.csv", f"{','.join(more)},{header}\n{','.join(more.values())},{row}\n")
    where = f"--db={mongo_db.name}", "--collection=t", f"--file={path}"
    run_tool("mongoimport", mongo_uri, *where, "--type=csv", "--headerline", "--columnsHaveTypes")
    assert exactly(read(path)) == exactly(mongo_db.t.find())


def test_what_mongoexport_wrote():
    assert repr(read(SAMPLES / "sales.csv")[1]) == repr(
        {
            "_id": 2,
            "store": "Oslo",
            "qty": 2,
            "price": 2.5,
            "at": datetime(2024, 1, 2),
            "tags": ["a", "b"],
            "addr": {"city": "X", "zip": "0123"},
        }
    )
    mixed = [row.get("v") for row in read(SAMPLES / "types.csv")]
    assert mixed[:7] == ["plain", 'a,"b"\nc', " lead", None, None, "true", "7"]


@pytest.mark.parametrize("odd", [["oops", "5", "NA"], ["oops", "5", "tbd"], ["oops"] * 100])
def test_a_late_stray_gets_a_warning_whatever_follows_it(odd):
    rows = "".join(f"{cell},abcdefghijklmnopq\n" for cell in ["5"] * 10_000 + odd + ["5"] * 500)
    with pytest.warns(UserWarning, match="line 10002: 'oops' makes all of the column 'v' text"):
        table("v,t\n" + rows, [{"$project": {"v": 1}}, {"$limit": 1}])
