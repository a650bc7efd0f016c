"""Particular files: their values, their damage and their limits."""

import gzip
import io
import itertools
import tracemalloc
from datetime import datetime

import bson
import pytest
from bson import Binary, Code, DBRef, Decimal128, Int64, ObjectId, Regex, Timestamp
from bson.datetime_ms import DatetimeMS

import aggpipe
from aggpipe import AggregationError, MemoryLimitError
from aggpipe.sources.files import path_source
from tests.sources.files.support import LAYOUTS, Trickle, exactly, read, saved

OID = "6592c27389e8a9c328917d53"
PUSH = [{"$group": {"_id": None, "v": {"$push": "$v"}}}]
COUNT = [{"$count": "n"}]

VALUES = {
    '{"$date": "2024-02-29T10:00:00.5Z"}': datetime(2024, 2, 29, 10, 0, 0, 500_000),
    '{"$date": "2024-02-29T10:00:00.123456Z"}': datetime(2024, 2, 29, 10, 0, 0, 123_000),
    '{"$date": "2024-02-29T10:00:00.000+0130"}': datetime(2024, 2, 29, 8, 30),
    '{"$date": "0001-01-01T00:00:00+01:00"}': DatetimeMS(-62_135_600_400_000),
    '{"$date": "2024-02-29"}': datetime(2024, 2, 29),
    '{"$date": 1000}': datetime(1970, 1, 1, 0, 0, 1),
    '{"$date": {"$numberLong": "-1000"}}': datetime(1969, 12, 31, 23, 59, 59),
    '{"$date": {"$numberLong": "9000000000000000000"}}': DatetimeMS(9 * 10**18),
    f'{{"$oid": "{OID}"}}': ObjectId(OID),
    '{"$numberInt": "-5"}': -5,
    '{"$numberLong": "5"}': Int64(5),
    '{"$numberDouble": "-Infinity"}': float("-inf"),
    '{"$numberDecimal": "1.50"}': Decimal128("1.50"),
    '{"$binary": {"subType": "80", "base64": "YWI="}}': Binary(b"ab", 128),
    '{"$binary": "YWI=", "$type": "00"}': b"ab",
    '{"$uuid": "00000000-0000-0000-0000-000000000000"}': Binary(bytes(16), 4),
    '{"$regularExpression": {"pattern": "a", "options": "im"}}': Regex("a", "im"),
    '{"$regex": "a", "$options": "i"}': Regex("a", "i"),
    '{"$regex": "a"}': {"$regex": "a"},
    '{"$type": "string"}': {"$type": "string"},
    '{"$timestamp": {"t": 1, "i": 2}}': Timestamp(1, 2),
    '{"$code": "x", "$scope": {"x": {"$numberLong": "1"}}}': Code("x", {"x": Int64(1)}),
    '{"$minKey": 1}': bson.MinKey(),
    '{"$undefined": true}': None,
    '{"$symbol": "s"}': "s",
    f'{{"$ref": "c", "$id": {{"$oid": "{OID}"}}}}': DBRef("c", ObjectId(OID)),
    '[{"a": [{"$numberLong": "1"}]}]': [{"a": [Int64(1)]}],
    "1.0": 1.0,
    "-9223372036854775808": Int64(-(2**63)),
    "9223372036854775808": 2.0**63,
}


@pytest.mark.parametrize(("text", "value"), VALUES.items())
def test_extended_json(text, value):
    data = f'{{"v": {text}}}\n'.encode() * 3
    assert exactly(read(io.BytesIO(data))) == exactly([{"v": value}] * 3)
    assert repr(read(io.BytesIO(data), PUSH)) == repr(read(io.BytesIO(data[:-1] + b" "), PUSH))
    assert exactly(read(io.BytesIO(data), PUSH)) == exactly([{"_id": None, "v": [value] * 3}])


@pytest.mark.parametrize("pipeline", [[], PUSH])
@pytest.mark.parametrize(
    "text",
    [
        '{"$date": "29/02/2024"}',
        '{"$date": "2023-02-29T00:00:00Z"}',
        '{"$date": null}',
        '{"$date": "2024-02-29", "zone": "UTC"}',
        '{"$oid": "6592c27389e8a9c328917d  "}',
        '{"$oid": null}',
        '{"$numberInt": "3000000000"}',
        '{"$numberLong": "1.5"}',
        '{"$numberDecimal": "1,5"}',
        '{"$binary": {"base64": "Y!WI=", "subType": "00"}}',
        '{"$timestamp": {"t": -1, "i": 0}}',
    ],
)
def test_bad_extended_json_names_its_line_and_field(text, pipeline):
    data = f'{{"v": {{"$date": "2024-01-01"}}}}\n{{"v": {text}}}\n'.encode()
    with pytest.raises(AggregationError, match=r"line 2: field 'v': .* not valid Extended JSON"):
        read(io.BytesIO(data), pipeline)


