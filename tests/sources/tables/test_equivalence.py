"""A table gives the results of the same documents in a list."""

import random
from collections import Counter
from dataclasses import replace
from datetime import datetime

import pyarrow as pa
from bson import Decimal128, Int64
from hypothesis import given, settings

from tests.sources.tables.support import SOURCES
from tests.test_equivalence import COLUMNS, REFERENCE, Tuning, assert_same, case_of, outcome, seeds

TYPES = {
    bool: pa.bool_(),
    int: pa.int64(),
    Int64: pa.int64(),
    float: pa.float64(),
    str: pa.string(),
    datetime: pa.timestamp("ms"),
    Decimal128: pa.decimal128(30, 6),
}


def of_one_type(values):
    """The commonest type, and the values with null in place of those of any other."""
    usable = (type(v) for v in values if type(v) in TYPES or (type(v) in (dict, list) and v))
    ((kind, _),) = Counter(usable).most_common(1) or [(bool, 0)]
    values = [v if type(v) is kind else None for v in values]
    if kind is list:
        element, items = of_one_type([item for v in values for item in v or ()])
        items = iter(items)
        return pa.list_(element), [v and [next(items) for _ in v] for v in values]
    if kind is dict:
        names = dict.fromkeys(name for v in values for name in v or ())
        parts = {name: of_one_type([(v or {}).get(name) for v in values]) for name in names}
        rows = [{name: part[1][n] for name, part in parts.items()} for n in range(len(values))]
        struct = pa.struct([(name, part[0]) for name, part in parts.items()])
        return struct, [None if v is None else row for v, row in zip(values, rows)]
    if kind is Decimal128:
        numbers = [v and v.to_decimal() for v in values]
        values = [round(n, 6) if n and n.is_finite() and abs(n) < 10**20 else None for n in numbers]
    return TYPES[kind], values


def table_of(documents):
    struct, rows = of_one_type(documents)
    return pa.Table.from_struct_array(pa.array(rows, struct))


def test_generated_pipelines(tmp_path):
    used = set()

    @settings(max_examples=160)
    @given(seeds)
    def check(seed):
        case = case_of(rng := random.Random(seed), rng.choice([20, 90]))
        table = table_of(case["docs"])
        case["docs"] = table.to_pylist()
        used.add(name := rng.choice(list(SOURCES)))
        tuning = rng.choice([Tuning(), COLUMNS, replace(COLUMNS, table_rows=rng.randint(1, 40))])
        got = outcome(case, tuning, lambda _: SOURCES[name](table, tmp_path))
        assert_same(case, got, outcome(case, REFERENCE))

    check()
    assert used == set(SOURCES)
