"""The types of each library, the columns that are read, and the memory that a table takes."""

import io
import subprocess
import sys
import tracemalloc
from collections import Counter
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from bson import DatetimeMS, Decimal128, ObjectId

import aggpipe
from aggpipe import AggregationError
from tests.sources.tables.support import SOURCES, run

every_source = pytest.mark.parametrize("kind", SOURCES)
DAY = datetime(2024, 5, 6)


def values_in(source):
    return [document["v"] for document in run(source)]


@pytest.mark.parametrize("size", [1, 1500])
@pytest.mark.parametrize(
    "kind, given, read, name",
    [
        (pa.int8(), -5, -5, "int"),
        (pa.uint32(), 2**31, 2**31, "long"),
        (pa.uint64(), 2**63 - 1, 2**63 - 1, "long"),
        (pa.float32(), 0.5, 0.5, "double"),
        (pa.bool_(), True, True, "bool"),
        (pa.string_view(), "é" * 20, "é" * 20, "string"),
        (pa.dictionary(pa.int8(), pa.string()), "a", "a", "string"),
        (pa.dictionary(pa.int8(), pa.int64()), 7, 7, "int"),
        (pa.binary(), b"a", b"a", "binData"),
        (pa.uuid(), UUID(int=1).bytes, UUID(int=1), "binData"),
        (pa.date32(), date(2024, 5, 6), DAY, "date"),
        (pa.date64(), date(2024, 5, 6), DAY, "date"),
        (pa.timestamp("ns"), -1, datetime(1969, 12, 31, 23, 59, 59, 999000), "date"),
        (pa.timestamp("s", "Asia/Tokyo"), 60, datetime(1970, 1, 1, 0, 1), "date"),
        (pa.timestamp("ms"), 2**60, DatetimeMS(2**60), "date"),
        (pa.decimal128(9, 2), Decimal("-1.50"), Decimal128("-1.50"), "decimal"),
        (pa.decimal128(38, 30), Decimal("1.5"), Decimal128(f"1.5{'0' * 29}"), "decimal"),
        (pa.decimal256(40, 1), Decimal("1.5"), Decimal128("1.5"), "decimal"),
        (pa.list_(pa.int8(), 2), [1, None], [1, None], "array"),
        (pa.large_list(pa.list_(pa.string())), [[], None, ["a"]], [[], None, ["a"]], "array"),
        (pa.struct([("on", pa.date32())]), {"on": date(2024, 5, 6)}, {"on": DAY}, "object"),
        (pa.map_(pa.string(), pa.int8()), [("a", 1)], {"a": 1}, "object"),
        (pa.map_(pa.int8(), pa.int8()), [(2, 1)], [{"key": 2, "value": 1}], "array"),
    ],
)
def test_arrow_types(kind, given, read, name, size):
    table = pa.table({"v": pa.array([None, None, *[given] * size], kind)}).slice(1)
    found = run(table, {"$set": {"t": {"$type": "$v"}}})
    assert found == [{"v": None, "t": "null"}, *[{"v": read, "t": name}] * size]


@pytest.mark.parametrize("value", [timedelta(1), time(12), 2**64 - 1])
def test_a_value_with_no_bson_type_passes_through_as_in_a_list(value):
    table = pa.table({"v": pa.array([value], pa.uint64() if type(value) is int else None)})
    assert values_in(table) == [value]
    with pytest.raises(AggregationError, match="field 'v' holds a Python"):
        run(table, {"$match": {"v": 1}})


@pytest.mark.parametrize(
    "series, read",
    [
        (pd.Series([1.5, np.nan]), 1.5),
        (pd.Series([2**60, None], dtype="Int64"), 2**60),
        (pd.Series([True, None], dtype="boolean"), True),
        (pd.Series(["a", None], dtype="string"), "a"),
        (pd.Series(["a", np.nan], dtype=object), "a"),
        (pd.Series(["a", None], dtype="category"), "a"),
        (pd.Series([1.5, None], dtype="Sparse[float]"), 1.5),
        (pd.Series([DAY, pd.NaT]), DAY),
        (pd.Series([DAY, pd.NaT]).dt.tz_localize("Etc/GMT-2"), DAY - timedelta(hours=2)),
        (pd.Series([DAY, pd.NaT]).dt.date, DAY),
        (pd.Series([ObjectId(b"a" * 12), np.nan]), ObjectId(b"a" * 12)),
        (pd.Series([{"a": np.array([1, 2])}, pd.NA]), {"a": [1, 2]}),
        (pd.Series([Decimal("1.50"), None]), Decimal128("1.50")),
    ],
)
def test_the_missing_values_of_pandas_are_null(series, read):
    assert values_in(series.to_frame("v")) == [read, None]


