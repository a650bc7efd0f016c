"""BSON as columns, straight from its bytes. What numpy does not cover goes to pymongo's decoder."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Final

import bson
import numpy as np
from bson import Decimal128, Int64, ObjectId
from bson.codec_options import CodecOptions
from bson.errors import BSONError

from aggpipe.columns.arrays import Arrays, spans
from aggpipe.columns.base import DECODED, Array, Column, Constant, ObjectColumn, Rows, V
from aggpipe.columns.dictionary import DictionaryColumn, repeated
from aggpipe.columns.encoded import DECODED_GROWTH, Encoded
from aggpipe.columns.ranks import sorted_rows
from aggpipe.columns.thresholds import BULK_ROWS
from aggpipe.columns.typed import ABSENT, NULL, Booleans, Dates, Numbers
from aggpipe.errors import AggregationError
from aggpipe.formats import bson_elements as kind
from aggpipe.formats.bson_layout import Layout, usual_layout
from aggpipe.formats.bson_walk import LOW_BYTES, Bytes, Elements, walk
from aggpipe.lazy import lazy
from aggpipe.values import numbers
from aggpipe.values.canonical import MAX_DEPTH, check_shape
from aggpipe.values.paths import ALL_FIELDS, Fields, Path, as_position
from aggpipe.values.real_datetime import __dir__, datetime  # noqa: F401
from aggpipe.values.types import MISSING, Missing, NoneType, Value

_NOTHING: Final = 0  # the type of a field that is not there
_TYPES: Final[dict[int, type]] = {
    _NOTHING: Missing,
    kind.DOUBLE: float,
    kind.STRING: str,
    kind.OBJECT: dict,
    kind.ARRAY: list,
    kind.OBJECT_ID: ObjectId,
    kind.BOOLEAN: bool,
    kind.DATE: datetime,
    kind.NULL: NoneType,
    kind.INT: int,
    kind.LONG: Int64,
    kind.DECIMAL: Decimal128,
}
_TAGS: Final = np.zeros(256, np.uint8)
_TAGS[[_NOTHING, kind.NULL, kind.LONG, kind.DOUBLE]] = ABSENT, NULL, numbers.LONG, numbers.DOUBLE
_GAPS: Final = {_NOTHING, kind.NULL}
_BYTES_PER_ELEMENT: Final = 128  # that pymongo decodes in the time of one step of a plain walk
_SHORT_BYTES: Final = 40  # of values that numpy compares and copies more quickly than Python does
_SHALLOW_BYTES: Final = 7 * MAX_DEPTH  # too few for a value that is nested too deeply
_SMALL_BLOCK: Final = 1 << 14  # which is decoded sooner than numpy could start on it


def _differ(one: Value, other: Value, path: Path) -> bool:
    """Whether two readings of the same bytes differ at a path."""
    if not path or as_position(path[0]) is not None:
        return repr(one) != repr(other)
    if type(one) is list and type(other) is list:
        return any(_differ(a, b, path) for a, b in zip(one, other))
    if type(one) is dict and type(other) is dict:
        return _differ(one.get(path[0]), other.get(path[0]), path[1:])
    return type(one) is not str and repr(one) != repr(other)


class Block(Bytes):
    """Whole documents, and how to decode them."""

    def __init__(
        self,
        data: bytes | memoryview,
        bounds: Rows,
        codec: CodecOptions[Any],
        place: Callable[[int], str],
        used: Fields = ALL_FIELDS,
    ) -> None:
        super().__init__(data, bounds, place)
        self.codec, self._used = codec, used

    def documents(self, names: Sequence[str] | None = None) -> Column:
        """With `names`, other fields may be left out."""
        if self.bounds[-1] < _SMALL_BLOCK:
            with suppress(BSONError, RecursionError):
                data = self.u8[: self.bounds[-1]].data
                return ObjectColumn(bson.decode_all(data, self.codec), DECODED)
        kinds = np.full(len(self.bounds) - 1, kind.OBJECT, np.uint8)
        return ScannedDocuments(self, kinds, self.bounds[:-1], self.bounds[1:], names)

    def past_bad_text(self, data: Any, position: int) -> list[Value] | None:
        """Decodes a part of the document at a position, if all its text that is used is UTF-8."""
        row = self.bounds.searchsorted(position, "right")
        whole = self.data[self.bounds[row - 1] : self.bounds[row]]
        handlers = "replace", "ignore"
        codecs = [self.codec.with_options(unicode_decode_error_handler=h) for h in handlers]
        with suppress(BSONError, RecursionError):
            marked, unmarked = (bson.decode(whole, codec) for codec in codecs)
            if not any(_differ(marked, unmarked, path) for path in self._used):
                return bson.decode_all(data, codecs[0])
        return None

    def joined(self, starts: Rows, ends: Rows) -> Array:
        """A copy of some stretches, end to end."""
        if (lengths := ends - starts).sum() < _SHORT_BYTES * len(starts):
            return self.u8.take(spans(starts, lengths))
        pieces = map(self.data.__getitem__, map(slice, starts.tolist(), ends.tolist()))
        return np.frombuffer(bytearray().join(pieces), np.uint8)


class Scanned(Encoded):
    """For each row, the type of a value and where its bytes are."""

    _whole: tuple[Scanned, Rows] | None = None  # it is these rows of one that has been walked

    def __init__(
        self, block: Block, kinds: Array, starts: Rows, ends: Rows, name: str = ""
    ) -> None:
        super().__init__(len(kinds), DECODED._replace(name=name))
        self._block, self._kinds, self._starts, self._ends = block, kinds, starts, ends

    @lazy
    def _present(self) -> set[int]:
        first = self._kinds[:1]
        is_uniform = (self._kinds == first).all()
        return set((first if is_uniform else np.bincount(self._kinds).nonzero()[0]).tolist())

    @lazy
    def types(self) -> frozenset[type]:
        present = self._present
        is_known = present <= _TYPES.keys() and (kind.DATE not in present or self.view(Dates))
        return frozenset(map(_TYPES.__getitem__, present)) if is_known else self.decoded.types

    def _at(self, rows: Any) -> Scanned:
        parts = self._kinds[rows], self._starts[rows], self._ends[rows]
        return Scanned(self._block, *parts, self.provenance.name)

    def _taken(self, rows: Rows) -> Column:
        taken = self._at(rows)
        if self._whole:
            taken._whole = self._whole[0], self._whole[1][rows]
        elif vars(self).get("_fields") is not None:
            taken._whole = self, rows
        return taken

    def compacted(self) -> Column:
        return self.view(Numbers) or self.view(Dates) or self.decoded.compacted()

    def nbytes(self) -> int:
        return DECODED_GROWTH * (int((self._ends - self._starts).sum()) + self.size)

    def decode(self) -> list[Value]:
        """As the elements of one array, each with its type in place of the end of its name."""
        if _NOTHING in self._present:
            found = iter(self._at(self._kinds != _NOTHING).decode())
            return [next(found) if each else MISSING for each in self._kinds.tolist()]
        lengths = self._ends - self._starts + 2
        body = self._block.joined(self._starts - 2, self._ends)
        body[lengths.cumsum() - lengths] = self._kinds
        head = struct.pack("<iBxi", len(body) + 12, kind.ARRAY, len(body) + 5)
        return self._by_pymongo(b"".join((head, body.data, b"\0\0")), lambda found: found[0][""])

    def _by_pymongo(self, data: Any, values: Callable[[Any], list[Value]] = list) -> list[Value]:
        """`values` gives those of the rows, from the decoded documents."""
        try:
            return values(bson.decode_all(data, self._block.codec))
        except (BSONError, RecursionError) as error:
            if self.size > 1:
                halves = np.array_split(np.arange(self.size), 2)
                return [value for rows in halves for value in self._at(rows).decode()]
            if (found := self._block.past_bad_text(data, start := int(self._starts[0]))) is None:
                raise self._block.damage(start, error) from None
            return values(found)

    def _walked(self, rows: Rows, container: int) -> list[Elements] | None:
        """The elements of the documents, or the arrays, in some rows; None if pymongo is best."""
        starts, ends = self._starts, self._ends
        most = int((ends - starts).sum()) // _BYTES_PER_ELEMENT + BULK_ROWS
        if (steps := walk(self._block, rows, starts, ends, most)) is not None:
            return steps
        if container == kind.OBJECT:
            self._fields = None  # so that whole documents are decoded
        with suppress(AggregationError):  # perhaps in a value that is not needed
            self.raw()
            return None
        return walk(self._block, rows, starts, ends)

    @lazy
    def _fields(self) -> Sequence[Layout | Elements] | None:
        rows = (self._kinds == kind.OBJECT).nonzero()[0]
        if (layout := usual_layout(self._block, rows, self._starts, self._ends)) is None:
            return self._walked(rows, kind.OBJECT)
        steps = [] if layout.fit.all() else self._walked(rows[~layout.fit], kind.OBJECT)
        return None if steps is None else [layout, *steps]

    def _named(self, name: str) -> Iterator[Elements]:
        assert self._fields is not None
        spelt = name.encode("utf-8", "surrogatepass") + b"\0"
        steps = self._fields if "\0" not in name else ()
        return filter(None, (step.named(spelt, self._block) for step in steps))

    def _child(self, size: int, parts: Iterable[tuple[Rows, Elements]], name: str) -> Scanned:
        """A column of elements, each in its row. Of two for one row, the later stands."""
        kinds, starts, ends = np.zeros(size, np.uint8), *np.zeros((2, size), np.intp)
        for rows, step in parts:
            kinds[rows], starts[rows], ends[rows] = step.words, step.starts, step.ends
        return Scanned(self._block, kinds, starts, ends, name)

    def _extract(self, name: str) -> Column:
        if kind.OBJECT not in self._present:
            return Constant(MISSING, self.size)
        whole, chosen = self._whole or (self, slice(None))
        if whole._fields is None:
            return self.decoded.field(name)
        steps = list(whole._named(name))
        # Elements that have one position are each of another row, and in order.
        if len(steps) == 1 and type(steps[0].numbers) is int and len(steps[0].rows) == whole.size:
            (only,) = steps
            found = Scanned(self._block, only.words.astype(np.uint8), only.starts, only.ends, name)
        else:
            found = self._child(whole.size, [(step.rows, step) for step in steps], name)
        found = found._at(chosen)
        return found._as_dictionary() or found

    def _as_dictionary(self) -> Column | None:
        """Short strings and ObjectIds that repeat, with only one of each decoded."""
        is_suitable = self._present - _GAPS in ({kind.STRING}, {kind.OBJECT_ID})
        lengths = self._ends - self._starts
        if not is_suitable or self.size < BULK_ROWS or (longest := lengths.max()) > _SHORT_BYTES:
            return None
        keys = [self._kinds]
        for offset in range(0, longest, 8):
            words = self._block.u64[np.minimum(self._starts + offset, self._ends)]
            keys.append(words & LOW_BYTES.take(lengths - offset, mode="clip"))
        if (found := repeated(keys)) is None:
            return None
        try:
            return DictionaryColumn(self._at(found[0]).decoded, found[1])
        except AggregationError:  # in a row that may never be used
            return None

    def _derive(self, wanted: type[V]) -> V | None:
        present = self._present - _GAPS
        view: Any = None
        if wanted is Arrays:
            view = self._as_arrays() or Arrays.read(self.decoded)
        elif wanted is Booleans and self._present == {kind.BOOLEAN}:
            data = self._block.u8[self._starts]
            view = Booleans(data.view(np.bool_)) if data.max() <= 1 else None
        elif wanted is Numbers and present <= {kind.INT, kind.LONG, kind.DOUBLE}:
            view = Numbers(*self._tagged()).settled()
        elif wanted is Dates and present <= {kind.DATE}:
            view = Dates(*self._tagged()).settled()
        elif wanted not in (Booleans, Numbers, Dates):
            view = wanted.read(self)
        return view  # type: ignore[no-any-return]

    def _tagged(self) -> tuple[Array, Any]:
        """The data and the tags of numbers or dates."""
        kinds, words = self._kinds, self._block.u64[self._starts]
        readings: dict[int, Array] = {
            kind.DOUBLE: words.view(np.float64),
            kind.INT: words.astype(np.int32),
        }
        data = np.zeros(self.size, np.float64 if kind.DOUBLE in self._present else np.int64)
        for each in self._present - _GAPS:
            reading = readings.get(each, words.view(np.int64))
            np.copyto(data, reading, where=len(self._present) == 1 or kinds == each)
        return data, _TAGS[kinds[0]] if len(self._present) == 1 else _TAGS.take(kinds)

    def _as_arrays(self) -> Arrays | None:
        loose = self._kinds != kind.ARRAY
        if (steps := self._walked((~loose).nonzero()[0], kind.ARRAY)) is None:
            return None
        owners = [step.rows for step in steps]
        lengths = np.bincount(np.concatenate([loose.nonzero()[0], *owners]), minlength=self.size)
        firsts = lengths.cumsum() - lengths
        parts = ((firsts[own] + step.numbers, step) for own, step in zip(owners, steps))
        elements = self._child(int(lengths.sum()), parts, self.provenance.name)
        for name in "_kinds", "_starts", "_ends":  # a value that is no array is its own element
            getattr(elements, name)[firsts[loose]] = getattr(self, name)[loose]
        return Arrays.of(elements._as_dictionary() or elements, lengths, loose)


class ScannedDocuments(Scanned):
    """Whole documents, or only their fields that have some names."""

    format = "bson"

    def __init__(
        self, block: Block, kinds: Array, starts: Rows, ends: Rows, names: Sequence[str] | None
    ) -> None:
        super().__init__(block, kinds, starts, ends)
        self._names = names

    def _at(self, rows: Any) -> Scanned:
        parts = self._kinds[rows], self._starts[rows], self._ends[rows]
        return ScannedDocuments(self._block, *parts, self._names)

    def as_written(self) -> Iterable[bytes] | None:
        places = map(slice, self._starts.tolist(), self._ends.tolist())
        return map(self._block.data.__getitem__, places) if self._names is None else None

    def _taken(self, rows: Rows) -> Column:
        with suppress(AggregationError):  # one walk serves all the pieces that will be decoded
            self._names is None or self._whole or self._fields  # noqa: B018
        return super()._taken(rows)

    def decode(self) -> list[Value]:
        block, starts, ends = self._block, self._starts, self._ends
        whole, rows = self._whole or (self, slice(None))
        if self.size and self._names is not None and whole._fields is not None:
            assert isinstance(whole, ScannedDocuments)
            return self._by_pymongo(whole._projected(rows).data)
        is_stretch = self.size and (starts[1:] == ends[:-1]).all()
        data = block.u8[starts[0] : ends[-1]] if is_stretch else block.joined(starts, ends)
        documents = self._by_pymongo(data.data)
        for row in (ends - starts > _SHALLOW_BYTES).nonzero()[0].tolist():
            could_open = block.u8[starts[row] : ends[row]] - np.uint8(kind.OBJECT) < 2
            if np.count_nonzero(could_open) > MAX_DEPTH:
                check_shape(documents[row])
        return documents

    @lazy
    def _stretches(self) -> tuple[Rows, Rows, Rows]:
        """For each row how many, and the ends of each: its length, named elements and last zero."""
        rows, starts, ends = np.arange(self.size), self._starts, self._ends
        parts = [(rows, starts, starts + 4), (rows, ends - 1, ends)]
        for name in self._names or ():
            parts += [(step.rows, step.heads, step.ends) for step in self._named(name)]
        rows, starts, ends = map(np.concatenate, zip(*parts))
        in_order = sorted_rows([rows, starts])
        return np.bincount(rows), starts[in_order], ends[in_order]

    def _projected(self, rows: Any) -> Array:
        """Documents of only the named elements, in their own order."""
        counts, starts, ends = self._stretches
        chosen = spans((counts.cumsum() - counts)[rows], counts := counts[rows])
        data = self._block.joined(starts := starts[chosen], ends := ends[chosen])
        lengths = np.add.reduceat(ends - starts, counts.cumsum() - counts)
        np.ndarray(len(data) - 3, "<u4", data, 0, (1,))[lengths.cumsum() - lengths] = lengths
        return data
