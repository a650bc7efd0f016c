"""Every example in the manual of release 0.1.0 runs unchanged, but for the names of its hosts."""

import json
import re
import shlex
import shutil
import subprocess
import sys
import tarfile
from ast import literal_eval
from pathlib import Path

import bson
import pytest
from distributed import LocalCluster

import aggpipe
from tests.olap.serving import Client, NatsServer, Service, is_installed
from tests.support.examples import assert_commands_print_what_is_shown, blocks, printed_by

HERE = Path(__file__).parent
_, *SECTIONS = re.split(r"^## (.*)$", (HERE / "examples-0.1.0.md").read_text(), flags=re.MULTILINE)
PAGES = dict(zip(SECTIONS[::2], SECTIONS[1::2]))


def pages_with(language):
    return pytest.mark.parametrize("page", [p for p in PAGES if blocks(PAGES[p], language)])


@pytest.fixture(autouse=True)
def among_examples(tmp_path, monkeypatch):
    with tarfile.open(HERE / "examples-0.1.0.tar.gz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pages_with("python")
def test_python_examples(page, request):
    """In a process of their own, since one of them declares an operator."""
    uri = request.getfixturevalue("mongo_uri") if "MONGO_URI" in PAGES[page] else None
    python("-c", "\n".join([f"MONGO_URI = {uri!r}", *blocks(PAGES[page], "python")]))


@pages_with("console")
def test_commands_print_what_was_shown(page):
    assert_commands_print_what_is_shown(PAGES[page])


@pytest.mark.parametrize(("script", "ways"), [("odd_even", 2), ("top_ten", 2), ("word_count", 3)])
def test_scripts_give_one_answer_in_several_ways(script, ways):
    answers = list(map(literal_eval, python(f"{script}.py").splitlines()))
    assert answers[0] and answers[:ways] == answers[:1] * ways


def test_the_pytest_examples():
    test, conftest = blocks(PAGES["testing.md"], "py")
    imports = "import os, pytest, aggpipe\nfrom pymongo.errors import DuplicateKeyError\n"
    Path("conftest.py").write_text(imports + conftest)
    Path("test_app.py").write_text(imports + test)
    assert "1 passed" in python("-m", "pytest", "-q")


def test_the_commands_for_a_cluster():
    Path("dump").mkdir()
    sales = aggpipe.aggregate("sales.jsonl", [])
    Path("dump/sales.bson").write_bytes(b"".join(map(bson.encode, sales)))
    shutil.copy("sales_report.json", "report.js")
    expected = printed_by("aggpipe run sales.jsonl report.js")
    local, remote = blocks(PAGES["dask.md"], "sh")[0].splitlines()
    settings = {"host": "127.0.0.1", "protocol": "tcp", "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, processes=False, **settings) as cluster:
        remote = remote.replace("tcp://dask.internal:8786", cluster.scheduler_address)
        assert printed_by(local) == printed_by(remote) == expected
    assert len(expected) == 5


def test_the_crontab(mongo_uri, mongo_db):
    mongo_db.posts.insert_many(aggpipe.aggregate("posts.jsonl", []))
    command = blocks(PAGES["views.md"], "sh")[0].partition("/usr/local/bin/")[2]
    uri = mongo_uri.replace("/?", f"/{mongo_db.name}?")
    printed_by(command.replace("mongodb://localhost/blog", uri).replace("/etc/aggpipe/", ""))
    assert mongo_db.tag_counts.find_one("rain")["value"] == 123


@pytest.mark.skipif(not is_installed(), reason="needs nats-server, which is not installed")
def test_the_service(mongo_uri, mongo_db):
    _, start, request = map(shlex.split, blocks(PAGES["cubes.md"], "sh")[0].splitlines())
    mongo_db.users.insert_one({"country": "NO"})
    model = {"source": "users", "dimensions": [{"path": "country", "id": "country"}]}
    with aggpipe.olap.OLAP(mongo_db) as olap:
        olap.create_cube("visits", model | {"measures": []})
    names = [setting.partition("=")[0] for setting in start[:-2]]
    with (
        NatsServer() as nats,
        Service(**dict(zip(names, [mongo_uri, mongo_db.name, nats.url]))) as service,
    ):
        service.wait_for()
        with Client(nats.url) as client:
            reply = client.ask(request[2].removeprefix("olap."), json.loads(request[3]))
    assert reply == {"status": 0, "data": [{"_count": 1, "d": {"country": "NO"}}]}
