"""Two kinds of option that commands have."""

from aggpipe.errors import BAD_VALUE, AggregationError
from aggpipe.values.specs import Options
from aggpipe.values.types import is_number, is_true


def switch(options: Options, name: str) -> bool:
    """An option that is true or false, or a number in their place."""
    return is_true(options[name]) if is_number(options.get(name)) else options.flag(name)


def count_in(options: Options, name: str, default: int = 0) -> int:
    """An option that is a number, zero or more."""
    if (count := options.whole(name, default)) < 0:
        raise AggregationError(BAD_VALUE, f"{name!r} may not be negative, but is {count}")
    return count
