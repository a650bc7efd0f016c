"""One dump in every container: its names, views, time series and joins, and any cut."""

import gzip
import io
import json
import pickle
import tarfile
import tracemalloc
from datetime import datetime

import bson
import pytest

import aggpipe
from aggpipe import AggregationError
from aggpipe.engine import source_for
from aggpipe.formats.mongodump import checksum
from tests.sources.files.dumps.support import (
    ARCHIVE,
    COMPRESSORS,
    FILES,
    NAMES,
    SALES,
    tarred,
    zipped,
)
from tests.sources.files.support import Trickle, exactly, read, saved

COUNT = [{"$count": "n"}]
GZIPPED = {name + ".gz": gzip.compress(data) for name, data in FILES.items()}
FLAT = {name.rpartition("/")[2]: data for name, data in FILES.items()}
CONTAINERS = {
    "shop.archive": ARCHIVE,
    "backup": ARCHIVE,
    "misnamed.bson": gzip.compress(ARCHIVE),
    **{f"shop.archive{suffix}": pack(ARCHIVE) for suffix, pack in COMPRESSORS.items()},
    **{f"dump.tar{suffix}": pack(tarred(FILES)) for suffix, pack in COMPRESSORS.items()},
    "dump.tar": tarred({f"./{name}": data for name, data in FILES.items()}),
    "dump.tgz": gzip.compress(tarred(GZIPPED)),
    "dump.zip": zipped(FILES),
    "shop.zip": zipped(FLAT),
    "windows.zip": zipped({name.replace("/", "\\"): data for name, data in GZIPPED.items()}),
    "mac.zip": zipped(FILES | {"__MACOSX/shop/._sales.bson": b"?", "manifest.json": b"{}"}),
    "nested.zip": zipped({"backups/shop.archive.gz": gzip.compress(ARCHIVE)}),
}


def check_shop(dump):
    assert dump.list_collection_names() == NAMES
    assert exactly(dump["sales"]) == exactly(SALES)
    assert [list(dump[name]) for name in ("a+b/c%", "empty", "Ж" * 45)] == [
        [{"_id": 1}],
        [],
        [{"_id": "long"}],
    ]
    assert list(dump["big_sales"]) == [sale for sale in SALES if sale["qty"] > 2]
    assert read(dump.names, [{"$match": {"n": "ANN"}}, *COUNT]) == [{"n": 1}]  # by its collation
    first = next(iter(dump["weather"]))
    assert (first["t"], first["m"], first["c"]) == (datetime(2024, 1, 1), "s1", 20.5)
    join = {"from": "my stores", "localField": "store", "foreignField": "_id", "as": "in"}
    pipeline = [{"$lookup": join}, {"$unionWith": "big_sales"}, {"$sortByCount": "$in.n"}]
    found = {repr(row["_id"]): row["count"] for row in dump.sales.aggregate(pipeline)}
    assert found == {"[]": 3, "[1]": 2, "None": 3}


@pytest.mark.parametrize("name", CONTAINERS)
def test_a_dump_in_a_file(tmp_path, name):
    check_shop(aggpipe.open_dump(saved(tmp_path, name, CONTAINERS[name])))


@pytest.mark.parametrize("name", ["shop.archive.zst", "dump.tar", "dump.tar.xz", "dump.zip"])
def test_a_dump_in_an_open_file_or_a_pipe(name):
    check_shop(aggpipe.open_dump(io.BytesIO(CONTAINERS[name])))
    check_shop(aggpipe.open_dump(Trickle(CONTAINERS[name], [1, 700, 3])))


@pytest.mark.parametrize("files", [FILES, GZIPPED], ids=["plain", "gzipped"])
@pytest.mark.parametrize("folder", ["", "dump", "dump/shop"])
def test_a_dump_in_a_folder(tmp_path, files, folder):
    for name, data in files.items():
        saved(tmp_path, name, data)
    check_shop(dump := aggpipe.open_dump(tmp_path / folder))
    assert dump.name == "shop"


@pytest.mark.parametrize("name", ["shop.archive.gz", "dump.tar.gz", "dump.zip"])
def test_a_backup_serves_wherever_a_database_does(tmp_path, name):
    path = saved(tmp_path, name, CONTAINERS[name])
    for database in path, aggpipe.open_dump(path):
        assert aggpipe.aggregate(database, "db.sales.aggregate([])").to_list() == SALES
        assert read([], [{"$unionWith": "sales"}], collections=database) == SALES
        with pytest.raises(AggregationError, match=r"is a whole database.*open_dump.*'sales'"):
            read(database)
    source = source_for(aggpipe.open_dump(path)["sales"])
    assert [read(split) for split in pickle.loads(pickle.dumps([*source.splits(3)]))] == [SALES]


