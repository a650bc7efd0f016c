"""Damages recorded pipelines, as values and as text, under a memory and a time cap.

    python -m tests.fuzz_pipelines [SECONDS [SEED]]

Each must give results or an `OperationFailure`. Anything else is printed.
"""

import random
import resource
import signal
import sys
import time
import traceback
from contextlib import suppress

from pymongo.errors import OperationFailure

import aggpipe
from tests.conformance import corpus, judging
from tests.generating import values

MEMORY_CAP, SECONDS_EACH = 4 << 30, 20
ODD = [
    "",
    "$",
    "$$",
    "$a",
    "$a.b",
    "$$ROOT",
    "$$REMOVE",
    "a.b",
    "\0",
    "$x.",
    "%",
    [],
    {},
    [[]],
    -1,
    0,
]


def _places(value):
    """Each container and key inside a value."""
    for key in value if type(value) is dict else range(len(value)):
        yield value, key
        if type(value[key]) in (dict, list):
            yield from _places(value[key])


def damaged(rng, case, other):
    """The case with one or two changes to its pipeline, some taken from another case's."""
    pipeline = corpus.fresh(case["pipeline"])
    for _ in range(rng.choice([1, 1, 2])):
        if not (places := list(_places(pipeline))):
            break
        holder, key = rng.choice(places)
        donor, donated = rng.choice(list(_places(other["pipeline"])) or [([None], 0)])
        new = corpus.fresh(
            rng.choice(
                [rng.choice(ODD), rng.choice(values.EXTREMES), values.anything(rng), donor[donated]]
            )
        )
        match rng.randrange(6):
            case 0:
                del holder[key]
            case 1:
                holder[key] = [holder[key]]
            case 2 if type(holder) is dict:
                holder[str(donated)] = holder.pop(key) if rng.random() < 0.5 else new
            case _:
                holder[key] = new
    return {k: v for k, v in case.items() if k not in ("result", "error")} | {"pipeline": pipeline}


def damaged_text(rng, pipeline):
    text = corpus.dumps(pipeline)
    start = rng.randrange(len(text))
    return text[:start] + rng.choice([*"{}[],:\"'\\/()", "", "1e999", "//"]) + text[start + 1 :]


def damaged_cases(rng):
    files = [
        [case for case in judging.cases(name) if type(case["docs"]) is list and "pipeline" in case]
        for name in judging.FILES
    ]
    files = list(filter(None, files))
    while True:
        cases = rng.choice(files)
        yield damaged(rng, rng.choice(cases), rng.choice(cases))


def faults(rng, cases):
    """What went wrong with each case, or None."""
    for case in cases:
        try:
            with suppress(OperationFailure):
                if rng.random() < 0.05:
                    aggpipe.compile(damaged_text(rng, case["pipeline"]))
                wide = rng.random() < 0.3 and not judging.needs_database(case)
                judging.on_list(case | {"docs": case["docs"] * (40 if wide else 1)})
            yield None
        except Exception:
            yield f"{corpus.dumps(case['pipeline'])[:600]}\n{traceback.format_exc(-2)}"


def _too_slow(*_):
    raise TimeoutError


def main(seconds=60, seed=1):
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    signal.signal(signal.SIGVTALRM, _too_slow)
    rng, end, count, found = random.Random(seed), time.process_time() + seconds, 0, {}
    for fault in faults(rng, damaged_cases(rng)):
        signal.setitimer(signal.ITIMER_VIRTUAL, SECONDS_EACH)
        count += 1
        if fault and found.setdefault(fault.split("\n", 1)[1][:400], fault) is fault:
            print(fault, flush=True)
        if time.process_time() > end:
            break
    print(f"{count:,} damaged pipelines, {len(found)} kinds of fault")
    raise SystemExit(bool(found))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
