"""Real MongoDB servers on loopback, for tests and benchmarks."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from pymongo import MongoClient
from pymongo.errors import PyMongoError

INSTALLED = Path.home() / ".cache/aggpipe/mongodb/bin"  # where `make test` puts it
START_SECONDS = 180  # an emulated server on a busy machine is slow

# The classic engine with no optimiser: a second opinion on what the language means.
PLAIN = (
    "--setParameter=internalQueryFrameworkControl=forceClassicEngine",
    "--setParameter=enableTestCommands=1",
    '--setParameter=failpoint.disablePipelineOptimization={"mode":"alwaysOn"}',
)


def find_program(name):
    """The path of mongod or mongos, or None."""
    return shutil.which(name, path=f"{INSTALLED}{os.pathsep}{os.environ.get('PATH', '')}")


def use_version(version):
    """Installs another release from conda-forge, and has this process start that from now on."""
    global INSTALLED
    script, folder = Path(__file__).parents[2] / ".ci/install-mongodb", INSTALLED.parent
    folder = folder.with_name(f"mongodb-{version}")
    subprocess.run([script, folder, version], check=True, stdout=subprocess.DEVNULL)
    INSTALLED = folder / "bin"


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class Process:
    """One mongod or mongos, with its own folder. It can be killed and started again."""

    def __init__(self, *options, program="mongod", port=None):
        self.port = port or free_port()
        self.address = f"127.0.0.1:{self.port}"
        self.uri = f"mongodb://{self.address}/?directConnection=true"
        # For tests that restart it: a direct connection made while it starts never gets sessions.
        self.set_uri = f"mongodb://{self.address}/?replicaSet=rs"
        self._folder = Path(tempfile.mkdtemp(prefix="aggpipe-mongod-"))
        self._command = [
            find_program(program),
            *("--bind_ip=127.0.0.1", f"--port={self.port}", "--nounixsocket"),
            "--setParameter=diagnosticDataCollectionEnabled=false",
            *options,
        ]
        if program == "mongod":
            self._command += [f"--dbpath={self._folder}", "--wiredTigerCacheSizeGB=0.25"]
        self.start()

    def start(self):
        with (self._folder / "server.log").open("ab") as log:
            self._process = subprocess.Popen(self._command, stdout=log, stderr=subprocess.STDOUT)

    def kill(self):
        self._process.kill()
        self._process.wait()

    def command(self, *arguments, until=lambda reply: True, **options):
        """Runs an admin command, again and again until the server is up and gives a good reply."""
        deadline = time.monotonic() + START_SECONDS
        with MongoClient(self.uri, serverSelectionTimeoutMS=500) as client:
            while self._process.poll() is None and time.monotonic() < deadline:
                try:
                    if until(reply := client.admin.command(*arguments, **options)):
                        return reply
                except PyMongoError:
                    pass
                time.sleep(0.2)
        raise RuntimeError(f"the server is not ready:\n{self._log_tail()}")

    def _log_tail(self):
        return (self._folder / "server.log").read_text()[-2000:]

    def initiate(self, name, **settings):
        """Makes it the only member of a replica set."""
        members = [{"_id": 0, "host": self.address}]
        self.command("replSetInitiate", {"_id": name, "members": members, **settings})

    def wait_until_writable(self):
        self.command("hello", until=lambda reply: reply["isWritablePrimary"])

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self._folder)


@contextmanager
def standalone(*options):
    with Process(*options) as server:
        server.wait_until_writable()
        yield server


@contextmanager
def replica_set(*options):
    with Process("--replSet=rs", "--setParameter=enableTestCommands=1", *options) as server:
        server.initiate("rs")
        server.wait_until_writable()
        yield server


@contextmanager
def two_members():
    """The members of the replica set rs, of which either can become the primary."""
    with ExitStack() as stack:
        options = "--replSet=rs", "--setParameter=enableTestCommands=1"
        members = [stack.enter_context(Process(*options)) for _ in range(2)]
        hosts = [{"_id": n, "host": member.address} for n, member in enumerate(members)]
        for member in members:
            member.command("ping")
        settings = {"heartbeatIntervalMillis": 500, "electionTimeoutMillis": 5000}
        members[0].command("replSetInitiate", {"_id": "rs", "members": hosts, "settings": settings})
        for member in members:
            member.command("hello", until=lambda reply: "primary" in reply and _is_ready(reply))
        yield members


def _is_ready(hello):
    return hello["isWritablePrimary"] or hello["secondary"]


@contextmanager
def sharded_cluster():
    """A config server, the shards s0 and s1, and the mongos that is given. The balancer is off."""
    with ExitStack() as stack:
        config = stack.enter_context(Process("--configsvr", "--replSet=cfg"))
        shards = [stack.enter_context(Process("--shardsvr", f"--replSet=s{n}")) for n in range(2)]
        router = stack.enter_context(Process(f"--configdb=cfg/{config.address}", program="mongos"))
        config.initiate("cfg", configsvr=True)
        for number, shard in enumerate(shards):
            shard.initiate(f"s{number}")
        for number, shard in enumerate(shards):
            shard.wait_until_writable()
            router.command("addShard", f"s{number}/{shard.address}")
        router.command("balancerStop")
        yield router
