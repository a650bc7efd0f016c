"""Runs generated pipelines on a cluster and in one process, and reports where they differ.

python -m tests.cluster.generated [CASES] [SEED]
"""

import random
import sys
import tempfile
from itertools import count, islice
from pathlib import Path

import aggpipe
from aggpipe.cluster import local_cluster
from aggpipe.cluster.settings import Cluster
from tests.cluster.support import bson_file
from tests.conformance import corpus, judging
from tests.generating import pipelines

CASES_PER_DATASET = 25


def _cases(seed):
    for dataset in count():
        rng = random.Random(f"{seed}/{dataset}")
        cases = pipelines.cases(rng, CASES_PER_DATASET, [pipelines.pipeline_case])
        yield from (case for case in cases if not judging.needs_database(case))


def _outcome(case, source, **options):
    def run(case):
        collections = {"docs": case["docs"], **case.get("collections", {})}
        given = {"collections": collections, **case.get("options", {}), **options}
        return {"result": aggpipe.aggregate(source, case["pipeline"], **given).to_list()}

    return judging.outcome(run, case)


def differences(client, folder, how_many, seed):
    """In turn over a list and over a file, with groups gathered and with groups shuffled."""
    for number, case in enumerate(islice(_cases(seed), how_many)):
        source = bson_file(folder, case["docs"]) if number % 2 else case["docs"]
        cluster = Cluster(client, many_keys=0) if number % 4 > 1 else client
        spread, local = _outcome(case, source, cluster=cluster), _outcome(case, source)
        if not corpus.same_outcome(spread, case | local):
            yield f"{number}: {corpus.dumps(case['pipeline'])}\n{spread!r:.600}\n{local!r:.600}"


def main(how_many=2000, seed=1):
    with local_cluster(2) as client, tempfile.TemporaryDirectory() as folder:
        found = list(differences(client, Path(folder), how_many, seed))
    print(*found, f"{len(found)} of {how_many} differ", sep="\n")
    raise SystemExit(bool(found))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
