"""Runs generated cases on aggpipe and on a real server, and reports where they differ.

    python -m tests.differential [--cases 100000] [--seed 1]

It starts two servers, with different engines. A case counts only if they agree with each other.
"""

import argparse
import random
from collections import Counter
from itertools import chain

from bson.errors import InvalidBSON
from pymongo.errors import ConnectionFailure

import aggpipe
from aggpipe.runtime.config import Tuning
from tests.conformance import corpus, judging
from tests.conformance.record import Server
from tests.generating import pipelines
from tests.support import mongod

CASES_PER_DATASET = 100


def on_aggpipe(case, **options):
    if judging.needs_database(case):
        return judging.on_database(case)
    docs, others = case["docs"], case.get("collections", {})
    options |= {"collections": {"docs": docs, **others}, **case.get("options", {})}
    return {"result": aggpipe.aggregate(docs, case["pipeline"], **options).to_list()}


def _as_written(case):
    """With no rewrites, and with the clauses of each `$match` in their written order."""
    pipeline = [
        part
        for stage in case["pipeline"]
        for part in [{"$match": dict([clause])} for clause in stage.get("$match", {}).items()]
        or [stage]
    ]
    return on_aggpipe(case | {"pipeline": pipeline}, tuning=Tuning(rewrites=False))


class Judge:
    """Asks the default server, and the plain one only when we disagree with that."""

    def __init__(self, default_uri, plain_uri):
        self._servers = [Server(uri, judging.FOLDER) for uri in (default_uri, plain_uri)]

    def verdict(self, case):
        ours = judging.outcome(on_aggpipe, case)
        try:
            first = case | self._servers[0].run(case)
            if corpus.same_outcome(ours, first):
                same_code = ours.get("error") == first.get("error")
                return "agree" if same_code else "agree, with another code", ours, first
            if "result" in ours and "Failed to optimize" in first.get("why", ""):
                return "a constant that no document reaches fails there", ours, first
            if (
                "result" in ours
                and "error" in judging.outcome(_as_written, case).keys() & first.keys()
            ):
                return "an earlier filter avoids an error", ours, first
            if "__internal_setWindowFields" in repr(first):
                return "the server shows a field of its own", ours, first
            second = case | self._servers[1].run(case)
        except InvalidBSON:
            return "unreadable answer", ours, case
        return "differ" if corpus.same_outcome(second, first) else "servers disagree", ours, first

    def close(self):
        for server in self._servers:
            server.close()


def generated(seed, count):
    for dataset in range(0, count, CASES_PER_DATASET):
        rng = random.Random(f"{seed}/{dataset}")
        yield from pipelines.cases(rng, min(CASES_PER_DATASET, count - dataset))


def _first_difference(got, want, case):
    """The innermost parts that differ."""
    if type(got) is type(want) is dict and list(got) == list(want):
        pairs = [({name: got[name]}, {name: want[name]}) for name in got]
        if len(pairs) == 1:
            return _first_difference(*got.values(), *want.values(), case)
    elif type(got) is type(want) is list and len(got) == len(want):
        pairs = zip(got, want)
    else:
        return got, want
    differing = (pair for pair in pairs if not corpus.same(*pair, case))
    return next((_first_difference(*pair, case) for pair in differing), (got, want))


def describe(case, ours, theirs):
    """The pipeline, and where its outcomes differ."""
    if "error" in ours or "error" in theirs:
        got, want = ([o.get("error"), o.get("why")] for o in (ours, theirs))
    else:
        got, want = ([*o["result"], *chain(*o.get("after", {}).values())] for o in (ours, theirs))
        if not case.get("ordered", True) or "after" in case:
            got, want = (
                [doc for doc in these if not any(corpus.same(doc, d, case) for d in those)]
                for these, those in ((got, want), (want, got))
            )
        got, want = _first_difference(got, want, case)
    lines = {"pipeline": [case["pipeline"], case.get("options")], "got": got, "want": want}
    return "\n".join(f"  {name} {corpus.dumps(value)[:1500]}" for name, value in lines.items())


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--seed", default="1")
    arguments = parser.parse_args()
    verdicts = Counter()
    with mongod.standalone() as default, mongod.standalone(*mongod.PLAIN) as plain:
        judge = Judge(default.uri, plain.uri)
        for number, case in enumerate(generated(arguments.seed, arguments.cases), 1):
            try:
                verdict, ours, theirs = judge.verdict(case)
            except ConnectionFailure:
                verdict = "a server crashed"
                for server in default, plain:
                    server.kill()
                    server.start()
                    server.wait_until_writable()
                judge = Judge(default.uri, plain.uri)
            verdicts[verdict] += 1
            if verdict == "differ":
                print(f"case {number - 1} differs:\n{describe(case, ours, theirs)}", flush=True)
            if number % 5000 == 0 or number == arguments.cases:
                print(dict(verdicts), flush=True)
    raise SystemExit(bool(verdicts["differ"]))


if __name__ == "__main__":
    main()
