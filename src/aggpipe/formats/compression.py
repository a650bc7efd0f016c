"""gzip, zstd, bz2 and xz, as streams. Each library is imported when it is first used."""

from __future__ import annotations

import io
import re
import sys
import zlib
from collections.abc import Callable
from importlib import import_module
from types import ModuleType
from typing import IO, Any, Final, NamedTuple, TypeAlias

Read: TypeAlias = Callable[[int], bytes]

MARK_BYTES: Final = 4

_INPUT_BYTES: Final = 1 << 16
_TRIAL_BYTES: Final = 1 << 12
_ZSTD: Final = "compression.zstd" if sys.version_info >= (3, 14) else "backports.zstd"


class Compression(NamedTuple):
    """One way to compress a file."""

    suffixes: tuple[str, ...]
    mark: bytes  # a pattern of its first bytes
    module: str
    decompressor: Callable[[ModuleType], Any]  # for one member, with the interface of bz2's
    compressor: Callable[[ModuleType, IO[bytes]], IO[bytes]] = lambda m, file: m.open(file, "wb")

    def reading(self, read: Read) -> Read:
        """Decompresses what `read` gives. Damage raises OSError, and a cut EOFError."""
        module = import_module(self.module)
        return _Members(read, lambda: self.decompressor(module)).read

    def writing(self, file: IO[bytes]) -> IO[bytes]:
        """Compresses into a file, which stays open when this one is closed."""
        return self.compressor(import_module(self.module), file)


class _Members:
    """A chain of compressed members. The libraries' files take a damaged one for the end."""

    def __init__(self, read: Read, start: Callable[[], Any]) -> None:
        self._read, self._start, self._member = read, start, start()

    def read(self, count: int) -> bytes:
        while True:
            data = b""
            if self._member.eof:
                data = self._member.unused_data.lstrip(b"\0")  # tapes and xz pad with zeros
                while not data:
                    if not (padded := self._read(_INPUT_BYTES)):
                        return b""
                    data = padded.lstrip(b"\0")
                self._member = self._start()
            elif self._member.needs_input and not (data := self._read(_INPUT_BYTES)):
                raise EOFError("the compressed data ends early")
            try:
                if decompressed := self._member.decompress(data, count):
                    return bytes(decompressed)
            except MemoryError:
                raise
            except Exception as error:  # each library has a class of its own
                raise OSError(str(error)) from None


class _GzipMember:
    """zlib's decompressor, which has the same interface only from Python 3.12 on, privately."""

    needs_input = True

    def __init__(self) -> None:
        self._inner = zlib.decompressobj(zlib.MAX_WBITS | 16)

    def decompress(self, data: bytes, count: int) -> bytes:
        found = self._inner.decompress(data or self._inner.unconsumed_tail, count)
        self.needs_input = len(found) < count and not self._inner.unconsumed_tail
        return found

    def __getattr__(self, name: str) -> Any:
        return getattr(self._inner, name)


def _zstd_member(zstd: ModuleType) -> Any:
    window = zstd.DecompressionParameter.window_log_max  # backups are often made with --long
    return zstd.ZstdDecompressor(options={window: window.bounds()[1]})


def _zstd_file(zstd: ModuleType, file: IO[bytes]) -> Any:
    opened = zstd.ZstdFile(file, "wb", options={zstd.CompressionParameter.checksum_flag: 1})
    opened.write(b"")  # otherwise an empty file would have no frame
    return opened


_COMPRESSIONS: Final = (
    Compression(
        (".gz", ".gzip", ".tgz"),
        rb"\x1f\x8b\x08",
        "gzip",
        lambda _: _GzipMember(),
        lambda gzip, file: gzip.GzipFile("", "wb", 6, file),
    ),
    Compression(
        (".zst", ".zstd", ".tzst"),
        rb"\x28\xb5\x2f\xfd|[P-_]\*M\x18",  # or a skippable frame, as pzstd writes first
        _ZSTD,
        _zstd_member,
        _zstd_file,
    ),
    Compression((".bz2", ".tbz2"), rb"BZh[1-9]", "bz2", lambda bz2: bz2.BZ2Decompressor()),
    Compression((".xz", ".txz"), rb"\xfd7zX", "lzma", lambda lzma: lzma.LZMADecompressor()),
)


def compression_by_name(name: str) -> tuple[str, Compression | None]:
    """A file's name once it is decompressed, and the compression that its suffix stands for."""
    for compression in _COMPRESSIONS:
        for suffix in filter(name.lower().endswith, compression.suffixes):
            return name[: -len(suffix)] + ".tar" * suffix.startswith(".t"), compression
    return name, None


def compression_by_mark(peek: Read, is_doubtful: bool) -> Compression | None:
    """Going by a file's first bytes. A BSON length can look like gzip, so a doubt is tried out."""
    found = next((each for each in _COMPRESSIONS if re.match(each.mark, peek(MARK_BYTES))), None)
    try:
        if found and is_doubtful:
            found.reading(io.BytesIO(peek(_TRIAL_BYTES)).read)(_INPUT_BYTES)
    except OSError:
        return None
    except EOFError:
        pass
    return found
