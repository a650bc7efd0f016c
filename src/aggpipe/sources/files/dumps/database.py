"""What every database in files has in common."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterable
from functools import partial
from typing import Final

from aggpipe.errors import (
    BAD_VALUE,
    NAMESPACE_NOT_FOUND,
    NOT_SUPPORTED,
    AggregationError,
    did_you_mean,
    located,
)
from aggpipe.formats.mongodump import BUCKETS_PREFIX, Metadata
from aggpipe.runtime.source import Nothing, Source, Target
from aggpipe.sources.files.dumps.time_series import as_described
from aggpipe.sources.files.dumps.view import DumpedView
from aggpipe.sources.files.file_range import FileRange
from aggpipe.sources.files.source import FileSource
from aggpipe.stages.union import MAX_NESTED_PIPELINES
from aggpipe.values.types import brief

_MOST_NAMES: Final = 30  # in a message


def listed(names: Iterable[str]) -> str:
    """Names, for a message."""
    names = list(names)
    more = f" and {len(names) - _MOST_NAMES:,} more" if len(names) > _MOST_NAMES else ""
    return ", ".join(map(repr, names[:_MOST_NAMES])) + more


class FileDatabase(ABC):
    """Collections that are only read. Unlike on a server, an unknown name is an error."""

    name: str  # of the database
    place: str  # where it is, for messages

    @abstractmethod
    def stored_names(self) -> Collection[str]:
        """All that has data or a description."""

    @abstractmethod
    def metadata(self, name: str) -> Metadata:
        """The description of one of the stored names."""

    @abstractmethod
    def data(self, name: str) -> FileRange | None:
        """What is stored under a name, if anything is."""

    def describe(self, name: str) -> str | None:
        """For explain, if the name of a collection's file does not say enough."""
        return None

    def names(self) -> list[str]:
        """Its collections and views, without a time series' buckets or the database's users."""
        stored = self.stored_names()
        buckets = {BUCKETS_PREFIX + name for name in stored}
        return [name for name in stored if name not in buckets and not name.startswith("$admin.")]

    def listing(self) -> str:
        """Its collections, for a message."""
        names = self.names()
        return f"the known ones are {listed(names)}" if names else "it has no data files"

    def check_name(self, name: str) -> None:
        """Refuses a name that is not here."""
        if name not in self.stored_names():
            reason = f"there is no collection {brief(name)} in {self.place}; {self.listing()}"
            raise AggregationError(NAMESPACE_NOT_FOUND, reason + did_you_mean(name, self.names()))

    def source(self, name: str, outer: tuple[str, ...] = ()) -> Source:
        """`outer` are the views through which it is reached."""
        self.check_name(name)
        metadata = self.metadata(name)
        if metadata.kind == "view":
            return self._view(name, metadata, outer)
        # Since server 8.3, buckets are dumped under the name of their time series.
        buckets = self.data(BUCKETS_PREFIX + name) if metadata.kind == "timeseries" else None
        if (part := buckets or self.data(name)) is None:
            reason = f"{self.place} describes the collection {brief(name)}, but lacks its data"
            raise AggregationError(NAMESPACE_NOT_FOUND, reason)
        return FileSource([as_described(part, metadata)], self, metadata, self.describe(name), name)

    def _view(self, name: str, metadata: Metadata, outer: tuple[str, ...]) -> Source:
        if name in outer:
            raise AggregationError(5, f"the view {brief(name)} depends on itself")
        if len(outer) >= MAX_NESTED_PIPELINES:
            raise AggregationError(165, f"views may be nested at most {MAX_NESTED_PIPELINES} deep")
        with located(stage=f"the view {brief(name)}"):
            return DumpedView(name, metadata, self, partial(self.source, outer=(*outer, name)))

    def target(self, name: str, database: str | None) -> Target:
        """A pipeline never changes files."""
        raise AggregationError(
            NOT_SUPPORTED,
            f"cannot write to {brief(name)}: files are only read. Save the results yourself, "
            "or pass a collection by that name in collections=",
        )


class DatabaseSource(Nothing):
    """A whole database as a source. A pipeline must name a collection, or make its documents."""

    def __init__(self, database: FileDatabase, kind: str = "a folder") -> None:
        self.home = self.database = database
        self._kind = kind

    def refusal(self) -> AggregationError:
        reason = (
            f"{self.database.place} is {self._kind}: choose one of its collections "
            f"with open_dump(...)[name]; {self.database.listing()}"
        )
        return AggregationError(BAD_VALUE, reason)
