"""How a command ends: a status and a message, which holds no password or escape code."""

from __future__ import annotations

import os
import re
import signal
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from typing import Any, Final, TextIO, cast

import click
from bson.errors import BSONError
from pymongo.errors import ConnectionFailure, OperationFailure, PyMongoError

from aggpipe.errors import AggregationError
from aggpipe.terminal import visible

# As a shell reports a program that one of these signals has ended.
_SIGNALLED: Final = 128
_INTERRUPTED, _PIPE_CLOSED = 130, 141

# The library's messages name its keyword arguments.
_OPTION_NAMES: Final = {
    "allow_disk_use=True": "--allow-disk-use",
    "memory_limit": "--memory-limit",
    "js_memory_limit": "--js-memory-limit",
    "js_time_limit": "--js-time-limit",
    "in collections=": "with --collection",
    "open_dump(...)[name]": "--from NAME",
    "open_dump(database=...)": "--database NAME",
    "pick=N": "--pick N",
    "column_types=": "--column-type",
}
# As whole words, so that a user's field or file of such a name stays as it is.
_KEYWORD: Final = re.compile(rf"(?<!\S)({'|'.join(map(re.escape, _OPTION_NAMES))})(?=[,;.]?(\s|$))")
_CREDENTIALS: Final = re.compile(r"://(.*@)", re.DOTALL)
_ANY_PASSWORD: Final = re.compile(r"://[^\s/:\[]*:[^\s/]*@")
_SECRET_OPTION: Final = re.compile(r"((?:password|token|secret)\w*(?:=|:|%3A))[^&\s]*", re.I)


def _without_secrets(message: str, arguments: Sequence[str]) -> str:
    """A message may quote any argument, such as a URI given in the wrong place."""
    for argument in arguments:
        if credentials := _CREDENTIALS.search(argument):
            for written in credentials[1], repr(credentials[1])[1:-1]:
                message = message.replace(written, "***@")
    if "://" not in message:
        return message
    return _SECRET_OPTION.sub(r"\1***", _ANY_PASSWORD.sub("://***@", message))


class _SafeStream:
    """Standard error, for all that may quote data: tracebacks, warnings, logs and users' code."""

    def __init__(self, stream: TextIO, arguments: Sequence[str] = ()) -> None:
        self._stream, self._arguments = stream, arguments

    def write(self, text: str) -> int:
        self._stream.write(visible(_without_secrets(text, self._arguments)))
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def guard_standard_error() -> None:
    """For a worker process, which shares the command's terminal."""
    sys.stderr = cast(TextIO, _SafeStream(sys.stderr))


def warn(message: str) -> None:
    """Tells the user of something that may be a mistake, and goes on."""
    print(f"warning: {message}", file=sys.stderr)


def unreachable(error: PyMongoError) -> str:
    """Why a server is away, without the driver's settings and its description of each member."""
    reason = re.split(r" \(configured timeouts|, Timeout: ", str(error))[0]
    return f"cannot reach the server: {reason}"


def _describe(error: Exception) -> str:
    match error:
        case click.UsageError(ctx=click.Context(command_path=command)):
            return f"{error.format_message()}\nTry '{command} --help'."
        case click.ClickException():
            return error.format_message()
        case AggregationError():
            return _KEYWORD.sub(lambda found: _OPTION_NAMES[found[1]], str(error))
        case OperationFailure(details={"errmsg": message}):
            return f"the server refused: {message}"
        case ConnectionFailure():
            return unreachable(error)
        case OSError(strerror=str(reason)):
            return f"{error.filename}: {reason}" if error.filename else reason
    return str(error) or "out of memory"


def _discard_output() -> None:
    """Otherwise Python tries the failed write again as it exits, and reports that."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


@contextmanager
def _unwinding_at_signals() -> Iterator[None]:
    """Unwinding, unlike the default, removes a half-written output file. nohup stays in force."""
    ending = (each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP"))
    caught = [each for each in ending if signal.getsignal(each) is signal.SIG_DFL]
    for each in caught:
        signal.signal(each, lambda number, _: sys.exit(_SIGNALLED + number))
    try:
        yield
    finally:
        for each in caught:
            signal.signal(each, signal.SIG_DFL)


def exit_status(invoke: Callable[[], None], arguments: Sequence[str]) -> int:
    """Runs a command, and reports its failure."""
    safe = cast(TextIO, _SafeStream(sys.stderr, arguments))
    try:
        with _unwinding_at_signals(), redirect_stderr(safe), warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: warn(str(message))
            invoke()
    except click.exceptions.Exit as done:
        return done.exit_code
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        return error.exit_code
    except (KeyboardInterrupt, click.Abort):
        return _INTERRUPTED
    except BrokenPipeError:
        _discard_output()
        return _PIPE_CLOSED
    except (click.ClickException, PyMongoError, BSONError, OSError, MemoryError) as error:
        message = visible(_without_secrets(_describe(error), arguments))
        click.echo(click.style("error: ", fg="red", bold=True) + message, err=True)
        try:
            sys.stdout.flush()
        except OSError:
            _discard_output()
        return error.exit_code if isinstance(error, click.ClickException) else 1
    except SystemExit as end:
        if isinstance(end.code, int | None):
            raise
        print(end.code, file=safe)
        return 1
    except BaseException:  # from a user's Python, or a fault here: either needs its traceback
        traceback.print_exc(file=safe)
        return 1
    return 0
