"""Pipelines and values as JSON, Extended JSON and mongosh text."""

import subprocess
import sys
from datetime import datetime
from uuid import UUID

import pytest
from bson import Binary, Code, Decimal128, Int64, MaxKey, MinKey, ObjectId, Regex, Timestamp

import aggpipe
from aggpipe import AggregationError
from aggpipe.javascript import Limits, shell
from aggpipe.plan.scripts import read_value_text
from aggpipe.plan.text import PipelineText, read_pipeline_text
from tests.conformance import corpus, judging

STAGES = [{"$match": {"a": 1}}, {"$limit": 2}]
HEX = "0123456789abcdef01234567"


@pytest.fixture
def no_javascript(monkeypatch):
    monkeypatch.setitem(sys.modules, "quickjs", None)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("[1, 1.0, 3000000000, 1e400, 18446744073709551616]", [1, 1.0, 3 * 10**9, 1e400, 2.0**64]),
        ('{"b": 1, "2": 1, "1": 1}', {"b": 1, "2": 1, "1": 1}),
        ('{"$numberLong": "9007199254740993"}', Int64(2**53 + 1)),
        ('{"$date": "2020-01-02T03:00:00+02:00"}', datetime(2020, 1, 2, 1)),
        ('{"$date": {"$numberLong": "1000"}}', datetime(1970, 1, 1, 0, 0, 1)),
        ('{"$regularExpression": {"pattern": "a", "options": "i"}}', Regex("a", "i")),
        ('{"$regex": "a", "$options": "i"}', {"$regex": "a", "$options": "i"}),
        ('{"$type": "string"}', {"$type": "string"}),
        (f'\ufeff{{"a":\r\n[{{"$oid": "{HEX}"}}]}}\r\n', {"a": [ObjectId(HEX)]}),
    ],
)
def test_json_needs_no_extra(no_javascript, text, value):
    assert repr(read_value_text(text)) == repr(value)


def test_other_text_names_the_extra_and_the_line(no_javascript):
    with pytest.raises(AggregationError, match=r"line 2 .* needs the js extra"):
        read_pipeline_text("[\n{$limit: 1}]")


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (
            "[1, 1.0, 1.5, -0, 24 * 3600e3, 1e17, NaN,]",
            [1, 1, 1.5, -0.0, 86400000, 1e17, 1e400 * 0],
        ),
        ("[Double(1), NumberInt('2'), Int32(3), Long('4'), 5n]", [1.0, 2, 3, Int64(4), Int64(5)]),
        ("NumberLong('9223372036854775807')", Int64(2**63 - 1)),
        ("NumberLong(9007199254740993)", Int64(2**53 + 1)),
        ("[-9223372036854775808, 9007199254740993,]", [Int64(-(2**63)), Int64(2**53 + 1)]),
        ("[NumberDecimal('1.10'), Decimal128(2.5)]", [Decimal128("1.10"), Decimal128("2.5")]),
        ("{b: 1, 2: {'9': 1, '3': 1}, \"1\": 1}", {"b": 1, "2": {"9": 1, "3": 1}, "1": 1}),
        ("const m = {2: 'b', 1: 'a'}\n{x: m[1], y: {...m}}", {"x": "a", "y": {"2": "b", "1": "a"}}),
        ("new Map([['2', 1], ['1', 1]])", {"2": 1, "1": 1}),
        ("ISODate('2020-01-02T03:04:05.6Z')", datetime(2020, 1, 2, 3, 4, 5, 600000)),
        ("ISODate('2020-02-29T00:31:30+01:00')", datetime(2020, 2, 28, 23, 31, 30)),
        ("[new Date('March 31, 2031'), new Date(2031, 3, 0)]", [datetime(2031, 3, 31)] * 2),
        ("[new Date('2020-01-02'), new Date(2020, 0, 2)]", [datetime(2020, 1, 2)] * 2),
        (f"[ObjectId('{HEX}'), new ObjectId('{HEX}')]", [ObjectId(HEX)] * 2),
        ("ObjectId.createFromTime(1)", ObjectId("00000001" + "0" * 16)),
        (f"UUID('{'1' * 32}')", Binary.from_uuid(UUID("1" * 32))),
        ("[Timestamp({t: 1, i: 2}), MinKey(), MaxKey]", [Timestamp(1, 2), MinKey(), MaxKey()]),
        ("[BinData(0, 'YQ=='), Binary.createFromBase64('YQ==', 128)]", [b"a", Binary(b"a", 128)]),
        ("[/^a['/{]/i, RegExp('b'), 6 / 3 / 2]", [Regex("^a['/{]", "i"), Regex("b"), 1]),
        ("{a: {$regex: /a/, $options: 'i'}}", {"a": {"$regex": Regex("a"), "$options": "i"}}),
        ("{a: {$date: '2020-01-02T00:00:00Z'}, /* b: 1, */ }; // end", {"a": datetime(2020, 1, 2)}),
        ("{a: '// {b: 1, b: 1}', b: `é ${1 + 1}`}", {"a": "// {b: 1, b: 1}", "b": "é 2"}),
        ("{a: true ? 1 : 2, b: undefined}", {"a": 1, "b": None}),
    ],
)
def test_mongosh_values(text, value):
    assert repr(read_value_text(text)) == repr(value)


