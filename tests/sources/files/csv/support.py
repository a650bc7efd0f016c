import io

import aggpipe
from tests.sources.files.support import read


def table(text, pipeline=(), format="csv", types=(), **options):
    data = io.BytesIO(text.encode() if isinstance(text, str) else text)
    return read(aggpipe.open_file(data, format, column_types=types), pipeline, **options)


def column(*cells, name="v", separator=",", **options):
    """The values of a column with these cells. `...` is a missing one."""
    quoted = ['"{}"'.format(cell.replace('"', '""')) for cell in (name, *cells)]
    rows = table("".join(f"{cell}{separator}x\n" for cell in quoted), **options)
    return [next((value for key, value in row.items() if key != "x"), ...) for row in rows]
