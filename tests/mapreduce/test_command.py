"""`aggpipe map-reduce`."""

import json
import sys
from urllib.parse import urlsplit

import pytest

from aggpipe.cli import main

BY_GROUP = "function () { emit(this.g, this.n) }"
SUM = "function (key, values) { return Array.sum(values) }"
JOB = ["birds.jsonl", "--map", BY_GROUP, "--reduce", SUM]
PYTHON = """
def map(bird):
    yield bird["g"], bird["n"]

def total(key, values):
    return sum(values)
"""


@pytest.fixture
def command(tmp_path, monkeypatch, capsys):
    """Runs it in a folder with some birds, and gives its status, results and standard error."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", sys.path.copy())
    birds = [json.dumps({"g": "ab"[n % 2], "n": n}) for n in range(1, 6)]
    (tmp_path / "birds.jsonl").write_text("\n".join(birds))
    (tmp_path / "job.py").write_text(PYTHON)
    (tmp_path / "map.js").write_bytes(f"\ufeff// by group\r\n{BY_GROUP}\r\n".encode())

    def run(*arguments):
        with pytest.raises(SystemExit) as ended:
            main(["map-reduce", *arguments])
        out, err = capsys.readouterr()
        results = {row["_id"]: row["value"] for row in map(json.loads, out.splitlines())}
        return ended.value.code, results, err

    return run


@pytest.mark.parametrize("map", [BY_GROUP, "map.js", "job.py"])
def test_functions_as_text_and_in_files(command, map):
    found = command("birds.jsonl", "--map", map, "--reduce", "job.py:total", "--counts")
    assert found == (0, {"a": 6, "b": 9}, "input 5, emit 5, reduce 2, output 2\n")


def test_the_options_of_a_job(command):
    choice = ["--query", "{g: 'b'}", "--sort", "{n: -1}", "--limit", "2"]
    finalize = ["--finalize", "function (key, n) { return n + unit }", "--scope", "{unit: 'kg'}"]
    assert command(*JOB, *choice, *finalize) == (0, {"b": "8kg"}, "")


def test_workers_run_both_languages(command):
    job = ["birds.jsonl", "--map", "job.py", "--reduce", SUM, "--counts", "--workers", "1"]
    status, results, err = command(*job)
    assert (status, results) == (0, {"a": 6, "b": 9})
    assert "input 5, emit 5, reduce 2, output 2" in err


def test_output_to_a_server(command, mongo_uri, mongo_db):
    uri = urlsplit(mongo_uri)._replace(path=f"/{mongo_db.name}.totals").geturl()
    assert command(*JOB, "--out", uri) == (0, {}, "")
    assert command(*JOB, "--out", uri, "--mode", "reduce") == (0, {}, "")
    again = ["--map", "emit('all', this.value)", "--reduce", SUM, "--out", "all"]
    assert command(uri, *again) == (0, {}, "")
    assert list(mongo_db.all.find()) == [{"_id": "all", "value": 30}]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--map", "absent.js"], "there is no file 'absent.js' for --map"),
        (["--reduce", "job.py"], "job.py has no function 'reduce'"),
        (["--map", "function () { this.a.b }"], "error: map: TypeError"),
        (["--mode", "merge"], "--mode goes with --out"),
        (["--out", "t", "-o", "t.json"], "--out writes to a collection"),
        (["--out", "t"], "'t'"),
    ],
)
def test_errors(command, arguments, message):
    status, results, err = command(*JOB, *arguments)
    assert status and not results
    assert message in err
