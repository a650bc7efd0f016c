"""Backups as SOURCE, and as other collections."""

import gzip

import bson
import pytest

from tests.cli.test_run import COUNT, lookup
from tests.sources.files.dumps.support import ARCHIVE, FILES, tarred, zipped
from tests.sources.files.support import saved

PASTED = "db.big_sales.aggregate([{$count: 'n'}])"
OSLO = [{"goal": [{"_id": "Oslo", "n": 1}]}]
JOIN = lookup("my stores").replace('{"$limit": 1}', '{"$match": {"_id": 2}}')


@pytest.mark.parametrize("data", [gzip.compress(ARCHIVE), tarred(FILES), zipped(FILES)], ids=len)
def test_a_backup_in_a_file_or_a_pipe(cli, folder, data):
    saved(folder, "backup-1", data)
    for source in "backup-1", "backup-*", "-":
        assert cli("run", source, PASTED, stdin=data).documents == [{"n": 3}]
        assert cli("run", source, "--from", "sales", JOIN, stdin=data).documents == OSLO
        failure = cli("run", source, COUNT, stdin=data).failure
        assert "choose one of its collections with --from NAME" in failure and "'sales'" in failure
    for other in "backup-1", "my stores=backup-1":
        sale = b'{"_id": 2, "store": "Oslo"}'
        assert cli("run", "-", JOIN, "-c", other, stdin=sale).documents == OSLO
    job = "--map", "emit(1, this.qty)", "--reduce", "function (k, all) { return Array.sum(all) }"
    assert cli("map-reduce", "backup-1", "--from", "sales", *job).documents[0]["value"] == 15


def test_choosing_a_database(cli, folder):
    for name in "shop", "blog":
        saved(folder, f"dump/{name}/sales.bson", bson.encode({"in": name}))
    assert "choose one with --database NAME" in cli("run", "dump", "--from", "sales", "[]").failure
    assert cli("run", "dump", "--from", "blog.sales", "[]").documents == [{"in": "blog"}]
    assert cli("run", "dump", "-d", "shop", "db.sales.aggregate()").documents == [{"in": "shop"}]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("sales.jsonl", "--from", "sales", "[]"), "within one folder or backup"),
        (("shop.archive", "-c", "sales", "[]"), "use --from"),
        (("shop.archive", "--from", "sales", PASTED), "but SOURCE is 'sales'"),
        (
            ("shop.archive", "--from", "sales", "[]", "-f", "bson", "-o", "shop.archive"),
            "elsewhere",
        ),
        (("shop.archive", PASTED, "-f", "bson", "-o", "shop.archive"), "elsewhere"),
    ],
)
def test_mistakes(cli, folder, arguments, message):
    path = saved(folder, "shop.archive", ARCHIVE)
    assert message in cli("run", *arguments).failure
    assert path.read_bytes() == ARCHIVE
