"""Files that are large enough to be scanned give what the same documents give in a list."""

import io
import json
import random
import tracemalloc

import bson
import pytest
from bson import json_util

import aggpipe
from aggpipe.formats import bson_scanner, json_scanner
from aggpipe.values.encoding import to_bson
from tests.sources.files.support import LAYOUTS, read, saved
from tests.test_equivalence import COMPILED, REFERENCE, assert_same, check, outcome

RELAXED = json_util.RELAXED_JSON_OPTIONS.with_options()
RELAXED.strict_number_long = True
SCANNED = [
    "lines.jsonl",
    "windows.jsonl",
    "spaced.jsonl",
    "pretty.json",
    "array.json",
    "pretty_array.json",
]


def relaxed(documents):
    return "".join(
        json_util.dumps(each, json_options=RELAXED) + "\n" for each in documents
    ).encode()


def test_pipelines_over_bson():
    def compare(case, want, rng):
        assert_same(
            case, outcome(case, COMPILED, lambda d: io.BytesIO(LAYOUTS["dump.bson"](d))), want
        )

    check(250, 90, compare, (bson_scanner.ScannedDocuments, "__init__"), 0.9)


def test_pipelines_over_json():
    def compare(case, want, rng):
        write = rng.choice([relaxed, LAYOUTS[rng.choice(SCANNED)]])
        assert_same(case, outcome(case, COMPILED, lambda d: io.BytesIO(write(d))), want)

    check(200, 60, compare, (json_scanner.JsonScanner, "scan"), 0.8)


def test_pipelines_over_columns_of_json(monkeypatch):
    def compare(case, want, rng):
        monkeypatch.setattr(
            json_scanner, "_SAMPLES", rng.choice([0, 1, 3, 32])
        )  # which may mislead
        write = rng.choice([relaxed, relaxed, LAYOUTS[rng.choice(SCANNED)]])
        assert_same(case, outcome(case, COMPILED, lambda d: io.BytesIO(write(d))), want)

    monkeypatch.setattr(json_scanner, "_SMALL_BLOCK", 0)
    monkeypatch.setattr(json_scanner, "has_containers", lambda *_: False)
    check(300, 60, compare, (json_scanner, "columns_of"), 0.8)


DAY = '{"$date": "2024-02-29T01:02:03Z"}'
USUAL_AND_ODD = [
    *[("7", odd) for odd in ["true", "false", "7.0", "4294967296", "null", '"7"']],
    *[("0.5", odd) for odd in ["1", "true", "2.0", "-0.0", "9007199254740993"]],
    *[('"a"', odd) for odd in ["true", "1", "1.0", "null"]],
    *[(DAY, DAY.replace("03Z", end)) for end in ["03.5Z", "03.1234Z", "03+01:00"]],
    (DAY, '{"$date": {"$numberLong": "-1"}}'),
    *[('{"b": 1}', odd) for odd in [DAY, "{}", "null", "3", '[{"b": 2}, 4]', '[[{"b": 2}]]']],
    *[('[{"c": 0, "b": 1}]', odd) for odd in [f"[{DAY}]", "[]", '{"b": 2, "c": 3}', "[null]"]],
]
PROBES = [
    [{"$group": {"_id": [{"$type": "$a"}, {"$toString": {"$isNumber": "$a"}}], "n": {"$sum": 1}}}],
    [{"$group": {"_id": None, "all": {"$push": "$a"}}}],
    [{"$group": {"_id": "$a.b", "n": {"$sum": 1}}}],
    [{"$unwind": "$a"}, {"$group": {"_id": "$a.b", "n": {"$sum": "$a.c"}}}],
    [{"$unwind": "$a"}, {"$match": {"a.b": {"$ne": 1}}}],
    [{"$match": {"a.b": {"$ne": 1}}}, {"$project": {"a.b": 1, "a.c": 1}}],
    [{"$match": {"a.$date": {"$exists": True}}}, {"$count": "n"}],
]


