"""The options of a time series, and what they forbid."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Final

from aggpipe.errors import BAD_VALUE, INVALID_OPTIONS, AggregationError
from aggpipe.formats.buckets import TimeSeries
from aggpipe.query.predicates import Predicate
from aggpipe.store.errors import WriteError
from aggpipe.store.indexes import Index
from aggpipe.updates.forms import is_replacement
from aggpipe.values.paths import top_names
from aggpipe.values.specs import Options
from aggpipe.values.types import Document, Value, is_date

_SPAN, _ROUNDING = "bucketMaxSpanSeconds", "bucketRoundingSeconds"
_SPANS: Final = {"seconds": 3600, "minutes": 86_400, "hours": 2_592_000}
_LONGEST_SPAN: Final = 31_536_000


def _invalid(reason: str) -> AggregationError:
    return AggregationError(INVALID_OPTIONS, reason)


def _bucketing(options: Options) -> Document:
    span = options.whole(_SPAN)
    if "granularity" in options or not options.keys() & {_SPAN, _ROUNDING}:
        granularity = options.choice("granularity", _SPANS, "seconds")
        if span not in (0, _SPANS[granularity]):
            raise _invalid(f"a time series takes a granularity or {_SPAN}, not both")
        return {"granularity": granularity, _SPAN: _SPANS[granularity]}
    if span != options.whole(_ROUNDING):
        raise _invalid(f"Time-series {_ROUNDING!r} must be equal to {_SPAN!r}")
    if not 0 < span <= _LONGEST_SPAN:
        raise AggregationError(BAD_VALUE, f"{_SPAN!r} must be from 1 to {_LONGEST_SPAN}")
    return {_ROUNDING: span, _SPAN: span}


def _by_name(value: Value) -> Value:
    if type(value) is dict:
        return {name: _by_name(value[name]) for name in sorted(value)}
    return list(map(_by_name, value)) if type(value) is list else value


class Series:
    def __init__(self, spec: Value) -> None:
        """`spec` is the option `timeseries`."""
        optional = ("metaField", "granularity", _SPAN, _ROUNDING)
        options = Options(spec, "'timeseries'", ["timeField"], optional)
        names = {key: options.text(key) for key in ("timeField", "metaField") if key in options}
        self.time, self.meta = names["timeField"], names.get("metaField")
        if self.meta in (self.time, "_id"):
            raise _invalid("'metaField' cannot be the same as 'timeField', or '_id'")
        if any("." in name or name[:1] in ("", "$") for name in names.values()):
            raise _invalid("'timeField' and 'metaField' must be the names of top-level fields")
        self.spec: Document = {**names, **_bucketing(options)}
        self.span: int = self.spec[_SPAN]
        self.layout = TimeSeries(self.time, self.meta)

    def rebucketed(self, changes: Document) -> Document:
        """Its option after a collMod, which may only make buckets longer."""
        Options(changes, "'timeseries'", (), ("granularity", _SPAN, _ROUNDING))
        kept = {key: self.spec[key] for key in self.spec if key.endswith("Field")}
        if (new := Series(kept | changes)).span < self.span:
            raise _invalid("Invalid transition for timeseries.granularity: it can only increase")
        return new.spec

    def measurement(self, document: Document) -> Document:
        """As the server gives it back: its time first, and then its meta field, sorted."""
        if not is_date(document.get(self.time)):
            reason = f"{self.time!r} must be present and contain a valid BSON UTC datetime value"
            raise WriteError(BAD_VALUE, reason)
        meta = {self.meta: _by_name(document[self.meta])} if self.meta in document else {}
        return {self.time: None, **meta} | document | meta

    def check_update(self, query: Sequence[Predicate], update: Value, is_plain_many: bool) -> None:
        """The server rewrites whole buckets, so an update can be about the meta field only."""
        if not is_plain_many or type(update) is list or is_replacement(update):
            reason = "an update of a time-series collection must be of many documents, by operators"
            raise _invalid(f"{reason}, and no upsert")
        paths = [path for fields in update.values() for path in fields]
        names = {path.partition(".")[0] for path in (*paths, *update.get("$rename", {}).values())}
        reads = [path for clause in query for path in clause.reads]
        if () in reads or {*names, *top_names(reads)} - {self.meta}:
            raise _invalid("an update of a time-series collection can only use its metaField")

    def check_indexes(self, indexes: Iterable[Index]) -> None:
        for index in indexes:
            is_on_data = any(path[0] not in (self.time, self.meta) for path in index.paths)
            if index.unique or "text" in index.key.values() or (index.sparse and is_on_data):
                raise _invalid("Unique, text and sparse indexes are not supported on a time series")
            if "expireAfterSeconds" in index.spec and not index.filter:
                raise _invalid("a TTL index on a time series needs a partialFilterExpression")
