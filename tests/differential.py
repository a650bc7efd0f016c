"""Runs generated cases on aggpipe and on a real server, and reports where they differ.

    python -m tests.differential [--cases 100000] [--seed 1] [--only nested_case] [--save FILE]

It starts two servers, with different engines. A case counts only if they agree with each other.
For `--only later_case` or `later_nested_case` they are of the latest version, which it installs.
Only the same documents, or the same error code, are agreement. Any other verdict but "differ" names
a kind of difference that docs/compatibility.md lists, or a case with no single right answer.
"""

import argparse
import random
from collections import Counter
from functools import cache
from itertools import chain
from pathlib import Path

from bson.errors import InvalidBSON
from pymongo.errors import ConnectionFailure

import aggpipe
from aggpipe.runtime.config import Tuning
from tests.conformance import corpus, judging
from tests.conformance.record import Server
from tests.conformance.shrinking import shrunk
from tests.generating import pipelines
from tests.generating.later import VERSION, later_case, later_nested_case
from tests.generating.text import text_case
from tests.support import mongod

CASES_PER_DATASET = 100
LATER = [later_case, later_nested_case]


def on_aggpipe(case, **options):
    if judging.needs_database(case) or "indexes" in case:
        return judging.on_database(case)
    docs, others = case["docs"], case.get("collections", {})
    options |= {"collections": {"docs": docs, **others}, **case.get("options", {})}
    options["mongodb_version"] = corpus.version_of(case)
    return {"result": aggpipe.aggregate(docs, case["pipeline"], **options).to_list()}


def _one_clause_at_a_time(pipeline):
    for stage in pipeline:
        ((name, spec),) = stage.items()
        if name == "$match":
            yield from ({name: dict([clause])} for clause in spec.items())
        elif name == "$facet":
            yield {name: {key: list(_one_clause_at_a_time(inner)) for key, inner in spec.items()}}
        elif name in ("$lookup", "$unionWith") and "pipeline" in spec:
            yield {name: spec | {"pipeline": list(_one_clause_at_a_time(spec["pipeline"]))}}
        else:
            yield stage


def _as_written(case):
    """With no rewrites, and with the clauses of each `$match` in their written order."""
    pipeline = list(_one_clause_at_a_time(case["pipeline"]))
    return on_aggpipe(case | {"pipeline": pipeline}, tuning=Tuning(rewrites=False))


def _same(got, want):
    return corpus.same_outcome(got, want) and got.get("error") == want.get("error")


def _names(value, keys_only=False):
    """Each step of every field path that a specification spells."""
    if type(value) is list:
        return {name for item in value for name in _names(item)}
    if type(value) is dict:
        return _names([*value] if keys_only else [*value, *value.values()])
    return set(value.lstrip("$").split(".")) if type(value) is str else set()


def _set_again(pipeline):
    """The fields that one stage may remove and a later one sets, in inner pipelines too."""
    removed, found = set(), set()
    for ((name, spec),) in (stage.items() for stage in pipeline):
        options = spec if type(spec) is dict else {}
        for inner in options.values() if name == "$facet" else [options.get("pipeline", [])]:
            found |= _set_again(inner)
        written = [options.get(key) for key in ("as", "includeArrayIndex")]
        fields = options if name in ("$set", "$addFields") else options.get("output", {})
        written += [*fields, options.get("$setField", {}).get("field")]
        found |= removed & _names(written)
        if name in ("$set", "$addFields"):
            removed |= _names(spec, keys_only=True)
        elif name in ("$project", "$unset", "$unwind", "$replaceWith", "$documents"):
            removed |= _names(spec)
    return found


def _moved_last(value, names):
    if type(value) is list:
        return [_moved_last(item, names) for item in value]
    if type(value) is not dict:
        return value
    in_order = sorted(value, key=lambda name: name if name in names else "")
    return {name: _moved_last(value[name], names) for name in in_order}


def _one_more_first(spec):
    """The specification with each `$firstN` taking one more value."""
    if type(spec) is list:
        return list(map(_one_more_first, spec))
    if type(spec) is not dict:
        return spec
    spec = {name: _one_more_first(part) for name, part in spec.items()}
    if first := spec.get("$firstN"):
        spec["$firstN"] = first | {"n": {"$add": [first["n"], 1]}}
    return spec


