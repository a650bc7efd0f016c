"""A real nats-server on loopback, the OLAP service as a process, and a client that waits."""

import asyncio
import json
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import nats

from tests.support.mongod import free_port
from tests.views.waiting import PATIENCE, until


def is_installed():
    return shutil.which("nats-server") is not None


class NatsServer:
    """It can be killed and started again."""

    def __init__(self, configuration=""):
        self.port, self._folder = free_port(), tempfile.TemporaryDirectory()
        self.url, self._file = (
            f"nats://127.0.0.1:{self.port}/",
            Path(self._folder.name, "nats.conf"),
        )
        self._file.write_text(f"listen: 127.0.0.1:{self.port}\n{configuration}")
        self.start()

    def start(self):
        self._process = subprocess.Popen(
            ["nats-server", "-c", self._file], stderr=subprocess.DEVNULL
        )
        until(self._is_listening)

    def _is_listening(self):
        assert self._process.poll() is None, "nats-server has ended"
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def kill(self):
        self._process.kill()
        self._process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        self._folder.cleanup()


class Service:
    """`aggpipe olap`. Both servers must be named, so that it never goes to the default ones."""

    def __init__(self, *, DB_URL, NATS_URL, **variables):
        self._log = tempfile.NamedTemporaryFile("a")  # noqa: SIM115  (closed on exit)
        ours = {"DB_URL": DB_URL, "NATS_URL": NATS_URL, **variables}
        inherited = {k: v for k, v in os.environ.items() if not k.startswith(("NATS_", "LOG_"))}
        command = [sys.executable, "-m", "aggpipe.cli", "olap"]
        self.process = subprocess.Popen(command, env=inherited | ours, stderr=self._log)

    @property
    def log(self):
        return Path(self._log.name).read_text()

    def wait_for(self, text="answering on"):
        until(lambda: text in self.log or self.process.poll() is not None)
        assert text in self.log, self.log
        return self

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        self._log.close()


class Client:
    """Its event loop runs only while it waits for something."""

    def __init__(self, url, **options):
        self._runner = asyncio.Runner()
        self.run = self._runner.run
        self.connection = self.run(nats.connect(url, allow_reconnect=False, **options))

    async def request(self, subject, body=b"", **options):
        data = body if isinstance(body, bytes) else json.dumps(body).encode()
        return json.loads((await self.connection.request(subject, data, PATIENCE, **options)).data)

    def ask(self, command, body=b"", **options):
        return self.run(self.request(f"olap.{command}", body, **options))

    def ask_at_once(self, command, bodies):
        async def together():
            return await asyncio.gather(*(self.request(f"olap.{command}", b) for b in bodies))

        return self.run(together())

    def ask_when_there(self, command, body=b""):
        def attempt():
            try:
                return self.ask(command, body)
            except nats.errors.NoRespondersError:
                return None

        return until(attempt)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.run(self.connection.close())
        self._runner.close()
