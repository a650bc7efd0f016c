"""Generated pipelines on a real server. `python -m tests.differential` runs many more."""

from tests import differential


def test_generated_cases_agree_with_the_server(mongo_uri):
    judge = differential.Judge(mongo_uri, mongo_uri)
    verdicts = [(case, *judge.verdict(case)) for case in differential.generated("ci", 800)]
    judge.close()
    assert [
        differential.describe(c, *rest) for c, said, *rest in verdicts if said == "differ"
    ] == []
    assert sum(said.startswith("agree") for _, said, *_ in verdicts) > 0.95 * len(verdicts)
