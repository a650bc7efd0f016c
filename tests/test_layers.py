"""Imports follow the table of layers in docs/architecture.md."""

import ast
import re
from collections import Counter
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


def test_no_two_classes_share_a_name():
    sources = (path.read_text() for path in SOURCE.rglob("*.py"))
    names = Counter(name for text in sources for name in re.findall(r"(?m)^class ([A-Z]\w*)", text))
    assert [name for name, count in names.items() if count > 1] == []


def import_graph():
    """The modules that each module imports: in functions and for type checkers too."""
    paths = {
        ".".join(path.relative_to(SOURCE.parent).with_suffix("").parts).removesuffix(
            ".__init__"
        ): path
        for path in SOURCE.parent.rglob("*.py")
    }

    def module_of(name):
        return name if name in paths or not name else module_of(name.rpartition(".")[0])

    return {name: {*map(module_of, imported(path))} - {"", name} for name, path in paths.items()}


def circles(graph):
    """Each largest set of modules that all lead to one another."""

    def reached(start):
        found, pending = set(), [start]
        while pending:
            pending += (fresh := graph[pending.pop()] - found)
            found |= fresh
        return found

    reach = {name: reached(name) for name in graph}
    return {frozenset(m for m in reach[name] if name in reach[m]) for name in graph} - {frozenset()}


def test_circles_of_any_length_are_found():
    graph = {"a": {"b"}, "b": {"c", "d"}, "c": {"a"}, "d": {"e"}, "e": {"d"}, "f": {"a"}}
    assert circles(graph) == {frozenset("abc"), frozenset("de")}


def test_no_modules_import_each_other():
    found = [" ".join(sorted(circle)).replace("aggpipe.", "") for circle in circles(import_graph())]
    assert found == []