def test_a_dump_is_only_read(tmp_path):
    dump = aggpipe.open_dump(io.BytesIO(ARCHIVE))
    with pytest.raises(AggregationError, match="files are only read"):
        dump.sales.aggregate([{"$out": "copy"}])
    with pytest.raises(AggregationError, match=r"no collection 'salse'.*did you mean sales"):
        dump["salse"]
    assert not hasattr(dump, "insert_one")


ROOT = {
    "oplog.bson": b"",
    "prelude.json": b"{}",
    "admin/system.version.bson": bson.encode({"_id": "version"}),
    "shop/sales.bson": bson.encode({"in": "shop"}),
    "shop/%24admin.system.users.bson": b"",
}


@pytest.mark.parametrize("pack", [None, zipped, tarred])
def test_a_root_with_several_databases(tmp_path, pack):
    def root(files):
        if pack:
            return saved(tmp_path, "root", pack(files))
        return [saved(tmp_path, name, data) for name, data in files.items()] and tmp_path

    dump = aggpipe.open_dump(root(ROOT))
    assert {name: list(dump[name]) for name in dump} == {"sales": [{"in": "shop"}]}
    path = root(ROOT | {"blog/sales.bson": bson.encode({"in": "blog"})})
    with pytest.raises(AggregationError, match="several databases: 'blog', 'shop'; choose"):
        aggpipe.open_dump(path)
    with pytest.raises(AggregationError, match=r"no database 'shp'.*did you mean shop"):
        aggpipe.open_dump(path, "shp")
    for name in "shop", "blog":
        assert list(aggpipe.open_dump(path, database=name).sales) == [{"in": name}]
    assert aggpipe.open_dump(path, "admin").list_collection_names() == ["system.version"]


def test_databases_of_one_name_go_by_their_paths():
    days = zipped({f"{day}/shop/sales.bson": bson.encode({"d": day}) for day in ("mon", "tue")})
    assert list(aggpipe.open_dump(io.BytesIO(days), "tue/shop").sales) == [{"d": "tue"}]


def test_a_container_of_one_collection_is_that_collection(tmp_path):
    for n in range(2):
        saved(tmp_path, f"day{n}.zip", zipped({"export.jsonl": json.dumps({"n": n})}))
    assert read(tmp_path / "day1.zip") == [{"n": 1}]
    assert read(tmp_path / "*.zip") == [{"n": 0}, {"n": 1}]
    saved(tmp_path, "day2.zip", zipped(FILES))
    with pytest.raises(AggregationError, match=r"day2\.zip is a whole database; read it by itself"):
        read(tmp_path / "*.zip")


def test_a_hard_link_in_a_tar_file():
    with tarfile.open(fileobj=(out := io.BytesIO(tarred(FLAT))), mode="a") as packed:
        link = tarfile.TarInfo("copy.bson")
        link.type, link.linkname = tarfile.LNKTYPE, "sales.bson"
        packed.addfile(link)
    assert list(aggpipe.open_dump(io.BytesIO(out.getvalue())).copy) == SALES


@pytest.mark.parametrize(
    ("name", "step"),
    [("shop.archive", 7), ("dump.tar", 512), ("dump.tar", 397), ("dump.zip", 97)]
    + [(f"{stem}{suffix}", 61) for stem in ("shop.archive", "dump.tar") for suffix in COMPRESSORS],
)
def test_any_cut_is_an_error(tmp_path, name, step):
    data = CONTAINERS[name]
    whole = len(data.rstrip(b"\0")) + 512 if name == "dump.tar" else len(data)  # before padding
    # Every block of an archive ends with four such bytes, and a cut there leaves only whole ones.
    ends = [n for n in range(len(data)) if data[n - 4 : n] == b"\xff" * 4]
    for cut in {*range(0, whole, step), *ends, whole - 1}:
        with pytest.raises(AggregationError, match=rf"{name}.*(truncated|damaged)"):
            list(aggpipe.open_dump(saved(tmp_path, name, data[:cut]))["sales"])


def test_a_changed_byte_fails_the_checksum_of_an_archive():
    dump = aggpipe.open_dump(io.BytesIO(ARCHIVE.replace("São".encode(), "Sào".encode(), 1)))
    with pytest.raises(AggregationError, match=r"offset \d+: damaged: 'sales' fails its checksum"):
        read(dump.sales, COUNT)


def test_a_changed_byte_fails_the_checksum_of_a_zip_file():
    data = zipped(FLAT, method=0).replace("São".encode(), "Sào".encode(), 1)
    with pytest.raises(AggregationError, match=r"sales\.bson, offset \d+: .*damaged.*CRC"):
        read(aggpipe.open_dump(io.BytesIO(data)).sales, COUNT)


