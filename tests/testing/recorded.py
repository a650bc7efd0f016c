"""Runs the recorded cases through pymongo and the test server.

python -m tests.testing.recorded

runs all of them; the test suite runs a sample.
"""

import sys
from contextlib import contextmanager

from pymongo import MongoClient

from aggpipe.testing import Server
from tests.conformance import corpus, judging, record


@contextmanager
def through_the_wire(name):
    """An engine for `judging.disagreements`, for the cases of one file."""
    version = corpus.version_of(judging.cases(name)[0])
    with Server(mongodb_version=version) as server, MongoClient(server.uri) as client:

        def run(case):
            server.reset()
            database = client.get_database("cases", corpus.CODEC)
            return corpus.run_on_database(database, case, judging.FOLDER, record._map_reduce)

        yield run


def main(*names):
    failed = False
    for name in names or judging.FILES:
        cases = judging.cases(name)
        with through_the_wire(name) as engine:
            lines = judging.disagreements(engine, cases)
        print(*lines, f"{name}: {len(cases) - len(lines)} of {len(cases)} agree", sep="\n")
        failed |= bool(lines)
    return failed


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
