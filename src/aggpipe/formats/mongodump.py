"""How mongodump names its files, describes a collection and marks an archive."""

from __future__ import annotations

import hashlib
import json
from base64 import urlsafe_b64encode
from collections.abc import Callable, Mapping
from functools import cache
from typing import Final, NamedTuple
from urllib.parse import quote_plus

from aggpipe.errors import FAILED_TO_PARSE, AggregationError
from aggpipe.values.extended_json import converted_spec
from aggpipe.values.types import Document, Value

METADATA_SUFFIX: Final = ".metadata.json"
BUCKETS_PREFIX: Final = "system.buckets."
ARCHIVE_MARK: Final = b"\x6d\xe2\x99\x81"
TERMINATOR: Final = b"\xff\xff\xff\xff"  # of a block of an archive

_LONGEST_STEM: Final = 238
_KEPT_OF_LONG_STEM: Final = 208


def file_stem(collection: str) -> str:
    """The name of a collection's files, without their suffixes.

    >>> file_stem("my stores/2024")
    'my+stores%2F2024'
    """
    if len(stem := quote_plus(collection, safe="")) <= _LONGEST_STEM:
        return stem
    digest = hashlib.sha1(collection.encode(), usedforsecurity=False).digest()
    return f"{stem[:_KEPT_OF_LONG_STEM]}%24{urlsafe_b64encode(digest).decode().rstrip('=')}"


@cache
def _crc64() -> Callable[[bytes, int], int]:
    import anycrc

    return anycrc.Model("CRC64-XZ").calc  # type: ignore[no-any-return]


def checksum(data: bytes, so_far: int) -> int:
    """An archive's checksum of a collection, which starts at 0 and is stored as a signed long."""
    unsigned = _crc64()(data, so_far % 2**64)
    return unsigned - (unsigned >> 63 << 64)


class Metadata(NamedTuple):
    """A collection's description. The default stands for a file that has none."""

    options: Mapping[str, Value] = {}  # those of the create command
    indexes: list[Document] | None = None
    name: str | None = None

    @classmethod
    def parse(cls, text: str | bytes, where: str) -> Metadata:
        """From the text of a .metadata.json file."""
        try:
            found = converted_spec(json.loads(text))
        except (ValueError, RecursionError, AggregationError):
            found = None
        if type(found) is dict and found.keys() & {"options", "indexes"}:
            options, indexes = found.get("options") or {}, found.get("indexes") or []
            if _is_well_formed(options, indexes):
                return cls(options, indexes, str(found.get("collectionName", "")) or None)
        reason = f"{where} is not mongodump's description of a collection"
        raise AggregationError(FAILED_TO_PARSE, reason)

    @property
    def kind(self) -> str:
        """The `type` that listCollections gives."""
        if "timeseries" in self.options:
            return "timeseries"
        return "view" if "viewOn" in self.options else "collection"


def _is_well_formed(options: Document, indexes: list[Document]) -> bool:
    if type(indexes) is not list or any(type(each) is not dict for each in (options, *indexes)):
        return False
    match options:
        case {"timeseries": {"timeField": str(), **others}}:
            return type(others.get("metaField", "")) is str
    return "timeseries" not in options and type(options.get("viewOn", "")) is str
