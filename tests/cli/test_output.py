"""Results in a pipe, a file or a table."""

import gzip
import os
import stat
import sys
from datetime import datetime

import bson
import pytest
from bson import json_util
from bson.datetime_ms import DatetimeMS

from aggpipe.values.encoding import DECODING, to_bson

EVERY_TYPE = {
    "numbers": [1, bson.Int64(1), 2**40, 1.0, -0.0, float("inf"), bson.Decimal128("1.50")],
    "dates": [datetime(2024, 2, 29, 1, 2, 3, 4000), datetime(1900, 1, 1), DatetimeMS(2**60)],
    "_id": bson.ObjectId(b"twelve bytes"),
    "text": "é😀\x1b\x9b\u2028\n",
    "bytes": [b"ab", bson.Binary(bytes(16), 4), bson.Binary(b"ab", 128)],
    "code": [bson.Regex("a", "im"), bson.Code("f"), bson.Code("f", {"x": bson.Int64(1)})],
    "others": [None, True, bson.MinKey(), bson.Timestamp(1, 2), bson.DBRef("c", bson.Int64(1))],
}
FAILS_LATE = '[{"$set": {"a": {"$divide": [1, {"$subtract": ["$a", 2]}]}}}]'


@pytest.mark.parametrize("name", ["o.jsonl", "o.json", "o.bson", "o.jsonl.gz", "o.bson.gz"])
@pytest.mark.parametrize("count", [0, 2])
def test_a_saved_file_keeps_types_and_order(cli, folder, name, count):
    data = to_bson(EVERY_TYPE) * count
    assert cli("run", "-", "[]", "-o", name, stdin=data).text == ""
    assert cli("run", name, "[]", "-f", "bson").data == data
    saved = (folder / name).read_bytes()
    saved = gzip.decompress(saved) if name.endswith(".gz") else saved
    options = json_util.DEFAULT_JSON_OPTIONS.with_options(
        datetime_conversion=DECODING.datetime_conversion
    )
    if ".bson" not in name:
        text = saved if name == "o.json" else b"[%s]" % b",".join(saved.splitlines())
        saved = b"".join(map(to_bson, json_util.loads(text, json_options=options)))
    assert saved == data


def test_a_failure_leaves_the_old_file(cli, folder):
    (folder / "out").mkdir()
    (old := folder / "out/o.jsonl").write_text("old")
    assert "zero" in cli("run", "-", FAILS_LATE, "-o", str(old), stdin=b'{"a":1}{"a":2}').failure
    assert (os.listdir("out"), old.read_text()) == (["o.jsonl"], "old")


def test_a_file_can_replace_its_source_and_keeps_its_mode_and_links(cli, folder):
    (source := folder / "sales.jsonl").chmod(0o600)
    os.symlink("sales.jsonl", "link.jsonl")
    assert cli("run", "sales.jsonl", '[{"$count": "n"}]', "-o", "link.jsonl").text == ""
    assert source.read_text() == '{"n":300}\n'
    assert stat.S_IMODE(source.stat().st_mode) == 0o600 and os.path.islink("link.jsonl")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-o", "o.xlsx"], "does not end with a format (jsonl, json, bson, csv, tsv"),
        (["-o", "o.bson", "--plain"], "has no plain form"),
        (["-o", "none/o.json"], "cannot write none/o.json: No such file"),
        pytest.param(
            ["-o", "/dev/full", "-f", "json"],
            "cannot write /dev/full: No space left",
            marks=pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full"),
        ),
    ],
)
def test_what_cannot_be_written(cli, options, message):
    assert message in cli("run", "sales.jsonl", "[]", *options).failure


def test_a_table(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    data = b'{"a": 1, "b": {"c": ["x", null]}} {"a": 22.5, "d": {"$date": 0}}'
    heading, _, *rows = cli("run", "-", "[]", "-f", "table", stdin=data).text.splitlines()
    assert [line.rstrip() for line in (heading, *rows)] == [
        "   a   b.c           d",
        '   1   ["x", null]',
        "22.5                 1970-01-01 00:00:00",
        "2 documents.",
    ]


def test_documents_too_wide_for_a_table_have_a_line_for_each_field(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "40")
    lines = [{"sku": "x" * 15, "note": "y" * 15}, {"sku": "z"}, *[{}] * 10]
    data = json_util.dumps([{"a": 1, "who": {"id": 2}, "lines": lines}] * 21).encode()
    shown = [
        line.rstrip() for line in cli("run", "-", "[]", "-f", "table", stdin=data).text.split("\n")
    ]
    assert shown[:8] == [
        "1 " + "─" * 38,
        "a         1",
        "who       {id: 2}",
        "lines",
        "  0",
        "    sku   " + "x" * 15,
        "    note  " + "y" * 15,
        '  1       {sku: "z"}',
    ]
    assert shown[16:18] == ["  …       2 more", "2 " + "─" * 38]
    assert "The first 20 documents, with long values cut short. Use" in " ".join(shown)


def test_a_table_says_that_there_are_more_rows(cli):
    text = cli(
        "run", "sales.jsonl", '[{"$project": {"qty": 1}}]', "-f", "table", "--rows", "2"
    ).text
    assert "The first 2 documents. Use --format jsonl or --output" in text


def test_a_table_shows_every_type(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "1000")
    text = cli("run", "-", "[]", "-f", "table", stdin=to_bson(EVERY_TYPE)).text
    assert "1.50" in text and "00000000-0000-0000-0000-000000000000" in text


def test_control_characters_and_markup_stay_text(cli, monkeypatch):
    monkeypatch.setenv("COLUMNS", "300")
    text = "[red]a[/red]:smile:\x1b]0;b\x07\x9b\u202e"
    shown = r"[red]a[/red]:smile:\u001b]0;b\u0007\u009b\u202e"
    data, match = bson.encode({text: text, "a": [text]}), json_util.dumps([{"$match": {text: 1}}])
    assert cli("run", "-", "[]", "-f", "table", stdin=data).text.count(shown) == 3
    assert cli("run", "-", "[]", stdin=data).text.count(shown) == 3
    assert shown in cli("explain", "-", match).text
    with open(text.replace("/", "") + ".json", "w") as damaged:
        damaged.write("{")
    assert shown.replace("/", "") in cli("run", damaged.name, "[]").failure


def test_plain_json_and_csv(cli, folder):
    data = b'{"n": {"$numberLong": "5"}, "at": {"d": {"$date": 0}}}'
    when = "1970-01-01T00:00:00.000Z"
    assert cli("run", "-", "[]", "--plain", stdin=data).text == f'{{"n":5,"at":{{"d":"{when}"}}}}\n'
    assert cli("run", "-", "[]", "-f", "tsv", stdin=data).text == f"n\tat.d\n5\t{when}\n"
    assert cli("run", "-", "[]", "-o", "o.csv", stdin=data).text == ""
    assert (folder / "o.csv").read_text() == f"n,at.d\n5,{when}\n"


def test_csv_on_a_terminal_shows_its_control_characters(cli, monkeypatch):
    monkeypatch.setattr(sys.stdout.buffer, "isatty", lambda: True)
    assert cli("run", "-", "[]", "-f", "csv", stdin=b'{"a": "\\u001b"}').text == "a\n\\u001b\n"
