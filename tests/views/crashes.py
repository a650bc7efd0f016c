"""Kills racing refreshers at random moments while the source is written, and checks the views.

    python -m tests.views.crashes [--kills 36] [--on sharded|standalone]

It starts servers of its own. A replica set is also killed and restarted on the way. On a standalone
server the source is only added to, and the views have a watermark.
"""

import argparse
import multiprocessing
import random
import threading
import time
import uuid
from collections import Counter
from contextlib import suppress

from pymongo import MongoClient
from pymongo.errors import PyMongoError

from aggpipe import View
from aggpipe.sources.mongo.failures import will_pass
from aggpipe.views import commits, pages, stream
from tests.support import mongod
from tests.views.comparing import assert_fresh

GROUP = {"_id": "$key", "n": {"$sum": 1}, "sum": {"$sum": "$x"}, "most": {"$max": "$x"}}
PIPELINES = {
    "totals": [{"$group": GROUP}],
    "ranking": [{"$group": GROUP | {"_id": {"$mod": ["$key", 3]}}}, {"$sort": {"_id": 1}}],
}
SERVERS = {
    "replica-set": mongod.replica_set,
    "sharded": mongod.sharded_cluster,
    "standalone": mongod.standalone,
}
KEYS = 40
KILLS_BETWEEN_CHECKS = 4


def is_standalone(client):
    return not (client.is_mongos or "setName" in client.admin.command("hello"))


def refresh(view, rebuild=False):
    """A view that mends itself by a rebuild would hide a mistake."""
    reason = view.refresh(rebuild=rebuild).rebuilt
    assert reason in (None, "it is new", "a rebuild was asked for"), reason


def views(database):
    watermark = "_id" if is_standalone(database.client) else None
    options = {"memory_limit": "128KB", "allow_disk_use": True, "watermark": watermark}
    return [View(database.events, p, into=name, **options) for name, p in PIPELINES.items()]


def refresh_for_ever(uri, name, rebuild, ready):
    # So that a kill often finds a journal, a build or a catching up half done.
    pages.MAX_ITEMS, commits.MAX_CHUNK_WRITES, stream.MAX_STEP_CHANGES = 8, 25, 30
    ours = views(MongoClient(uri)[name])
    random.shuffle(ours)
    ready.send(True)
    while True:
        try:
            for view in ours:
                refresh(view, rebuild)
            rebuild = False
        except PyMongoError as error:
            if not will_pass(error):
                raise
        time.sleep(0.05)


def start_refresher(*arguments):
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["aggpipe.views"])
    waiting, ready = context.Pipe(duplex=False)
    (process := context.Process(target=refresh_for_ever, args=(*arguments, ready))).start()
    ready.close()
    waiting.recv()
    return process


def write_until(stop, paused, events, documents):
    chance, appends = random.Random(1), is_standalone(events.database.client)
    while not stop.wait(0.05):
        id = chance.randrange(documents)
        fields = {"key": chance.randrange(KEYS), "x": chance.randrange(64) / 8}  # summed exactly
        with paused, suppress(PyMongoError):
            match "append" if appends else chance.randrange(4):
                case "append":
                    documents += 1
                    events.insert_one({"_id": documents, **fields})
                case 0:
                    events.delete_one({"_id": id})
                case 1:
                    events.update_many({"_id": {"$gte": id, "$lt": id + 20}}, {"$inc": {"x": 1}})
                case _:
                    events.replace_one({"_id": id}, fields, upsert=True)


def phase(database):
    """The most delicate thing that some view is in the middle of."""
    heads = list(database["aggpipe.views"].find())
    found = (name for name in ("swap", "writer", "journal", "building", "stale") for head in heads
             if head.get(name) not in (None, False))  # fmt: skip
    return next(found, "between commits")


def check(database):
    for view in views(database):
        refresh(view)
        assert_fresh(database.events, PIPELINES[view.into], view.into)


def run(uri, kills, documents, restart=None, prepare=None):
    """Returns how many kills came in each phase."""
    phases, stop, paused, racers = Counter(), threading.Event(), threading.Lock(), []
    with MongoClient(uri) as client:
        database = client[f"test_{uuid.uuid4().hex[:12]}"]
        if prepare:
            prepare(database.events)
        database.events.insert_many({"_id": n, "key": n % KEYS, "x": n} for n in range(documents))
        writer = threading.Thread(
            target=write_until, args=(stop, paused, database.events, documents)
        )
        writer.start()
        try:
            racers += [start_refresher(uri, database.name, False) for _ in range(2)]
            for kill in range(1, kills + 1):
                time.sleep(random.uniform(0, 2))
                assert all(racer.is_alive() for racer in racers), "a refresher has failed"
                (victim := racers.pop(0)).kill()
                victim.join()
                phases[phase(database)] += 1
                if restart and kill == kills // 2:
                    restart()
                if kill % KILLS_BETWEEN_CHECKS == 0 or kill == kills:
                    with paused:
                        check(database)
                # Only just after a check, since a rebuild would wipe out a mistake unseen.
                rebuild = kill % (2 * KILLS_BETWEEN_CHECKS) == 0
                racers.append(start_refresher(uri, database.name, rebuild))
        finally:
            stop.set()
            writer.join()
            for racer in racers:
                racer.kill()
                racer.join()
        for head in database["aggpipe.views"].find({"writer": {"$exists": True}}):
            database.command("killSessions", [head["writer"]])  # or the drop would wait for it
        client.drop_database(database)
    return phases


def spread_over_shards(events):
    admin, name = events.database.client.admin, events.full_name
    admin.command("shardCollection", name, key={"_id": "hashed"})


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=36)
    parser.add_argument("--on", choices=SERVERS, default="replica-set")
    options = parser.parse_args()
    with SERVERS[options.on]() as server:

        def restart():
            server.kill()
            server.start()
            server.wait_until_writable()

        hooks = {"replica-set": {"restart": restart}, "sharded": {"prepare": spread_over_shards}}
        uri = server.set_uri if options.on == "replica-set" else server.uri
        phases = run(uri, options.kills, documents=1500, **hooks.get(options.on, {}))
    print(f"{options.kills} kills: every check equalled a run from scratch")
    print("they came during:", ", ".join(f"{name} {n}" for name, n in phases.most_common()))


if __name__ == "__main__":
    main()