@pytest.mark.parametrize(
    ("kind", "text"),
    [
        ("ObjectId", "65a1b2c3d4e5f60718293a4b"),
        ("Long", "9007199254740993"),
        ("NumberInt", "7"),
        ("Decimal128", "1.50"),
        ("UUID", "123e4567-e89b-42d3-a456-426614174000"),
    ],
)
def test_values_become_text_as_in_mongosh(kind, text):
    assert read_value_text(f"const v = {kind}('{text}'); [v.toString(), `${{v}}`]") == [text] * 2


def test_a_long_from_its_halves():
    assert read_value_text("[new Long(1, 2), Long.fromBits(-1, -1)]") == [2 * 2**32 + 1, -1]


def test_a_run_without_javascript_does_not_load_it():
    program = """if True:
        import sys, aggpipe
        aggpipe.aggregate([{}], '[{"$count": "n"}]').to_list()
        print(*(name for name in sys.modules if "javascript." in name))"""
    loaded = subprocess.check_output([sys.executable, "-c", program], text=True)
    assert loaded.split() == ["aggpipe.javascript.script"]


def test_a_function_keeps_its_text():
    body = "function (a = {}) {\n  return {2: a, 1: 9007199254740993, 1: 0} // c\n}"
    found = read_value_text(f"{{body: {body}, 2: 1, 1: 1}}")
    assert list(found.items()) == [("body", Code(body)), ("2", 1), ("1", 1)]


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff// first\r\n[\r\n  {$match: {a: 1,},}, /* then */ {$limit: 2},\r\n];\r\n",
        "{$match: {a: 1}},\n{$limit: 2},",
        "const a = 1\nlet limit = n => ({$limit: n})\n[{$match: {a}}, limit(2)]",
        "var n = 2; const pipeline = [{$match: {a: 1}}, {$limit: n}] // the last",
        "pipeline = [{$match: {a: 1}}]\npipeline.push({$limit: 2})\npipeline",
        "db.aggregate([{$match: {a: 1}}, {$limit: 2}])",
        "const first = [{$match: {a: 1}}],\n  all = [...first, {$limit: 2}];",
        "const first = [{$match: {a: 1}}]\n  , all = first\n  .concat({$limit: 2})",
        "match = {$match: {a: 1}}\nconst pipeline = [match, {$limit: 2}]",
        "const pipeline = [{$match: {a: 1}}, {$limit: 2}]\nprintjson(pipeline)",
        "const {a} = {a: 1}, [n] = [2]\n[{$match: {a}}]\n  .concat([{$limit: n}])",
        "let a, n;\n[a, n] = [1, 2]\n[{$match: {a}}, {$limit: n}]",
    ],
)
def test_forms_of_a_pipeline(text):
    assert read_pipeline_text(text) == PipelineText(STAGES)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("db.sales.aggregate([STAGES])", "sales"),
        ("db.sales.aggregate(STAGES);", "sales"),
        ("use shop\ndb.sales.old.aggregate([STAGES]).toArray()", "sales.old"),
        ("use('shop'); db['a-b']\n  .aggregate([STAGES], {})\n  .forEach(printjson)", "a-b"),
        ("const p = [STAGES]\nconst r = db.getCollection('name').aggregate(p).pretty()", "name"),
        ("printjson(db.getSiblingDB('x').length.aggregate([STAGES]).toArray())", "length"),
    ],
)
def test_a_whole_call(text, name):
    text = text.replace("STAGES", "{$match: {a: 1}}, {$limit: 2}")
    assert read_pipeline_text(text) == PipelineText(STAGES, name)


def test_one_stage_needs_no_brackets():
    for text in '{"$limit": 2}', "{$limit: 2}", "db.aggregate({$limit: 2})":
        assert read_pipeline_text(text).specs == [{"$limit": 2}]


