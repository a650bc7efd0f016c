"""The result of a pipeline."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterable, Iterator
from importlib.util import find_spec
from itertools import islice
from os import PathLike
from typing import IO, TYPE_CHECKING, Final, Self, TypeAlias

from aggpipe.columns.encoded import Late
from aggpipe.errors import AggregationError, import_extra
from aggpipe.lazy import lazy
from aggpipe.plan.parsed import too_deep_together
from aggpipe.values.types import Document

if TYPE_CHECKING:
    import pandas
    import polars
    import pyarrow

_INTERRUPTED: Final = 11601

Pages: TypeAlias = Generator[Iterable[Document], None, None]


def _documents(
    pages: Pages, failures: list[Exception], undecoded: list[str]
) -> Generator[Document, None, None]:
    """Python refuses a second thread that enters a generator, and leaves the generator whole."""
    try:
        for page in pages:
            is_wanted = undecoded and type(page) is Late and page.documents.format == undecoded[0]
            yield from (is_wanted and page.documents.as_written()) or page  # type: ignore[attr-defined]
    except RecursionError:
        failures.append(too_deep_together())
        raise failures[0] from None
    except Exception as error:
        failures.append(error)
        raise
    except KeyboardInterrupt:
        failures.append(AggregationError(_INTERRUPTED, "this run was interrupted"))
        raise
    finally:
        pages.close()


class Cursor(Iterator[Document]):
    """A lazy iterator of result documents. Closing or dropping it frees all that the run holds.

    Raises:
        AggregationError: If the run fails. Every later read raises the same error, so a failure
            never looks like the end.
        ValueError: If another thread is reading at that moment. No document is lost.

    >>> import aggpipe
    >>> with aggpipe.aggregate([{"n": 1}, {"n": 2}], []) as cursor:
    ...     next(cursor), cursor.to_list()
    ({'n': 1}, [{'n': 2}])
    """

    def __init__(self, pages: Pages) -> None:
        self._failures: list[Exception] = []
        self._undecoded: list[str] = []
        self._documents = _documents(pages, self._failures, self._undecoded)

    def __iter__(self) -> Iterator[Document]:
        if self._failures:
            raise self._failures[0]
        if self._documents.gi_running:  # type: ignore[attr-defined]
            raise ValueError("another thread is reading this cursor")
        return self._documents  # a loop over this makes no Python call for each document

    def __next__(self) -> Document:
        return next(iter(self))

    def next(self) -> Document:
        """The next document; raises StopIteration at the end."""
        return next(iter(self))

    def to_list(self, length: int | None = None) -> list[Document]:
        """The remaining documents, or at most `length` of them."""
        return list(self if length is None else islice(self, length))

    def write(
        self,
        path: str | PathLike[str] | IO[bytes],
        format: str | None = None,
        *,
        plain: bool = False,
    ) -> int:
        """Saves the remaining documents, whole or not at all, and returns how many there were.

        Args:
            path: A name such as "out.csv" or "out.jsonl.gz", or a file opened with "wb".
            format: "jsonl", "json", "bson", "csv", "tsv" or "parquet". By default the name decides.
            plain: Whether to write ObjectIds, dates and the like without `$oid` or `$date`.

        Raises:
            ArgumentError: If the format is unknown. No document has then been read.
            AggregationError: If the run fails, or the format cannot hold a result.
            OSError: If the file cannot be written.

        >>> import aggpipe, pathlib
        >>> aggpipe.aggregate([{"a": 1}, {"b": {"c": "x"}}], []).write("out.csv")
        2
        >>> pathlib.Path("out.csv").read_text().splitlines()
        ['a,b.c', '1,', ',x']
        """
        from aggpipe.output.saving import save

        try:
            return save(self, path, format, plain, self._undecoded.append)
        except BaseException:
            if self._undecoded:  # the rest of a page may be bytes, and so is of no use
                self._failures.append(AggregationError(_INTERRUPTED, "this run's write failed"))
                self.close()
            raise

    def to_arrow(self) -> pyarrow.Table:
        """The remaining documents as an Arrow table, with a column for each field that any has.

        A document becomes a struct, and an ObjectId its text. A field of mixed types becomes text
        too, with a warning.

        Raises:
            AggregationError: If the run fails, or the `arrow` extra is missing.

        >>> import aggpipe
        >>> aggpipe.aggregate([{"a": 1}, {"b": {"c": "x"}}], []).to_arrow().to_pydict()
        {'a': [1, None], 'b': [None, {'c': 'x'}]}
        """
        import_extra("pyarrow", "arrow", "making a table")
        from aggpipe.output.tables import to_arrow

        return to_arrow(self)

    def to_polars(self) -> polars.DataFrame:
        """The same as `to_arrow` gives, as a frame of Polars.

        >>> import aggpipe
        >>> aggpipe.aggregate([{"a": 1}, {"a": 2.5}], []).to_polars()["a"].sum()
        3.5
        """
        import polars

        return polars.DataFrame(self.to_arrow())

    def to_pandas(self, *, flatten: bool = False) -> pandas.DataFrame:
        """Like `to_arrow`, but documents, arrays and fields of mixed types stay Python objects.

        Args:
            flatten: Whether to give the fields of documents columns of their own, as `a.b`.

        >>> import aggpipe
        >>> aggpipe.aggregate([{"a": {"b": 1}}], []).to_pandas(flatten=True).to_dict("list")
        {'a.b': [1]}
        """
        import_extra("pyarrow", "arrow", "making a DataFrame")
        from aggpipe.output.tables import to_pandas

        return to_pandas(self, flatten)

    @property
    def __arrow_c_stream__(self) -> Callable[..., object]:
        """For DuckDB, Polars and others. Without pyarrow they see a plain iterator."""
        if find_spec("pyarrow") is None:
            raise AttributeError("Arrow's stream interface needs the arrow extra")
        return lambda requested_schema=None: self._table.__arrow_c_stream__(requested_schema)

    @lazy
    def _table(self) -> pyarrow.Table:
        """DuckDB asks for a stream once for its types, and again for its rows."""
        return self.to_arrow()

    def close(self) -> None:
        """Stops the run. Its reservations, spill files and server cursors are released."""
        self._documents.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def allow_undecoded(documents: Iterable[Document], format: str) -> None:
    """Lets a cursor give the documents of a file in that format as their bytes, for a writer."""
    if isinstance(documents, Cursor):
        documents._undecoded.append(format)
