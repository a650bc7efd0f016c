"""Pipelines as Python text, in Markdown, and by a file's name."""

import sys
from datetime import datetime
from pathlib import Path
from uuid import UUID

import pytest
from bson import Binary, Code, Decimal128, Int64, MinKey, ObjectId, Regex, Timestamp

import aggpipe
from aggpipe import AggregationError
from aggpipe.plan.scripts import read_value_text
from aggpipe.plan.text import PipelineText, read_pipeline_text

HEX = "0123456789abcdef01234567"
STAGES = [{"$match": {"a": True}}, {"$limit": 2}]
IN_PYTHON = "{'$match': {'a': True}}, {'$limit': 2}"


@pytest.fixture(params=[True, False], ids=["js", "no js"])
def with_or_without_javascript(request, monkeypatch):
    if not request.param:
        monkeypatch.setitem(sys.modules, "quickjs", None)


@pytest.mark.parametrize(
    ("text", "value"),
    [
        (
            "[True, None, 1.0, -2, 1_000, 24 * 60, 'a' 'b', b'c']",
            [True, None, 1.0, -2, 1000, 1440, "ab", b"c"],
        ),
        ("{'a': 'b'}  # only this", {"a": "b"}),
        ("{'a': r'\\d', **{'b': ('c', 1)}}", {"a": "\\d", "b": ["c", 1]}),
        ("datetime(2020, 1, 2, 3, 0, 0, tzinfo=timezone.utc)", datetime(2020, 1, 2, 3)),
        ("datetime.datetime(2020, 1, 2) - datetime.timedelta(days=1)", datetime(2020, 1, 1)),
        ("datetime(2020, 1, 2, tzinfo=ZoneInfo('Asia/Tokyo'))", datetime(2020, 1, 1, 15)),
        ("[datetime.fromisoformat('2020-01-02'), date(2020, 1, 2)]", [datetime(2020, 1, 2)] * 2),
        (f"[ObjectId('{HEX}'), bson.objectid.ObjectId(oid='{HEX}')]", [ObjectId(HEX)] * 2),
        (
            "[Int64(1), Decimal128('1.50'), float(2), int(3)]",
            [Int64(1), Decimal128("1.50"), 2.0, 3],
        ),
        (
            "[Timestamp(1, 2), MinKey(), Code('f'), Binary(b'a', 5)]",
            [Timestamp(1, 2), MinKey(), Code("f"), Binary(b"a", 5)],
        ),
        (f"uuid.UUID(hex='{'1' * 32}')", UUID("1" * 32)),
        (
            '[re.compile(r"^a(?im)"), re.compile("a", re.I | re.DOTALL)]',
            [Regex("^a", "im"), Regex("a", "is")],
        ),
        ("SON([('b', pymongo.DESCENDING), ('a', 1)])", {"b": -1, "a": 1}),
    ],
)
def test_values(with_or_without_javascript, text, value):
    assert repr(read_value_text(text)) == repr(value)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("[STAGES]", None),
        ("\ufeff    [\r\n  STAGES,\r\n    ]\r\n", None),
        ("STAGES", None),
        ("import re\nfrom bson import ObjectId\n\n[STAGES]", None),
        ("p = [{'$match': {'a': True}}]\np.append({'$limit': 2})\nprint(p)", None),
        ("p: list = []\np += [STAGES]", None),
        (
            "client = MongoClient('mongodb://h')\nr = client['d']['a.b'].aggregate([STAGES])",
            "a.b",
        ),
        (
            "c = pymongo.MongoClient(URI).shop.sales\nfor d in c.aggregate([STAGES]):\n  print(d)",
            "sales",
        ),
        ("print(list(db.get_collection('sales').aggregate(pipeline=[STAGES])))", "sales"),
        ("await collection.aggregate([STAGES]).to_list(None)", None),
        ("```python\n[STAGES]\n```", None),
        ("`[STAGES]`", None),
        ("Try:\r\n\r\n  ~~~\r\n  db.sales.aggregate([STAGES])\r\n  ~~~\r\nDone.", "sales"),
        (
            '```text\n$x\n```\n```py\n[STAGES]\n```\nGives\n```json\n[{"_id": {"$oid": 1}}]\n```',
            None,
        ),
    ],
)
def test_forms(with_or_without_javascript, text, name):
    assert read_pipeline_text(text.replace("STAGES", IN_PYTHON)) == PipelineText(STAGES, name)


