"""Generated pipelines on real servers. `python -m tests.differential` runs many more."""

from contextlib import ExitStack

from tests import differential
from tests.support import mongod


def test_generated_cases_agree_with_the_server(mongo_uri):
    with ExitStack() as stack:
        plain = mongod.standalone(*mongod.PLAIN)
        judge = differential.Judge(mongo_uri, lambda: stack.enter_context(plain).uri)
        cases = differential.generated("ci", 300)
        verdicts = [(case, *judge.verdict(case)) for case in cases]
        judge.close()
    differing = [(case, *outcomes) for case, said, *outcomes in verdicts if said == "differ"]
    assert [differential.describe(*each) for each in differing] == []
    assert sum(said == "agree" for _, said, *_ in verdicts) > 0.95 * len(verdicts)
