"""Writes docs/operators.md from the declarations: python -m tests.operator_table"""

import re
from pathlib import Path

import aggpipe.api  # noqa: F401  (declares them)
from aggpipe.accumulators.base import ACCUMULATORS
from aggpipe.expressions.parser import OPERATORS
from aggpipe.query.parser import FIELD_OPERATORS, TOP_OPERATORS
from aggpipe.stages.parser import STAGES
from aggpipe.stages.windows.base import WINDOW_FUNCTIONS
from aggpipe.versions import LATER_FORMS, VERSIONS, spelt

PAGE = Path(__file__).parent.parent / "docs/operators.md"
INTRODUCTION = """# Operators

Every stage and operator, as declared in the source; `python -m tests.operator_table` writes this
page. A *server-only* stage runs only when the source is a [live MongoDB](mongodb.md). An expression
with a *kernel* also has a numpy form, which large stored collections use. *Since* is the first
[`mongodb_version`](versions.md) that has it, unless they all do.
"""


def _since(declared):
    return "".join(spelt(f.since) for f in declared.features if f.since > VERSIONS[0])


def _table(title, declarations, note=lambda _: ""):
    rows = [
        f"| `{name}` | {declared.summary} | {_since(declared)} | {note(declared)} |"
        for name, declared in sorted(declarations.items())
        if not name.startswith("$_")
    ]
    head = "| Name | Meaning | Since | Note |\n|---|---|---|---|"
    return "\n".join([f"\n## {title}\n", head, *rows, ""])


def _later_forms():
    rows = [f"| {_with_code(name)} | {spelt(since)} |" for since, name in sorted(LATER_FORMS)]
    return "\n".join(["\n## Forms that came later\n", "| Form | Since |", "|---|---|", *rows, ""])


def _with_code(text):
    return re.sub(r"\$[$\w]+", r"`\g<0>`", text[0].upper() + text[1:])


def render():
    return "".join(
        [
            INTRODUCTION,
            _table("Stages", STAGES, lambda stage: "" if stage.local else "server-only"),
            _table("Query operators", FIELD_OPERATORS | TOP_OPERATORS),
            _table("Expression operators", OPERATORS, lambda o: "kernel" if o.vectorised else ""),
            _table("Accumulators", ACCUMULATORS),
            _table("Window functions", WINDOW_FUNCTIONS),
            "\nAll accumulators but `$accumulator` work in windows too.\n",
            _later_forms(),
        ]
    )


if __name__ == "__main__":
    PAGE.write_text(render())