def test_a_query_as_compass_exports_it(with_or_without_javascript):
    text = """
from pymongo import MongoClient

# Requires the PyMongo package.
client = MongoClient('mongodb://localhost:27017/')
filter={'a': {'$gt': 1}}
project={'_id': 0}
sort=list({'a': -1}.items())
collation={}
skip=1
limit=0
maxTimeMS=60000

result = client['shop']['sales'].find(
  filter=filter, projection=project, sort=sort, collation=collation, skip=skip, limit=limit,
  max_time_ms=maxTimeMS
)
"""
    found = aggpipe.aggregate([{"_id": n, "a": n} for n in range(5)], text)
    assert found.to_list() == [{"a": 3}, {"a": 2}]


def test_text_that_is_also_mongosh_keeps_its_meaning():
    assert repr(read_value_text("[1.0, '\\q', 'None']")) == repr([1, "q", "None"])
    assert read_pipeline_text("db.re.aggregate({'$match': {'a': true}})").collection == "re"


@pytest.mark.parametrize(
    "code",
    [
        "open('PATH', 'w')",
        "__import__('pathlib').Path('PATH').touch()",
        "datetime.now.__globals__",
        "ObjectId().__class__",
        "[open('PATH', 'w') for _ in 'a']",
        "(lambda: open('PATH', 'w'))()",
        'f\'{open("PATH", "w")}\'',
        "dict(a=eval)",
        "MongoClient().a.b.drop()",
        "9 ** 9 ** 9",
        "'a' * 10000000000",
    ],
)
def test_nothing_is_run(code, tmp_path):
    text = f"import os\n[{{'$limit': {code}}}]".replace("PATH", str(tmp_path / "made"))
    with pytest.raises(AggregationError, match=r"line 2: .*(never run|not defined|can be read)"):
        read_pipeline_text(text)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[{'$match': {'a': None,\n'a': 1}}]", "line 2: .*'a' twice"),
        ("[{'$match': {'a': datetime(2021, 4, 31)}}]", "line 1: ValueError: day"),
        ("[{'$match': {'a': None, 'b': ObjectId('x')}}]", "line 1: InvalidId"),
        ("[{'$match': {'a': None, 'b': since}}]", "line 1: since is not defined"),
        ("[{'$skip': 1}]\n[{'$match': {'a': None}}]", "line 2: .*outside the pipeline"),
        ("import os\ndef f(): pass", "line 2: .*never run"),
        ("import os", "no value"),
        ("ids = db.a.distinct(key='x')\ndb.b.find({'x': ids})", "line 2: .*only be shown"),
        ("[{$match: {a: None}}]", "write null, or quote every key"),
        ("Run\n```js\n[\n{$limit: one}]\n```", "line 4: .*one is not defined"),
        ("a = [None]\n" + "a = a + a\n" * 60, "more than 8,388,608 values"),
        ("a = [None]\n" + "a = [a, a]\n" * 23, "more than 8,388,608 values"),
        ("a = [None]\na.append(a)", "contains itself"),
        ("[None, " + "-" * 5000 + "1]", "line 1: SyntaxError"),
    ],
    ids=lambda value: value[:30],
)
def test_bad_text(text, message):
    with pytest.raises(AggregationError, match=message):
        read_pipeline_text(text)


@pytest.mark.parametrize(
    "path", ["report.js", "reports/last year.JSON", Path("report"), "here (1).js"]
)
def test_a_path_is_not_a_pipeline(path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("here (1).js").write_text("[]")
    for call in aggpipe.compile, lambda given: aggpipe.aggregate([], given):
        with pytest.raises(AggregationError, match=r"is a path; .*Path\(.*\)\.read_text\(\)"):
            call(path)


def test_arguments_in_the_wrong_order(tmp_path):
    (sales := tmp_path / "sales.csv").touch()
    with pytest.raises(AggregationError, match="the source comes first"):
        aggpipe.aggregate([{"$limit": 1}], str(sales))


def test_the_argument_of_list_is_evaluated_once():
    assert read_value_text("import bson\na = []\nb = list([a.append(1)])\na") == [1]
    assert read_value_text("import bson\n" + "list(" * 60 + "[1]" + ")" * 60) == [1]


@pytest.mark.parametrize("filler", "~ a")
def test_a_long_line_that_only_starts_like_a_fence(filler):
    text = f"~~~{filler * 1_000_000}`\n```\n[{IN_PYTHON}]\n```"
    assert read_pipeline_text(text).specs == STAGES