def test_nan_is_a_number_outside_pandas():
    frame = pl.DataFrame({"v": [float("nan"), None]})
    assert run(frame, {"$project": {"t": {"$type": "$v"}}}) == [{"t": "double"}, {"t": "null"}]


def test_the_index_and_the_names_of_pandas():
    frame = pd.DataFrame({"_id": [7], "a.b": [1], 2024: [[1, "a"]]})
    assert run(frame) == run(frame.set_index("_id")) == [{"_id": 7, "a.b": 1, "2024": [1, "a"]}]
    with pytest.raises(AggregationError, match="two columns named 'a'"):
        run(pd.DataFrame([[1, 2]], columns=["a", "a"]))
    with pytest.raises(AggregationError, match="several levels"):
        run(frame.groupby("_id").agg({"a.b": ["min", "max"]}))


def test_types_that_only_polars_or_duckdb_has():
    key = ObjectId()
    assert values_in(pl.DataFrame({"v": pl.Series([key], dtype=pl.Object)})) == [key]
    assert values_in(pl.DataFrame({"v": pl.Series([5], dtype=pl.Int128)})) == [5]
    assert values_in(pl.DataFrame({"v": pl.Series(["b"], dtype=pl.Enum(["a", "b"]))})) == ["b"]
    query = "select sum(range) s, uuid '{}' u, interval 2 day i from range(4)"
    relation = duckdb.connect().sql(query.format(UUID(int=1)))
    assert run(relation) == [dict(zip("sui", row)) for row in relation.fetchall()]


@every_source
def test_counts_odd_names_and_no_rows(kind, tmp_path):
    table = pa.table({"^a.*$": range(5), 'b"': range(5), "*": range(5)})
    assert run(SOURCES[kind](table, tmp_path), {"$count": "n"}) == [{"n": 5}]
    assert run(SOURCES[kind](table, tmp_path), {"$project": {"*": 1}})[-1] == {"*": 4}
    assert run(SOURCES[kind](table, tmp_path)) == table.to_pylist()
    assert run(SOURCES[kind](table.slice(0, 0), tmp_path)) == []


def test_relations_of_one_connection_can_be_joined():
    connection = duckdb.connect()
    numbers, small = connection.sql("from range(200000)"), connection.sql("from range(3)")
    join = {"from": "small", "localField": "range", "foreignField": "range", "as": "found"}
    total = {"_id": None, "n": {"$sum": 1}, "found": {"$sum": {"$size": "$found"}}}
    found = run(numbers, {"$lookup": join}, {"$group": total}, collections={"small": small})
    assert found == [{"_id": None, "n": 200_000, "found": 3}]
    assert run(numbers, {"$limit": 1}) == [{"range": 0}]
    assert connection.sql("select 1").fetchall() == [(1,)]


def test_only_the_columns_that_are_used_are_computed_or_read(tmp_path):
    failing = pl.LazyFrame({"a": ["x"]}).with_columns(b=pl.col("a").cast(pl.Int64))
    relation = duckdb.connect().sql("select 'x' a, error(range::text) b from range(1)")
    table = pa.table({"a": ["x"], "b": [{"kept": 1, "lost": "y" * 99}]})
    pq.write_table(
        table, path := tmp_path / "t.parquet", write_page_checksum=True, compression=None
    )
    path.write_bytes(path.read_bytes().replace(b"yy", b"yz", 1))
    for source in failing, relation, path:
        assert run(source, {"$group": {"_id": "$a"}}) == [{"_id": "x"}]
    assert run(path, {"$group": {"_id": "$b.kept"}}) == [{"_id": 1}]
    with pytest.raises(AggregationError, match=r"t\.parquet: truncated, damaged or not Parquet"):
        run(path)


