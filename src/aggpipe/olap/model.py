"""A cube's model, and the pipeline that makes its cells."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Final, TypeVar

from aggpipe.errors import INVALID_NAMESPACE, ArgumentError, did_you_mean
from aggpipe.olap.operations import OPERATIONS
from aggpipe.olap.paths import Unwinding, parse_steps
from aggpipe.olap.schema import chosen, invalid
from aggpipe.olap.times import TIME_FORMATS, as_date, bucket, if_plausible
from aggpipe.store.storage import check_collection_name
from aggpipe.values.types import Document, Value, brief

T = TypeVar("T")

COUNT: Final = "_count"
NULL: Final = "__null__"
MAX_FIELDS: Final = 100  # dimensions and measures together

_RESERVED: Final = ("system.", "aggpipe.", "olap.")


class Dimension:
    def __init__(self, field: str, spec: Document) -> None:
        self.field = field  # of a cell. Ids are users' text, so they never name a field.
        self.path, what = parse_steps(spec["path"]), f"dimension [{spec['id']}]"
        self.granularity: str | None = spec.get("granularity")  # only a time dimension has one
        is_time = spec.get("type") == "time"
        if not is_time and (found := spec.keys() & {"granularity", "timeFormat"}):
            raise invalid(f'{what} has a {min(found)}, so it needs the type "time"')
        if is_time and not self.granularity:
            raise invalid(f"time {what} needs a granularity")
        self.unit = chosen(spec.get("timeFormat", "ms"), TIME_FORMATS, f"the timeFormat of {what}")

    def key(self, value: str, guessing: bool = False) -> Value:
        if self.granularity:
            return bucket(if_plausible(as_date(value, self.unit, guessing)), self.granularity)
        return {"$ifNull": [value, NULL]}


class Measure:
    def __init__(self, field: str, spec: Document) -> None:
        what = f"measure [{spec['id']}]"
        if spec["id"] == COUNT:
            raise invalid(f"{COUNT} is in every cube, and cannot name a measure")
        for name in spec.keys() - {"path", "id"} if "operation" not in spec else ():
            # Unknown properties are ignored, but this one would be summed without a word.
            if type(spec[name]) is str and spec[name] in OPERATIONS.keys() - {"sum"}:
                raise invalid(f"{what} has the unknown property {brief(name)}; write operation")
        operation = spec.get("operation", "sum")
        self.operation = chosen(operation, OPERATIONS, f"the operation of {what}")
        self.field, self.path = field, parse_steps(spec["path"])


def _by_id(specs: list[Document], kind: str) -> dict[str, Document]:
    found: dict[str, Document] = {}
    for spec in specs:
        if found.setdefault(spec["id"], spec) is not spec:
            raise invalid(f"two {kind}s have the id [{spec['id']}]")
    return found


class Model:
    """From a specification that has the right shape."""

    def __init__(self, cube: str, spec: Document) -> None:
        self.cube, self.source = cube, check_collection_name(spec["source"])
        if self.source.startswith(_RESERVED):
            raise ArgumentError(INVALID_NAMESPACE, f"{brief(self.source)} cannot be a source")
        if len(spec["dimensions"]) + len(spec["measures"]) > MAX_FIELDS:
            raise invalid(f"a model may have at most {MAX_FIELDS} dimensions and measures")
        dimensions = enumerate(_by_id(spec["dimensions"], "dimension").items())
        measures = enumerate(_by_id(spec["measures"], "measure").items())
        self._dimensions = {id: Dimension(f"d{n}", given) for n, (id, given) in dimensions}
        self._measures = {id: Measure(f"m{n}", given) for n, (id, given) in measures}
        paths = [d.path for d in self._dimensions.values()]
        self._unwinding = Unwinding(paths + [m.path for m in self._measures.values()])

    def dimension(self, id: str) -> Dimension:
        return self._find(id, self._dimensions, "dimension")

    def measure(self, id: str) -> Measure:
        return self._find(id, self._measures, "measure")

    def _find(self, id: str, known: Mapping[str, T], kind: str) -> T:
        if id not in known:
            hint = did_you_mean(id, known) if kind == "measure" else ""  # clients match the other
            raise invalid(f"no {kind} [{id}] in model for cube [{self.cube}]{hint}")
        return known[id]

    def search_for_guesses(self) -> list[Document] | None:
        """A pipeline that finds a row whose time `guessing` changes; None if there is no time."""
        pairs = zip(self._dimensions.values(), self._unwinding.values)
        differs = [{"$ne": [d.key(v), d.key(v, guessing=True)]} for d, v in pairs if d.granularity]
        search: list[Document] = [{"$match": {"$expr": {"$or": differs}}}, {"$limit": 1}]
        return self._unwinding.stages() + search if differs else None

    def pipeline(self, guessing: bool = False) -> list[Document]:
        """The cells' pipeline fails on no document, so one bad value cannot stop a cube."""
        values = iter(self._unwinding.values)
        key = {d.field: d.key(next(values), guessing) for d in self._dimensions.values()}
        group: Document = {"_id": key or None, COUNT: {"$sum": 1}}
        for measure in self._measures.values():
            stored = measure.operation.stored(next(values))
            group |= {measure.field + suffix: spec for suffix, spec in stored.items()}
        cell = {name: f"$_id.{name}" for name in key} | {name: f"${name}" for name in group}
        return [*self._unwinding.stages(), {"$group": group}, {"$project": cell | {"_id": 0}}]
