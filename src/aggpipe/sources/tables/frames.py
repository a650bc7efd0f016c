"""A source for each library's tables. Each reads only the columns that are used."""

from __future__ import annotations

import tempfile
from abc import abstractmethod
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any, Final, TypeAlias
from uuid import UUID

import numpy as np
import pyarrow as pa

from aggpipe.errors import TYPE_MISMATCH, AggregationError
from aggpipe.memory.pages import reuse_pages
from aggpipe.runtime.context import Batches, Context
from aggpipe.runtime.source import Source
from aggpipe.runtime.stage import RequiredFields
from aggpipe.sources.tables.arrow_columns import wanted_fields
from aggpipe.sources.tables.batches import Cells, records
from aggpipe.values.stand_ins import check_distinct
from aggpipe.values.types import brief

Pieces: TypeAlias = Generator[tuple[Mapping[str, Any], int], None, None]  # columns, and rows

_LEAST_ROWS: Final = 256
_CELL_BYTES: Final = 80  # a guess at a value's size as an object; a piece that is larger gets cut


def _single(array: Any) -> Any:
    if not isinstance(array, pa.ChunkedArray):
        return array
    return array.chunk(0) if array.num_chunks == 1 else array.combine_chunks()


class TableSource(Source):
    """Each row is a document, with a field for every column."""

    library: str

    def __init__(self, table: Any) -> None:
        self.table, self.description = table, f"{self.library} {type(table).__name__}"

    @abstractmethod
    def names(self) -> Sequence[str]:
        """Of its columns."""

    @abstractmethod
    def pieces(self, names: Sequence[str], rows: int, ctx: Context) -> Pieces:
        """These columns, in pieces of any size. What streams comes about `rows` at a time."""

    def cells(self, values: Any) -> Cells:
        """A slice of a piece's column, as an array of Arrow or as a list."""
        return _single(values)

    def read(self, needs: RequiredFields, ctx: Context) -> Batches:
        wanted = wanted_fields(needs.paths)
        names = [name for name in self.names() if wanted is None or name in wanted]
        check_distinct(names, self.description)
        most = ctx.run.budget.batch_bytes
        rows = min(
            ctx.tuning.table_rows, max(_LEAST_ROWS, most // _CELL_BYTES // (len(names) or 1))
        )
        reuse_pages(most // 8)
        with closing(self.pieces(names, rows, ctx)) as pieces:
            for columns, size in pieces:
                for start in range(0, size, rows):
                    part = {n: self.cells(col[start : start + rows]) for n, col in columns.items()}
                    yield from records(part, min(rows, size - start), wanted, most)


def _from_batches(batches: Iterable[pa.RecordBatch], names: Sequence[str]) -> Pieces:
    for batch in batches:
        yield {name: batch.column(name) for name in names}, batch.num_rows


class ArrowTableSource(TableSource):
    library, is_in_memory = "an Arrow", True

    def names(self) -> Sequence[str]:
        return self.table.schema.names  # type: ignore[no-any-return]

    def pieces(self, names: Sequence[str], rows: int, ctx: Context) -> Pieces:
        return _from_batches([self.table], names)


class ArrowDatasetSource(ArrowTableSource):
    is_in_memory = False

    def pieces(self, names: Sequence[str], rows: int, ctx: Context) -> Pieces:
        columns = {name: pa.compute.field(name) for name in names}  # a name may have a dot
        ahead = {"batch_readahead": 1, "fragment_readahead": 1}
        batches = self.table.to_batches(columns=columns, batch_size=rows, **ahead)
        return _from_batches(batches, names)


class ArrowStreamSource(ArrowTableSource):
    """Anything with Arrow's stream interface, which can be read only once."""

    is_in_memory = repeatable = False

    def __init__(self, table: Any) -> None:
        is_reader = isinstance(table, pa.RecordBatchReader)
        super().__init__(table if is_reader else pa.RecordBatchReader.from_stream(table))

    def pieces(self, names: Sequence[str], rows: int, ctx: Context) -> Pieces:
        return _from_batches(self.table, names)


class PandasSource(TableSource):
    """The levels of the index that have names come first, as columns. NaN is a missing value."""

    library, is_in_memory = "a pandas", True

    def __init__(self, table: Any) -> None:
        super().__init__(table)
        if table.columns.nlevels > 1:
            reason = f"the DataFrame's columns have several levels, as in {brief(table.columns[0])}"
            raise AggregationError(TYPE_MISMATCH, f"{reason}; give each column one name")
        levels = enumerate(table.index.names)
        self._levels = {str(n): i for i, n in levels if n is not None and n not in table.columns}

    def names(self) -> Sequence[str]:
        return [*self._levels, *map(str, self.table.columns)]

    def pieces(self, names: Sequence[str], rows: int, ctx: Context) -> Pieces:
        frame, places = self.table, {str(name): n for n, name in enumerate(self.table.columns)}
        columns = {
            name: frame.index.get_level_values(self._levels[name]).array
            if name in self._levels
            else frame.iloc[:, places[name]].array
            for name in names
        }
        yield columns, len(frame)

    def cells(self, values: Any) -> Cells:
        import pandas as pd

        if isinstance(values.dtype, pd.DatetimeTZDtype):
            values = values.tz_convert(None)
        is_numpy = isinstance(values, pd.arrays.NumpyExtensionArray)
        if not (is_numpy and values.dtype.kind in "Oc"):
            given = np.asarray(values) if is_numpy else values
            with suppress(pa.ArrowException, TypeError):  # as for sparse values or mixed categories
                array = _single(pa.array(given, from_pandas=True))
                if not isinstance(array.type, pa.ExtensionType):  # as for periods and intervals
                    return array
        objects = np.array(values, object)
        objects[pd.isna(objects)] = None
        if pd.api.types.infer_dtype(objects) == "string":
            with suppress(UnicodeError):
                return _single(pa.array(objects, pa.large_string()))
        return objects.tolist()


class PolarsSource(TableSource):
    """A lazy frame is asked for only the columns that are used, in batches."""

    library = "a Polars"

    def __init__(self, table: Any) -> None:
        super().__init__(table)
        self.is_in_memory = not hasattr(table, "collect")

    def names(self) -> Sequence[str]:
        return self.table.collect_schema().names()  # type: ignore[no-any-return]

    def _frames(self, names: Sequence[str], rows: int) -> Iterable[Any]:
        import polars as pl

        if self.is_in_memory:
            return [self.table]
        places = {name: place for place, name in enumerate(self.names())}
        plan = self.table.select(pl.nth([places[name] for name in names] or [0][: len(places)]))
        if hasattr(plan, "collect_batches"):
            return plan.collect_batches(chunk_size=rows)  # type: ignore[no-any-return]
        return [plan.collect()]

    def pieces(self, names: Sequence[str], rows: int, ctx: Context) -> Pieces:
        for frame in self._frames(names, rows):
            yield {name: frame.get_column(name) for name in names}, frame.height

    def cells(self, series: Any) -> Cells:
        import polars as pl

        if series.dtype != pl.Object:
            with suppress(pa.ArrowInvalid):  # 128-bit integers, or early Polars' slices of structs
                (array := series.to_arrow(compat_level=pl.CompatLevel.newest())).validate()
                return array
        return series.to_list()


class _Result(Iterator[pa.RecordBatch]):
    """The batches of a query. A connection of DuckDB has one open result at a time."""

    def __init__(self, reader: pa.RecordBatchReader) -> None:
        self._reader, self._files, self.is_open = reader, ExitStack(), True

    def __next__(self) -> pa.RecordBatch:
        return self._reader.read_next_batch()

    def set_aside(self) -> None:
        """Copies the rest to a temporary file, so that another query can start."""
        file = self._files.enter_context(tempfile.TemporaryFile(prefix="aggpipe-"))  # noqa: SIM115
        with self._reader, pa.ipc.new_stream(file, self._reader.schema) as writer:
            for batch in self:
                writer.write(batch)
        file.seek(0)
        self._reader, self.is_open = pa.ipc.open_stream(file), False

    def close(self) -> None:
        self.is_open = False
        with self._files:
            self._reader.close()


class DuckDBSource(TableSource):
    """A relation, whose query runs anew for each read."""

    library = "a"

    def names(self) -> Sequence[str]:
        return self.table.columns  # type: ignore[no-any-return]

    def pieces(self, names: Sequence[str], rows: int, ctx: Context) -> Pieces:
        if (earlier := ctx.run.resources.get(_Result)) is not None and earlier.is_open:
            earlier.set_aside()
        quoted = ['"{}"'.format(name.replace('"', '""')) for name in names]
        query = self.table.project(", ".join(quoted) or "true")
        kinds = dict(zip(names, map(str, query.types)))
        reader = (getattr(query, "to_arrow_reader", None) or query.fetch_arrow_reader)(rows)
        with closing(_Result(reader)) as result:
            ctx.run.resources[_Result] = result
            for columns, size in _from_batches(result, names):
                yield {name: self._restored(columns[name], kinds[name]) for name in names}, size

    @staticmethod
    def _restored(array: Any, kind: str) -> Cells:
        """Arrow is given a sum of integers as a decimal, and a UUID as text."""
        if kind == "UUID" and pa.types.is_string(array.type):
            return [text and UUID(text) for text in array.to_pylist()]
        if kind == "HUGEINT" and pa.types.is_decimal(array.type):
            with suppress(pa.ArrowInvalid):
                return array.cast(pa.int64())
        return array
