"""A dump of the database `shop` by mongodump 100.13, and ways to pack and compress it."""

import bz2
import gzip
import io
import lzma
import sys
import tarfile
import zipfile
from pathlib import Path

import bson

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

SAMPLES = Path(__file__).parent / "samples"
ARCHIVE = (SAMPLES / "shop.archive").read_bytes()
with tarfile.open(SAMPLES / "dump.tar.gz") as _tar:
    FILES = {entry.name: _tar.extractfile(entry).read() for entry in _tar if entry.isfile()}

NAMES = [
    "a+b/c%",
    "big_sales",
    "empty",
    "my stores",
    "names",
    "sales",
    "types",
    "weather",
    "Ж" * 45,
]
SALES = bson.decode_all(FILES["dump/shop/sales.bson"])
COMPRESSORS = {
    ".gz": gzip.compress,
    ".bz2": bz2.compress,
    ".xz": lzma.compress,
    ".zst": zstd.compress,
}


def zipped(files, method=zipfile.ZIP_DEFLATED):
    with zipfile.ZipFile(out := io.BytesIO(), "w", method) as packed:
        for name, data in files.items():
            packed.writestr(name, data)
    return out.getvalue()


def tarred(files):
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w") as packed:
        for name, data in files.items():
            (entry := tarfile.TarInfo(name)).size = len(data)
            packed.addfile(entry, io.BytesIO(data))
    return out.getvalue()
