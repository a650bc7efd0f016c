"""The command line, called in this process in a folder of example files."""

import io
import shutil
import sys
from pathlib import Path
from typing import NamedTuple

import pytest
from bson import json_util

from aggpipe.cli import main

EXAMPLES = Path(__file__).parents[2] / "docs/examples"


class Outcome(NamedTuple):
    status: int
    data: bytes
    error: str

    @property
    def text(self):
        assert (self.status, self.error) == (0, "")
        return self.data.decode()

    @property
    def documents(self):
        return [json_util.loads(line) for line in self.text.splitlines()]

    @property
    def failure(self):
        assert self.status != 0
        assert self.error.startswith("error: ") and len(self.error.splitlines()) <= 2
        return self.error


@pytest.fixture
def folder(tmp_path, monkeypatch):
    for example in EXAMPLES.glob("sales*"):
        shutil.copy(example, tmp_path)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def cli(folder, capsysbinary, monkeypatch):
    def call(*arguments, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        with pytest.raises(SystemExit) as ended:
            main(arguments)
        out, err = capsysbinary.readouterr()
        return Outcome(ended.value.code, out, err.decode())

    return call
