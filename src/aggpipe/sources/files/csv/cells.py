"""The cells of one column, which become strings only if their type needs that."""

from __future__ import annotations

from typing import Any, Final, Self

import numpy as np

from aggpipe.columns.base import Array, Mask
from aggpipe.columns.typed import ABSENT
from aggpipe.formats.spans import Spans
from aggpipe.lazy import lazy
from aggpipe.values.types import Missing, Value

NUL: Final = b"\xfe"  # stands for a zero byte in a cell, and is not in UTF-8

_QUOTE: Final = ord('"')
_AS_SPANS: Final = bytes.maketrans(b"\0\xff", NUL + b"\0")  # UTF-8 has no 0xFF either
_AS_LINES: Final = bytes.maketrans(b"\n\0" + NUL, b"\r\n\0")


class Cells(Spans):
    """Each is without the quotes around it, but those inside it are still doubled."""

    @classmethod
    def of(cls, items: list[str]) -> Self:
        text = b"\xff".join([*map(str.encode, items), b""]).translate(_AS_SPANS)
        text = text.replace(b'"', b'""')
        return cls.of_rows(text, np.argwhere(np.frombuffer(text, np.uint8) == 0))[0]

    @property
    def seem_quoted(self) -> bool:
        """Going by the first. The words of such cells are wanted only without their quotes."""
        return self.size > 0 and self._text[self._starts[0]] == _QUOTE

    @lazy
    def firsts(self) -> Array:
        """The words lie closer together than the cells. An empty cell's byte means nothing."""
        if self.seem_quoted or self.words is None:
            return super().firsts
        return self.words[:, 0].astype(np.uint8)

    @lazy
    def is_empty(self) -> Mask:
        return self.lengths == 0  # type: ignore[no-any-return]

    @lazy
    def gaps(self) -> int:
        """How many are empty."""
        return self.size - int(np.count_nonzero(self.lengths))

    def present(self) -> Self:
        """Those that are not empty."""
        return self.take((~self.is_empty).nonzero()[0]) if self.gaps else self

    @lazy
    def data(self) -> bytes:
        """The filled cells, each with a zero byte after it."""
        if _QUOTE not in (data := self.present().joined()):
            return data
        raw: Array = np.frombuffer(data, np.uint8)  # this is twice as quick as `replace`
        kept: Mask = raw != _QUOTE
        kept[(~kept).nonzero()[0][::2]] = True
        return raw[kept].tobytes()

    @lazy
    def lines(self) -> str:
        """The filled cells, one to a line. A line feed in one is a carriage return here."""
        return self.data.translate(_AS_LINES).decode()

    @lazy
    def filled(self) -> list[str]:
        if NUL in self.data:
            return [cell.replace(NUL, b"\0").decode() for cell in self.data.split(b"\0")[:-1]]
        filled = self.data.decode().split("\0")
        filled.pop()
        return filled

    @lazy
    def items(self) -> list[str]:
        return self.spread(self.filled, "")

    def types(self, *filled: type) -> frozenset[type]:
        """Those of a column whose filled cells give these."""
        return frozenset([*filled, Missing] if self.gaps else filled)

    def tagged(self, data: Array, tag: int) -> tuple[Array, Any]:
        """The data and the tags of a typed column, given those of the filled cells."""
        if len(data) == self.size:
            return data, tag
        spread = np.zeros(self.size, data.dtype)
        spread[~self.is_empty] = data
        return spread, np.where(self.is_empty, np.uint8(ABSENT), np.uint8(tag))

    def spread(self, values: list[Value], gap: Value) -> list[Value]:
        """A value for each row, given those of the filled cells."""
        if len(values) == self.size:
            return values
        spread = np.full(self.size, gap, object)
        spread[~self.is_empty] = np.fromiter(values, object, len(values))
        return spread.tolist()  # type: ignore[no-any-return]
