"""Runs recorded cases on aggpipe, and compares the outcome with the server's."""

import re
from functools import cache

from pymongo.errors import OperationFailure

import aggpipe
from aggpipe.text.fields import TEXT_OPTIONS
from tests.conformance import corpus
from tests.conformance.corpus import FOLDER

FILES = sorted(path.stem for path in FOLDER.glob("*.jsonl"))

# Where terms cancel or overflow on the way, the exact sum; docs/compatibility.md says why.
DELIBERATE = {
    "group/sum-long-cancels-beside-double",
    "group/sum-tenths-cancel",
    "group/sum-double-overflow-does-not-come-back",
    "group/sum-decimal-beyond-34-digits",
}


@cache
def cases(name):
    """The cases of one file."""
    return list(corpus.read(FOLDER / f"{name}.jsonl"))


def text_index(case):
    """The `text_index=` that stands for a case's only index, if that is all that it needs."""
    (index, *others), text = case.get("indexes", [{}]), corpus.dumps(case.get("pipeline"))
    keys, options = index.get("keys", {}), index.get("options", {})
    is_plain = {*keys.values()} == {"text"} and options.keys() <= {*TEXT_OPTIONS}
    if others or not is_plain or "error" in case or '"$or":' in text:
        return None
    return options | {"weights": dict.fromkeys(keys, 1) | options.get("weights", {})}


def needs_database(case):
    writes = re.search(r'"\$(out|merge|geoNear)":', corpus.dumps(case.get("pipeline")))
    return bool(writes or "map_reduce" in case or ("indexes" in case and not text_index(case)))


def _map_reduce(collection, **options):
    return list(aggpipe.map_reduce(collection, **options).results)


def on_database(case):
    database = aggpipe.Database(mongodb_version=corpus.version_of(case))
    return corpus.run_on_database(database, case, FOLDER, _map_reduce)


_shared = {}  # the data sets in use, by name


def _documents(docs):
    """To copy and check a whole data set would take longer than the case, so cases share it."""
    if type(docs) is not str:
        return corpus.documents(docs, FOLDER)
    if docs not in _shared:
        _shared[docs] = corpus.documents(docs, FOLDER)
    return _shared[docs]


def _check_shared():
    while _shared:
        name, docs = _shared.popitem()
        is_intact = repr(docs) == repr(corpus.documents(name, FOLDER))
        assert is_intact, f"the data set {name} was modified"


def on_list(case, wrap=list, **options):
    """`wrap` makes the source from the list of documents."""
    if needs_database(case):
        return on_database(case)
    docs = _documents(case["docs"])
    # On the server the source can be joined by name, and a collection never made is empty.
    named = re.findall(r'"(?:from|coll|\$unionWith)":"([^"]+)"', corpus.dumps(case["pipeline"]))
    others = {name: [] for name in named} | {"docs": docs}
    others |= {name: _documents(d) for name, d in case.get("collections", {}).items()}
    pipeline = corpus.fresh(case["pipeline"])
    own = [pipeline, *(d for d in others.values() if all(d is not s for s in _shared.values()))]
    before = repr(own)
    options |= {"collections": {name: wrap(d) for name, d in others.items()}}
    options |= {"text_index": text_index(case)}
    options.setdefault("mongodb_version", corpus.version_of(case))
    result = list(aggpipe.aggregate(wrap(docs), pipeline, **options, **case.get("options", {})))
    assert repr(own) == before, "an input was modified"
    return {"result": result}


def outcome(engine, case):
    try:
        return engine(case)
    except OperationFailure as error:
        return {"error": [error.code], "why": str(error)}


def disagreements(engine, chosen):
    """A line for each case whose outcome, or error code, is not the server's."""
    found = []
    for case in chosen:
        got = outcome(engine, case)
        same = corpus.same_outcome(got, case)
        if same and "error" in got:
            same = got["error"][0] in case["error"]
        if not same and case["id"] not in DELIBERATE:
            found.append(f"{case['id']}: got {got!r:.300}")
    _check_shared()
    return found