@pytest.mark.parametrize("suffix", COMPRESSORS)
def test_compressed_files(tmp_path, suffix):
    member = COMPRESSORS[suffix](b'{"a": 1}\n')
    for name in f"f.jsonl{suffix}", "unnamed":
        assert read(saved(tmp_path, name, member * 2 + bytes(8))) == [{"a": 1}] * 2
    assert read([], [{"$unionWith": "f"}], collections=tmp_path) == [{"a": 1}] * 2
    for damaged in b"", member[:-1], member + b"?" + member[1:], member + member[:5]:
        with pytest.raises(AggregationError, match="truncated or damaged"):
            read(saved(tmp_path, f"f.jsonl{suffix}", damaged))


@pytest.mark.parametrize("pack", [zipped, tarred, lambda files: gzip.compress(tarred(files), 1)])
def test_a_member_streams(tmp_path, pack):
    data = bson.encode({"v": "x" * 4000}) * 2500
    path = saved(tmp_path, "dump", pack({"shop/first.bson": data, "shop/second.bson": data}))
    read(aggpipe.open_dump(path).first, COUNT)
    tracemalloc.start()
    try:
        assert read(aggpipe.open_dump(path).second, COUNT, memory_limit="20MB") == [{"n": 2500}]
        assert tracemalloc.get_traced_memory()[1] < len(data) / 5
    finally:
        tracemalloc.stop()


ENCRYPTED = bytearray(zipped({"sales.bson": b""}))
ENCRYPTED[6] = ENCRYPTED[ENCRYPTED.index(b"PK\1\2") + 8] = 1


@pytest.mark.parametrize(
    ("name", "data", "message"),
    [
        ("sales.xlsx", zipped({"xl/workbook.xml": ""}), 'a spreadsheet; save the sheet as "CSV'),
        ("sales.json", b"\xd0\xcf\x11\xe0" + bytes(9), "an Excel or Office file; save"),
        ("dump.7z", b"7z\xbc\xaf\x27\x1c", "a 7-Zip file; unpack it first"),
        ("dump.lz4", b"\x04\x22\x4d\x18", "compressed with LZ4; unpack"),
        ("dump.gz", gzip.compress(gzip.compress(ARCHIVE) * 9), "compressed twice"),
        ("sales.bson", b"<!DOCTYPE html>", "a web page or XML; check that its download"),
        ("dump.archive", b"Salted__abcdefgh", "encrypted; decrypt it first"),
        (
            "db.tar",
            tarred({"db/WiredTiger.wt": b""}),
            "a server's own data files; unpack it, start",
        ),
        ("photos.zip", zipped({"a.jpg": "", "b.jpg": ""}), r"no data files in .*'a\.jpg'"),
        ("locked.zip", bytes(ENCRYPTED), r"sales\.bson has a password; unpack"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_refusal_names_the_cause_and_the_remedy(tmp_path, name, data, message):
    with pytest.raises(AggregationError, match=message):
        read(saved(tmp_path, name, data))


def test_what_is_no_dump():
    with pytest.raises(AggregationError, match="is not a dump; give an archive"):
        aggpipe.open_dump(io.BytesIO(b"hello"))
    with pytest.raises(AggregationError, match="truncated"):
        aggpipe.open_dump(io.BytesIO(gzip.compress(ARCHIVE)[:20]))


def test_an_open_backup_is_not_read_as_one_file():
    with pytest.raises(AggregationError, match=r"is a mongodump archive; .*open_dump"):
        read(io.BytesIO(ARCHIVE))


def test_collections_whose_blocks_alternate_and_hold_an_archive_themselves():
    def block(name, *documents, **ending):
        header = {"db": "d", "collection": name, "EOF": False, "CRC": 0} | ending
        return b"".join(map(bson.encode, [header, *documents])) + b"\xff" * 4

    held = {"a": [{"file": ARCHIVE}] * 60, "b": [{"n": n} for n in range(30_000)]}
    entries = [{"db": "d", "collection": name, "metadata": ""} for name in held]
    data = ARCHIVE[:4] + b"".join(map(bson.encode, [{}, *entries])) + b"\xff" * 4
    for third in range(3):
        for name, each in held.items():
            data += block(name, *each[len(each) // 3 * third :][: len(each) // 3])
    for name, each in held.items():
        data += block(name, EOF=True, CRC=checksum(b"".join(map(bson.encode, each)), 0))
    dump = aggpipe.open_dump(io.BytesIO(data))
    assert [list(dump[name]) for name in "abab"] == [*held.values()] * 2
