"""One value as text for a terminal."""

from __future__ import annotations

import json
from datetime import datetime
from typing import Final

from bson import Binary, DBRef, ObjectId, json_util
from rich.text import Text

from aggpipe.terminal import one_line
from aggpipe.values.types import MISSING, Value, is_number

_MOST_CHARACTERS: Final = 400


def _written(value: Value) -> str:
    match value:
        case dict():
            fields = [f"{name}: {_written(item)}" for name, item in value.items()]
            return f"{{{', '.join(fields)}}}"
        case list():
            return f"[{', '.join(map(_written, value[:_MOST_CHARACTERS]))}]"
        case DBRef():
            return _written(dict(value.as_doc()))
        case Binary(subtype=4) if len(value) == 16:
            return str(value.as_uuid())
        case datetime():
            return value.isoformat(" ", "milliseconds" if value.microsecond else "seconds")
        case None | bool() | str() | float():
            return json.dumps(value, ensure_ascii=False)
    if is_number(value) or isinstance(value, ObjectId):
        return str(value)
    return json_util.dumps(value, ensure_ascii=False)


def cell(value: Value) -> Text:
    """A `Text`, unlike a string, is never read as markup."""
    text = "" if value is MISSING else value if type(value) is str else _written(value)
    if len(text) > _MOST_CHARACTERS:
        text = text[:_MOST_CHARACTERS] + "…"
    return Text(one_line(text), "dim" if value is None else "")
