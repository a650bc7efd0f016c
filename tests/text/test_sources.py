"""`$text` over each kind of source. The recorded cases in text.jsonl hold it to the server."""

import json
import random
import sys

import pytest
from click.testing import CliRunner

import aggpipe
from aggpipe.cli import commands
from aggpipe.text import fields
from tests.conformance import judging
from tests.generating import text

SCORE = {"$meta": "textScore"}
POSTS = [
    {"_id": 1, "title": "Cats", "body": "On feeding a cat", "k": 2},
    {"_id": 2, "title": "Dogs", "body": "A dog chases cats", "k": 3},
    {"_id": 3, "title": "Birds", "body": "They sing", "k": 4},
]


def scores(source, search, **options):
    pipeline = [{"$match": {"$text": {"$search": search}}}, {"$project": {"s": SCORE}}]
    return {post["_id"]: post["s"] for post in aggpipe.aggregate(source, pipeline, **options)}


def stored(documents=POSTS, **options):
    collection = aggpipe.Database().posts
    collection.create_index([("title", "text"), ("body", "text")], **options)
    collection.insert_many(documents)
    return collection


def test_every_recorded_case_on_a_stored_collection():
    assert judging.disagreements(judging.on_database, judging.cases("text")) == []


@pytest.mark.parametrize(
    ("text_index", "expected"),
    [
        ("title", {1: 1.0}),
        (["title", "body"], {1: 1 + 0.75, 2: 0.5 + 0.5 / 3}),
        ("$**", {1: 1 + 0.75, 2: 0.5 + 0.5 / 3}),
        ({"title": 10}, {1: 10.0}),
        ({"weights": {"body": 2}, "default_language": "none"}, {1: 2 * (0.5 + 0.5 / 4)}),
    ],
    ids=str,
)
@pytest.mark.parametrize("wrap", [list, iter])
def test_an_option_names_the_fields(wrap, text_index, expected):
    assert scores(wrap(POSTS), "cat", text_index=text_index) == pytest.approx(expected)


@pytest.mark.parametrize("text_index", [5, [], [1], {"title": 0}, {"weights": {"a": 1}, "x": 1}])
def test_a_bad_option_is_refused(text_index):
    with pytest.raises(aggpipe.AggregationError):
        aggpipe.aggregate(POSTS, [], text_index=text_index)


def test_a_list_without_the_option_says_what_to_pass():
    with pytest.raises(aggpipe.AggregationError, match="text_index=") as caught:
        aggpipe.aggregate(POSTS, [{"$match": {"$text": {"$search": "cat"}}}])
    assert caught.value.code == 27


def test_a_dump_has_its_own_index(tmp_path):
    collection = stored(weights={"title": 3})
    collection.database.dump(tmp_path)
    expected = pytest.approx({1: 3 + 0.75, 2: 0.5 + 0.5 / 3})
    assert scores(aggpipe.open_dump(tmp_path)["posts"], "cat") == expected
    (loaded := aggpipe.Database()).load(tmp_path)
    assert scores(loaded.posts, "cat") == expected


@pytest.mark.parametrize("option", ["title, body", "{title: 1, body: 1}"])
def test_the_command_line(tmp_path, option):
    (file := tmp_path / "posts.jsonl").write_text("\n".join(map(json.dumps, POSTS)))
    pipeline = json.dumps([{"$match": {"$text": {"$search": "cat"}}}, {"$count": "n"}])
    result = CliRunner().invoke(commands, ["run", str(file), pipeline, "--text-index", option])
    assert json.loads(result.stdout) == {"n": 2}


def test_a_join_keeps_scores_for_stages_that_read_its_variables():
    inner = [
        {"$match": {"$text": {"$search": "dog"}}},
        {"$project": {"_id": 0, "s": {"$multiply": [SCORE, "$$k"]}}},
    ]
    join = {"from": "posts", "let": {"k": "$k"}, "pipeline": inner, "as": "found"}
    found = [post["found"] for post in stored().aggregate([{"$lookup": join}])]
    assert found == [[{"s": pytest.approx(k * (1.5 + 0.5 / 3))}] for k in (2, 3, 4)]


def test_a_compound_index_takes_its_value_from_a_later_match():
    posts = aggpipe.Database().posts
    posts.insert_many(POSTS)
    posts.create_index([("k", 1), ("body", "text")])
    pipeline = [{"$match": {"$text": {"$search": "cat"}}}, {"$match": {"k": 3}}]
    assert posts.aggregate(pipeline).to_list() == [POSTS[1]]


def test_a_view_of_a_search_follows_its_source():
    posts = stored()
    pipeline = [{"$match": {"$text": {"$search": "cat"}}}, {"$sortByCount": "$missing"}]
    view = aggpipe.View(posts, pipeline, into="cats")
    view.refresh()
    posts.insert_one({"title": "More cats"})
    view.refresh()
    assert posts.database.cats.distinct("count") == [3]


def test_the_index_follows_every_write():
    rng = random.Random(0)
    posts = stored([text.document(rng, n, "english") for n in range(20)])
    for step in range(20, 300):
        new, old = text.document(rng, step, "english"), {"_id": rng.randrange(step)}
        match rng.randrange(4):
            case 0:
                posts.insert_one(new)
            case 1:
                posts.replace_one(old, new | old)
            case 2:
                posts.update_one(old, {"$inc": {"n": 1}})
            case _:
                posts.delete_one(old)
        everything = posts.find().to_list()
        search = text.search(rng, "english", everything)["$search"]
        assert scores(posts, search) == scores(everything, search, text_index=["title", "body"])


def test_a_search_of_a_stored_collection_reads_only_what_it_finds(monkeypatch):
    posts, read = stored([*POSTS, *({"body": "filler"} for _ in range(100))]), []
    passages = fields.TextFields.passages
    monkeypatch.setattr(fields.TextFields, "passages", lambda *a: read.append(a) or passages(*a))
    assert [*scores(posts, "cat")] == [1, 2] and not read
    assert [*scores(posts, "cat -dog")] == [1] and len(read) == 2


def test_without_the_extra_only_a_search_fails(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setitem(sys.modules, "snowballstemmer", None)
        posts = stored()
        for source in posts, POSTS:
            with pytest.raises(aggpipe.MissingExtraError, match=r"pip install '\.\[text\]'"):
                scores(source, "cat", text_index="title")
    assert [*scores(posts, "cat")] == [1, 2]
