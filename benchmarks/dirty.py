"""The ten jobs when 1% of values are null, missing or of another number type, over clean data.

python -m benchmarks.dirty [--documents 1000000] [--decimals]
"""

import argparse
import random
from functools import partial

from bson import Decimal128, Int64, decode, encode

import aggpipe
from benchmarks.beside_loop import filled, on_collection, on_list
from benchmarks.speed import SALES
from benchmarks.timing import fastest, report
from benchmarks.workloads import WORKLOADS, Doc, sales

SHARE = 0.01


def _other_number(value: float, rng: random.Random, decimals: bool) -> object:
    kinds = [Int64, int if type(value) is float else float]
    return rng.choice(kinds + [lambda number: Decimal128(str(number))] * decimals)(value)


def _spoilt(document: Doc, rng: random.Random, decimals: bool) -> Doc:
    for name, value in list(document.items()):
        if name != "_id" and rng.random() < SHARE:
            fate = rng.randrange(3 if type(value) in (int, float) else 2)
            if fate:
                document[name] = None if fate == 1 else _other_number(value, rng, decimals)
            else:
                del document[name]
        elif type(value) is dict:
            _spoilt(value, rng, decimals)
    return document


def spoil(documents: list[Doc], decimals: bool = False) -> list[Doc]:
    """Copies, laid out in memory alike, with 1% of values null, missing or of another type."""
    rng = random.Random(0)
    return [decode(encode(_spoilt(decode(encode(d)), rng, decimals))) for d in documents]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--documents", type=int, default=1_000_000)
    parser.add_argument("--decimals", action="store_true", help="Decimal128 is among the types")
    arguments = parser.parse_args()
    clean = sales(arguments.documents)
    data = {"clean": clean, "dirty": spoil(clean, arguments.decimals)}
    stored = {kind: filled(aggpipe.Database(), docs, SALES.others) for kind, docs in data.items()}
    slowdowns, listed = [], partial(on_list, others=SALES.others)
    for name, job in WORKLOADS.items():
        if listed(data["dirty"], job.pipeline) != on_collection(stored["dirty"], job.pipeline):
            raise SystemExit(f"{name}: the list and the collection disagree")
        for run, sources in (listed, data), (on_collection, stored):
            times = fastest({kind: partial(run, s, job.pipeline) for kind, s in sources.items()})
            slowdowns.append(times["dirty"] / times["clean"])
        print(f"{name:18} list {slowdowns[-2]:.2f}  stored {slowdowns[-1]:.2f}", flush=True)
    report("the worst slowdown", max(slowdowns), 2)


if __name__ == "__main__":
    main()
