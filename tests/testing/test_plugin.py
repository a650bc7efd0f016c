"""The pytest plugin, in pytest runs of its own."""

import os
import subprocess
import sys
import uuid

SUITE = """
import pytest
from pymongo import MongoClient

@pytest.mark.parametrize("n", range({count}))
def test_starts_empty(aggpipe_uri, aggpipe_client, aggpipe_db, n):
    with MongoClient(aggpipe_uri) as own:
        for database in aggpipe_db, own["{name}"]:
            assert database.list_collection_names() == []
            database.c.insert_one({{"_id": 1}})
        assert own[aggpipe_db.name].c.count_documents({{}}) == 1
    session = aggpipe_client.start_session()
    session.start_transaction()
    aggpipe_db.c.insert_one({{"_id": 2}}, session=session)
    if n == 0:
        aggpipe_client.close()
"""


def run_pytest(folder, source, *arguments):
    (folder / "test_it.py").write_text(source)
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:hypothesispytest", *arguments]
    environment = os.environ | {"PYTEST_ADDOPTS": ""}
    done = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_it_costs_nothing_until_used(tmp_path):
    source = """
import sys
def test_it():
    assert "pytest_aggpipe" in sys.modules
    assert not {"aggpipe", "numpy", "pymongo"} & sys.modules.keys()
"""
    assert "1 passed" in run_pytest(tmp_path, source)


def test_the_first_use_is_lean_even_under_a_frozen_clock(tmp_path):
    source = """
import datetime, importlib.machinery, sys
import freezegun, pytest

pytest.register_assert_rewrite("aggpipe")  # as pytest does to an installed wheel

@pytest.fixture(scope="session")
def frozen():
    with freezegun.freeze_time("2020-01-01"):
        yield

def test_it(frozen, aggpipe_db):
    aggpipe_db.c.insert_one({"at": datetime.datetime.now()})
    assert aggpipe_db.c.count_documents({"$expr": {"$eq": ["$at", "$$NOW"]}}) == 1
    loader = sys.modules["aggpipe.store.table"].__loader__
    assert type(loader) is importlib.machinery.SourceFileLoader
    assert not {"aggpipe.mapreduce", "aggpipe.sources.files"} & sys.modules.keys()
"""
    assert "1 passed" in run_pytest(tmp_path, source)


def test_each_test_starts_empty_under_xdist(tmp_path):
    assert "8 passed" in run_pytest(tmp_path, SUITE.format(count=8, name="app"), "-n", "2")


def test_on_a_real_server_it_drops_only_what_a_test_made(tmp_path, mongo_uri, mongo_db):
    mongo_db.precious.insert_one({"_id": 1})
    name = f"app_{uuid.uuid4().hex[:12]}"
    source = SUITE.format(count=2, name=name)
    source += f"""
def test_uses_an_old_database(aggpipe_client):
    assert aggpipe_client.admin.command("hello")["setName"]
    aggpipe_client["{mongo_db.name}"].precious.insert_one({{"_id": 2}})
"""
    output = run_pytest(tmp_path, source, f"--aggpipe-uri={mongo_uri}")
    assert "3 passed" in output
    assert f"{mongo_db.name!r} was there before the test" in output
    assert name not in mongo_db.client.list_database_names()
    assert mongo_db.precious.distinct("_id") == [1, 2]
