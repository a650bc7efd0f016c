"""Runs other projects' test suites, unchanged, on a real replica set and on the test server.

    python -m tests.upstream [SUITE ...] [--folder FOLDER] [--quick]

The folder keeps each suite's packages and tests, the logs, and the real server's results, which are
used again. The suites expect port 27017 and drop databases there, so that port must be free.
With --quick, where there are no such results, the real server runs only the tests that did not pass
here, and the others are taken to pass on it.
"""

import argparse
import os
import re
import shutil
import socket
import subprocess
import sys
import tarfile
import tempfile
from contextlib import contextmanager
from pathlib import Path
from xml.etree import ElementTree

from tests.support import mongod
from tests.upstream.suites import SUITES

PORT = 27017
TEST_SECONDS = 300


def run(*command):
    subprocess.run(command, check=True)


def install(suite, home):
    """A virtual environment with the release, and a folder with nothing but its tests."""
    if (home / "work").exists():
        return
    pip = home / "venv/bin/python", "-m", "pip", "--quiet"
    run(sys.executable, "-m", "venv", home / "venv")
    run(*pip, "install", suite.release, "pytest", "pytest-timeout", *suite.needs.split())
    with tempfile.TemporaryDirectory() as scratch:
        if suite.repository:
            url, tag = suite.repository
            run("git", "clone", "--quiet", "--depth=1", f"--branch={tag}", url, f"{scratch}/source")
        else:
            name = suite.release.partition("=")[0]
            run(*pip, "download", "--no-deps", f"--no-binary={name}", "-d", scratch, suite.release)
            with tarfile.open(next(Path(scratch).iterdir())) as sdist:
                sdist.extractall(scratch, filter="data")
        (tests,) = Path(scratch).glob(f"*/{suite.folder}")
        shutil.copytree(tests, home / "work" / suite.folder)
    (home / "work/pytest.ini").touch()


@contextmanager
def our_server():
    command = sys.executable, "-m", "aggpipe.cli", "serve", f"--port={PORT}"
    with subprocess.Popen(command, stdout=subprocess.PIPE) as process:
        try:
            if not process.stdout.readline():
                sys.exit("the test server did not start")
            yield
        finally:
            process.terminate()


@contextmanager
def real_server():
    with mongod.Process("--replSet=rs0", "--setParameter=enableTestCommands=1", port=PORT) as real:
        real.initiate("rs0", members=[{"_id": 0, "host": f"localhost:{PORT}"}])
        real.wait_until_writable()
        yield


def run_tests(suite, home, server, report, only=()):
    """If `only` has names of tests, it runs just the functions or modules that they name."""
    with socket.socket() as probe:
        probe.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        try:
            probe.bind(("127.0.0.1", PORT))
        except OSError:
            sys.exit(f"port {PORT} is in use, and the suites would drop that server's databases")
    # No variable of the developer's may point a suite at another server.
    environment = {"PATH": os.environ["PATH"], "HOME": str(home), **dict(suite.environment)}
    command = [home / "venv/bin/python", "-m", "pytest", *suite.arguments.split(), "--tb=short"]
    conditions = [f"not {word}" for word in suite.elsewhere]
    if functions := sorted({re.search(r"::(?:\w+\.)*(\w*)", name)[1] for name in only}):
        conditions.append(f"({' or '.join(functions)})")
    command += ["-k", " and ".join(conditions)]
    command += ["--continue-on-collection-errors", f"--timeout={TEST_SECONDS}"]
    with server(), report.with_suffix(".log").open("w") as log:
        command.append(f"--junitxml={report}")
        subprocess.run(command, cwd=home / "work", env=environment, stdout=log, stderr=log)


def outcomes(report):
    """The names of the tests that passed, and of those that failed or were skipped."""
    names = {True: set(), False: set()}
    for case in ElementTree.parse(report).iter("testcase"):
        is_good = not {part.tag for part in case} & {"failure", "error", "skipped"}
        names[is_good].add(f"{case.get('classname')}::{case.get('name')}")
    return names[True] - names[False], names[False]


def run_on_both(suite, home, is_quick):
    """The tests that pass here, and those that pass on the real server."""
    for name in "ours.xml", "rest.xml":
        (home / name).unlink(missing_ok=True)
    run_tests(suite, home, our_server, home / "ours.xml")
    ours, others = outcomes(home / "ours.xml")
    if not (home / "real.xml").exists():
        if is_quick and not others:
            return ours, ours
        if is_quick:
            run_tests(suite, home, real_server, home / "rest.xml", others)
            return ours, ours | outcomes(home / "rest.xml")[0]
        run_tests(suite, home, real_server, home / "real.xml")
    return ours, outcomes(home / "real.xml")[0]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=", ".join(SUITES))
    parser.add_argument("--folder", type=Path, default=Path.home() / ".cache/aggpipe/upstream")
    parser.add_argument("--quick", action="store_true")
    options = parser.parse_args()
    if unknown := set(options.suites) - SUITES.keys():
        parser.error(f"unknown suites: {', '.join(unknown)}")
    expected = missed = 0
    for name in options.suites or SUITES:
        suite = SUITES[name]
        home = options.folder.resolve() / suite.release.replace("==", "-")
        install(suite, home)
        ours, real = run_on_both(suite, home, options.quick)
        lacking = sorted(real - ours)
        print(f"{name}: {len(real) - len(lacking):,} of {len(real):,}; see {home / 'ours.log'}")
        print(*(f"  {test}\n" for test in lacking), sep="", end="", flush=True)
        expected, missed = expected + len(real), missed + len(lacking)
    share = 1 - missed / expected
    print(f"{expected - missed:,} of the {expected:,} that pass on MongoDB pass here: {share:.2%}")


if __name__ == "__main__":
    main()
