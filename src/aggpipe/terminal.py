"""Text that is safe to show: a terminal would obey the control characters in data."""

from __future__ import annotations

import re
from typing import Final

# Also line separators, the marks that reverse the direction of text, and halves of characters.
_CONTROL: Final = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")


def visible(text: str) -> str:
    """With every control character but line breaks and tabs written as its JSON escape."""
    return _CONTROL.sub(lambda found: f"\\u{ord(found[0]):04x}", text)


def one_line(text: str) -> str:
    """Like `visible`, with line breaks and tabs escaped too."""
    return visible(text.replace("\n", "\\n").replace("\t", "\\t"))
