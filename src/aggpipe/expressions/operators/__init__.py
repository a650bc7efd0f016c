"""The expression operators, one module for each of MongoDB's families. Importing declares them."""

from aggpipe.expressions.operators import (  # noqa: F401
    arithmetic,
    arrays,
    comparison,
    conditional,
    conversion,
    date_arithmetic,
    date_parts,
    date_text,
    functions,
    iteration,
    misc,
    objects,
    regex,
    sets,
    strings,
    trigonometry,
)
