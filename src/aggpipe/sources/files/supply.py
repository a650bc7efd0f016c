"""The stream of bytes that every container gives to a reader."""

from __future__ import annotations

from collections.abc import Callable
from typing import Final

_SKIP_BYTES: Final = 1 << 18
_PEEK_BYTES: Final = 1 << 8  # so that an error at the very start has some text to quote


class Supply:
    """Bytes that can be looked at before they are taken, even from a pipe. It only goes forward."""

    def __init__(
        self, read: Callable[[int], bytes], jump: Callable[[int], object] | None = None
    ) -> None:
        """`jump` passes over bytes without reading them, where that can be done."""
        self._read, self._jump, self._ahead, self._position = read, jump, b"", 0

    def available(self, count: int) -> bytes:
        """Up to `count` bytes. It waits only if there are none, and gives none only at the end."""
        if self._ahead:
            data, self._ahead = self._ahead[:count], self._ahead[count:]
        else:
            data = self._read(count)
        self._position += len(data)
        return data

    def read(self, count: int) -> bytes:
        """Exactly `count` bytes, or all that are left."""
        pieces = []
        while count > 0 and (piece := self.available(count)):
            pieces.append(piece)
            count -= len(piece)
        return b"".join(pieces)

    def unread(self, data: bytes) -> None:
        """Puts back the last bytes that were taken."""
        self._ahead, self._position = data + self._ahead, self._position - len(data)

    def peek(self, count: int) -> bytes:
        """Like `read`, but the bytes stay to be read."""
        pieces, held = [self._ahead], len(self._ahead)
        while held < count and (piece := self._read(max(count - held, _PEEK_BYTES))):
            pieces.append(piece)
            held += len(piece)
        self._ahead = b"".join(pieces)
        return self._ahead[:count]

    def tell(self) -> int:
        """How many bytes have been taken."""
        return self._position

    def seek(self, position: int) -> None:
        """Goes forward to a position, or to the end if that comes first."""
        while (gap := position - self._position) > 0:
            if self._jump and not self._ahead:
                self._jump(gap)
                self._position = position
            elif not self.available(min(gap, _SKIP_BYTES)):
                break

    def drain(self) -> None:
        """Reads to the end, where a compressed file has its checksum."""
        while self.available(_SKIP_BYTES):
            pass

    def part(self, size: int | None, report: Callable[[int], object] = int) -> Supply:
        """The next `size` bytes, which must be there, or all for None. `report` counts them."""
        end = None if size is None else self._position + size

        def read(count: int) -> bytes:
            count = count if end is None else min(count, end - self._position)
            data = self.available(count) if count > 0 else b""
            if end is not None and count > 0 and not data:
                raise EOFError("the file is shorter than it was")
            report(len(data))
            return data

        def jump(count: int) -> None:
            self.seek(self._position + count)
            report(count)

        return Supply(read, jump)
