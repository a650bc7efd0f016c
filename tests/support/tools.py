"""MongoDB's own mongodump, mongorestore, mongoexport and mongoimport."""

import subprocess

import pytest

from tests.support.mongod import find_program


def run_tool(name, uri, *arguments):
    if not (program := find_program(name)):
        pytest.skip(f"needs MongoDB's database tools: no {name} is installed")
    command = [program, f"--uri={uri}", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
