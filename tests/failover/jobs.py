"""Work that must come out right whichever of its commands fails once.

    python -m tests.failover.jobs [--version 7.0]

fails every command of each job in turn, in three ways. The suite fails only the first of each name.
"""

import argparse
import uuid
from contextlib import contextmanager
from itertools import count

from pymongo.server_api import ServerApi

import aggpipe
from aggpipe.views import commits
from tests.support import mongod
from tests.support.faults import HANG_UP, STEP_DOWN, Saboteur
from tests.views.comparing import assert_fresh, assert_same
from tests.views.test_pre_images import are_on
from tests.views.test_results import TOTALS, sales

# The command takes effect, and the client hears only that the primary has stepped down.
UNCONFIRMED = {"writeConcernError": {"code": 11602, "errmsg": "stepped down"}}
_WRITES = ("create", "createIndexes", "insert", "update", "delete", "findAndModify", "drop")
_WRITES += ("renameCollection", "commitTransaction", "collMod")
FILTERED = [{"$match": {"amount": {"$gte": 1}}}, *TOTALS]


def read(db, sabotage):
    with sabotage():
        found = aggpipe.aggregate(db.sales, FILTERED).to_list()
    assert_same(found, db.sales.aggregate(FILTERED))
    with sabotage():
        assert "scans the whole collection" in aggpipe.explain(db.sales, FILTERED)


def write(db, sabotage):
    db.totals.create_index("top")
    for stage in {"$out": "totals"}, {"$merge": {"into": "more", "whenMatched": "replace"}}:
        with sabotage():
            aggpipe.aggregate(db.sales, [*FILTERED, stage])
    for into in "totals", "more":
        assert_fresh(db.sales, FILTERED, into)
    assert "top_1" in db.totals.index_information()
    assert sorted(db.list_collection_names()) == ["more", "sales", "totals"]


def maintain(db, sabotage):
    view = aggpipe.View(db.sales, TOTALS, into="totals")
    for store, rebuild in enumerate([False, False, True]):
        db.sales.delete_many({"store": store})
        db.sales.insert_many([{"store": 1, "amount": 50}, {"store": 5 + store, "amount": 1}])
        with sabotage():
            view.refresh(rebuild=rebuild)
        assert_fresh(db.sales, TOTALS)
        db.totals.create_index("top")
    with sabotage():
        view.drop()
    assert sorted(db.list_collection_names()) == ["aggpipe.views", "sales"]
    assert not are_on(db.sales)


JOBS = read, write, maintain


def fail_each(saboteur, job, fault, every=False):
    """Runs a job until one command of each name, or every command, has failed. Gives their names.

    Each step of a job meets one fault at the most.
    """
    failed = []

    @contextmanager
    def sabotage():
        step, before = next(steps), len(failed)

        def choose(command):
            name = next(iter(command))
            place = (name, step, saboteur.names.count(name)) if every else (name,)
            is_new = len(failed) == before and place not in failed
            if is_new and (fault != UNCONFIRMED or name in _WRITES):
                failed.append(place)
                return fault
            return None

        saboteur.commands.clear()
        with saboteur.choosing(choose):
            yield

    while True:
        db, steps, known = saboteur.client[f"test_{uuid.uuid4().hex[:12]}"], count(), len(failed)
        try:
            db.sales.insert_many(sales(9))
            job(db, sabotage)
        except Exception as error:
            error.add_note(f"in {job.__name__}, with {fault} on {failed[known:]}")
            raise
        finally:
            saboteur.bystander.drop_database(db.name)
        if len(failed) == known:
            return [name for name, *_ in failed]


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--version")
    if version := parser.parse_args().version:
        mongod.use_version(version)
    strict = {"server_api": ServerApi("1", strict=True)}
    with mongod.replica_set() as server:
        for label, options, writes in (
            ("plain", {}, 1000),
            ("journals", {}, 2),
            ("strict", strict, 2),
        ):
            commits.MAX_CHUNK_WRITES = writes
            with Saboteur(server.set_uri, **options) as saboteur:
                for job in JOBS[2:] if label == "journals" else JOBS:
                    faults = HANG_UP, STEP_DOWN, UNCONFIRMED
                    total = sum(len(fail_each(saboteur, job, f, every=True)) for f in faults)
                    print(
                        f"{label}, {job.__name__}: right after each of {total} faults", flush=True
                    )


if __name__ == "__main__":
    main()
