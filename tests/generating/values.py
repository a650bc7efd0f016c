"""Random values and documents. Each field of a document mostly holds one kind of value."""

import math
from datetime import datetime, timedelta

from bson import Binary, Decimal128, Int64, MaxKey, MinKey, ObjectId, Regex, Timestamp

WORDS = [
    "",
    "a",
    "b",
    "ab",
    "Apple",
    "apple",
    "a,b,,c",
    " pad ",
    "é",
    "Éclair",
    "日本",
    "😀ok",
    "12",
    "-3.5",
    # Harmless as text, but not if they were ever pasted into Python source.
    "'); __import__('os') #",
    '"""{a}%s\n\\',
]
# Field names of the same kind.
CODE_INT = "\"]; __import__('sys') #"
CODE_TEXT = "{0}\n'''\\"
ZONES = [
    "UTC",
    "Europe/Berlin",
    "America/New_York",
    "Asia/Kolkata",
    "Australia/Lord_Howe",
    "+05:30",
    "-08",
]
# Near the ends of months and years, and changes of the clocks.
MOMENTS = [
    *(datetime(2024, 3, 10, 7), datetime(2024, 3, 31, 1), datetime(2024, 10, 27, 1)),
    *(datetime(2024, 11, 3, 6), datetime(2024, 2, 29), datetime(2021, 1, 1), datetime(1970, 1, 1)),
]
EXTREMES = [
    *(2**31 - 1, -(2**31), Int64(2**31), Int64(2**53 + 1), Int64(2**63 - 1), Int64(-(2**63))),
    *(0.1, -0.0, 1e21, 1e-7, 2.0**63, 1.7e308, math.inf, -math.inf, math.nan),
    *map(Decimal128, ["0.10", "-0", "1E+3", "NaN", "Infinity", "9223372036854775808"]),
]


def integer(rng):
    return rng.randint(-4, 12)


def double(rng):
    return rng.randint(-40, 400) / 8  # these add exactly, so the order of a sum never shows


def number(rng):
    return rng.choice([integer, integer, double, double, lambda rng: Int64(integer(rng))])(rng)


def decimal(rng):
    return Decimal128(f"{rng.randint(-300, 900)}E{rng.randint(-2, 0)}")


def text(rng):
    return rng.choice(WORDS)


def date(rng):
    reach = rng.choice([3600, 86_400, 86_400 * 400])
    offset = timedelta(seconds=rng.randint(-reach, reach), milliseconds=rng.choice([0, 0, 499]))
    return rng.choice(MOMENTS) + offset


def array_of(element):
    return lambda rng: [element(rng) for _ in range(rng.choice([0, 1, 2, 2, 3, 4]))]


def item(rng):
    fields = {"p": integer(rng), "q": text(rng), "r": array_of(integer)(rng)}
    return {name: value for name, value in fields.items() if rng.random() < 0.85}


def rare(rng):
    return rng.choice(
        [
            *(ObjectId(bytes([rng.randrange(100)]) * 12), Timestamp(rng.randrange(2**31), 1)),
            *(b"ab", Binary(b"0123456789abcdef", 4), Regex("^a", "i"), MinKey(), MaxKey()),
        ]
    )


def anything(rng, depth=2):
    makers = [
        number,
        number,
        text,
        date,
        decimal,
        rare,
        lambda _: None,
        lambda _: rng.random() < 0.5,
    ]
    if depth:
        inner = lambda rng: anything(rng, depth - 1)  # noqa: E731
        nested = lambda rng: {name: inner(rng) for name in rng.sample("pq0", rng.randrange(3))}  # noqa: E731
        makers += [array_of(inner), array_of(inner), nested, nested]
    return rng.choice(makers)(rng)


FIELDS = {
    "i": integer,
    "j": lambda rng: rng.randint(1, 4),
    "d": double,
    "n": number,
    "m": decimal,
    "e": lambda rng: rng.choice(EXTREMES),
    "s": text,
    "k": lambda rng: rng.choice(["a", "b", "B", "c"]),
    "t": date,
    "u": date,
    "b": lambda rng: rng.random() < 0.5,
    "a": array_of(number),
    "w": array_of(text),
    "o": item,
    "l": array_of(item),
    "x": anything,
    "y": anything,
    CODE_INT: integer,
    CODE_TEXT: text,
}


def documents(rng, count):
    """Some sets are clean, some have gaps, and in some a few values have any type."""
    gaps, strays = rng.choice([(0, 0), (0, 0), (0.08, 0), (0.08, 0), (0.08, 0.01)])
    made = []
    for identifier in range(count):
        document = {"_id": identifier}
        for name, make in FIELDS.items():
            if rng.random() >= gaps:
                document[name] = (anything if rng.random() < strays else make)(rng)
            elif rng.random() < 0.5:
                document[name] = None
        made.append(document)
    return made
