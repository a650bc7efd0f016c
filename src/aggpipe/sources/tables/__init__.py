"""The tables of pandas, Polars, Arrow and DuckDB as sources. None of them is imported here."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Final

from aggpipe.errors import import_extra
from aggpipe.runtime.source import Source
from aggpipe.values.stand_ins import is_loaded_subclass

# The module and name of each class of table, and the name of the source that reads it.
_TABLES: Final = [
    ("pandas", "DataFrame", "PandasSource"),
    ("polars", "DataFrame", "PolarsSource"),
    ("polars", "LazyFrame", "PolarsSource"),
    ("pyarrow", "Table", "ArrowTableSource"),
    ("pyarrow", "RecordBatch", "ArrowTableSource"),
    ("pyarrow", "RecordBatchReader", "ArrowStreamSource"),
    ("pyarrow.dataset", "Dataset", "ArrowDatasetSource"),
    ("duckdb", "DuckDBPyRelation", "DuckDBSource"),
]


def table_source(given: object) -> Source | None:
    """None for what is no table. An iterable of documents stays one, whatever else it offers."""
    kind = type(given)
    name = next((s for module, base, s in _TABLES if is_loaded_subclass(kind, module, base)), None)
    if name is None and hasattr(kind, "__arrow_c_stream__") and not isinstance(given, Iterable):
        name = "ArrowStreamSource"
    if name is None:
        return None
    import_extra("pyarrow", "arrow", f"reading a {kind.__name__}")
    from aggpipe.sources.tables import frames

    return getattr(frames, name)(given)  # type: ignore[no-any-return]
