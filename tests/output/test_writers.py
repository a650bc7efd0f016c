"""`Cursor.write`, in each format."""

import csv
import io
import json
import os
import tracemalloc
from collections import OrderedDict
from datetime import UTC, datetime
from decimal import Decimal

import bson
import pytest
from bson import Binary, Decimal128, Int64, ObjectId
from bson.datetime_ms import DatetimeMS
from hypothesis import given
from hypothesis import strategies as st

import aggpipe
from aggpipe import AggregationError, ArgumentError
from aggpipe.output.saving import save
from tests.cli.test_output import EVERY_TYPE
from tests.sources.files.dumps.support import COMPRESSORS
from tests.sources.files.support import exactly, read

OID = "6592c27389e8a9c328917d53"


def written(documents, format, **options):
    count = aggpipe.aggregate(documents, []).write(out := io.BytesIO(), format, **options)
    assert count == len(documents)
    return out.getvalue().decode()


def cells(documents, format="csv", **options):
    text = io.StringIO(written(documents, format, **options), newline="")
    return list(csv.reader(text, "excel" if format == "csv" else "excel-tab"))


@pytest.mark.parametrize("name", ["o.json", "o.bson", *(f"o.jsonl{end}" for end in COMPRESSORS)])
@pytest.mark.parametrize("count", [0, 3])
def test_a_saved_file_reads_back(tmp_path, name, count):
    path = tmp_path / name
    assert aggpipe.aggregate([EVERY_TYPE] * count, []).write(path) == count
    assert exactly(read(path)) == exactly([EVERY_TYPE] * count)
    if path.suffix in COMPRESSORS:
        assert path.read_bytes()[:3] == COMPRESSORS[path.suffix](b"")[:3]


@pytest.mark.parametrize("name", ["o.csv", "o.json.zst"])
def test_a_failure_leaves_the_old_file(tmp_path, name):
    (path := tmp_path / name).write_text("old")
    cursor = aggpipe.aggregate([{"a": 1}] * 99 + [{"a": 0}], [{"$set": {"a": {"$ln": "$a"}}}])
    with pytest.raises(AggregationError, match="positive"):
        cursor.write(path)
    assert (os.listdir(tmp_path), path.read_text()) == ([name], "old")


def test_a_mistake_is_refused_before_a_document_is_lost(tmp_path):
    cursor = aggpipe.aggregate([{"a": 1}], [])
    for arguments, message in [
        ((tmp_path / "o.xlsx",), "does not end with a format"),
        ((tmp_path / "o", "cvs"), "must be one of"),
        ((io.StringIO(), "csv"), "binary mode"),
    ]:
        with pytest.raises(ArgumentError, match=message):
            cursor.write(*arguments)
    with pytest.raises(FileNotFoundError, match=r"none/o\.csv"):
        cursor.write(tmp_path / "none/o.csv")
    assert (cursor.to_list(), os.listdir(tmp_path)) == ([{"a": 1}], [])


@pytest.mark.parametrize("format", ["jsonl", "csv", "bson"])
def test_results_that_a_codec_has_made_or_that_bson_lacks(format):
    coded = OrderedDict(a=OrderedDict(at=datetime(2024, 1, 1, tzinfo=UTC), n=Decimal128("1.5")))
    plain = {"a": {"at": datetime(2024, 1, 1), "n": Decimal128("1.5")}}
    save([coded], one := io.BytesIO(), format, False)
    save([plain], other := io.BytesIO(), format, False)
    assert one.getvalue() == other.getvalue()
    with pytest.raises(AggregationError, match=r"has no BSON type|cannot encode object"):
        written([{"a": object()}], format)


