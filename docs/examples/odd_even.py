"""Counts odd and even numbers, by map-reduce and by a pipeline."""

import aggpipe

NUMBERS = [{"n": n} for n in range(1, 102)]


def parity(document):
    yield "odd" if document["n"] % 2 else "even", 1


def total(key, counts):
    return sum(counts)


PIPELINE = [
    {"$group": {"_id": {"$cond": [{"$mod": ["$n", 2]}, "odd", "even"]}, "value": {"$sum": 1}}}
]

if __name__ == "__main__":
    by_map_reduce = aggpipe.map_reduce(NUMBERS, parity, total).results
    by_pipeline = aggpipe.aggregate(NUMBERS, PIPELINE).to_list()
    for results in by_map_reduce, by_pipeline:
        print(sorted((row["_id"], row["value"]) for row in results))
