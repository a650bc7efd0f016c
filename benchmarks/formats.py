"""Reading CSV against `csv.DictReader` alone, and a backup against a .bson file.

python -m benchmarks.formats [DOCUMENTS]
"""

from __future__ import annotations

import csv
import json
import sys
import tempfile
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from datetime import datetime
from functools import partial
from pathlib import Path
from random import Random

from bson import ObjectId

import aggpipe
from aggpipe.formats.mongodump import Metadata
from aggpipe.output.mongodump import SavedCollection, write_dump
from benchmarks.groupings import JOBS, ROUNDS, as_stored, check, seconds
from benchmarks.timing import report
from benchmarks.workloads import Doc, sales

CSV_BOUND, ARCHIVE_BOUND = 1.0, 1.2


def least(jobs: Mapping[str, Callable[[], object]]) -> dict[str, float]:
    """Each job's best CPU time. They take turns."""
    rounds = [[seconds(job) for job in jobs.values()] for _ in range(ROUNDS)]
    return dict(zip(jobs, map(min, zip(*rounds))))


def dict_reader(path: Path) -> None:
    with path.open(newline="", encoding="utf-8") as file:
        deque(csv.DictReader(file), maxlen=0)


def by_hand(path: Path) -> Iterator[Doc]:
    """The same documents from `csv.DictReader`, by a loop that is told the types."""
    with path.open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file):
            sale: Doc = row
            sale["_id"] = ObjectId(row["_id"][9:-1])
            sale["at"] = datetime.fromisoformat(row["at"][:-1])
            sale["product"] = ObjectId(row["product"][9:-1])
            sale["qty"] = int(row["qty"])
            sale["price"], sale["discount"] = float(row["price"]), float(row["discount"])
            sale["customer"] = {
                "id": int(row.pop("customer.id")),
                "name": row.pop("customer.name"),
                "since": datetime.fromisoformat(row.pop("customer.since")[:-1]),
            }
            sale["tags"] = json.loads(row["tags"])
            if not row["coupon"]:
                del sale["coupon"]
            yield sale


def group(path: Path, job: str) -> list[Doc]:
    """Opening counts too."""
    source = path if path.name.startswith("sales.") else aggpipe.open_dump(path)["sales"]
    return aggpipe.aggregate(source, JOBS[job].pipeline).to_list()


def every_document(path: Path, *stages: Doc) -> None:
    deque(aggpipe.aggregate(path, list(stages)), maxlen=0)


def flat(sale: Doc) -> Doc:
    names = "store", "status", "qty", "price", "discount"
    return {"id": sale["customer"]["id"], "name": sale["customer"]["name"]} | {
        name: sale[name] for name in names
    }


def quoted(sale: Doc) -> Doc:
    """Text with commas, and in some rows with quotes or line breaks."""
    said = {"paid": "thanks", "open": 'said "soon"', "void": "no\nreply"}[sale["status"]]
    note = f"Ordered {', '.join(sale['tags'])} on {sale['at']:%A, %d %B}, and then {said}."
    return {"to": f"{sale['customer']['name']}, {sale['store']}", "qty": sale["qty"], "note": note}


def sparse(sale: Doc) -> Doc:
    """A seventh of the cells are empty."""
    rng, whole = Random(str(sale["at"])), flat(sale) | {"at": sale["at"], "gift": sale["qty"] < 9}
    return {name: value for name, value in whole.items() if name == "qty" or rng.random() > 1 / 6}


def whole_documents(path: Path, documents: list[Doc]) -> None:
    aggpipe.aggregate(documents, []).write(path)
    assert aggpipe.aggregate(path, []).to_list() == documents
    jobs = {"every document": (), "most documents": ({"$match": {"qty": {"$gt": 3}}},)}
    runs = {job: partial(every_document, path, *stages) for job, stages in jobs.items()}
    times = least(runs | {"alone": partial(dict_reader, path)})
    for job in jobs:
        report(f"CSV, {path.stem}, {job}", times[job] / times["alone"], CSV_BOUND)


def tables(folder: Path, documents: list[Doc], expected: dict[str, list[Doc]]) -> None:
    whole_documents(path := folder / "sales.csv", documents)
    for job in JOBS:
        check(group(path, job), expected[job])
    assert list(by_hand(path)) == documents
    groupings = {job: partial(group, path, job) for job in JOBS}
    others = {"alone": partial(dict_reader, path), "by hand": lambda: deque(by_hand(path), 0)}
    times = least(groupings | others)
    print(f"csv.DictReader alone: {times['alone'] / len(documents) * 1e9:,.0f} ns a row")
    for job in JOBS:
        report(f"CSV, {job}", times[job] / times["alone"], CSV_BOUND)
    print(f"every sale by DictReader and a loop: {times['by hand'] / times['alone']:.3g}")
    for shape in flat, quoted, sparse:
        whole_documents(folder / f"{shape.__name__}.csv", list(map(shape, documents)))


def backups(folder: Path, documents: list[Doc], expected: list[Doc], job: str) -> None:
    """Each holds the sales, and a twentieth as many other documents on either side of them."""
    few = documents[: len(documents) // 20]
    held = {"orders": few, "sales": documents, "visits": few}
    collections = [SavedCollection(name, Metadata(), each) for name, each in held.items()]
    names = ["shop.archive", "shop.tar", "shop.archive.zst", "shop.archive.gz", "shop.zip"]
    for name in ".", *names:
        write_dump(folder / name, "shop", collections, gzip=False)
    write_dump(folder / "gzipped", "shop", collections, gzip=True)
    names.append("gzipped/shop/sales.bson.gz")
    jobs = {name: partial(group, folder / name, job) for name in ["shop/sales.bson", *names]}
    for run in jobs.values():
        check(run(), expected)
    times = least(jobs)
    plain = times["shop/sales.bson"]
    print(f"a .bson file: {plain / len(documents) * 1e9:,.0f} ns a document")
    report(names[0], times[names[0]] / plain, ARCHIVE_BOUND)
    for name in names[1:]:
        print(f"{name}: {times[name] / plain:.3g}")


def main(count: int = 200_000) -> None:
    documents = list(map(as_stored, sales(count)))  # no copies, as cells that repeat are quicker
    print(f"{len(documents):,} documents; best CPU time of {ROUNDS}")
    expected = {job: JOBS[job].by_hand(documents) for job in JOBS}
    with tempfile.TemporaryDirectory() as folder:
        tables(Path(folder), documents, expected)
        backups(Path(folder), documents, expected["totals_by_store"], "totals_by_store")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
