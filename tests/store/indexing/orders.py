"""Generated queries on indexed collections, here and on a real server: is the order the same?

    python -m tests.store.indexing.orders URI [COLLECTIONS [SEED]]

runs more of them than the test suite does.
"""

import random
import sys
from collections import Counter

from pymongo import MongoClient

from tests.store.indexing import cases
from tests.testing import scripts
from tests.testing.twins import twins_of


def stages_of(plan):
    yield plan["stage"]
    for inner in plan.get("inputStages") or filter(None, [plan.get("inputStage")]):
        yield from stages_of(inner)


def verdict(twins, command):
    """Ties of a sort or a merge have no fixed order, and a race between plans no fixed winner."""
    ours, real = (
        [d["_id"] for d in side.run(command)["cursor"]["firstBatch"]]
        for side in (twins.ours, twins.real)
    )
    if ours == real:
        return "same"
    if sorted(ours) != sorted(real):
        return "OTHER DOCUMENTS"
    planner = twins.real.run({"explain": command, "verbosity": "queryPlanner"})["queryPlanner"]
    if {"SORT", "SORT_MERGE"} & {*stages_of(planner["winningPlan"])}:
        return "other ties"
    return "another winner" if planner["rejectedPlans"] else "OTHER ORDER"


def compare(twins, rng, name, queries):
    """Gives the verdict on each query of a new collection, with the query and the indexes."""
    arrays = rng.choice(["", "", "", "a", "c", "k"])
    specs = {
        repr((spec := cases.index(rng, arrays))["key"]): spec for _ in range(rng.randint(1, 2))
    }
    indexes = [spec | {"name": f"i{n}"} for n, spec in enumerate(specs.values())]
    twins.check({"createIndexes": name, "indexes": indexes})
    documents = ({"_id": n, **cases.document(rng, arrays, 0.05)} for n in rng.sample(range(30), 30))
    twins.check(scripts.insert(*documents, to=name))
    for _ in range(queries):
        hint = {"hint": "i0"} if rng.random() < 0.1 else {}
        command = scripts.find(cases.query(rng, 0.05), name, sort=cases.sort(rng), **hint)
        yield verdict(twins, command), command, indexes, arrays


def main(uri, collections=50, seed=0):
    tally, rng = Counter(), random.Random(int(seed))
    with MongoClient(uri) as client, twins_of(client) as twins:
        for number in range(int(collections)):
            for found, *case in compare(twins, rng, f"c{number}", 40):
                tally[found] += 1
                if found not in ("same", "other ties"):
                    print(found, *case)
    print(dict(tally))


if __name__ == "__main__":
    main(*sys.argv[1:])