def _documented(case, ours, theirs):
    """The known kind of difference that these outcomes show, if there is one."""
    if "Failed to optimize" in theirs.get("why", ""):
        return "a constant that no document reaches fails there"
    if "result" in ours and "error" in theirs and "error" in judging.outcome(_as_written, case):
        return "an earlier filter avoids an error"
    if "result" in ours and "error" in theirs and "$firstN" in repr(case["pipeline"]):
        longer = case | {"pipeline": _one_more_first(case["pipeline"])}
        if _same(judging.outcome(on_aggpipe, longer), theirs):
            return "the server computes a value that $firstN does not keep"
    if ours.get("error") in ([40600], [10170100]) and "Fusion)" in ours["why"]:
        return "a fusion is refused where the server ignores its input"
    if "__internal_setWindowFields" in repr(theirs):
        return "the server shows a field of its own"
    if "result" in ours and "result" in theirs and (names := _set_again(case["pipeline"])):
        got, want = ({"result": _moved_last(each["result"], names)} for each in (ours, theirs))
        if corpus.same_outcome(got, theirs | want):
            return "a field that is removed and set again takes another place"
    return None


def _fault(outcome):
    """An error's code and reason, without its place."""
    return outcome.get("error"), outcome.get("why", "").partition(": ")[2]


class Judge:
    """Asks the default server, and the plain one only when we disagree with that."""

    def __init__(self, default_uri, start_plain):
        """`start_plain` gives the plain server's URI, and is called when that is first needed."""
        self._default = Server(default_uri, judging.FOLDER)
        self._plain = cache(lambda: Server(start_plain(), judging.FOLDER))

    def verdict(self, case):
        ours = judging.outcome(on_aggpipe, case)
        try:
            first = case | self._default.run(case)
            if _same(ours, first):
                return "agree", ours, first
            if kind := _documented(case, ours, first):
                return kind, ours, first
            second = case | self._plain().run(case)
            if not _same(second, first):
                return "servers disagree", ours, first
            if "error" in ours and "error" in first and self._finds_our_fault_too(case, ours):
                return "two faults, and the other is reported", ours, first
        except InvalidBSON:
            return "unreadable answer", ours, case
        return "differ", ours, first

    def _finds_our_fault_too(self, case, ours):
        """Whether the server gives our code for the least of the case that gives our error."""
        alone = shrunk(case, lambda part: _fault(judging.outcome(on_aggpipe, part)) == _fault(ours))
        return _same(ours, self._plain().run(alone))

    def close(self):
        self._default.close()


def generated(seed, count, makers=pipelines.MAKERS):
    for dataset in range(0, count, CASES_PER_DATASET):
        rng = random.Random(f"{seed}/{dataset}")
        yield from pipelines.cases(rng, min(CASES_PER_DATASET, count - dataset), makers)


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
    makers = {make.__name__: make for make in [*pipelines.MAKERS, text_case, *LATER]}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=int, default=10_000)
    parser.add_argument("--seed", default="1")
    parser.add_argument("--only", choices=makers, help="make cases of this kind alone")
    parser.add_argument("--save", type=Path, help="write the cases that differ, as recorded ones")
    arguments = parser.parse_args()
    chosen = [makers[arguments.only]] if arguments.only else pipelines.MAKERS
    verdicts, differing = Counter(), []
    if chosen[0] in LATER:
        mongod.use_version(VERSION["mongodb_version"])
    with mongod.standalone() as default, mongod.standalone(*mongod.PLAIN) as plain:
        judge = Judge(default.uri, lambda: plain.uri)
        for number, case in enumerate(generated(arguments.seed, arguments.cases, chosen), 1):
            try:
                verdict, ours, theirs = judge.verdict(case)
            except ConnectionFailure:
                verdict = "a server crashed"
                for server in default, plain:
                    server.kill()
                    server.start()
                    server.wait_until_writable()
                judge = Judge(default.uri, lambda: plain.uri)
            verdicts[verdict] += 1
            if verdict == "differ":
                print(f"case {number - 1} differs:\n{describe(case, ours, theirs)}", flush=True)
                differing.append({"id": f"{arguments.seed}/{number - 1}", **theirs})
                if arguments.save:
                    corpus.write(arguments.save, differing)
            if number % 5000 == 0 or number == arguments.cases:
                print(dict(verdicts), flush=True)
    raise SystemExit(bool(verdicts["differ"]))


if __name__ == "__main__":
    main()
