"""A map-reduce word count in JavaScript beside the Python one, a pipeline and a plain loop.

python -m benchmarks.word_count [POSTS]
"""

from __future__ import annotations

import random
import sys
import time
from collections import Counter

import aggpipe
from docs.examples.word_count import PIPELINE, TOTAL, WORDS, total, words

VOCABULARY = 20_000
WORDS_IN_A_POST = 12
ROUNDS = 3


def posts(count: int) -> list[dict]:
    """Words that are as unevenly common as in real text."""
    vocabulary = [f"w{rank}" for rank in range(VOCABULARY)]
    weights = [1 / rank for rank in range(1, VOCABULARY + 1)]
    stream = random.Random(1).choices(vocabulary, weights, k=count * WORDS_IN_A_POST)
    return [{"_id": n, "text": " ".join(stream[n::count])} for n in range(count)]


def plain_loop(documents: list[dict]) -> list[dict]:
    counts: dict[str, int] = {}
    for document in documents:
        for word in document["text"].split(" "):
            counts[word] = counts.get(word, 0) + 1
    return [{"_id": word, "value": count} for word, count in counts.items()]


JOBS = {
    "plain loop": plain_loop,
    "pipeline": lambda documents: aggpipe.aggregate(documents, PIPELINE).to_list(),
    "map-reduce, Python": lambda documents: aggpipe.map_reduce(documents, words, total).results,
    "map-reduce, JavaScript": lambda documents: aggpipe.map_reduce(documents, WORDS, TOTAL).results,
}


def main(count: int = 200_000) -> None:
    documents = posts(count)
    expected = Counter(word for document in documents for word in document["text"].split(" "))
    best = dict.fromkeys(JOBS, float("inf"))
    for _ in range(ROUNDS):
        for name, job in JOBS.items():
            started = time.process_time()
            results = job(documents)
            best[name] = min(best[name], time.process_time() - started)
            assert len(results) == len(expected), name
            assert {row["_id"]: row["value"] for row in results} == expected, name
    print(f"{count:,} posts, {expected.total():,} words, {len(expected):,} distinct; CPU time")
    for name, seconds in best.items():
        each, ratio = seconds / expected.total() * 1e9, seconds / best["plain loop"]
        print(f"{name:24}{seconds:7.2f} s {each:7.0f} ns a word {ratio:6.1f} x the loop")
    ratio = best["map-reduce, JavaScript"] / best["map-reduce, Python"]
    print(f"JavaScript takes {ratio:.1f} times as long as Python")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
