"""Runs recorded cases over a server's collections, under each pushdown setting.

    python -m tests.sources.mongo.recorded [--uri URI | --version 7.0 ...] [--files FILE ...]

runs all of them, or those of some files, and prints how many agree. Without a URI it starts a
server: the installed one, or each release that is named. The cases were recorded on 8.0, so on
another release any error counts as the recorded one. There an outcome may also be what that server
itself gives for the whole pipeline: it is listed and not counted, but does not fail the command.
"""

import argparse
import sys
import uuid
from collections import Counter
from functools import partial

from pymongo import MongoClient
from pymongo.collection import Collection
from pymongo.errors import OperationFailure

import aggpipe
from tests.conformance import corpus, judging
from tests.support import mongod

SETTINGS = ("none", "early", "all")


def _data(case):
    return corpus.dumps([case["docs"], case.get("collections"), case.get("indexes")])


def _writes(case):
    text = corpus.dumps(case["pipeline"])
    return '"$out":' in text or '"$merge":' in text


class Replay:
    """One database, which is loaded again only when a case needs other documents or has written."""

    def __init__(self, database):
        self.database = database.with_options(corpus.CODEC)
        self._loaded = None
        self._filled = []  # the collections to empty, or None if all must be dropped

    def _load(self, case):
        if self._filled is None or "indexes" in case or _writes(case):
            for name in self.database.list_collection_names():
                self.database.drop_collection(name)
        else:
            for name in self._filled:
                self.database[name].delete_many({})  # much quicker than a drop
        collections = {"docs": case["docs"], **case.get("collections", {})}
        for name, docs in collections.items():
            if docs := corpus.documents(docs, judging.FOLDER):
                self.database[name].insert_many(docs)
        for index in case.get("indexes", ()):
            self.database[index["collection"]].create_index(
                list(index["keys"].items()), **index.get("options", {})
            )
        self._filled = None if "indexes" in case or _writes(case) else list(collections)

    def run(self, case, data, pushdown):
        """With no `pushdown`, pymongo's own `aggregate` runs the case."""
        if data != self._loaded or _writes(case):
            self._load(case)
        self._loaded = None if _writes(case) else data
        pipeline, options = corpus.fresh(case["pipeline"]), corpus.fresh(case.get("options", {}))
        if pushdown:
            options |= {"mongodb_version": corpus.version_of(case), "pushdown": pushdown}
        aggregate = aggpipe.aggregate if pushdown else Collection.aggregate
        result = list(aggregate(self.database.docs, pipeline, **options))
        after = {name: list(self.database[name].find()) for name in case.get("after", ())}
        return {"result": result, "after": after}

    def is_servers_own(self, case, setting):
        """Whether a setting's outcome is the one that this server gives by itself."""
        ours, its = (
            judging.outcome(partial(self.run, data=_data(case), pushdown=each), case)
            for each in (setting, None)
        )
        rules = {name: value for name, value in case.items() if name not in ("result", "error")}
        return corpus.same_outcome(ours, rules | its) and ours.get("error") == its.get("error")

    def disagreements(self, cases, any_error=False):
        """The case, the setting and a line, for each outcome that is not the recorded one."""
        for data, case in sorted(((_data(case), case) for case in cases), key=lambda pair: pair[0]):
            for setting in SETTINGS:
                engine = partial(self.run, data=data, pushdown=setting)
                if any_error and "error" in case:
                    engine = partial(_failing_as_recorded, engine)
                yield from ((case, setting, line) for line in judging.disagreements(engine, [case]))


def _failing_as_recorded(engine, case):
    try:
        return engine(case)
    except OperationFailure:
        return {"error": case["error"]}


def pipelines(name):
    return [case for case in judging.cases(name) if "pipeline" in case]


def _report(name, count, wrong):
    counts = ", ".join(f"{setting} {count - wrong[setting]}" for setting in SETTINGS)
    print(f"{name}: of {count} cases, these agree: {counts}", flush=True)


def _run(uri, files):
    """Reports on one server, and says whether any outcome was wrong."""
    total, all_wrong, failed = 0, Counter(), False
    with MongoClient(uri) as client:
        version = client.server_info()["version"]
        is_other = not version.startswith("8.0.")
        replay = Replay(client[f"recorded_{uuid.uuid4().hex[:12]}"])
        try:
            for name in files:
                cases, wrong = pipelines(name), Counter()
                for case, setting, line in replay.disagreements(cases, is_other):
                    wrong[setting] += 1
                    is_own = is_other and replay.is_servers_own(case, setting)
                    failed |= not is_own
                    print(f"  {setting}{', as the server itself' * is_own}: {line}", flush=True)
                _report(name, len(cases), wrong)
                total, all_wrong = total + len(cases), all_wrong + wrong
        finally:
            client.drop_database(replay.database.name)
    _report(f"MongoDB {version}", total, all_wrong)
    return failed


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    where = parser.add_mutually_exclusive_group()
    where.add_argument("--uri")
    where.add_argument("--version", nargs="+", default=[None])
    parser.add_argument("--files", nargs="+", default=judging.FILES)
    arguments, failed = parser.parse_args(), False
    if arguments.uri:
        return _run(arguments.uri, arguments.files)
    for version in arguments.version:
        if version:
            mongod.use_version(version)
        with mongod.standalone() as server:
            failed |= _run(server.uri, arguments.files)
    return failed


if __name__ == "__main__":
    sys.exit(main())
