"""The examples in the manual run, and its generated page is current."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from tests import operator_table
from tests.support.examples import assert_commands_print_what_is_shown, blocks

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
every_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)


def pages_with(language):
    chosen = [page for page in PAGES if blocks(page.read_text(), language)]
    return pytest.mark.parametrize("page", chosen, ids=lambda page: page.name)


@pytest.fixture
def among_examples(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "docs/examples", tmp_path / "examples"))


@pages_with("python")
def test_python_examples(page, among_examples, request):
    """The blocks of a page share their names."""
    names = {"__name__": "__main__"}
    if "MONGO_URI" in page.read_text():
        names["MONGO_URI"] = request.getfixturevalue("mongo_uri")
    for block in blocks(page.read_text(), "python"):
        exec(compile(block, page.name, "exec"), names)


@pages_with("console")
def test_commands_print_what_is_shown(page, among_examples):
    assert_commands_print_what_is_shown(page.read_text())


def test_the_demo_shows_what_it_runs_and_what_it_suggests_works():
    programs = Path(sys.executable).parent
    shown = subprocess.check_output(["docs/examples/demo.sh", programs], cwd=ROOT, text=True)
    assert (ROOT / "docs/examples/sales_report.json").read_text() in shown
    assert re.search(r"^\$ aggpipe run .*\n(.*\n)+Paris +32 ", shown, re.MULTILINE)
    _, *suggested = re.findall(r"^  (\S.*)", shown.partition("To try")[2], re.MULTILINE)
    assert len(suggested) == 3
    for command in suggested:
        line = f'PATH="{programs}:$PATH"; {command}'
        assert subprocess.check_output(line, shell=True, cwd=ROOT / "docs/examples")


@every_page
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text()):
        assert (page.parent / target).exists(), target


def test_the_operator_table_is_current():
    assert operator_table.PAGE.read_text() == operator_table.render(), operator_table.__doc__
