"""What a text search costs, and whether that of a rare word stays flat as a collection grows.

python -m benchmarks.text [DOCUMENTS]
"""

from __future__ import annotations

import random
import sys
import time
from collections.abc import Callable

import aggpipe
from benchmarks.timing import report
from benchmarks.workloads import Doc

GROWTH = 100
RARE_DOCUMENTS = 10
WORDS_EACH = 20
BEST_TEN = [{"$sort": {"score": {"$meta": "textScore"}}}, {"$limit": 10}]


def posts(count: int) -> list[Doc]:
    """Made-up words with Zipf's frequencies. The first documents also have the word zebra."""
    rng = random.Random(0)
    vocabulary = ["".join(rng.choices("abcdefghiklmnoprstu", k=7)) for _ in range(20_000)]
    frequencies = [1 / rank for rank in range(1, len(vocabulary) + 1)]
    words = rng.choices(vocabulary, frequencies, k=count * WORDS_EACH)
    texts = (" ".join(words[n::count]) + " zebra" * (n < RARE_DOCUMENTS) for n in range(count))
    return [{"_id": n, "text": text} for n, text in enumerate(texts)]


def cpu_seconds(job: Callable[[], object], rounds: int, repeats: int = 1) -> float:
    times = []
    for _ in range(rounds):
        start = time.process_time()
        for _ in range(repeats):
            job()
        times.append((time.process_time() - start) / repeats)
    return min(times)


def measure(count: int) -> float:
    """Prints the costs at one size, and gives that of the rare word."""
    documents, collection = posts(count), aggpipe.Database()["posts"]
    collection.insert_many(documents)
    building = cpu_seconds(lambda: collection.create_index([("text", "text")]), 1)

    def search(source: aggpipe.Collection | list[Doc]) -> None:
        pipeline = [{"$match": {"$text": {"$search": "zebras"}}}, *BEST_TEN]
        found = aggpipe.aggregate(source, pipeline, text_index="text")
        assert sorted(post["_id"] for post in found) == list(range(RARE_DOCUMENTS))

    stored, listed = (
        cpu_seconds(lambda: search(collection), 5, 50),
        cpu_seconds(lambda: search(documents), 2),
    )
    print(
        f"{count:,} documents: the rare word takes {stored * 1e6:.0f} µs stored; a document "
        f"takes {building / count * 1e6:.0f} µs to index, {listed / count * 1e6:.0f} µs in a list"
    )
    return stored


def main(count: int = 200_000) -> None:
    small, large = measure(count // GROWTH), measure(count)
    report(f"a rare word, in {GROWTH} times the documents", large / small, at_most=1.5)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