@pytest.mark.parametrize("usual, odd", USUAL_AND_ODD)
def test_one_odd_value_in_a_column(tmp_path, monkeypatch, usual, odd):
    monkeypatch.setattr(json_scanner, "_SMALL_BLOCK", 0)
    lines = [f'{{"a": {odd if row == 301 else usual}}}\n' for row in range(600)]
    path = saved(tmp_path, "f.jsonl", "".join(lines).encode())
    documents = list(map(json_util.loads, lines))
    for pipeline in PROBES:
        want = aggpipe.aggregate(documents, pipeline)
        assert sorted(map(to_bson, read(path, pipeline))) == sorted(map(to_bson, want)), pipeline


@pytest.mark.parametrize("path", ["a.b", "items.b"])
def test_whole_documents_keep_the_parts_that_no_stage_names(tmp_path, path):
    part = {"b": 1, "c": 2, "d": {"e": 3}}
    documents = [{"_id": n, "a": part, "items": [part, part]} for n in range(3000)]
    file, name = saved(tmp_path, "f.jsonl", relaxed(documents)), path[:-2]
    by_variable = {"$let": {"vars": {"root": "$$ROOT"}, "in": f"$$root.{name}.d"}}
    for stage in {"$unset": f"{name}.c"}, {"$set": {"x": by_variable}}:
        pipeline = [{"$match": {path: 1}}, stage]
        want = aggpipe.aggregate(documents, pipeline, tuning=REFERENCE).to_list()
        assert read(file, pipeline) == want


@pytest.mark.parametrize("name", ['say "hi"', "back\\slash", "tab\t", "f1", "é"])
@pytest.mark.parametrize("inner", ["", ".x"])
def test_names_that_json_escapes(tmp_path, name, inner):
    documents = [{"f0": 1, name: {"x": n % 2} if inner else n % 2} for n in range(20_000)]
    path = saved(tmp_path, "f.jsonl", relaxed(documents))
    match = {"$match": {name + inner: 1, "f0": 1}}
    assert read(path, [match, {"$count": "n"}]) == [{"n": 10_000}]
    assert read(path, [match]) == documents[1::2]


@pytest.mark.parametrize(
    "date", ["2023-02-29T00:00:00Z", "0000-01-01T00:00:00Z", "2024-01-01T00:00:00Z\\n" * 2]
)
@pytest.mark.parametrize("is_file", [True, False])
def test_a_bad_date_far_into_a_file_fails_with_its_line(tmp_path, date, is_file):
    good = f'{{"a": {DAY}}}\n\n'.encode() * 40_000
    text = good + b'{"a": {"$date": "%b"}}\n' % date.encode() + good
    source = saved(tmp_path, "f.jsonl", text) if is_file else io.BytesIO(text)
    with pytest.raises(aggpipe.AggregationError, match=r"line 80001: .*Extended JSON"):
        read(source, [{"$group": {"_id": "$a"}}])


@pytest.mark.parametrize("bad", [b"tru", b'{"$oid": "x"}'])
@pytest.mark.parametrize("is_replaced", [True, False])
def test_damage_in_a_file_that_was_rotated_is_still_reported(tmp_path, bad, is_replaced):
    good = b'{"a": 1}\n' * 100_000
    path = saved(tmp_path, "f.jsonl", good + b'{"a": %b}\n' % bad + good)
    (cursor := aggpipe.aggregate(path, [])).next()
    path.rename(tmp_path / "f.jsonl.1")
    if is_replaced:
        path.write_bytes(good[:90])
    with pytest.raises(aggpipe.AggregationError, match=r"since changed\): .*not valid") as raised:
        cursor.to_list()
    assert raised.value.code == 9


@pytest.mark.parametrize(
    "wrapper",
    [
        {"$regex": "x", "$options": "i"},
        {"$binary": "AQ==", "$type": "00"},
        {"$code": "f", "$scope": {}},
    ],
)
def test_a_wrapper_of_two_keys_has_no_fields(tmp_path, wrapper):
    path = saved(tmp_path, "f.jsonl", (json.dumps({"a": wrapper}) + "\n").encode() * 4000)
    for name in wrapper:
        assert read(path, [{"$match": {f"a.{name}": {"$exists": True}}}, {"$count": "n"}]) == []


