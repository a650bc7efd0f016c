"""`aggpipe schema`, and what a terminal is told of an empty result."""

import os
import pty
import subprocess
import sys

MISSPELT = '[{"$match": {"stor": "Paris"}}]'
CAUSE = "Likely cause: no document has `stor`; did you mean `store`?"


def test_the_schema_of_a_folder_as_rows_and_as_tables(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    os.remove("sales_report.json")
    counts = {row["collection"]: row["documents"] for row in cli("schema", ".").documents}
    assert counts == {"sales": 300, "sales_targets": 5}
    assert (
        "sales: the first 9 documents\n" in cli("schema", ".", "--limit", "9", "-f", "table").text
    )
    assert "one of the files" in cli("schema", "sales.jsonl", "-o", "sales.jsonl").failure


def test_a_file_that_cannot_be_read_does_not_hide_the_others(cli, folder):
    (folder / "a.jsonl").write_text('{"cut": ')
    outcome = cli("schema", ".", "-f", "table")
    assert "a.jsonl" in outcome.failure and b"sales_targets: 5 documents" in outcome.data


def test_shares_of_types_and_names_that_stay_text(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "100")
    data = b'{"v": 1}' * 199 + b'{"v": [1, "a"], "[red]\\u001b": 1}'
    lines = [
        " ".join(line.split())
        for line in cli("schema", "-", "-f", "table", stdin=data).text.splitlines()
    ]
    assert lines[3:5] == [
        "v 100% int >99%, array of (int 50%, string 50%) <1%",
        r"[red]\u001b <1% int",
    ]


def test_the_schema_of_a_server(cli, mongo_uri, mongo_db):
    mongo_db.sales.insert_one({"_id": 1})
    server, _, options = mongo_uri.partition("/?")
    uri = f"{server.rstrip('/')}/{mongo_db.name}{{}}?{options}"
    row = {"path": "_id", "types": {"int": 1}, "present": 1, "documents": 1}
    assert cli("schema", uri.format("")).documents == [{"collection": "sales"} | row]
    assert cli("schema", uri.format(".sales")).documents == [row]
    assert "did you mean sales" in cli("schema", uri.format(".sale")).failure


def test_a_pipe_is_not_told_why_it_is_empty(cli):
    assert cli("run", "sales.jsonl", MISSPELT).text == ""
    assert CAUSE in cli("explain", "--analyze", "sales.jsonl", MISSPELT).text


def test_a_terminal_is_told_even_of_a_long_pipe_and_beside_a_file(folder):
    data = (folder / "sales.jsonl").read_bytes() * 30
    for options in [], ["-o", "out.csv"]:
        screen, terminal = pty.openpty()
        command = [sys.executable, "-m", "aggpipe.cli", "run", "-", MISSPELT, *options]
        subprocess.run(command, input=data, stdout=terminal, stderr=terminal, check=True)
        shown = os.read(screen, 1 << 16).decode()
        os.close(screen), os.close(terminal)
        assert CAUSE in shown and "That goes by the first" in shown
