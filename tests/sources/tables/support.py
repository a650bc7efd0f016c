"""An Arrow table as each kind of source."""

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq

import aggpipe


def run(source, *pipeline, **options):
    return aggpipe.aggregate(source, list(pipeline), **options).to_list()


def _parquet(table, folder):
    pq.write_table(table, path := folder / "table.parquet", row_group_size=1 + len(table) // 2)
    return path


def _in_chunks(table):
    return pa.concat_tables([table.slice(0, 3), table.slice(3, 0), table.slice(3)])


SOURCES = {
    "table": lambda table, folder: _in_chunks(table),
    "reader": lambda table, folder: _in_chunks(table).to_reader(),
    "dataset": lambda table, folder: ds.dataset(_parquet(table, folder)),
    "parquet": _parquet,
    "pandas": lambda table, folder: table.to_pandas(types_mapper=pd.ArrowDtype),
    "polars": lambda table, folder: pl.DataFrame(_in_chunks(table)),
    "lazy": lambda table, folder: pl.DataFrame(table).lazy(),
    "duckdb": lambda table, folder: duckdb.connect().from_arrow(table),
}
