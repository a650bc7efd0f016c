"""`aggpipe run` and `aggpipe explain`: their inputs, options and errors."""

import gzip
import json
import socket
from collections import Counter
from datetime import datetime
from urllib.parse import urlsplit

import bson
import pytest
from bson import json_util

COUNT = '[{"$count": "n"}]'


def lookup(name):
    join = {"from": name, "localField": "store", "foreignField": "_id", "as": "goal"}
    return json.dumps([{"$limit": 1}, {"$lookup": join}, {"$project": {"_id": 0, "goal": 1}}])


def test_the_example_report(cli, folder):
    sales = map(json_util.loads, (folder / "sales.jsonl").read_text("utf-8").splitlines())
    revenue = Counter()
    for sale in sales:
        if sale["status"] == "paid" and sale["at"] >= datetime(2024, 4, 1):
            revenue[sale["store"]] += sale["price"] * sale["qty"]
    report = cli("run", "sales.jsonl", "sales_report.json").documents
    assert [(row["_id"], row["revenue"]) for row in report] == revenue.most_common()


def test_standard_input_is_a_source_or_a_pipeline(cli):
    for data in b"{}\n{}\n", bson.encode({}) * 2, gzip.compress(b"[{}, {}]"):
        assert cli("run", "-", COUNT, stdin=data).documents == [{"n": 2}]
    assert cli("run", "sales.jsonl", "-", stdin=COUNT.encode()).documents == [{"n": 300}]


def test_a_glob_with_or_without_the_shell(cli, folder):
    (folder / "more.jsonl").write_text("{}")
    assert cli("run", "*.jsonl", COUNT).documents == [{"n": 301}]
    assert cli("run", "more.jsonl", "sales.jsonl", COUNT).documents == [{"n": 301}]


def test_a_pasted_call_chooses_its_collection_and_options(cli, folder):
    pasted = "db.sales.aggregate([{$match: {store: 'PARIS'}}, {$group: {_id: '$store'}},],\r\n"
    options = "{collation: {locale: 'en', strength: 1}}) // any case\r\n"
    (folder / "pasted.js").write_text(pasted + options, "utf-8-sig")
    assert cli("run", ".", "pasted.js").documents == [{"_id": "Paris"}]
    assert cli("run", ".", "pasted.js", "--collation", '{"locale": "simple"}').documents == []


def test_a_long_pipeline_is_not_taken_for_a_file_name(cli):
    assert cli("run", "sales.jsonl", COUNT + " " * 10_000).documents == [{"n": 300}]


def test_variables(cli):
    pipeline = '[{"$replaceWith": {"a": "$$a"}}]'
    found = cli("run", "-", pipeline, "--let", '{"a": {"$date": 0}}', stdin=b"{}").documents
    assert found == [{"a": datetime(1970, 1, 1)}]


def test_other_collections(cli, folder):
    expected = [{"goal": [{"_id": "São Paulo", "target": 1000}]}]
    assert cli("run", "sales.jsonl", lookup("sales_targets")).documents == expected
    named = "-c", "goals=sales_targets.json"
    assert cli("run", "sales.jsonl", lookup("goals"), *named).documents == expected
    data = (folder / "sales.jsonl").read_bytes()
    assert cli("run", "-", lookup("sales_targets"), "-c", ".", stdin=data).documents == expected


def test_disk_use_lets_a_sort_pass_the_memory_limit(cli):
    data = b"".join(bson.encode({"n": -n, "text": "x" * 200}) for n in range(10_000))
    arguments = "run", "-", '[{"$sort": {"n": 1}}]', "--memory-limit", "2MB"
    assert "--allow-disk-use, or raise --memory-limit" in cli(*arguments, stdin=data).failure
    found = cli(*arguments, "--allow-disk-use", stdin=data).documents
    assert [row["n"] for row in found] == list(range(-9999, 1))


def test_workers_give_the_same_report(cli):
    arguments = "run", "sales.jsonl", "sales_report.json"
    assert cli(*arguments, "--workers", "1").documents == cli(*arguments).documents


def test_explain(cli):
    plan = cli("explain", "sales.jsonl", "sales_report.json").text
    assert 'scan the file sales.jsonl, fields ["at", "price", "qty", "status", "store"]' in plan
    assert "out 300" not in plan
    assert "out 300" in cli("explain", "--analyze", "sales.jsonl", "sales_report.json").text


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["none.jsonl", "[]"], 1, "there is no file 'none.jsonl'"),
        (["sales.jsonl", "none.json"], 1, "there is no pipeline file 'none.json'"),
        (["sales.jsonl", "."], 1, "Is a directory"),
        (["sales.jsonl", '[{"$grup": {}}]'], 1, "did you mean $group?"),
        (["sales.jsonl", "[\n{$limit: 1}\n{$skip: 1}]"], 1, "line 3"),
        (["sales_report.json", "sales.jsonl"], 1, "sales.jsonl: "),
        (["sales.jsonl", '[{"$set": {"a": {"$abs": "$store"}}}]'], 1, "São Paulo"),
        (["sales.jsonl", lookup("goals"), "-c", "goals=none.json"], 1, "no file 'none.json'"),
        (["sales.jsonl", "[]", "--memory-limit", "lots"], 1, "--memory-limit must be"),
        (["sales.jsonl", "[]", "--let", "[1]"], 2, "expected one document"),
        (["sales.jsonl", "[]", "-c", "goals"], 2, "NAME=SOURCE"),
        (["sales.jsonl"], 2, "expected both SOURCE and PIPELINE"),
        (["-", "-"], 2, "only once"),
    ],
)
def test_errors_are_short(cli, arguments, status, message):
    outcome = cli("run", *arguments)
    assert message in outcome.failure
    assert (outcome.status, outcome.data) == (status, b"")


