"""The calls that people write in a shell or a program, such as `find`, as pipelines."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Final

from aggpipe.errors import BAD_VALUE, FAILED_TO_PARSE, TYPE_MISMATCH, AggregationError, did_you_mean
from aggpipe.stages.find_projection import projection_stages
from aggpipe.stages.find_query import filter_stages
from aggpipe.values.numbers import as_long
from aggpipe.values.paths import as_position, parse_path
from aggpipe.values.specs import Options
from aggpipe.values.types import Document, Value, brief, is_true, wrong_type

# The arguments of each method, in order. A document of options may follow them.
METHODS: Final = {
    "aggregate": ("pipeline",),
    "find": ("filter", "projection"),
    "findOne": ("filter", "projection"),
    "countDocuments": ("filter",),
    "count": ("filter",),
    "estimatedDocumentCount": (),
    "distinct": ("key", "filter"),
}
_RUN_OPTIONS: Final = ("collation", "let", "hint", "comment", "maxTimeMS", "batchSize")
_ANY_QUERY: Final = (*_RUN_OPTIONS, "allowDiskUse")
_SETTINGS: Final = (*_ANY_QUERY, "sort", "skip", "limit", "projection")
_COUNTS: Final = ("count", "itcount", "size")
# The methods of a find's cursor that change its results or how it runs.
MODIFIERS: Final = (*(name for name in _SETTINGS if name != "let"), *_COUNTS)
_SPELLINGS: Final = {"project": "projection", **{n.lower(): n for n in (*METHODS, *_SETTINGS)}}


def in_shell_spelling(name: str) -> str:
    """A method or an option, which pymongo may write as `max_time_ms`."""
    return _SPELLINGS.get(name.replace("_", "").lower(), name)


@dataclass
class ScriptQuery:
    """One call on a collection or a database, or else a pipeline that stands by itself."""

    collection: str | None
    method: str
    arguments: list[Value]
    line: int
    modifiers: list[list[Value]] = field(default_factory=list)  # each a name and its arguments
    keywords: Document = field(default_factory=dict)

    def __str__(self) -> str:
        given = [*self.arguments, *self.keywords.values()][:1]
        call = f"{self.collection or 'db'}.{self.method}({brief(*given)[:90] if given else ''})"
        return f"line {self.line}: {call}"

    def as_pipeline(self) -> tuple[Value, Document]:
        """The stages, and the options of their run."""
        if self.method == "aggregate":
            return self._aggregate()
        given = self._settings()
        stages = _STAGES.get(self.method, _count)(given)
        return stages, _run_options({name: given[name] for name in given if name in _ANY_QUERY})

    def _aggregate(self) -> tuple[Value, Document]:
        options = {in_shell_spelling(name): value for name, value in self.keywords.items()}
        match [*self.arguments, *([options.pop("pipeline")] if "pipeline" in options else [])]:
            case [list(specs)]:
                return specs, _run_options(options)
            case [list(specs), given]:
                return specs, _run_options(options or given)
            case specs:
                return specs, _run_options(options)

    def _settings(self) -> Document:
        """Its arguments by name. As in a shell, the order of `sort` and `limit` does not matter."""
        names, owner = METHODS[self.method], f"{self.method}()"
        options, *more = self.arguments[len(names) :] or [{}]
        if more or type(options) is not dict:
            reason = f"{owner} takes {', '.join([*names, 'an object of options'])}, and no more"
            raise AggregationError(TYPE_MISMATCH, reason)
        given = dict(zip(names, self.arguments))
        given |= {in_shell_spelling(k): v for k, v in (options | self.keywords).items()}
        Options(given, owner, (), [*names, *(_ANY_QUERY if "key" in names else _SETTINGS)])
        for name, arguments in self.modifiers:
            if name in _COUNTS:
                if name == "count" and (given.get("skip") or given.get("limit")):
                    reason = "shells differ on whether count() heeds skip() and limit()"
                    raise AggregationError(BAD_VALUE, f"{reason}; use size(), which does")
                given["counts"] = True
            else:
                is_key = name == "sort" and len(arguments) == 2
                given[name] = [arguments] if is_key else arguments[0] if arguments else True
        return {name: value for name, value in given.items() if value is not None and value != {}}


def _run_options(given: Value) -> Document:
    options = Options(given, "aggregate()", (), [*_ANY_QUERY, "cursor"])
    chosen = {name: options[name] for name in _RUN_OPTIONS if name in options}
    if "allowDiskUse" in options:
        chosen["allow_disk_use"] = options.flag("allowDiskUse")
    return chosen | Options(options.get("cursor", {}), "'cursor'", (), ["batchSize"])


def _as_document(keys: Value, what: str) -> Document:
    """pymongo also takes a name, or a list of names or of pairs."""
    if type(keys) is dict:
        return keys
    pairs = [[k, 1] if type(k) is str else k for k in (keys if type(keys) is list else [keys])]
    if not all(type(pair) is list and len(pair) == 2 and type(pair[0]) is str for pair in pairs):
        raise wrong_type(TYPE_MISMATCH, "an object", keys, what)
    return {str(name): value for name, value in pairs}


def _filter(given: Document) -> Document:
    query = given.get("filter", {})
    if type(query) is list:
        expected = "an object (a pipeline goes in aggregate)"
        raise wrong_type(TYPE_MISMATCH, expected, query, "a filter")
    return query if type(query) is dict else {"_id": query}


def _sort(given: Document) -> list[Document]:
    keys = _as_document(given.get("sort", {}), "a sort")
    if "$natural" in keys and as_long(keys["$natural"]) != 1:
        raise AggregationError(BAD_VALUE, "a pipeline cannot read backwards; sort by _id instead")
    return [{"$sort": keys}] if keys and "$natural" not in keys else []


def _paging(given: Document) -> list[Document]:
    """A limit of zero is none, and a negative one is its size."""
    skip, limit = given.get("skip", 0), given.get("limit", 0)
    limit = limit if (whole := as_long(limit)) is None else abs(whole)
    return [{name: n} for name, n in (("$skip", skip), ("$limit", limit)) if is_true(n)]


def _find(given: Document) -> list[Document]:
    if "counts" in given:
        return _count(given)
    query, fields = _filter(given), _as_document(given.get("projection", {}), "a projection")
    return [
        *filter_stages(query),
        *_sort(given),
        *_paging(given),
        *projection_stages(fields, query),
    ]


def _count(given: Document) -> list[Document]:
    """Unlike `$count` by itself, it gives 0 where nothing matches."""
    return [
        *filter_stages(_filter(given)),
        *_paging(given),
        {"$count": "count"},
        {"$facet": {"found": [{"$limit": 1}]}},
        {"$project": {"count": {"$sum": "$found.count"}}},
    ]


def _distinct(given: Document) -> list[Document]:
    """A document for each value, in order. An array on the way stands for its elements."""
    if type(key := given.get("key")) is not str:
        raise wrong_type(TYPE_MISMATCH, "a field's name", key, "the first argument of distinct()")
    stages, (first, *rest) = filter_stages(_filter(given)), parse_path(key)
    each = {"$unwind": {"path": "$v", "preserveNullAndEmptyArrays": True}}
    stages.append({"$project": {"_id": 0, "v": f"${first}"}})
    for name in rest:
        if (position := as_position(name)) is None:
            stages.append(each)
        element = "$$REMOVE" if position is None else {"$arrayElemAt": ["$v", position]}
        stages.append({"$project": {"v": {"$cond": [{"$isArray": "$v"}, element, f"$v.{name}"]}}})
    return [
        *stages,
        each,
        {"$match": {"v": {"$exists": True}}},
        {"$group": {"_id": {"v": "$v"}}},  # by itself, an array would sort by its least element
        {"$sort": {"_id": 1}},
        {"$replaceRoot": {"newRoot": {(rest or [first])[-1]: "$_id.v"}}},
    ]


_STAGES: Final[dict[str, Callable[[Document], list[Document]]]] = {
    "find": _find,
    "findOne": lambda given: _find(given | {"limit": 1}),
    "distinct": _distinct,
}


def not_a_query(name: str) -> str:
    """Why a method of a collection cannot be read."""
    known = "aggregate, find, findOne, countDocuments and distinct"
    hint = did_you_mean(name, METHODS) or "; take that call out"
    return f"only {known} can be read, not {name}(){hint}"


def picked(queries: Sequence[ScriptQuery], pick: object) -> ScriptQuery:
    """The one that the user chose, counting from 1, or else the only one."""
    if pick is None and len(queries) == 1:
        return queries[0]
    if type(pick) is int and 1 <= pick <= len(queries):
        return queries[pick - 1]
    count = f"{len(queries)} queries" if queries[1:] else "one query"
    wrong = "" if pick is None else f", so none is number {brief(pick)}"
    listing = "".join(f"\n  {n}. {query}" for n, query in enumerate(queries[:50], 1))
    reason = f"the text has {count}{wrong}; choose with pick=N{listing}"
    raise AggregationError(FAILED_TO_PARSE, reason)
