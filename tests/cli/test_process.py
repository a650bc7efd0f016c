"""The program as a process: on a terminal, in a pipe, and at a signal."""

import os
import pty
import select
import signal
import subprocess
import sys
from contextlib import contextmanager
from subprocess import PIPE

import pytest

DEADLINE = 120


@contextmanager
def started(*arguments, **streams):
    command = [sys.executable, "-m", "aggpipe.cli", "run", *arguments]
    streams = {"stdin": PIPE, "stdout": PIPE, "stderr": PIPE, **streams}
    with subprocess.Popen(command, env={**os.environ, "TERM": "xterm"}, **streams) as process:
        try:
            yield process
        finally:
            process.kill()


class Terminal:
    def __init__(self):
        self.screen, self.device = pty.openpty()
        self.shown = b""

    def wait_for(self, text):
        while text not in self.shown:
            assert select.select([self.screen], [], [], DEADLINE)[0], self.shown
            self.shown += os.read(self.screen, 4096)


@pytest.fixture
def terminal():
    opened = Terminal()
    yield opened
    os.close(opened.screen)
    os.close(opened.device)


def send(process, data):
    process.stdin.write(data)
    process.stdin.flush()


def test_a_terminal_gets_a_progress_bar_and_then_a_table(terminal):
    pipeline = '[{"$count": "total"}]'
    with started("-", pipeline, stdout=terminal.device, stderr=terminal.device) as process:
        send(process, b"{}\n" * 7)
        terminal.wait_for(b"read 21 bytes")
        process.stdin.close()
        terminal.wait_for(b"1 document.")
        assert process.wait(DEADLINE) == 0
    cursor_restored = terminal.shown.rpartition(b"\x1b[?25h")[2]
    assert b"total" in cursor_restored and b"bytes" not in cursor_restored


def test_lines_reach_a_terminal_as_they_come(terminal):
    with started("-", "[]", "-f", "jsonl", stdout=terminal.device) as process:
        send(process, b'{"a": 1}\n')
        terminal.wait_for(b'{"a":1}')
        assert process.poll() is None


def test_a_closed_pipe_ends_quietly(folder):
    with started("sales.jsonl", "[]") as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait(DEADLINE)) == (b"", 141)


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_a_signal_ends_quietly_and_leaves_no_file(tmp_path, ending):
    def as_in_a_shell():  # a test run in the background may have inherited "ignore"
        signal.signal(ending, signal.SIG_DFL)

    with started("-", "[]", "-o", tmp_path / "o.json", preexec_fn=as_in_a_shell) as process:
        send(process, b"{}\n" * 100_000)  # more than a pipe holds, so it has started to read
        assert os.listdir(tmp_path)
        process.send_signal(ending)
        process.stdin.close()  # in case the signal came just before a read
        assert (process.wait(DEADLINE), process.stderr.read()) == (128 + ending, b"")
    assert os.listdir(tmp_path) == []
