"""Results as tables of Arrow, Polars and pandas, and as Parquet."""

import json
import re
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from bson import Binary, DatetimeMS, DBRef, Decimal128, Int64, ObjectId, Regex, Timestamp

import aggpipe

pytestmark = pytest.mark.filterwarnings("error")
KEY, DAY = ObjectId("0123456789abcdef01234567"), datetime(2024, 5, 6)
LATE = 20_000  # rows, which are several pages


def cursor(documents):
    return aggpipe.aggregate(documents, [])


@pytest.fixture(params=["arrow", "polars", "parquet"])
def rows(request, tmp_path):
    """Gives the rows of the table that is made of some documents."""

    def parquet(documents):
        assert cursor(documents).write(tmp_path / "out.parquet") == len(documents)
        return pq.read_table(tmp_path / "out.parquet").to_pylist()

    return {
        "arrow": lambda documents: cursor(documents).to_arrow().to_pylist(),
        "polars": lambda documents: cursor(documents).to_polars().to_dicts(),
        "parquet": parquet,
    }[request.param]


@pytest.mark.parametrize(
    "given, shown",
    [
        ([KEY], [str(KEY)]),
        ([1, Int64(2**60)], [1, 2**60]),
        ([1, 2.5], [1.0, 2.5]),
        ([True], [True]),
        ([DAY, date(2024, 5, 6), DAY.replace(tzinfo=UTC)], [DAY] * 3),
        ([Decimal128("1.5"), 2, 0.125], [Decimal("1.5"), Decimal(2), Decimal("0.125")]),
        ([Decimal128("1E+30"), Decimal128("-0.01")], [Decimal("1E+30"), Decimal("-0.01")]),
        ([UUID(int=1), Binary.from_uuid(UUID(int=1))], [str(UUID(int=1))] * 2),
        ([b"a", Binary(b"b", 5)], [b"a", b"b"]),
        ([Regex("a", "i")], ["/a/i"]),
        ([Timestamp(1, 2)], ['{"t":1,"i":2}']),
        ([timedelta(1)], [timedelta(1)]),
        ([time(12)], [time(12)]),
        ([{}], ["{}"]),
        ([[], [None]], [[], [None]]),
        ([DBRef("c", KEY)], [{"$ref": "c", "$id": str(KEY)}]),
        (
            [[{"a": KEY}, None], [{"b": [1]}]],
            [[{"a": str(KEY), "b": None}, None], [{"a": None, "b": [1]}]],
        ),
    ],
)
def test_types(rows, given, shown):
    documents = [{"v": value} for value in (None, *given)]
    assert rows(documents) == [{"v": value} for value in (None, *shown)]


def test_fields_and_types_that_come_late(rows):
    first = {"n": 1, "price": 0.125, "o": {"a": 1}}
    last = {"n": 1.5, "price": Decimal128("2.5"), "o": {"b": "x"}, "late": [1]}
    found = rows([first] * LATE + [last])
    assert found[0] == first | {"o": {"a": 1, "b": None}, "late": None}
    assert found[-1] == last | {"price": Decimal("2.5"), "o": {"a": None, "b": "x"}}


@pytest.mark.parametrize(
    "given, shown, warning",
    [
        (
            [5, "a", KEY, {"k": [DAY]}],
            ["5", "a", str(KEY), '{"k":["2024-05-06T00:00:00.000Z"]}'],
            "mixed types (int, object, objectId, string)",
        ),
        ([True, 1], ["true", "1"], "mixed types (bool, int)"),
        ([2**60 + 1, float("nan")], [str(2**60 + 1), "NaN"], "mixed types (double, int)"),
        ([[1, "a"]], [["1", "a"]], "mixed types (int, string)"),
        ([Decimal128("NaN"), Decimal128("1.5")], ["NaN", "1.5"], "not finite"),
        ([Decimal128("1E+30"), Decimal128("1E-30")], ["1E+30", "1E-30"], "too far apart"),
        (
            [Decimal128("0." + "3" * 34), Decimal128("123456.5")],
            [Decimal("0." + "3" * 26), Decimal("123456.5")],
            "rounded to 26 decimal places",
        ),
    ],
)
def test_what_one_type_cannot_hold_is_kept_with_a_warning(rows, given, shown, warning):
    with pytest.warns(UserWarning, match=f"the field 'o.v' .*{re.escape(warning)}"):
        assert [row["o"]["v"] for row in rows([{"o": {"v": v}} for v in given])] == shown


