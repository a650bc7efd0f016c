"""The `out` of a job: which collection its results go to, and how."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Final, TypeAlias

from pymongo import collection

from aggpipe.errors import BAD_VALUE, INVALID_NAMESPACE, INVALID_OPTIONS, AggregationError
from aggpipe.expressions.user_functions import UserFunction
from aggpipe.mapreduce.functions import Functions
from aggpipe.store.database import Collection
from aggpipe.values.canonical import canonical
from aggpipe.values.specs import Options
from aggpipe.values.types import Document, Value, brief, is_number, wrong_type

MODES: Final = ("replace", "merge", "reduce")
CollectionLike: TypeAlias = Collection | collection.Collection[Any]
Out: TypeAlias = str | CollectionLike | Mapping[str, str | int | CollectionLike]

_COLLECTIONS: Final = (Collection, collection.Collection)


def _is_inline(out: Mapping[str, Any]) -> bool:
    if "inline" not in out:
        return False
    if len(out) > 1:
        raise AggregationError(INVALID_OPTIONS, "'inline' must stand alone in 'out'")
    if not is_number(value := canonical(out["inline"])) or value != 1:
        raise wrong_type(BAD_VALUE, "1", value, "'inline'")
    return True


def _applying(function: UserFunction, argument: Value) -> Document:
    return {"$project": {"value": {"$function": {"body": function, "args": ["$_id", argument]}}}}


@dataclass(frozen=True)
class Destination:
    """A collection to write to."""

    mode: str
    name: str
    database: str | None = None
    sharded: bool = False  # the caller says that it is
    handle: object = None  # the collection itself, if that was given and not its name

    @classmethod
    def of(cls, out: object) -> Destination | None:
        """None for results that are handed back."""
        out = {"replace": out} if isinstance(out, (str, *_COLLECTIONS)) else out
        if out is None or (isinstance(out, Mapping) and _is_inline(out)):
            return None
        if not isinstance(out, Mapping) or len(modes := out.keys() & MODES) != 1:
            reason = f"'out' is a collection, or has one of inline, {', '.join(MODES)}"
            raise AggregationError(BAD_VALUE, f"{reason}; found {brief(out)}")
        (mode,) = modes
        handle = out[mode] if isinstance(out[mode], _COLLECTIONS) else None
        spec = canonical(out if handle is None else {**out, mode: handle.name})
        optional = ["sharded", "nonAtomic", *(["db"] if handle is None else [])]
        options = Options(spec, "'out'", [mode], optional, unknown=BAD_VALUE)
        for flag in ("sharded", "nonAtomic"):
            if options.get(flag, True) is not True:
                raise wrong_type(BAD_VALUE, "true, or left out", options[flag], repr(flag))
        name, database = options.text(mode, code=BAD_VALUE), options.text("db", code=BAD_VALUE)
        if not name or ("db" in options and not database):
            raise AggregationError(INVALID_NAMESPACE, "'out' has an empty name")
        if name.startswith("system."):
            raise AggregationError(17385, f"cannot write to the special collection {brief(name)}")
        if "sharded" in options and mode == "replace":
            raise AggregationError(INVALID_OPTIONS, "'sharded' goes only with merge or reduce")
        return cls(mode, name, database or None, "sharded" in options, handle)

    def stage(self, functions: Functions) -> Document:
        """The last stage of the job's pipeline."""
        into = {"db": self.database, "coll": self.name} if self.database else self.name
        if self.mode == "replace":
            return {"$out": into}
        if self.mode == "merge":
            return {"$merge": {"into": into, "whenMatched": "replace"}}
        update = [_applying(functions.reduce, ["$value", "$$new.value"])]
        if functions.finalize:
            update.append(_applying(functions.finalize, "$value"))
        return {"$merge": {"into": into, "whenMatched": update}}
