"""Documents with a few values spoilt, as real data has them."""

import random

from bson import Decimal128, Int64, decode, encode

from benchmarks.workloads import Doc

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
