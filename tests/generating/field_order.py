"""Random pipelines that remove a field, or leave it missing, and set it again later."""

from tests.generating.expressions import Choice, fill
from tests.generating.stages import middles, sort

PATHS = ["i", "s", "x", "a", "z", "o.p", "o.r", "l.p"]
BY_ID = {"sortBy": {"_id": 1}}


def _removal(path):
    nothing = Choice("$$REMOVE", "$nothing", {"$cond": ["$b", "$$REMOVE", 1]}, "$y.p")
    return Choice(
        *({"$unset": path}, {"$project": {path: 0}}, {"$set": {path: nothing}}),
        {"$project": {"j": 1, path: Choice(1, nothing), "k": 1, "y": "$d"}},
        {"$unwind": {"path": f"${path}", "preserveNullAndEmptyArrays": True}},
        {"$replaceWith": {"$unsetField": {"field": path[0], "input": "$$ROOT"}}},
        {"$replaceWith": {"_id": "$_id", path[0]: nothing, "k": "$k"}},
    )


def _setting(path):
    joined = {"from": "other", "pipeline": [{"$limit": 1}, {"$project": {"_id": 1}}], "as": path}
    return Choice(
        *({"$set": {path: Choice(1, "$j")}}, {"$set": {"v": 1, path: "$k"}}),
        *({"$lookup": joined}, {"$unwind": {"path": "$_id", "includeArrayIndex": path}}),
        {"$setWindowFields": {**BY_ID, "output": {path: {"$rank": {}}}}},
        {"$fill": {"output": {path: {"value": 0}}}},
        {"$replaceWith": {"$mergeObjects": ["$$ROOT", {path[0]: 1}]}},
        {"$replaceWith": {"$setField": {"field": path[0], "input": "$$ROOT", "value": 1}}},
    )


def removed_and_set_again(rng):
    path = rng.choice(PATHS)
    removal, setting = fill(rng, [_removal(path), _setting(path)])
    before = rng.choice([[], [], [{"$set": {"v": "$j"}}], [sort(rng)]])
    if "$unwind" in removal:  # only an empty array is removed; a longer one would repeat an _id
        before.append({"$match": {f"{path}.1": {"$exists": False}}})
    return [*before, removal, *middles(rng, 2), setting]
