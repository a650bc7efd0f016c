"""The examples in docstrings run."""

import doctest
import shutil
from importlib import import_module
from pathlib import Path

import pytest

SOURCE = Path(__file__).parent.parent / "src"
WITH_EXAMPLES = [
    ".".join(path.relative_to(SOURCE).with_suffix("").parts).removesuffix(".__init__")
    for path in sorted(SOURCE.rglob("*.py"))
    if ">>> " in path.read_text()
]


@pytest.mark.parametrize("module", WITH_EXAMPLES)
def test_examples(module, tmp_path, monkeypatch):
    """Like those of the manual, they run among the example files."""
    monkeypatch.chdir(shutil.copytree(SOURCE.parent / "docs/examples", tmp_path / "examples"))
    failed, attempted = doctest.testmod(import_module(module), optionflags=doctest.ELLIPSIS)
    assert attempted and not failed


@pytest.mark.parametrize("package", ["cluster", "disco", "mapreduce", "olap", "views"])
def test_each_public_name_has_an_example(package):
    module = import_module(f"aggpipe.{package}")
    assert [name for name in module.__all__ if ">>> " not in getattr(module, name).__doc__] == []