def test_plain_json():
    line = written([EVERY_TYPE], "jsonl", plain=True)
    assert json.loads(line, parse_float=Decimal) == {
        "numbers": [1, 1, 2**40, 1, 0, "Infinity", Decimal("1.50")],
        "dates": [
            "2024-02-29T01:02:03.004Z",
            "1900-01-01T00:00:00.000Z",
            "+36536598-01-28T21:54:06.976Z",
        ],
        "_id": b"twelve bytes".hex(),
        "text": EVERY_TYPE["text"],
        "bytes": ["YWI=", "00000000-0000-0000-0000-000000000000", "YWI="],
        "code": ["/a/im", "f", "f"],
        "others": [None, True, "$MinKey", {"t": 1, "i": 2}, {"$ref": "c", "$id": 1}],
    }
    assert "\x1b" not in line and "\x9b" not in line
    exact = "0.1000000000000000000000000000000001"
    documents = [{"a": Decimal128(exact)}, {"a": Decimal128("NaN")}]
    assert written(documents, "json", plain=True) == f'[\n{{"a":{exact}}},\n{{"a":"NaN"}}\n]\n'


@pytest.mark.parametrize("format", ["csv", "tsv"])
def test_nested_and_late_fields_each_get_a_column(format):
    documents = [{"a": {"x": 1}, "b": None, "c": None}] * 9000
    documents += [{"late": [1, {"k": "v"}], "a": {"y": {"z": 2}}, "b": {"n": 3}}, {"a": 4}, {}]
    header, first, *_, late, scalar, empty = cells(documents, format)
    assert header == ["a", "a.x", "a.y.z", "b.n", "c", "late"]
    assert first == ["", "1", "", "", "", ""]
    assert late == ["", "", "2", "3", "", '[1,{"k":"v"}]']
    assert (scalar, empty) == (["4", *[""] * 5], [""] * 6)
    assert cells([], format) == [] and cells([{"a": 1}, {}], format) == [["a"], ["1"], [""]]


@pytest.mark.parametrize(
    ("value", "cell", "plain"),
    [
        (Int64(-5), "-5", None),
        (-1.0, "-1.0", None),
        (Decimal128("-1.50"), "-1.50", None),
        (float("nan"), "NaN", None),
        (float("-inf"), "'-Infinity", None),
        (False, "false", None),
        (datetime(2024, 1, 2, 3, 4, 5), "2024-01-02T03:04:05.000Z", None),
        (DatetimeMS(253402300800000), "'+010000-01-01T00:00:00.000Z", None),
        (Binary(b"\xf8", 5), "'+A==", None),
        (bson.Code("=1"), "'=1", None),
        ({}, "{}", None),
        (ObjectId(OID), f"ObjectId({OID})", OID),
        ([ObjectId(OID)], f'[{{"$oid":"{OID}"}}]', f'["{OID}"]'),
    ],
)
def test_a_cell(value, cell, plain):
    assert cells([{"v": value}])[1] == [cell]
    assert cells([{"v": value}], plain=True)[1] == [plain or cell]


@pytest.mark.parametrize("text", ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "\rx", " =1", "\uff1d1"])
def test_text_is_never_a_formula(text):
    for format in "csv", "tsv":
        assert cells([{text: text}], format) == [[f"'{text}"]] * 2


@given(st.lists(st.text(',;\t\n\r" a\\é\0'), min_size=2, max_size=2))
def test_other_text_is_kept_exactly(texts):
    texts = [f"x{texts[0]}", f'"{texts[1]}']
    for format in "csv", "tsv":
        assert cells([dict(zip("ab", texts))], format) == [["a", "b"], texts]


def test_what_a_table_cannot_hold():
    with pytest.raises(AggregationError, match=r"two fields that would be the column 'a\.b'"):
        written([{"a.b": 1, "a": {"b": 2}}], "csv")
    with pytest.raises(AggregationError, match="more than 16,384 different fields"):
        written([{str(n): n} for n in range(20_000)], "csv")


def test_rows_do_not_wait_in_memory(tmp_path):
    documents = ({"n": n, "text": f"{n:4000}"} for n in range(5000))
    written([{"a": 1}], "csv")
    tracemalloc.start()
    try:
        aggpipe.aggregate(documents, [], memory_limit="10MB").write(path := tmp_path / "o.csv")
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 3
    finally:
        tracemalloc.stop()
