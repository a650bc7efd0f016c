"""Arguments that would lose data, or give a result for another collection than was meant."""

import json
import os
import subprocess
import sys

import pytest

from tests.cli.test_run import COUNT, collection_uri, lookup

PASTED = "db.sales.aggregate([{$count: 'n'}])"
JOB = "--map", "emit(1, 1)", "--reduce", "function (key, values) { return Array.sum(values) }"


def test_text_that_names_another_file(cli, folder):
    assert cli("run", "sales.jsonl", PASTED).documents == [{"n": 300}]
    assert cli("run", "-", PASTED, stdin=b"{}").documents == [{"n": 1}]
    for command in "run", "explain":
        failure = cli(command, "sales_targets.json", PASTED).failure
        assert "names the collection 'sales', but SOURCE is 'sales_targets.json'" in failure

    (folder / "sales.jsonl").rename("export.jsonl")
    status, data, error = cli("run", "export.jsonl", PASTED)
    assert (status, data) == (0, b'{"n":300}\n')
    assert error.startswith("warning: the pipeline names the collection 'sales'")


@pytest.fixture
def uri(mongo_uri, mongo_db):
    for name in "sales", "totals":
        mongo_db[name].insert_one({"_id": name})
    return lambda name: collection_uri(mongo_uri, mongo_db, name)


def test_text_that_names_another_collection_on_a_server(cli, folder, uri):
    assert cli("run", uri("sales"), PASTED).documents == [{"n": 1}]
    assert "but SOURCE is 'totals'" in cli("run", uri("totals"), PASTED).failure
    for definition in {"source": "sales", "pipeline": COUNT}, {"pipeline": PASTED}:
        (folder / "view.json").write_text(json.dumps(definition | {"into": "n"}))
        assert "but SOURCE is 'totals'" in cli("refresh", uri("totals"), "view.json").failure
        assert cli("refresh", uri("sales").replace(".sales", ""), "view.json").status == 0


def test_a_collection_that_the_server_lacks(cli, uri, mongo_db):
    for arguments in [
        ("run", uri("salse"), '[{"$out": "totals"}]'),
        ("explain", uri("salse"), "[]"),
        ("map-reduce", uri("salse"), *JOB, "--out", "totals"),
        ("run", "sales.jsonl", lookup("goals"), "-c", "goals=" + uri("salse")),
    ]:
        failure = cli(*arguments).failure
        assert "no collection 'salse'" in failure and "did you mean sales?" in failure
    assert list(mongo_db.totals.find()) == [{"_id": "totals"}]

    status, data, error = cli("run", uri("sales"), lookup("goals"))
    assert (status, data) == (0, b'{"goal":[]}\n')
    assert error.startswith("warning: there is no collection 'goals'")


def test_an_empty_collection_and_a_new_target_are_no_mistakes(cli, uri, mongo_db):
    mongo_db.create_collection("empty")
    assert cli("run", uri("empty"), "[]").documents == []
    assert cli("run", "sales.jsonl", '[{"$out": "new"}]', "-c", "new=" + uri("new")).text == ""
    assert mongo_db.new.count_documents({}) == 300


def test_each_refresh_of_a_source_that_the_server_lacks_says_so(cli, folder, uri, caplog):
    (folder / "view.json").write_text(json.dumps({"pipeline": COUNT, "into": "n"}))
    for _ in range(2):
        cli("refresh", uri("salse"), "view.json")
    assert caplog.text.count("does not exist") == 2


@pytest.mark.parametrize(
    "arguments",
    [
        ("run", "*.jsonl", "[]", "-o", "all.jsonl"),
        ("run", "*.jsonl", "[]", "-o", "sales.jsonl"),
        ("run", "**/*.jsonl", "[]", "-o", "all.jsonl"),
        ("run", "**/*.jsonl", "[]", "-o", "link/../logs/all.jsonl"),
        ("run", "logs/**", "[]", "-o", "link/all.bson"),
        ("run", "logs/a.jsonl", "sales.jsonl", "[]", "-o", "link/a.jsonl"),
        ("run", "sales.jsonl", lookup("sales_targets"), "-o", "sales_targets.json"),
        ("run", "sales.jsonl", lookup("goals"), "-c", "goals=logs/a.jsonl", "-o", "logs/a.jsonl"),
        ("run", "sales.jsonl", lookup("goals"), "-c", "goals=logs/*", "-o", "logs/b.json"),
        ("run", "sales.jsonl", "sales_report.json", "-o", "sales_report.json"),
        ("map-reduce", "*.jsonl", *JOB, "-o", "all.jsonl"),
    ],
)
def test_an_output_that_is_also_an_input(cli, folder, arguments):
    def contents():
        return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}

    os.mkdir("logs")
    os.symlink("logs", "link")
    (folder / "logs/a.jsonl").write_text("{}")
    before = contents()
    assert "elsewhere" in cli(*arguments).failure
    assert contents() == before


@pytest.mark.parametrize("name", ["sales.jsonl", "all.jsonl"])
def test_an_output_in_the_home_folder_that_is_also_an_input(cli, folder, monkeypatch, name):
    monkeypatch.setenv("HOME", str(folder))  # a shell leaves the ~ of --output=~/name as it is
    before = (folder / "sales.jsonl").read_bytes()
    assert "elsewhere" in cli("run", "*.jsonl", COUNT, f"--output=~/{name}").failure
    assert (folder / "sales.jsonl").read_bytes() == before


@pytest.mark.parametrize("name", ["all.json", ".all.jsonl", "out/all.jsonl", "sales_targets.json"])
def test_an_output_beside_the_inputs(cli, name):
    os.mkdir("out")
    for _ in range(2):
        assert cli("run", "*.jsonl", COUNT, "-c", ".", "-o", name).text == ""
    assert cli("run", name, "[]").documents == [{"n": 300}]


def test_standard_output_that_is_an_input(folder):
    before = (folder / "sales.jsonl").read_bytes()
    with open("sales.jsonl", "ab") as output:
        command = [sys.executable, "-m", "aggpipe.cli", "run", "sales.jsonl", '[{"$limit": 1}]']
        done = subprocess.run(command, stdout=output, stderr=subprocess.PIPE, text=True)
    assert "standard output is one of the files" in done.stderr
    assert (folder / "sales.jsonl").read_bytes() == before