@every_source
@pytest.mark.parametrize("nest", [lambda text: text, lambda text: [{"a": text}]])
def test_batches_are_bounded_by_bytes(kind, nest, tmp_path):
    texts = [nest(f"{n:05000}" if n % 1000 < 300 else "") for n in range(6000)]
    source = SOURCES[kind](pa.table({"v": texts}), tmp_path)
    run(SOURCES["table"](pa.table({"v": texts[:9]}), tmp_path))  # for the imports
    tracemalloc.start()
    try:
        assert sum(1 for _ in aggpipe.aggregate(source, [], memory_limit="2MB")) == 6000
        assert tracemalloc.get_traced_memory()[1] < 2 << 20
    finally:
        tracemalloc.stop()


def test_a_sort_of_a_table_counts_and_spills():
    table = pa.table({"n": range(60_000, 0, -1), "s": [f"{n:040}" for n in range(60_000)]})
    with pytest.raises(aggpipe.MemoryLimitError):
        run(table, {"$sort": {"n": 1}}, memory_limit="2MB")
    found = run(table, {"$sort": {"n": 1}}, memory_limit="2MB", allow_disk_use=True)
    assert found == table.to_pylist()[::-1]


def test_parquet_under_any_name_compressed_or_open(tmp_path):
    for name in "a.parquet", "b.parquet.gz":
        aggpipe.aggregate([{"v": 1}], []).write(tmp_path / name)
    (tmp_path / "data").write_bytes(data := (tmp_path / "a.parquet").read_bytes())
    for source in tmp_path / "data", tmp_path / "b.parquet.gz", io.BytesIO(data):
        assert values_in(source) == [1]
    assert run(tmp_path / "a.parquet", {"$unionWith": "b"}) == [{"v": 1}] * 2
    for size in 0, len(data) // 2, len(data) - 1:
        (tmp_path / "a.parquet").write_bytes(data[:size])
        with pytest.raises(AggregationError, match=r"a\.parquet: truncated"):
            run(tmp_path / "a.parquet")


def test_the_folders_of_a_partitioned_table_are_fields(tmp_path):
    documents = [
        {"v": 1, "year": 2023, "zip": "0150"},
        {"v": 2, "year": 2024, "zip": "12"},
        {"v": 3, "year": None, "zip": "a/b"},
    ]
    pq.write_to_dataset(pa.Table.from_pylist(documents), tmp_path / "sales", ["year", "zip"])
    assert run(tmp_path / "sales") == run(f"{tmp_path}/sales/**/*.parquet") == documents
    assert run(tmp_path / "sales", {"$match": {"year": 2024}}, {"$count": "n"}) == [{"n": 1}]


def test_iterables_that_also_offer_arrow_stay_iterables():
    key = ObjectId()
    assert values_in(aggpipe.aggregate([{"v": key}], [])) == [key]
    assert values_in(pd.Series([{"v": key}])) == [key]


def test_without_pyarrow_there_is_one_line_of_advice(tmp_path):
    script = """if True:
        import sys; sys.modules["pyarrow"] = None
        import aggpipe, polars
        cursor = lambda: aggpipe.aggregate([{"a": 1}], [])
        assert polars.DataFrame(cursor()).to_dicts() == [{"a": 1}]
        frame = lambda: aggpipe.aggregate(polars.DataFrame(), [])
        for attempt in frame, cursor().to_arrow, lambda: cursor().write("out.parquet"):
            try: attempt()
            except aggpipe.MissingExtraError as error: print(error)
    """
    lines = subprocess.check_output([sys.executable, "-c", script], text=True, cwd=tmp_path)
    assert [line.endswith("pip install '.[arrow]'") for line in lines.splitlines()] == [True] * 3
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "rare", ["", "twelve bytes", "twelve bytez", "thirteen bytes", None, "a\0"]
)
def test_short_strings_are_told_apart_however_rare(rare):
    texts = ["a", "b", "twelve bytes", "é"] * 10_000
    texts[30_001] = rare
    found = run(pl.DataFrame({"v": ["skipped", *texts]})[1:], {"$sortByCount": "$v"})
    assert {group["_id"]: group["count"] for group in found} == Counter(texts)