def test_many_fields_of_short_documents_stay_within_the_limit(tmp_path):
    path, limit = saved(tmp_path, "f.jsonl", b'{"f0":1}\n' * 100_000), 80 << 20
    group = {"$group": {"_id": None, **{f"f{n}": {"$sum": f"$f{n}"} for n in range(80)}}}
    tracemalloc.start()
    try:
        assert aggpipe.aggregate(path, [group], memory_limit=limit).next()["f0"] == 100_000
        assert tracemalloc.get_traced_memory()[1] < limit
    finally:
        tracemalloc.stop()


def test_kernels_need_no_dicts(tmp_path, monkeypatch):
    monkeypatch.setattr(json_scanner.JsonScanner, "used_fields", None)
    documents = orders(9000)
    total = [{"$unwind": "$items"}, {"$group": {"_id": None, "n": {"$sum": "$items._id"}}}]
    want = sum(item["_id"] for each in documents for item in each["items"])
    assert read(saved(tmp_path, "f.jsonl", relaxed(documents)), total) == [{"_id": None, "n": want}]


def orders(count):
    rng = random.Random(1)
    return [
        {"_id": n, "items": [{"_id": k, "note": '},{"_id"'} for k in range(rng.randrange(4))]}
        for n in range(count)
    ]


@pytest.mark.parametrize("layout", [*SCANNED, "dump.bson"])
def test_only_the_documents_that_survive_are_built(tmp_path, monkeypatch, layout):
    kind = bson_scanner.ScannedDocuments if layout == "dump.bson" else json_scanner._LateDocuments
    decode, built = kind.decode, []
    monkeypatch.setattr(kind, "decode", lambda self: built.append(self.size) or decode(self))
    path = saved(tmp_path, layout, LAYOUTS[layout](documents := orders(9000)))
    first = {"$group": {"_id": {"$mod": ["$_id", 1]}, "d": {"$first": "$$ROOT"}}}
    assert read(path, [{"$match": {"_id": 5000}}]) == [documents[5000]]
    assert read(path, [{"$sort": {"_id": -1}}, {"$limit": 1}]) == documents[-1:]
    assert read(path, [first]) == [{"_id": 0, "d": documents[0]}]
    assert 3 <= sum(built) < 40


@pytest.mark.parametrize(
    "odd", ["NaN", "1e999", "9" * 25, '{"$numberLong": "1"}', '[{"$minKey": 1}]']
)
def test_an_odd_value_late_in_a_file(tmp_path, odd):
    path = saved(
        tmp_path, "f.jsonl", b'{"a": {"b": 1}}\n' * 20_000 + b'{"a": {"b": %b}}\n' % odd.encode()
    )
    value = json_util.loads(odd)
    want = to_bson({"a": {"b": float(value) if type(value) is int else value}})
    for pipeline in [], [{"$project": {"a.b": 1}}], [{"$project": {"a": 1}}]:
        assert to_bson(read(path, pipeline)[-1]) == want


def test_a_document_that_is_built_late_still_fails_with_its_place(tmp_path):
    path = saved(tmp_path, "f.jsonl", b'{"a": 1}\n' * 5000 + b'{"a": 2, "b": {"$oid": "x"}}\n')
    assert len(read(path, [{"$match": {"a": 1}}])) == 5000
    with pytest.raises(aggpipe.AggregationError, match=r"f\.jsonl, line 5001: .*Extended JSON"):
        read(path, [{"$match": {"a": 2}}])


