"""Finds and runs the examples on a page of the manual."""

import re
import shlex
import subprocess
import sys


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.DOTALL | re.MULTILINE)


def printed_by(command):
    """The lines that a command of `aggpipe` prints."""
    program, *arguments = shlex.split(command)
    assert program == "aggpipe"
    done = subprocess.run(
        [sys.executable, "-m", "aggpipe.cli", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    return [line.rstrip() for line in done.stdout.splitlines()]


def assert_commands_print_what_is_shown(page):
    for block in blocks(page, "console"):
        for entry in re.split(r"^\$ ", block.replace("\\\n", ""), flags=re.MULTILINE)[1:]:
            command, *shown = entry.splitlines()
            assert printed_by(command) == shown
