"""mongo-disco's job interface, on a real server."""

import os
import subprocess
import sys
from urllib.parse import urlsplit

import pytest
from pymongo.errors import OperationFailure

from aggpipe.disco import MongoJob, kvgroup
from aggpipe.disco.config import with_defaults

DOCS = [{"_id": n, "word": f"w{n % 4}", "tags": [n, n + 1]} for n in range(100)]
COUNTS = [(f"w{n}", 25) for n in range(4)]
SMALL_SPLITS = 0.002


def with_path(uri, namespace):
    return urlsplit(uri)._replace(path=f"/{namespace}").geturl()


def words(document, params):
    yield document["word"], 1


def counted(pairs, params):
    for key, values in kvgroup(sorted(pairs)):
        yield key, sum(values)


@pytest.fixture
def run(client, mongo_uri, mongo_db):
    mongo_db["in.put"].insert_many(DOCS)

    def run(map=words, reduce=counted, out=None, **config):
        uris = {
            "input_uri": with_path(mongo_uri, f"{mongo_db.name}.in.put"),
            "output_uri": out and with_path(mongo_uri, f"{mongo_db.name}.{out}"),
        }
        return MongoJob().run(map=map, reduce=reduce, **{"cluster": client, **uris, **config})

    return run


def test_the_defaults_are_the_readmes():
    readme = {
        "input_uri": "mongodb://localhost/test.in",
        "output_uri": "mongodb://localhost/test.out",
        "split_key": {"_id": 1},
        "split_size": 8,
        "create_input_splits": True,
        "use_chunks": True,
        "use_shards": False,
    }
    assert with_defaults({}).items() >= readme.items()


@pytest.mark.parametrize("splits", [{"create_input_splits": False}, {"split_size": SMALL_SPLITS}])
def test_the_query_applies_however_it_is_split(run, splits):
    job = run(query={"_id": {"$gte": 20}}, slave_ok=True, **splits)
    assert job.wait() == [(key, 20) for key, _ in COUNTS]


def test_sort_skip_and_limit_apply_to_the_whole_input(run):
    options = {"sort": [("_id", -1)], "skip": 10, "limit": 30, "split_size": SMALL_SPLITS}
    job = run(lambda document, params: [(document["_id"], 1)], None, **options)
    assert job.wait() == [(n, 1) for n in range(89, 59, -1)]


@pytest.mark.parametrize(
    ("fields", "seen"),
    [
        (["word"], {"_id": 5, "word": "w1"}),
        ({"tags": {"$slice": 1}, "word": 0}, {"_id": 5, "tags": [5]}),
    ],
)
def test_fields_and_params(run, fields, seen):
    options = {"query": {"_id": 5}, "fields": fields, "params": {("any", "object")}}
    job = run(lambda document, params: [(params, document)], None, **options)
    assert job.wait() == [({("any", "object")}, seen)]


def test_a_value_is_taken_as_it_is_when_it_is_yielded(run):
    def prefixes(document, params):
        seen = []
        for tag in document["tags"]:
            seen.append(tag)
            yield tag, seen

    def running(pairs, params):
        lists = []
        for key, value in pairs:
            lists.append(value)
            yield key, lists

    assert run(prefixes, running, query={"_id": 5}).wait() == [(5, [[5]]), (6, [[5], [5, 6]])]


def test_one_call_of_reduce_sees_every_key_unless_there_are_partitions(run):
    def calls(pairs, params):
        yield os.getpid(), dict(counted(pairs, params))

    def by_tuple(document, params):
        yield (document["_id"] % 20, "x"), 1

    expected = {(n, "x"): 5 for n in range(20)}
    assert run(by_tuple, calls, split_size=SMALL_SPLITS).wait() == [(os.getpid(), expected)]
    parts = run(by_tuple, calls, split_size=SMALL_SPLITS, partitions=3).wait()
    assert len(parts) == 3 and os.getpid() not in dict(parts)
    assert sorted(pair for _, part in parts for pair in part.items()) == sorted(expected.items())


@pytest.mark.parametrize("key", ["_id", "word"])
def test_a_rerun_replaces_its_own_keys_and_keeps_the_others(run, mongo_db, key):
    mongo_db.out.insert_many([{key: "w0", "n": -1}, {key: "x", "n": 7}])
    for _ in range(2):
        run(out="out", job_output_key=key, job_output_value="n")
    assert sorted((row[key], row["n"]) for row in mongo_db.out.find()) == [*COUNTS, ("x", 7)]


def test_a_job_that_fails_leaves_no_trace(run, mongo_db):
    def failing(pairs, params):
        yield from counted(pairs, params)
        raise KeyError("too late")

    job = run(reduce=failing, out="out", job_wait=False)
    with pytest.raises(KeyError, match="too late"):
        job.wait()
    assert mongo_db.list_collection_names() == ["in.put"]


def test_print_to_stdout(run, capsys):
    run(print_to_stdout=True, job_wait=False)
    assert capsys.readouterr().out == "w0 25\nw1 25\nw2 25\nw3 25\n"


def test_bad_options_are_refused(run):
    with pytest.raises(TypeError, match="did you mean split_size"):
        run(splitsize=1)
    for options, message in [
        ({"split_size": 0}, "positive number of megabytes"),
        ({"sort": True}, "sort must be a document"),
        ({"split_key": {"word": 1}}, "no index of 'in.put' starts with"),
        ({"map": lambda document, params: ["ab"]}, "map must yield"),
        ({"input_uri": "mongodb://me:se/cret@127.0.0.1/a.b"}, "percent-encode"),
    ]:
        with pytest.raises(OperationFailure, match=message) as caught:
            run(**options)
        assert "cret" not in str(caught.value)


def test_with_no_cluster_it_starts_one_and_the_program_waits_for_it(mongo_uri, mongo_db):
    mongo_db.input.insert_one({})
    uris = {
        f"{end}_uri": with_path(mongo_uri, f"{mongo_db.name}.{end}") for end in ("input", "output")
    }
    call = f"MongoJob().run(lambda document, params: [(1, 2)], job_wait=False, **{uris})"
    program = f"from aggpipe.disco import MongoJob; {call}"
    subprocess.run([sys.executable, "-c", program], check=True, timeout=300)
    assert list(mongo_db.output.find()) == [{"_id": 1, "value": 2}]


def test_printed_pairs_show_escape_codes_as_text(run, capsys):
    run(map=lambda *_: [("\x1b[2J", 1)], print_to_stdout=True)
    assert capsys.readouterr().out == "\\u001b[2J 100\n"
