"""Keeps the C allocator from mapping new pages for each block of a stream."""

from functools import cache
from typing import Final

_BLOCKS_ALIVE: Final = 4


@cache
def reuse_pages(block_bytes: int) -> None:
    """glibc keeps free memory up to twice the largest piece that it has freed, and no more."""
    bytes(_BLOCKS_ALIVE * block_bytes)
