"""Imports follow the table of layers in docs/architecture.md."""

import ast
import re
from pathlib import Path

ROOT = Path(__file__).parent.parent
SOURCE = ROOT / "src/aggpipe"


def layers():
    """The layer of each package: its row in the table, counted from the top."""
    table = (ROOT / "docs/architecture.md").read_text().split("## Layers")[1].split("\n## ")[0]
    rows = re.findall(r"^\| (`.*?) \|", table, re.MULTILINE)
    return {name: level for level, row in enumerate(rows) for name in re.findall(r"`(\w+)`", row)}


def imported(path):
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            assert not node.level, f"{path} has a relative import"
            yield from (f"{node.module}.{alias.name}" for alias in node.names)
        elif isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)


def test_a_package_imports_only_from_layers_below_it():
    level, wrong = layers(), set()
    for path in {*SOURCE.rglob("*.py")} - {SOURCE / "__init__.py"}:
        package = path.relative_to(SOURCE).parts[0].removesuffix(".py")
        for name in imported(path):
            top, other, *_ = *name.split("."), ""
            if top == "aggpipe" and other != package and level.get(other, 99) >= level[package]:
                wrong.add(f"{path.relative_to(SOURCE)} imports {other or top}")
    assert sorted(wrong) == []
