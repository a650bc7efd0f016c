"""Every operator and stage that runs locally: CPU time a document, on a list and stored.

python -m benchmarks.breadth [--documents 5000] [--slowest 25] [NAME ...]

A name, such as `dateAdd` or `window`, picks an operator or all of a kind. The time of a stage
includes copying its results, which are whole documents for most. The stored collection has a text
index and a 2d index.
"""

import argparse
from functools import partial

import aggpipe
from aggpipe.accumulators.base import ACCUMULATORS
from aggpipe.expressions.parser import OPERATORS
from aggpipe.query.parser import FIELD_OPERATORS, TOP_OPERATORS
from aggpipe.stages.parser import STAGES
from aggpipe.stages.windows.base import WINDOW_FUNCTIONS
from benchmarks import breadth_cases as cases
from benchmarks.beside_loop import filled, on_collection
from benchmarks.timing import cpu_times
from benchmarks.workloads import Doc, agree

VERSION = "8.3"
NOT_IN_PIPELINES = {"$geoNear", "$near", "$nearSphere", "$where"}
UNREPEATABLE = {"$rand", "$createObjectId", "$createUUID", "$currentDate", "$sample", "$sampleRate"}
RESULT = {"$project": {"_id": 0, "r": 1}}

Pipelines = dict[tuple[str, str], list[Doc]]  # by kind and name


def declared() -> set[tuple[str, str]]:
    kinds = {
        "expression": OPERATORS,
        "query": (FIELD_OPERATORS | TOP_OPERATORS).keys() - NOT_IN_PIPELINES,
        "accumulator": ACCUMULATORS,
        "window": {*WINDOW_FUNCTIONS, *ACCUMULATORS} - {"$accumulator"},
        "stage": [name for name, stage in STAGES.items() if stage.local],
    }
    return {(kind, name) for kind in kinds for name in kinds[kind] if not name.startswith("$_")}


def _window(function: Doc) -> list[Doc]:
    spec = {"partitionBy": "$key", "sortBy": {"_id": 1}, "output": {"r": function}}
    return [{"$setWindowFields": spec}, RESULT]


def pipelines(count: int) -> Pipelines:
    made: Pipelines = {}
    for name, argument in cases.EXPRESSIONS.items():
        made["expression", name] = [{"$project": {"_id": 0, "r": {name: argument}}}]
    made["expression", "$meta"].insert(0, {"$match": cases.QUERIES["$text"]})
    for name, query in cases.QUERIES.items():
        made["query", name] = [{"$match": query}, {"$count": "n"}]
    for name, argument in cases.ACCUMULATORS.items():
        made["accumulator", name] = [{"$group": {"_id": "$key", "r": {name: argument}}}]
    for name, argument in cases.FRAMELESS.items():
        made["window", name] = _window({name: argument})
    for name, argument in cases.FRAMED.items():
        start = "unbounded" if name == "$mergeObjects" else -9  # it has no other frame
        made["window", name] = _window({name: argument, "window": {"documents": [start, 0]}})
    for name, argument in cases.STAGES.items():
        made["stage", name] = [{name: argument}]
    numbers = {"$map": {"input": {"$range": [0, count]}, "in": {"n": "$$this"}}}
    inner = {"$unionWith": {"pipeline": [{"$documents": numbers}]}}
    made["stage", "$documents"] = [{"$limit": 1}, inner]
    return made


def on_list(docs: list[Doc], pipeline: list[Doc], others: Doc) -> list[Doc]:
    options = {"collections": others, "text_index": "text", "mongodb_version": VERSION}
    return list(aggpipe.aggregate(docs, pipeline, **options))


def measure(chosen: Pipelines, count: int) -> dict[str, dict[str, float]]:
    """Nanoseconds a document. The list's results and the collection's have to agree."""
    docs = cases.documents(count)
    stored = filled(aggpipe.Database(mongodb_version=VERSION), docs, cases.OTHERS)
    stored.create_index([("text", "text")])
    stored.create_index([("place", "2d")])
    others, results = cases.OTHERS | {"written": aggpipe.Database().written}, {}
    for (kind, name), pipeline in chosen.items():
        ways = {
            "list": partial(on_list, docs, pipeline, others),
            "stored": partial(on_collection, stored, pipeline),
        }
        if not agree(ways["list"](), ways["stored"]()) and name not in UNREPEATABLE:
            raise SystemExit(f"{kind} {name}: the list and the collection disagree")
        title = f"{kind} {name}"
        results[title] = {way: t / count * 1e9 for way, t in cpu_times(ways, rounds=2).items()}
        _print(title, results[title])
    return results


def _print(title: str, times: dict[str, float]) -> None:
    print(f"{title:34}", *(f"{way} {ns:8,.0f} ns " for way, ns in times.items()), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--documents", type=int, default=5000)
    parser.add_argument("--slowest", type=int, default=25, help="how many to list at the end")
    arguments = parser.parse_args()
    chosen = pipelines(arguments.documents)
    if lacking := sorted(declared() - chosen.keys()):
        raise SystemExit("no case for: " + ", ".join(map(" ".join, lacking)))
    if names := {name.lstrip("$") for name in arguments.names}:
        chosen = {key: case for key, case in chosen.items() if names & {key[0], key[1][1:]}}
    results = measure(chosen, arguments.documents)
    print(f"\nThe slowest of {len(results)}, over {arguments.documents:,} documents:")
    for title in sorted(results, key=lambda t: -max(results[t].values()))[: arguments.slowest]:
        _print(title, results[title])


if __name__ == "__main__":
    main()