def test_the_options_of_a_call():
    options = "{allowDiskUse: true, maxTimeMS: 60000, let: {a: 1}, cursor: {batchSize: 5}}"
    found = read_pipeline_text(f"db.sales.aggregate([], {options})").options
    assert found == {"allow_disk_use": True, "maxTimeMS": 60000, "let": {"a": 1}, "batchSize": 5}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[\n{"$limit": 1}\n{"$limit": 1}]', "line 3: SyntaxError"),
        ("[\r\n{$match: {a: “x”}}\r\n]", "line 2: SyntaxError"),
        ("const a = 1\n[\n{$limit: 1}\n\n", "line 3: SyntaxError"),
        ("[\n{$match: {a: 'x}}\n]", "line 2: SyntaxError"),
        ("[\n{$limit: 1},\n{$match: {a: True}},\n{$limit: 1}]", "line 3: .*True is not defined"),
        ("[\n{$match: {\na: ISODate('soon')}}\n]", "line 3: .*not an ISO date"),
        ("[{$match: {a: new Date('soon')}}]", "date is not valid"),
        *(
            (f"[{{$match: {{a: {date}}}}}]", f"that month has {days} days")
            for date, days in [
                ("ISODate('2021-04-31')", 30),
                ("ISODate('20210229T23:30:29-05:30')", 28),
                ("new Date('2020-02-30T00:00:00+14:00')", 29),
                ("new Date('April 31, 2021')", 30),
                ("new Date(Date.parse('2021/06/31'))", 30),
            ]
        ),
        ('[{"$match": {"a": 1,\n"a": 2}}]', "line 2: .*'a' twice"),
        ('[{"$match": {"a": 1, "\\u0061": 2}}]', "'a' twice"),
        ("[{$match: {$or: [], b: {a: 1},\n\n'$or': []}}]", r"line 3: .*'\$or' twice"),
        ('[{"$match": {"a": {"$oid": "1"}}}]', "not valid Extended JSON"),
        ("db.sales.drop()", r"line 1: .*not drop\(\)"),
        ("db.sales.aggregate([]).limit(1)", r"not used with \.limit"),
        ("db.sales.aggregate([]).toArray()[0]", r"not used with \.0"),
        ("db.sales.aggregate([]).toArray().length", r"not used with \.length"),
        ("[{$skip: 1}]\n, {$limit: 1}", "line 2: .*outside the pipeline"),
        ("[{$skip: 1}]\n[{$limit: 1}]", "line 2: .*outside the pipeline"),
        ("[{$skip: 1}];\n{$limit: 1}", "line 2: .*outside the pipeline"),
        ("p = [{$skip: 1}],\n{$limit: 1}", "line 2: .*outside the pipeline"),
        ("db.a.aggregate([{$skip: 1}]),\n{$limit: 1}", "line 2: .*outside the pipeline"),
        ("db.a.aggregate([{$skip: 1}])\n{$limit: 1}", "line 2: .*outside the pipeline"),
        ("db.a.aggregate([{$skip: 1}])\n[{$limit: 1}]", "line 2: .*outside the pipeline"),
        ("db.sales.aggregate([]).forEach(d => d)", "can only print"),
        ("db.a.aggregate([])\ndb.b.aggregate([])", "2 queries; choose with pick=N"),
        ("db.a.aggregate([], {colation: {}})", "did you mean collation"),
        ("db.sales", "call of aggregate"),
        ("require('fs')", "require is not defined"),
        ("", "no value"),
        ("// nothing", "no value"),
        ("5", "array of stages"),
        ("[" * 100_000, "nested"),
        ("/**/" + "[" * 100_000, "stack|nested"),
        ("const a = []; a.push(a); a", "contains itself"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_text(text, message):
    with pytest.raises(AggregationError, match=message):
        read_pipeline_text(text)


@pytest.mark.parametrize("text", ["for (;;);", "for (const all = []; ; ) all.push({})"])
def test_text_that_never_ends_is_stopped(monkeypatch, text):
    monkeypatch.setattr(shell, "_LIMITS", Limits(seconds=0.2, nbytes=4 << 20))
    with pytest.raises(AggregationError, match=r"must give its value in 0\.2 s"):
        read_pipeline_text(text)


def test_pasted_text_runs():
    text = """
        const since = ISODate("2020-01-01")
        db.sales.aggregate(
          {$match: {at: {$gte: since}, name: /^a/i}},
          {$project: {_id: 0, n: {$function: {body: function (n) { return n * 2 }, args: ["$n"],
                                              lang: "js"}}}},
        )"""
    sales = [{"at": datetime(year, 1, 1), "name": "Ann", "n": year} for year in (2019, 2020)]
    assert aggpipe.aggregate(sales, text).to_list() == [{"n": 4040.0}]


def test_options_in_the_text_apply_unless_they_are_given_beside_it():
    text = "db.sales.aggregate([{$project: {x: '$$x'}}], {let: {x: 1}})"
    assert aggpipe.aggregate([{}], text).to_list() == [{"x": 1}]
    assert aggpipe.aggregate([{}], text, let={"x": 2}).to_list() == [{"x": 2}]
    assert aggpipe.compile(text).run([{}]).to_list() == [{"x": 1}]


def test_recorded_pipelines_are_the_same_as_text():
    pipelines = [
        c["pipeline"]
        for name in judging.FILES
        for c in judging.cases(name)[::40]
        if "pipeline" in c
    ]
    assert len(pipelines) > 50
    for pipeline in pipelines:
        assert corpus.dumps(read_value_text(corpus.dumps(pipeline))) == corpus.dumps(pipeline)
