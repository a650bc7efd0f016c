"""Passwords need not stand among the arguments, and data's escape codes reach no terminal."""

import json
import os
import subprocess
import sys

import pytest

import aggpipe
from tests.cli.test_mistakes import JOB
from tests.cli.test_process import DEADLINE, Terminal
from tests.cli.test_run import COUNT, collection_uri

COMMAND = [sys.executable, "-m", "aggpipe.cli"]
RED = "\x1b[31mred\x9b2J\r"


@pytest.fixture
def uri(mongo_uri, mongo_db):
    mongo_db.sales.insert_one({})
    mongo_db.command("createUser", "ann", pwd="hunter@2", roles=["dbOwner"])
    yield lambda user, name="sales": collection_uri(mongo_uri, mongo_db, name, f"{user}@")
    mongo_db.command("dropUser", "ann")


def test_a_password_from_the_environment_reaches_every_command(cli, folder, uri, monkeypatch):
    (folder / "view.json").write_text(json.dumps({"pipeline": COUNT, "into": "n"}))
    commands = [
        ("run", uri("ann"), COUNT),
        ("run", "sales.jsonl", '[{"$unionWith": "s"}]', "-c", "s=" + uri("ann")),
        ("explain", uri("ann"), COUNT),
        ("map-reduce", "sales.jsonl", *JOB, "--out", uri("ann", "totals")),
        ("refresh", uri("ann"), "view.json"),
    ]
    assert "set AGGPIPE_PASSWORD" in cli(*commands[0]).failure
    monkeypatch.setenv("AGGPIPE_PASSWORD", "hunter3")
    assert "Authentication failed" in cli(*commands[0]).failure
    monkeypatch.setenv("AGGPIPE_PASSWORD", "hunter@2")
    assert [cli(*arguments).status for arguments in commands] == [0] * 5


def test_a_whole_uri_from_the_environment(cli, uri, monkeypatch):
    assert "'SALES' holds no" in cli("run", "env:SALES", COUNT).failure
    monkeypatch.setenv("SALES", uri("ann:hunter%402"))
    assert cli("run", "env:SALES", COUNT).documents == [{"n": 1}]
    for spoilt in "hunter@2", "hunter/2", "hunter%zz", "hunter3":
        monkeypatch.setenv("SALES", uri(f"ann:{spoilt}"))
        assert "hunter" not in cli("run", "env:SALES", COUNT).failure


def test_a_terminal_is_asked_for_the_password(uri):
    terminal = Terminal()
    streams = {"stdin": terminal.device, "stderr": terminal.device, "stdout": subprocess.PIPE}
    arguments = [*COMMAND, "run", uri("ann"), COUNT]
    with subprocess.Popen(arguments, start_new_session=True, **streams) as process:
        terminal.wait_for(b"Password for ann")
        os.write(terminal.screen, b"hunter@2\n")
        assert process.communicate(timeout=DEADLINE)[0] == b'{"n":1}\n'
    assert b"hunter" not in terminal.shown + os.read(terminal.screen, 4096)
    os.close(terminal.screen)
    os.close(terminal.device)


def test_a_traceback_does_not_show_the_password_in_a_definition(cli, folder, monkeypatch):
    monkeypatch.setattr(sys, "path", sys.path.copy())
    (folder / "view.py").write_text("source = 'mongodb://ann:hunter2@127.0.0.1/a.b' + 1")
    status, _, error = cli("refresh", "view.py")
    assert status == 1 and "TypeError" in error and "hunter" not in error


@pytest.mark.parametrize(
    ("statement", "status", "options"),
    [
        ("raise ValueError(text)", 1, []),
        ("sys.exit(text)", 1, []),
        ("warnings.warn(text); logging.error(text); print(text, file=sys.stderr)", 0, []),
        ("warnings.warn(text); raise ValueError(text)", 1, ["--workers", "1"]),
    ],
)
def test_a_python_job_does_not_send_data_to_the_terminal_raw(folder, statement, status, options):
    (folder / "red.jsonl").write_text(json.dumps({"a": RED}))
    (folder / "job.py").write_text(
        "import logging, sys, warnings\n"
        f"def map(document): text = document['a']; {statement}\n"
        "def reduce(key, values): return 1\n"
    )
    job = ["map-reduce", "red.jsonl", "--map", "job.py", "--reduce", "job.py", *options]
    done = subprocess.run([*COMMAND, *job], capture_output=True)
    assert done.returncode == status and rb"\u001b[31mred" in done.stderr
    assert not set(done.stderr.decode()) & set("\x1b\x9b\r")


def test_an_error_of_the_library_is_safe_in_a_traceback():
    throw = {"body": "function (text) { throw Error(text) }", "args": ["$a"], "lang": "js"}
    with pytest.raises(aggpipe.AggregationError) as caught:
        aggpipe.aggregate([{"a": RED}], [{"$set": {"a": {"$function": throw}}}]).to_list()
    assert str(caught.value).endswith(r"\u001b[31mred\u009b2J\u000d")