def test_a_damaged_source_fails_after_what_came_before(cli):
    outcome = cli("run", "-", "[]", stdin=b'{"a": 1}\n{"a": ')
    assert outcome.data == b'{"a":1}\n'
    assert "line 2: truncated" in outcome.failure


def collection_uri(server, database, name, credentials=""):
    parts = urlsplit(server)
    return f"mongodb://{credentials}{parts.netloc}/{database.name}.{name}?{parts.query}".rstrip("?")


@pytest.mark.parametrize("pushdown", ["none", "early", "all"])
def test_a_collection_on_a_server(cli, mongo_uri, mongo_db, pushdown):
    mongo_db["a.b"].insert_many([{"_id": 1, "store": "Paris"}, {"_id": 2, "store": "Rome"}])
    uri = collection_uri(mongo_uri, mongo_db, "a.b")
    options = "--pushdown", pushdown, "-c", "goals=sales_targets.json"
    found = cli("run", uri, lookup("goals"), *options).documents
    assert found == [{"goal": [{"_id": "Paris", "target": 2500}]}]


def test_a_file_joined_with_a_server(cli, mongo_uri, mongo_db):
    mongo_db.goals.insert_one({"_id": "São Paulo"})
    option = "goals=" + collection_uri(mongo_uri, mongo_db, "goals")
    found = cli("run", "sales.jsonl", lookup("goals"), "-c", option).documents
    assert found == [{"goal": [{"_id": "São Paulo"}]}]


def test_a_password_is_never_shown(cli, mongo_uri, mongo_db):
    mongo_db.command("createUser", "ann", pwd="hunter@2", roles=["read"])
    mongo_db.sales.insert_one({})
    try:
        good, wrong, unescaped, slashed = (
            collection_uri(mongo_uri, mongo_db, "sales", f"ann:{password}@")
            for password in ("hunter%402", "hunter3", "hunter@2", "hunter/2")
        )
        assert "hunter" not in cli("explain", "--analyze", good, COUNT).text
        for arguments in [
            (wrong, COUNT),
            (unescaped, COUNT),
            (slashed, COUNT),
            (good.replace("hunter%402", "hunter%zz"), COUNT),
            (good.replace("mongodb", "mongo"), COUNT),
            (good.replace("mongodb", "MONGODB") + "&a=(", COUNT),
            (good + ("&" if "?" in good else "?") + "unknown=1", COUNT),
            (COUNT, good),
            ("sales.jsonl", COUNT, "-c", good),
            ("sales.jsonl", COUNT, "--pushdown", good),
            ("sales.jsonl", COUNT, "--memory-limit", good),
            ("sales.jsonl", COUNT, "--let", good),
            ("sales.jsonl", COUNT, "-o", good + ".json"),
        ]:
            assert "hunter" not in cli("run", *arguments).failure
    finally:
        mongo_db.command("dropUser", "ann")


def test_a_server_that_is_down(cli):
    with socket.socket() as reserved:
        reserved.bind(("127.0.0.1", 0))
        uri = f"mongodb://ann:hunter@127.0.0.1:{reserved.getsockname()[1]}/shop.sales"
        message = cli("run", uri + "?serverSelectionTimeoutMS=50", COUNT).failure
    assert "cannot reach the server" in message and "hunter" not in message


@pytest.mark.parametrize(
    ("body", "option", "value"),
    [
        ("for (;;);", "--js-time-limit", "0.05"),
        ("for (const all = []; ; ) all.push({})", "--js-memory-limit", "4MB"),
    ],
)
def test_the_limits_of_javascript_can_be_set_as_their_errors_say(cli, body, option, value):
    pipeline = "{$set: {a: {$function: {body: function () { BODY }, args: [], lang: 'js'}}}}"
    failure = cli("run", "sales.jsonl", pipeline.replace("BODY", body), option, value).failure
    assert f"raise {option}" in failure and f"more than {value.removesuffix('MB')} " in failure


def test_a_field_named_like_an_option_keeps_its_name(cli):
    pipeline = '{"$set": {"memory_limit": {"$abs": "$store"}}}'
    assert "'memory_limit'" in cli("run", "sales.jsonl", pipeline).failure


def test_a_pipeline_that_the_shell_has_emptied(cli):
    assert "single quotes" in cli("run", "sales.jsonl", "[{: {qty: 1}}]").failure


def test_a_table_on_standard_input(cli):
    dates = b"on;n\n01/02/2024;1,5\n"
    assert (
        "with --column-type such as 'on.date_ms(d/M/yyyy)'"
        in cli("run", "-", "[]", stdin=dates).failure
    )
    found = cli("run", "-", "[]", "--column-type", "on.date_ms(d/M/yyyy)", stdin=dates).documents
    assert found == [{"on": datetime(2024, 2, 1), "n": 1.5}]
    assert cli("run", "-", "[]", "--input-format", "csv", stdin=b"n\n1").documents == [{"n": 1}]
    stray = cli("run", "-", "[]", stdin=b"k,n\na,1\nb,2\nc,3?\n")
    assert stray.error == "warning: <stream>, line 4: '3?' makes all of the column 'n' text\n"