ONE = bson.encode({"a": "b"})
DAMAGE = [
    ("f.jsonl", b'{"a":1}\n\n{"a":}\n{"a":1}\n', "line 3, column 6: not valid JSON"),
    ("f.jsonl", b'{"a":1}\n{"a":1\n{"a":1}\n', r"line 3: not valid JSON.* 1 line\(s\) above"),
    ("f.jsonl", b'{"a":"b\nc"}\n{},{}\n', "line 1, column 8: not valid JSON"),
    ("f.jsonl", b'{"a":1}\n{"a":"b', "line 2: truncated"),
    ("f.jsonl", b'{"a":1}\n5\n', "line 2: expected a document"),
    ("f.jsonl", b'{"a":1},\n{"a":1}\n', "line 1, column 8: expected a document"),
    ("f.jsonl", b'{"a":1}\n{"a":"\xe9"}\n', "line 2, column 7: not UTF-8"),
    ("f.jsonl", '{"a":1}\n'.encode("utf-16"), "line 1: not UTF-8"),
    ("f.jsonl", b'{"a":1},{"a":2}\n{"a":[3\n4]}\n', "line 1, column 8: expected a document"),
    ("f.json", b'{"_id": ObjectId("65a1")}', "line 1, column 9: .*what mongosh prints"),
    ("f.txt", '{"a":1}\n'.encode("utf-16"), "line 1: not UTF-8"),
    ("f.jsonl", b'{"a":"\\ud83d"}\n', "line 1: .* without the other half"),
    ("f.jsonl", b'{"a":1}\n' + bytes(100), "line 2: expected a document"),
    ("f.jsonl", b'{"a":' * 100_000, "line 1: .* nested more than"),
    ("f.json", b'[{"a":1},\n{"a":1}\n', "line 3: truncated"),
    ("f.json", b'[{"a":1}\n{"a":1}]', "line 2: expected ',' or ']'"),
    ("f.json", b'[{"a":1},\n]', "line 2: .*no comma after the last item"),
    ("f.json", b'{"a":1, }', "line 1, column .*no comma after the last item"),
    ("f.json", b'// sales\n{"a":1}', "line 1: .*JSON has no comments"),
    ("f.json", b'{"a":1 // one\n}', "line 1, column 8: .*JSON has no comments"),
    ("f.json", b'```json\n{"a":1}\n```', "line 1: .*Markdown fence"),
    ("f.json", b"[[{}]]", "line 1, column 2: expected a document"),
    ("f.bson", ONE + ONE[:-1], f"offset {len(ONE)}: truncated"),
    ("f.bson", ONE + ONE.replace(b"\x02a", b"\x63a"), f"offset {len(ONE)}: .* not valid BSON"),
    ("f.bson", ONE + bytes(100), f"offset {len(ONE)}: damaged"),
    ("f.bson", b'{"a": 1}', "offset 0: damaged, or not BSON"),
    ("f.bson", b"\x6d\xe2\x99\x81" + ONE, f"offset {4 + len(ONE)}: truncated"),
    ("f.jsonl.gz", gzip.compress(b"{}\n")[:-8] + bytes(8), "line 1: .* damaged .*data check"),
    ("f.jsonl.gz", gzip.compress(b"{}\n") + b"more", "line 2: truncated or damaged"),
]


@pytest.mark.parametrize(("name", "data", "message"), DAMAGE, ids=[case[2] for case in DAMAGE])
def test_damage_names_the_file_and_the_place(tmp_path, name, data, message):
    for pipeline in [], COUNT:
        with pytest.raises(AggregationError, match=f"{name}, {message}"):
            read(saved(tmp_path, name, data), pipeline)


@pytest.mark.parametrize(
    ("name", "good", "place"),
    [("f.jsonl", b'{"a": "b"}\n', "line 20001"), ("f.bson", ONE, f"offset {len(ONE) * 20_000}")],
)
def test_a_place_counts_from_the_start_of_the_file_in_a_split_too(tmp_path, name, good, place):
    source = path_source(saved(tmp_path, name, good * 20_000 + good[:7]))
    *sound, last = source.splits(4)
    assert [read(split, COUNT)[0]["n"] for split in sound] == pytest.approx([5000] * 3, abs=2)
    for damaged in source, last:
        with pytest.raises(AggregationError, match=f"{name}, {place}: truncated"):
            read(damaged, COUNT)


