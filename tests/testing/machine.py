"""Generated writes, reads, transactions and change streams, on the test server and on a real one.

    python -m tests.testing.machine URI [HISTORIES [SEED]]

runs more of them than the test suite does. URI names a replica set.
"""

import sys
from collections import Counter

from bson import Decimal128, Int64
from hypothesis import HealthCheck, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    precondition,
    rule,
    run_state_machine_as_test,
)
from pymongo import MongoClient

from tests.testing import scripts
from tests.testing.twins import twins_of

# Without a hint, a race between plans would decide which match comes first.
IN_ORDER = {"hint": {"$natural": 1}}

identifiers = st.integers(0, 7)
numbers = st.sampled_from([1, 2, 0, 3, -1, 2.0, 0.5, Int64(1), Decimal128("2.0"), 2**31 - 1])
atoms = st.one_of(numbers, st.sampled_from(["x", "X", "y", None, True]))
small = st.dictionaries(st.sampled_from("kv"), atoms | st.lists(atoms, max_size=2), max_size=2)
values = st.one_of(atoms, st.lists(atoms, max_size=3), small, st.lists(small, max_size=3))
bodies = st.dictionaries(st.sampled_from("abc"), values, min_size=1)
documents = st.builds(lambda key, body: {"_id": key, **body}, identifiers, bodies)
paths = st.sampled_from(["a", "b", "c", "a.k", "b.k", "b.v", "a.0", "b.1.k", "d.e"])
# No positions: the server may project before it sorts, and then loses them.
sort_keys = st.sampled_from(["a", "b", "c", "a.k", "b.v", "d.e"])
moving_paths = st.sampled_from(["a.$", "b.$.k", "a.$[]", "b.$[].v", "a.$[e]", "b.$[e].k"])


def one(name, value):
    return st.builds(
        lambda key, item: {key: item}, st.just(name) if type(name) is str else name, value
    )


conditions = st.one_of(
    values,
    one(st.sampled_from(["$gt", "$lte", "$ne", "$eq"]), atoms),
    one(st.sampled_from(["$in", "$nin"]), st.lists(atoms, min_size=2, max_size=3)),
    one("$exists", st.booleans()),
    one("$elemMatch", one(st.sampled_from(["k", "$gte"]), numbers)),
)
bounded = (
    atoms
    | one(st.sampled_from(["$gt", "$lte", "$ne"]), atoms)
    | one("$in", st.lists(atoms, min_size=1, max_size=3))
)
by_id = one("_id", identifiers)
queries = st.one_of(
    st.just({}),
    by_id,
    one(paths, conditions),
    st.builds(dict.__or__, by_id, one(paths, conditions)),
)
pushed = st.fixed_dictionaries(
    {"$each": st.lists(atoms, max_size=2)},
    optional={"$position": st.integers(-2, 2), "$slice": st.integers(-2, 2)},
)
ARGUMENTS = {
    "$set": values,
    "$unset": st.just(1),
    "$setOnInsert": values,
    "$inc": numbers,
    "$mul": numbers,
    "$min": values,
    "$max": values,
    "$push": values | pushed,
    "$addToSet": values | one("$each", st.lists(atoms, max_size=3)),
    "$pop": st.sampled_from([1, -1]),
    "$pull": conditions,
    "$pullAll": st.lists(atoms, max_size=2),
    "$bit": one(st.sampled_from(["and", "or", "xor"]), st.integers(0, 3)),
}
operations = st.one_of(
    *(one(name, one(st.one_of(paths, paths, moving_paths), v)) for name, v in ARGUMENTS.items()),
    one("$rename", one(paths, st.sampled_from(["e", "f.k"]))),
)
stages = st.one_of(
    one("$set", one(paths, st.sampled_from(["$a", "$b.k", {"$type": "$c"}, "$$REMOVE", 1]))),
    one("$unset", paths),
)
changes = st.one_of(
    operations,
    operations,
    st.builds(dict.__or__, operations, operations),
    bodies,
    st.lists(stages, min_size=1, max_size=2),
)
indexes = st.builds(
    lambda key, options: scripts.index(key, "_".join(key), unique=True, **options),
    st.sampled_from([{"a": 1}, {"c": 1}, {"b.k": 1}, {"a": 1, "c": -1}, {"b.k": 1, "b.v": 1}]),
    st.sampled_from(
        [
            {},
            {"sparse": True},
            {"partialFilterExpression": {"c": {"$gt": 0}}},
            {"partialFilterExpression": {"a": {"$exists": True}}},
        ]
    ),
)
sorted_indexes = st.builds(
    lambda key, options: scripts.index(key, "sorted", **options),
    st.sampled_from([{"a": -1}, {"b": 1}, {"b.k": -1}, {"c": -1, "a": 1}, {"b.v": 1, "b.k": -1}]),
    st.sampled_from([{}, {}, {"sparse": True}, {"partialFilterExpression": {"c": {"$gt": 0}}}]),
)
projections = st.one_of(
    st.just({}),
    one(paths, st.sampled_from([0, 1, {"$slice": 1}, {"$slice": [-2, 1]}])),
    one(st.sampled_from("ab"), one("$elemMatch", one(st.sampled_from(["k", "$gte"]), numbers))),
)
stream_options = st.fixed_dictionaries(
    {},
    optional={
        "full_document": st.sampled_from(["required", "updateLookup"]),
        "full_document_before_change": st.just("required"),
        "batch_size": st.integers(1, 3),
        "pipeline": st.sampled_from(
            [[{"$match": {"operationType": {"$ne": "delete"}}}], [{"$unset": "fullDocument.a"}]]
        ),
    },
)
sessions = st.sampled_from([None, "one", "two"])


