"""Runs recorded cases over a server's collections, under each pushdown setting.

    python -m tests.live.recorded URI [FILE ...]

runs all of them, or those of some files, and prints how many agree.
"""

import sys
import uuid
from collections import Counter

from pymongo import MongoClient

import aggpipe
from tests.conformance import corpus, judging

SETTINGS = ("none", "early", "all")


class Replay:
    """One database, which is loaded again only when a case needs other documents or writes."""

    def __init__(self, database):
        self.database = database.with_options(corpus.CODEC)
        self._loaded = None
        self._only_documents = True

    def _load(self, case):
        data = [case["docs"], case.get("collections"), case.get("indexes")]
        if (text := corpus.dumps(data)) == self._loaded:
            return
        if self._only_documents:
            self.database.docs.delete_many({})  # much quicker than a drop
        else:
            for name in self.database.list_collection_names():
                self.database.drop_collection(name)
        for name, docs in {"docs": case["docs"], **case.get("collections", {})}.items():
            if docs := corpus.documents(docs, judging.FOLDER):
                self.database[name].insert_many(docs)
        for index in case.get("indexes", ()):
            self.database[index["collection"]].create_index(
                list(index["keys"].items()), **index.get("options", {})
            )
        self._loaded, self._only_documents = text, not any(data[1:])

    def run(self, case, pushdown):
        self._load(case)
        pipeline, options = corpus.fresh(case["pipeline"]), corpus.fresh(case.get("options", {}))
        if any(f'"{stage}":' in corpus.dumps(pipeline) for stage in ("$out", "$merge")):
            self._loaded, self._only_documents = None, False
        result = list(aggpipe.aggregate(self.database.docs, pipeline, pushdown=pushdown, **options))
        after = {name: list(self.database[name].find()) for name in case.get("after", ())}
        return {"result": result, "after": after}

    def disagreements(self, case):
        """For each setting under which the outcome is not the recorded one, what it was."""
        found = {s: judging.disagreements(lambda c, s=s: self.run(c, s), [case]) for s in SETTINGS}
        return {setting: lines[0] for setting, lines in found.items() if lines}


def pipelines(name):
    return [case for case in judging.cases(name) if "pipeline" in case]


def main(uri, *names):
    with MongoClient(uri) as client:
        replay = Replay(client[f"recorded_{uuid.uuid4().hex[:12]}"])
        try:
            for name in names or judging.FILES:
                cases, wrong = pipelines(name), Counter()
                for case in cases:
                    for setting, line in replay.disagreements(case).items():
                        wrong[setting] += 1
                        print(f"  {setting}: {line}", flush=True)
                counts = ", ".join(f"{s} {len(cases) - wrong[s]}" for s in SETTINGS)
                print(f"{name}: of {len(cases)} cases, these agree: {counts}", flush=True)
        finally:
            client.drop_database(replay.database.name)


if __name__ == "__main__":
    main(*sys.argv[1:])