def test_a_file_that_shrinks_after_it_was_split_is_an_error(tmp_path):
    first, _ = path_source(saved(tmp_path, "f.bson", ONE * 10)).splits(2)
    saved(tmp_path, "f.bson", ONE * 2)
    with pytest.raises(AggregationError, match="shorter"):
        read(first)


def test_files_joined_by_cat_are_one(tmp_path):
    part = b'\xef\xbb\xbf[{"a": 1}]\r\n'
    assert read(saved(tmp_path, "f.json", part * 2)) == [{"a": 1}] * 2
    assert read(saved(tmp_path, "f.json.gz", gzip.compress(part) * 2)) == [{"a": 1}] * 2


def test_bson_whose_length_looks_like_gzip_or_json(tmp_path):
    for length in 0x088B1F, ord("{"), ord("["):
        document = {"a": "x" * (length - 13)}
        assert len(data := bson.encode(document)) == length
        assert read(saved(tmp_path, "f.bson", data)) == [document]
        assert read(io.BytesIO(gzip.compress(data))) == [document]


def test_a_document_shaped_like_a_reference_stays_a_document():
    for layout in "dump.bson", "lines.jsonl":
        data = LAYOUTS[layout]([{"$ref": "c", "$id": 1, "v": DBRef("d", 2)}])
        assert read(io.BytesIO(data), PUSH) == [{"_id": None, "v": [DBRef("d", 2)]}]


@pytest.mark.parametrize("layout", ["lines.jsonl", "array.json", "dump.bson"])
def test_a_document_larger_than_a_block_is_read_within_the_limit(layout):
    written = [{"a": 1}, {"a": "é" * 1_500_000}, {"a": 2}]
    assert read(Trickle(LAYOUTS[layout](written), [5000]), memory_limit="100MB") == written
    with pytest.raises(MemoryLimitError, match=r"<stream>, (line|offset) .* one document needs"):
        read(io.BytesIO(LAYOUTS[layout](written)), memory_limit="1MB")


class Endless(io.RawIOBase):
    name = "endless.jsonl"

    def __init__(self, first, again):
        self._pieces = itertools.chain([first], itertools.repeat(again))

    def read(self, count=-1):
        return next(self._pieces)[:count]


def test_an_endless_document_is_refused():
    with pytest.raises(AggregationError, match="line 1: a document is longer than the limit"):
        read(Endless(b'{"a', b"x" * 2**20), memory_limit="1GB")


def test_a_limit_stops_reading_an_endless_stream():
    assert read(Endless(b"{}  ", b"{}\n"), [{"$limit": 5}, *COUNT]) == [{"n": 5}]


@pytest.mark.parametrize("layout", ["lines.jsonl", "array.json", "dump.bson"])
def test_a_grouping_holds_little_of_the_file(tmp_path, layout):
    path = saved(tmp_path, layout, LAYOUTS[layout]([{"v": "x" * 4000}] * 2500))
    pipeline = [{"$group": {"_id": "$v", "n": {"$sum": 1}}}]
    read([{"v": "x"}], pipeline)
    tracemalloc.start()
    try:
        assert read(path, pipeline, memory_limit="20MB") == [{"_id": "x" * 4000, "n": 2500}]
        assert tracemalloc.get_traced_memory()[1] < path.stat().st_size / 5
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("layout", ["lines.jsonl", "dump.bson"])
@pytest.mark.parametrize("identify", [int, lambda number: ObjectId(f"{number:024}")])
def test_an_error_in_a_grouping_names_the_document(layout, identify):
    data = LAYOUTS[layout]([{"_id": identify(i), "v": "x" if i == 7 else i} for i in range(9)])
    with pytest.raises(AggregationError, match=f"document _id .*{identify(7)}"):
        read(io.BytesIO(data), [{"$group": {"_id": {"$abs": "$v"}}}])


def test_documents_before_the_damage_come_first():
    cursor = aggpipe.aggregate(io.BytesIO(b'{"a": 1}\n{"a" 2}\n'), [])
    assert next(cursor) == {"a": 1}
    with pytest.raises(AggregationError, match="line 2"):
        next(cursor)
