"""Every use of a library's private names. A new release of a library may break these alone."""

from __future__ import annotations

import threading
from collections.abc import Callable
from typing import Any, Final

from pymongo import MongoClient

_PCRE2_ALT_BSUX: Final = 2


def compile_pcre2(source: str, flags: int) -> Any:
    """A `pcre2.Pattern` without JIT, Unicode classes or JavaScript's escapes.

    The public `pcre2.compile` cannot turn those escapes off.
    """
    import pcre2

    code = pcre2._cy.compile(source, flags, pcre2._cy.CompileOption.UCP | _PCRE2_ALT_BSUX)
    return pcre2.Pattern(code, source, flags, False, None)


def client_arguments(client: MongoClient[Any]) -> dict[str, Any]:
    """The keywords that make a client like this one. pymongo has no public way to copy a client."""
    return dict(client._init_kwargs)


def add_to_bulk(request: Any, bulk: object) -> bool:
    """Has a request such as `pymongo.InsertOne` describe itself; false for any other object.

    The request calls `add_insert`, `add_update`, `add_replace` or `add_delete` of `bulk`.
    """
    if is_request := hasattr(request, "_add_to_bulk"):
        request._add_to_bulk(bulk)
    return is_request


def before_executors_exit(function: Callable[[], object]) -> None:
    """Calls a function when the program ends. Python shuts executors down before `atexit` runs."""
    threading._register_atexit(function)  # type: ignore[attr-defined]
