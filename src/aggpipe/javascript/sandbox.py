"""A QuickJS context on a thread of its own, which answers text with text inside its limits."""

from __future__ import annotations

import os
import threading
import time
import weakref
from functools import cache
from pathlib import Path
from queue import SimpleQueue
from typing import Any, Final, TypeAlias

from aggpipe.deadline import check_deadline, seconds_left, timed_out
from aggpipe.errors import import_extra
from aggpipe.javascript.script import Limits

_THREAD_STACK: Final = 16 << 20  # twice what scripts may use; a platform's default may be far less
# The stack size of new threads is a global setting. Each process has its own lock, for a fork
# may come while the parent's is held.
_STARTING: Final[dict[int, threading.Lock]] = {}

_Replies: TypeAlias = "SimpleQueue[str | Exception]"
_Requests: TypeAlias = "SimpleQueue[tuple[str, float, _Replies] | None]"


@cache
def _program(main: str) -> str:
    """The files in one function, so that users' scripts see only what they put on `globalThis`."""
    files = "types.js", "exchange.js", "library.js", "utc.js", main
    parts = (Path(__file__).with_name(name).read_text("utf-8") for name in files)
    return "\n".join(['(() => { "use strict";', *parts, "return answer; })()"])


class _Interpreter:
    """The context itself. It is made, used and freed on one thread."""

    def __init__(self, quickjs: Any, program: str, limits: Limits) -> None:
        self._failure, self._limits = quickjs.JSException, limits
        self._context = quickjs.Context()
        self._context.set_max_stack_size(_THREAD_STACK // 2)
        self._answer = self._context.eval(program)
        self._context.set_memory_limit(limits.nbytes)

    def reply_to(self, request: str, left: float) -> str | Exception:
        # QuickJS counts the CPU time of the whole process. So a script that is stopped before it
        # has had its own share starts again, with an allowance for the other threads.
        seconds = allowance = self._limits.seconds
        most = seconds * (os.cpu_count() or 1)
        while True:
            self._context.set_time_limit(max(min(allowance, left), 0.001))
            started = time.thread_time()
            try:
                return self._answer(request) or self._limits.out_of_memory()
            except self._failure as error:
                if "interrupted" not in str(error):  # the program catches all that it can
                    return self._limits.out_of_memory()
            if left <= allowance:  # the seconds until the caller's deadline
                return timed_out()
            share = (time.thread_time() - started) / seconds
            if share > 0.9 or allowance >= most:
                return self._limits.out_of_time()
            allowance = min(most, allowance * 1.1 / max(share, 0.001))


def _serve(quickjs: Any, program: str, limits: Limits, requests: _Requests) -> None:
    interpreter = None
    for request, left, replies in iter(requests.get, None):
        try:
            interpreter = interpreter or _Interpreter(quickjs, program, limits)
            replies.put(interpreter.reply_to(request, left))
        except Exception as error:  # the caller must not be left waiting
            replies.put(error.with_traceback(None))


class Sandbox:
    """Any thread may ask it. Its own thread ends when it is dropped."""

    def __init__(self, main: str, limits: Limits, feature: str) -> None:
        """`main` is the file that defines `answer(request)`."""
        self._requests: _Requests = SimpleQueue()
        quickjs = import_extra("quickjs", "js", feature)
        arguments = quickjs, _program(main), limits, self._requests
        with _STARTING.setdefault(os.getpid(), threading.Lock()):
            usual = threading.stack_size(_THREAD_STACK)
            try:
                threading.Thread(None, _serve, "aggpipe-js", arguments, daemon=True).start()
            finally:
                threading.stack_size(usual)
        weakref.finalize(self, self._requests.put, None)

    def ask(self, request: str) -> str:
        replies: _Replies = SimpleQueue()
        self._requests.put((request, seconds_left(), replies))
        if isinstance(reply := replies.get(), Exception):
            raise reply
        check_deadline()
        return reply
