"""Counts the words of some made-up posts, in Python, in JavaScript and by a pipeline."""

from pathlib import Path

import aggpipe

POSTS = Path(__file__).with_name("posts.jsonl")


def words(post):
    for word in post["text"].split(" "):
        yield word, 1


def total(word, counts):
    return sum(counts)


WORDS = 'function () { for (const word of this.text.split(" ")) emit(word, 1) }'
TOTAL = "function (word, counts) { return Array.sum(counts) }"

PIPELINE = [
    {"$project": {"word": {"$split": ["$text", " "]}}},
    {"$unwind": "$word"},
    {"$group": {"_id": "$word", "value": {"$sum": 1}}},
]

if __name__ == "__main__":
    in_python = aggpipe.map_reduce(POSTS, words, total).results
    in_javascript = aggpipe.map_reduce(POSTS, WORDS, TOTAL).results  # whose numbers are doubles
    by_pipeline = aggpipe.aggregate(POSTS, PIPELINE).to_list()
    for results in in_python, in_javascript, by_pipeline:
        print(sorted((row["_id"], int(row["value"])) for row in results))
