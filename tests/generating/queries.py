"""Random queries."""

from bson import Regex

from tests.generating import values
from tests.generating.expressions import BOOL, expression

PATHS = {
    **{name: values.FIELDS[name] for name in [*"ijdnmesktb", values.CODE_INT, values.CODE_TEXT]},
    **dict.fromkeys(["a", "a.0", "o.p", "o.r", "l.p", "l.r", "l.0.p", "l.r.1"], values.number),
    **dict.fromkeys(["w", "l.q", "o.q"], values.text),
    **dict.fromkeys(["x", "y", "x.p", "x.0", "y.p.q", "x.0.p", "y.0.0", "o", "l"], values.anything),
}
TYPES = ["number", "string", "array", "null", "object", "double", "long", 16, ["bool", "date"]]


def condition(rng, make, depth=2):
    def value():
        return rng.choice([make] * 6 + [values.anything, lambda _: None])(rng)

    def some():
        return [value() for _ in range(rng.randrange(4))]

    makers = [
        *[lambda: {rng.choice(["$eq", "$ne", "$gt", "$gte", "$lt", "$lte"]): value()}] * 5,
        lambda: {"$gte": value(), "$lt": value()},
        lambda: {rng.choice(["$in", "$in", "$nin", "$all"]): some()},
        lambda: {"$exists": rng.random() < 0.5},
        lambda: {"$type": rng.choice(TYPES)},
        lambda: {"$size": rng.randrange(3)},
        lambda: {"$mod": [rng.choice([2, -3, 2.5]), rng.randint(-1, 1)]},
        lambda: {"$regex": rng.choice(["^a", "P", Regex("é")]), "$options": rng.choice(["", "i"])},
        lambda: {
            f"$bits{rng.choice(['All', 'Any'])}{rng.choice(['Set', 'Clear'])}": rng.choice(
                [5, [0, 70]]
            )
        },
    ]
    if depth:
        makers += [
            lambda: {"$not": condition(rng, make, depth - 1)},
            lambda: {"$elemMatch": condition(rng, make, depth - 1)},
            lambda: {"$elemMatch": {rng.choice("pqr0"): condition(rng, values.integer, depth - 1)}},
        ]
    return rng.choice(makers)()


def query(rng, depth=2, with_expr=True):
    clauses = {}
    for _ in range(rng.choice([1, 1, 2])):
        chance = rng.random()
        if depth and chance < 0.2:
            branches = [query(rng, depth - 1, with_expr=False) for _ in range(rng.randint(1, 3))]
            clauses[rng.choice(["$and", "$or", "$or", "$nor"])] = branches
        elif with_expr and chance < 0.3:
            clauses["$expr"] = expression(rng, BOOL, strays=0)
        else:
            path, make = rng.choice(list(PATHS.items()))
            clauses[path] = make(rng) if chance > 0.85 else condition(rng, make)
    return clauses