@pytest.mark.parametrize("name", ["f.bson", "f.jsonl"])
def test_a_filter_to_the_same_format_decodes_nothing(tmp_path, monkeypatch, name):
    documents, is_bson = orders(3000), name == "f.bson"
    spell = (
        bson.encode if is_bson else lambda d: json.dumps(d, separators=(",", ":")).encode() + b"\n"
    )
    path = saved(tmp_path, name, b"".join(map(spell, documents)))
    for kind in bson_scanner.ScannedDocuments, json_scanner._LateDocuments:
        monkeypatch.setattr(kind, "decode", None)
    cursor = aggpipe.aggregate(path, [{"$match": {"_id": {"$gte": 1000}}}])
    assert cursor.write(out := tmp_path / f"out.{name}") == 2000
    assert out.read_bytes() == b"".join(map(spell, documents[1000:]))


@pytest.mark.parametrize(
    "given, written",
    [
        (b'{"$numberInt": "1"}', b"1"),
        (b'{"$date": {"$numberLong": "1000"}}', b'{"$date":"1970-01-01T00:00:01Z"}'),
        (b'{"$date" : 1000}', b'{"$date":"1970-01-01T00:00:01Z"}'),
        (b'{"$date": "1970-01-01T02:00:01+0200"}', b'{"$date":"1970-01-01T00:00:01Z"}'),
        (b'{"$binary": "AQ==", "$type": "0"}', b'{"$binary":{"base64":"AQ==","subType":"00"}}'),
        (
            b'{"$regex": "a", "$options": ""}',
            b'{"$regularExpression":{"pattern":"a","options":""}}',
        ),
        (b'{"$undefined": true}', b"null"),
    ],
)
def test_canonical_and_legacy_json_are_still_written_as_relaxed(tmp_path, given, written):
    path = saved(tmp_path, "f.jsonl", b'{"a": %b}\n' % given * 100)
    aggpipe.aggregate(path, []).write(out := tmp_path / "out.jsonl")
    assert out.read_bytes() == b'{"a":%b}\n' % written * 100


@pytest.mark.parametrize("count", [1000, 100_000])
def test_a_used_name_beyond_ascii_is_found(tmp_path, count):
    name = f"größe{count}"  # a new string, of which no UTF-8 form is cached
    path = saved(tmp_path, "f.jsonl", b'{"gr\xc3\xb6\xc3\x9fe%d":1}\n' % count * count)
    pipeline = [{"$group": {"_id": None, "n": {"$sum": "$" + name}}}]
    assert read(path, pipeline) == [{"_id": None, "n": count}]


def test_columns_come_back_after_a_block_that_gave_none():
    scanner, block = json_scanner.JsonScanner({("a",)}, False), b'{"a":1}\n' * 40_000
    scanner.scan(memoryview(b'{"a":1,"a":2}\n' + block), False, str)
    assert not scanner.gives_columns
    for _ in range(20):
        assert scanner.scan(memoryview(block), False, str).field("a").raw() == [1] * 40_000
    assert scanner.gives_columns


@pytest.mark.parametrize("count", [10, 40_000])  # decoded to dicts, and cut into columns
def test_an_integer_of_too_many_digits_in_a_document_that_is_built_late(tmp_path, count):
    path = saved(
        tmp_path, "f.jsonl", b'{"a": 1}\n' * count + b'{"a": 2, "b": %b}\n' % (b"9" * 5000)
    )
    reason = f"line {count + 1}: an integer has too many digits$"
    with pytest.raises(aggpipe.AggregationError, match=reason) as raised:
        read(path, [{"$match": {"a": 2}}])
    assert raised.value.code == 9


def test_nesting_that_passes_the_scan_and_overflows_the_stack_later():
    text = b'{"a": 1}\n{"a": 2, "b": %b}\n' % (b"[" * 500 + b"]" * 500)
    documents = json_scanner.JsonScanner({(), ("a",)}, False).scan(memoryview(text), False, str)

    def decode_below(frames):
        return decode_below(frames - 1) if frames else documents.decode()

    with pytest.raises(aggpipe.AggregationError, match=r"^9: .*nested more than 200") as raised:
        decode_below(600)
    assert raised.value.code == 15