@st.composite
def updates(draw):
    """The options of an update, by their names in findAndModify."""
    query, change = draw(queries), draw(changes)
    options = {"query": query, "update": change, **IN_ORDER}
    if "$[e]" in repr(change):
        options["arrayFilters"] = [draw(one(st.sampled_from(["e", "e.k"]), conditions))]
    # An upsert is given its _id, or else the servers would make different ones.
    return options | {"upsert": "_id" in query and draw(st.booleans())}


class BothServers(RuleBasedStateMachine):
    """Each rule sends one command to both servers, in one of two transactions or outside."""

    def __init__(self, twins, tally=None):
        super().__init__()
        self.twins, self.open, self.has_built = twins, set(), False
        self.tally = Counter() if tally is None else tally

    def send(self, command, session=None, writes=True):
        """While a transaction is open, other writes are transactions too, so that none waits."""
        self.tally[next(iter(command))] += 1
        if session in self.open:
            self.twins.check(scripts.inside(command, session))
        elif self.open and writes:
            self.twins.check(scripts.begin(command, "brief"))
            self.twins.check(scripts.inside(scripts.COMMIT, "brief"))
        else:
            self.twins.check(command)

    @initialize(
        bodies=st.lists(bodies, min_size=3, max_size=5),
        index=st.none() | indexes,
        ordered=sorted_indexes,
    )
    def fill(self, bodies, index, ordered):
        self.send({"create": "c", "changeStreamPreAndPostImages": {"enabled": True}})
        self.send(ordered | {"indexes": ordered["indexes"] + (index["indexes"] if index else [])})
        self.key = ordered["indexes"][0]["key"]
        self.twins.watch()
        self.send(scripts.insert(*({"_id": n, **b} for n, b in enumerate(bodies)), ordered=False))

    @rule(batch=st.lists(documents, min_size=1, max_size=3), ordered=st.booleans(), s=sessions)
    def insert(self, batch, ordered, s):
        self.send(scripts.insert(*batch, ordered=ordered), s)

    @rule(
        batch=st.lists(st.tuples(updates(), st.booleans()), min_size=1, max_size=4),
        ordered=st.booleans(),
        s=sessions,
    )
    def update(self, batch, ordered, s):
        names = {"query": "q", "update": "u"}
        statements = [
            {names.get(name, name): value for name, value in options.items()} | {"multi": many}
            for options, many in batch
        ]
        self.send({"update": "c", "updates": statements, "ordered": ordered}, s)
        self.send(scripts.find(**IN_ORDER), s, writes=False)

    @rule(options=updates(), new=st.booleans(), fields=projections, s=sessions)
    def find_and_modify(self, options, new, fields, s):
        self.send(scripts.modify(**options, new=new, fields=fields), s)

    @rule(query=queries.filter(bool), limit=st.integers(0, 1), s=sessions)
    def delete(self, query, limit, s):
        self.send(scripts.delete(query, limit, **IN_ORDER), s)

    @rule(
        query=queries, fields=projections, key=sort_keys, way=st.sampled_from([1, -1]), s=sessions
    )
    def read(self, query, fields, key, way, s):
        found = scripts.find(query, projection=fields, sort={key: way, "_id": 1}, **IN_ORDER)
        self.send(found, s, writes=False)
        self.send(scripts.aggregate({"$match": query}, {"$count": "n"}), s, writes=False)

    @rule(condition=bounded, way=st.sampled_from([0, 1, -1]), limit=st.integers(0, 2), s=sessions)
    def read_by_index(self, condition, way, limit, s):
        (name, direction), *_ = self.key.items()
        query = {"query": {name: condition}, "hint": "sorted"}
        self.send(scripts.find(**query, limit=limit), s, writes=False)
        self.send(
            scripts.find(hint="sorted", sort={name: way or direction, "_id": 1}), s, writes=False
        )
        self.send(
            scripts.find({"_id": {"$gt": limit}}, sort={"_id": way} if way else {}), s, writes=False
        )
        self.send(scripts.aggregate({"$match": query["query"]}, {"$count": "n"}), s, writes=False)

    @rule(
        condition=bounded,
        change=operations.filter(lambda change: "$[" not in repr(change)),
        s=sessions,
    )
    def change_first_by_index(self, condition, change, s):
        query = {next(iter(self.key)): condition}
        self.send(scripts.modify(query=query, update=change, hint="sorted", new=True), s)

    @precondition(lambda self: not (self.open or self.has_built))
    @rule(index=indexes)
    def create_index(self, index):
        self.has_built = True  # once is enough: a real server is slow at it
        self.send(index)

    @rule(session=sessions.filter(bool), commits=st.booleans())
    def begin_or_end(self, session, commits):
        if session in self.open:
            self.send(scripts.COMMIT if commits else scripts.ABORT, session)
        else:
            self.twins.check(scripts.begin(scripts.find(**IN_ORDER), session))
        self.open ^= {session}

    @rule(options=stream_options)
    def resume_stream(self, options):
        self.twins.watch(**options)

    @rule()
    def read_stream(self):
        self.tally["change events"] += self.twins.check_events()

    def teardown(self):
        try:
            if sys.exception() is None and self.twins.streams:
                self.read_stream()
                self.twins.check(scripts.find(**IN_ORDER))
        finally:
            self.twins.clear()


def main(uri, histories=50, number=0):
    tally = Counter()
    many = settings(
        max_examples=int(histories),
        stateful_step_count=100,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    with MongoClient(uri) as client, twins_of(client) as twins:
        machine = seed(number)(lambda: BothServers(twins, tally))
        run_state_machine_as_test(machine, settings=many)
    print(f"{tally.total():,} commands and events, the same from both: {dict(tally)}")


if __name__ == "__main__":
    main(*sys.argv[1:])
