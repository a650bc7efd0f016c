"""`aggpipe refresh`."""

import json
import signal
import subprocess
import sys
from urllib.parse import urlsplit

import pytest

from aggpipe.cli import main
from tests.support.mongod import free_port

JAVASCRIPT = """// tags
{
  source: "posts", into: "tags",
  map: function () { this.tags.forEach(tag => emit(tag, 1)) },
  reduce: function (tag, counts) { return Array.sum(counts) },
}
"""
PYTHON = """
source, into = "posts", "tags"

def map(post):
    for tag in set(post["tags"]):
        yield tag, 1

def reduce(tag, counts):
    return sum(counts)
"""
PIPELINE = [{"$unwind": "$tags"}, {"$group": {"_id": "$tags", "value": {"$sum": 1}}}]
JSON = json.dumps({"source": "posts", "into": "tags", "pipeline": PIPELINE})


@pytest.fixture
def uri(mongo_uri, mongo_db):
    mongo_db.posts.insert_many([{"_id": 1, "tags": ["a", "b"]}, {"_id": 2, "tags": ["a"]}])
    return urlsplit(mongo_uri)._replace(path=f"/{mongo_db.name}").geturl()


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "path", sys.path.copy())

    def run(*arguments, name="view.json", text=JSON):
        (tmp_path / name).write_text(text)
        with pytest.raises(SystemExit) as ended:
            main(["refresh", *arguments, str(tmp_path / name)])
        return ended.value.code, *capsys.readouterr()

    return run


@pytest.mark.parametrize("name, text", [("v.js", JAVASCRIPT), ("v.py", PYTHON), ("v.json", JSON)])
def test_definition_files(command, uri, mongo_db, name, text):
    assert command(uri, name=name, text=text)[:2] == (0, "")
    mongo_db.posts.delete_one({"_id": 1})
    said = "tags: scanned 0, changes 1, rows 2\n"
    assert command(uri, "-v", name=name, text=text) == (0, said, "")
    assert list(mongo_db.tags.find()) == [{"_id": "a", "value": 1}]


@pytest.mark.parametrize(
    "text, status, message",
    [
        (JSON, 75, "cannot reach the server"),
        (JSON.replace("pipeline", "pipline"), 1, "did you mean pipeline"),
        ('{"source": "posts", "into": "tags"}', 1, "either 'pipeline', or 'map' and 'reduce'"),
        (
            JSON.replace('"pipeline"', '"let": {"at": "$$NOW"}, "pipeline"'),
            1,
            "cannot be maintained",
        ),
    ],
)
def test_exit_statuses(command, text, status, message):
    nobody = f"mongodb://user:secret@127.0.0.1:{free_port()}/db?serverSelectionTimeoutMS=50"
    found, out, err = command(nobody, text=text)
    assert (found, out) == (status, "")
    assert message in err and "secret" not in err


def test_a_source_must_be_a_server(command):
    assert command()[0] == 2


def test_follow_until_terminated(uri, mongo_db, tmp_path):
    (definition := tmp_path / "view.py").write_text(PYTHON)
    options = ["--follow", "--interval=0.05", "-v"]
    arguments = [sys.executable, "-m", "aggpipe.cli", "refresh", uri, definition, *options]
    with subprocess.Popen(arguments, stdout=-1, stderr=-1, text=True) as process:
        try:
            assert "rebuilt, because it is new" in process.stdout.readline()
            mongo_db.posts.insert_one({"tags": ["c"]})
            assert "changes 1" in process.stdout.readline()
            assert mongo_db.tags.find_one({"_id": "c"})["value"] == 1
        finally:
            process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 0
        assert "turned on changeStreamPreAndPostImages" in process.stderr.read()
