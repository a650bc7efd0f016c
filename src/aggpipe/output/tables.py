"""Documents as a table of Arrow, pandas or Polars, or as a Parquet file."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import IO, Any, Final

import pyarrow as pa
from bson import Decimal128, Int64, ObjectId

from aggpipe.memory.batching import batched
from aggpipe.memory.budget import Budget
from aggpipe.memory.spill import Extent, SpillFile
from aggpipe.output.table_shapes import ResultShape, all_recognised, recognised, values_of
from aggpipe.values.decimals import unpack
from aggpipe.values.stand_ins import check_distinct
from aggpipe.values.types import Document, Value

_PAGE_ROWS: Final = 8192
_PAGE_BUDGET: Final = Budget(32 << 20)  # of which a page of documents takes a sixteenth
_GROUP_BYTES: Final = 8 << 20  # of a Parquet file's groups of rows, in Arrow's memory
_IN_PANDAS: Final[dict[type, Callable[[Value], Value]]] = {
    ObjectId: str,
    Decimal128: unpack,
    Int64: int,
}


def _pages(documents: Iterable[Document]) -> Iterator[list[Any]]:
    return (batch.raw() for batch in batched(documents, _PAGE_ROWS, _PAGE_BUDGET))


def _shape_of(pages: Callable[[], Iterable[list[Any]]]) -> ResultShape:
    shape = ResultShape()
    for page in pages():
        shape.add(page)
    for page in pages() if shape.needs_second_look() else ():
        shape.add(page)
    return shape


def _warn_of_losses(shape: ResultShape) -> None:
    for loss in shape.losses():
        warnings.warn(loss, stacklevel=2)


def _batches(
    pages: Callable[[], Iterable[list[Any]]],
) -> tuple[pa.Schema, Iterator[pa.RecordBatch]]:
    """The types come first but are known last, so the documents are read at least twice."""
    _warn_of_losses(shape := _shape_of(pages))
    schema = pa.schema([(name, field.arrow_type) for name, field in shape.fields.items()])

    def batch(page: list[Any]) -> pa.RecordBatch:
        if not shape.fields:  # a batch with no columns still has its rows
            return pa.RecordBatch.from_struct_array(pa.array([{}] * len(page), pa.struct([])))
        return pa.record_batch(shape.columns(all_recognised(page)), schema=schema)

    return schema, map(batch, pages())


def to_arrow(documents: Iterable[Document]) -> pa.Table:
    """With a column for each field that any document has."""
    pages = list(_pages(documents))
    schema, batches = _batches(lambda: pages)
    return pa.Table.from_batches(batches, schema)


def _as_object(value: Value) -> Value:
    """A value for a cell of pandas that can hold any, with its numbers as Python's own."""
    if type(value := recognised(value)) is dict:
        return {name: _as_object(item) for name, item in value.items()}
    if type(value) is list:
        return list(map(_as_object, value))
    return _IN_PANDAS[type(value)](value) if type(value) in _IN_PANDAS else value


def _series(shape: ResultShape, values: list[Value]) -> Any:
    import pandas as pd

    if pa.types.is_nested(kind := shape.arrow_type) or shape.is_irregular:
        return pd.Series(list(map(_as_object, values)), dtype=object)
    _warn_of_losses(shape)
    array = pa.chunked_array(
        [shape.array(values[n : n + _PAGE_ROWS]) for n in range(0, len(values), _PAGE_ROWS)], kind
    )
    # By default a long beside a null would be rounded to a double, and decimals would not plot.
    dtypes = (
        {pa.int64(): pd.Int64Dtype(), pa.bool_(): pd.BooleanDtype()} if array.null_count else {}
    )
    dtypes |= {kind: pd.ArrowDtype(kind)} if pa.types.is_decimal(kind) else {}
    return array.to_pandas(types_mapper=dtypes.get)


def _named_series(
    shape: ResultShape, documents: list[Any], flatten: bool, prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    for name, field in shape.fields.items():
        values = values_of(documents, name)
        if flatten and pa.types.is_struct(field.arrow_type):
            yield from _named_series(field, all_recognised(values), flatten, f"{prefix}{name}.")
        else:
            yield prefix + name, _series(field, values)


def to_pandas(documents: Iterable[Document], flatten: bool) -> Any:
    """Documents, arrays and fields of mixed types stay Python objects, so nothing is lost."""
    import pandas as pd

    rows = all_recognised(list(documents))
    columns = list(_named_series(_shape_of(lambda: [rows]), rows, flatten))
    check_distinct([name for name, _ in columns], "the flattened result")
    return pd.DataFrame(dict(columns), pd.RangeIndex(len(rows)), copy=False)


@contextmanager
def _set_aside(documents: Iterable[Document]) -> Iterator[Callable[[], Iterator[list[Any]]]]:
    """Pages of documents, which wait in a temporary file to be read again."""
    unread, extents = _pages(documents), list[Extent]()

    def pages() -> Iterator[list[Any]]:
        yield from file.read(extents)
        for page in unread:
            extents.append(file.write(page))
            yield page

    with SpillFile() as file:
        yield pages


def write_parquet(documents: Iterable[Document], file: IO[bytes]) -> None:
    """However many there are, only a group of rows is in memory."""
    import pyarrow.parquet as pq

    with _set_aside(documents) as pages:
        schema, batches = _batches(pages)
        with pq.ParquetWriter(file, schema, write_page_checksum=True) as writer:
            group, nbytes = [], 0
            for batch in batches:
                group.append(batch)
                if (nbytes := nbytes + batch.nbytes) >= _GROUP_BYTES:
                    writer.write_table(pa.Table.from_batches(group))
                    group, nbytes = [], 0
            if group:
                writer.write_table(pa.Table.from_batches(group))