def test_keys_that_are_data_and_deep_nesting_become_json(rows):
    with pytest.warns(UserWarning, match="too many different fields"):
        assert rows([{"by": {f"user{n}": n}} for n in range(1500)])[7] == {"by": '{"user7":7}'}
    deep = 1
    for _ in range(150):
        deep = [deep]
    with pytest.warns(UserWarning, match="or levels"):
        text = json.dumps(rows([{"v": deep}])[0]["v"])
    assert text.count("[") == 150


def test_no_documents_and_no_fields(rows):
    assert rows([]) == []
    assert cursor([{}, {}]).to_arrow().num_rows == len(cursor([{}, {}]).to_pandas()) == 2
    assert cursor([]).to_pandas().empty


def test_a_date_beyond_python(tmp_path):
    documents = [{"at": DatetimeMS(2**60)}, {"at": DAY}]
    cursor(documents).write(tmp_path / "out.parquet")
    assert aggpipe.aggregate(tmp_path / "out.parquet", []).to_list() == documents


def test_pandas_keeps_longs_and_mixed_values():
    frame = cursor(
        [
            {"_id": KEY, "n": Int64(2**60 + 1), "b": True, "at": DAY, "m": 1, "o": {"k": KEY}},
            {"_id": KEY, "m": "one", "price": Decimal128("0.10"), "tags": ["a"]},
        ]
    ).to_pandas()
    assert list(frame) == ["_id", "n", "b", "at", "m", "o", "price", "tags"]
    assert frame["_id"].tolist() == [str(KEY)] * 2
    assert frame["n"].tolist() == [2**60 + 1, pd.NA] and frame["b"].dtype == "boolean"
    assert frame["at"].dt.year[0] == 2024
    assert frame["m"].tolist() == [1, "one"]
    assert frame["o"].tolist() == [{"k": str(KEY)}, None] and frame["tags"][1] == ["a"]


def test_pandas_can_have_a_column_for_each_path():
    documents = [{"_id": {"year": 2024, "of": {"k": 1}}, "n": 2}, {"_id": None, "n": 3}]
    frame = cursor(documents).to_pandas(flatten=True)
    assert frame.to_dict("list") == {"_id.year": [2024, None], "_id.of.k": [1, None], "n": [2, 3]}
    with pytest.raises(aggpipe.AggregationError, match=r"two columns named 'a\.b'"):
        cursor([{"a": {"b": 1}, "a.b": 2}]).to_pandas(flatten=True)


def test_decimals_can_be_summed():
    prices = [{"price": Decimal128(text)} for text in ("0.10", "0.2", "19.99")]
    results = cursor(prices)  # noqa: F841  (which DuckDB finds by its name)
    assert duckdb.connect().sql("select sum(price) from results").fetchall() == [
        (Decimal("20.29"),)
    ]
    assert cursor(prices).to_pandas()["price"].sum() == Decimal("20.29")
    assert cursor(prices).to_polars()["price"].sum() == Decimal("20.29")
    assert pa.table(cursor(prices)).schema.types == [pa.decimal128(38, 2)]


def test_a_failed_run_leaves_no_parquet_file(tmp_path):
    with pytest.raises(aggpipe.AggregationError, match="no BSON type"):
        cursor([{"v": 1}, {"v": range(2)}]).write(tmp_path / "out.parquet")
    assert not list(tmp_path.iterdir())
