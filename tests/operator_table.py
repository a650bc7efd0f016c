"""Writes docs/operators.md from the declarations: python -m tests.operator_table"""

from pathlib import Path

import aggpipe.api  # noqa: F401  (declares them)
from aggpipe.accumulators.base import ACCUMULATORS
from aggpipe.expressions.parser import OPERATORS
from aggpipe.query.parser import FIELD_OPERATORS, TOP_OPERATORS
from aggpipe.stages.parser import STAGES
from aggpipe.stages.windows.base import WINDOW_FUNCTIONS

PAGE = Path(__file__).parent.parent / "docs/operators.md"
INTRODUCTION = """# Operators

Every stage and operator, as declared in the source; `python -m tests.operator_table` writes this
page. A *server-only* stage runs only when the source is a [live MongoDB](mongodb.md). An expression
with a *kernel* also has a numpy form, which large stored collections use.
"""


def _table(title, declarations, note=lambda _: ""):
    rows = [
        f"| `{name}` | {declared.summary} | {note(declared)} |"
        for name, declared in sorted(declarations.items())
        if not name.startswith("$_")
    ]
    return "\n".join([f"\n## {title}\n", "| Name | Meaning | Note |", "|---|---|---|", *rows, ""])


def render():
    return "".join(
        [
            INTRODUCTION,
            _table("Stages", STAGES, lambda stage: "" if stage.local else "server-only"),
            _table("Query operators", FIELD_OPERATORS | TOP_OPERATORS),
            _table("Expression operators", OPERATORS, lambda o: "kernel" if o.vectorised else ""),
            _table("Accumulators", ACCUMULATORS),
            _table("Window functions", WINDOW_FUNCTIONS),
            "\nAll accumulators but `$mergeObjects` and `$accumulator` work in windows too.\n",
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(render())
