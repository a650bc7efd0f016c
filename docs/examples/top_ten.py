"""The top ten languages and hashtags of some made-up posts, by map-reduce and by pipelines."""

from pathlib import Path

import aggpipe

POSTS = Path(__file__).with_name("posts.jsonl")
TOP_TEN = [{"$sort": {"value": -1, "_id": 1}}, {"$limit": 10}]


def language(post):
    yield post["lang"], 1


def hashtags(post):
    for tag in post["hashtags"]:
        yield tag, 1


def total(key, counts):
    return sum(counts)


LANGUAGES = [{"$group": {"_id": "$lang", "value": {"$sum": 1}}}]
HASHTAGS = [{"$unwind": "$hashtags"}, {"$group": {"_id": "$hashtags", "value": {"$sum": 1}}}]

if __name__ == "__main__":
    for function, pipeline in (language, LANGUAGES), (hashtags, HASHTAGS):
        job = aggpipe.map_reduce(POSTS, function, total)
        by_map_reduce = aggpipe.aggregate(job.results, TOP_TEN)
        by_pipeline = aggpipe.aggregate(POSTS, pipeline + TOP_TEN)
        for results in by_map_reduce, by_pipeline:
            print([(row["_id"], row["value"]) for row in results])
