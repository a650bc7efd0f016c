"""Reads Python text, as Compass exports it. The text is parsed, and never executed.

It may name values, write literals, call the constructors in `_NAMES`, and call a query's method.
"""

from __future__ import annotations

import ast
import operator
import re
import textwrap
import warnings
from collections.abc import Callable, Sized
from dataclasses import dataclass
from datetime import UTC, date, timedelta, timezone
from typing import Any, Final
from uuid import UUID
from zoneinfo import ZoneInfo

import bson
from bson.errors import BSONError

from aggpipe.errors import FAILED_TO_PARSE, AggregationError, did_you_mean
from aggpipe.javascript.outline import repeated_key, stray_stages
from aggpipe.plan.queries import METHODS, MODIFIERS, ScriptQuery, in_shell_spelling, not_a_query
from aggpipe.values.canonical import check_shape, fully_converted
from aggpipe.values.real_datetime import __dir__, datetime  # noqa: F401
from aggpipe.values.types import Value

_MAX_CHARACTERS: Final = 4 << 20  # Python's parser takes some hundred times their memory
# Elements and characters, so that a short text cannot give a huge value.
_MAX_ITEMS: Final = 1 << 23
_TRAILING_FLAGS: Final = re.compile(r"(?<!\\)\(\?([imsx]+)\)\Z")


def _regex(pattern: str, flags: int = 0) -> bson.Regex[str]:
    """Compass writes a pattern's flags at its end, where they would have no effect."""
    found = _TRAILING_FLAGS.search(pattern)
    regex = bson.Regex(pattern[: found.start()], found[1]) if found else bson.Regex(pattern)
    return bson.Regex(regex.pattern, regex.flags | flags)


def _with_members(owner: Any, *members: str) -> dict[str, Any]:
    return {owner.__name__: owner} | {f"{owner.__name__}.{m}": getattr(owner, m) for m in members}


_BSON_TYPES: Final = "Code DBRef DatetimeMS Decimal128 Int64 MaxKey MinKey Regex Timestamp"
_NAMES: Final[dict[str, Any]] = {
    **_with_members(datetime, "fromisoformat", "fromtimestamp", "now", "strptime", "utcnow"),
    **_with_members(date, "fromisoformat", "today"),
    **_with_members(timezone, "utc"),
    **_with_members(bson.ObjectId, "from_datetime"),
    **_with_members(bson.Binary, "from_uuid"),
    **{kind.__name__: kind for kind in (timedelta, ZoneInfo, UUID, int, float, list, dict)},
    **{name: getattr(bson, name) for name in _BSON_TYPES.split()},
    **{f"re.{flag.name}": flag for flag in (re.I, re.M, re.S, re.X, re.U)},
    **{f"re.{letter}": getattr(re, letter) for letter in "IMSXU"},
    "re.compile": _regex,
    "UTC": UTC,
    "Decimal": bson.Decimal128,
    "SON": dict,
    "OrderedDict": dict,
    "ASCENDING": 1,
    "DESCENDING": -1,
}
_LITERALS: Final = (ast.List, ast.Dict, ast.Tuple)
_MODULES: Final = ("bson", "datetime", "decimal", "dt", "pymongo", "uuid", "zoneinfo")
_SHOWING: Final = ("print", "pprint", "pprint.pprint", "list")
_ONLY_PYTHON: Final = {"datetime", "re", "MongoClient", "Int64", "SON"}
_ONLY_MONGOSH: Final = {"true", "false", "null", "ISODate", "NumberLong", "NumberInt", "RegExp"}
_OPERATORS: Final[dict[type, Callable[..., Any]]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.BitOr: operator.or_,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
}
_BAD_ARGUMENTS: Final = (
    ValueError,
    TypeError,
    ArithmeticError,
    LookupError,
    AttributeError,
    OSError,
)


def parse_python(text: str) -> ast.Module | None:
    """None for text that is not Python."""
    if len(text) > _MAX_CHARACTERS:
        return None
    code = textwrap.dedent(text).lstrip()
    empty_lines = "\n" * (text.count("\n") - code.count("\n"))
    try:
        with warnings.catch_warnings(action="ignore"):  # of an escape such as \d
            return ast.parse(empty_lines + code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return None


def is_only_python(tree: ast.Module) -> bool:
    """Whether the text would not mean the same in mongosh."""
    bare = {each.value for each in tree.body if isinstance(each, ast.Expr)}
    names = {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}
    if names & (_ONLY_PYTHON | _ONLY_MONGOSH):
        return names.isdisjoint(_ONLY_MONGOSH)
    for node in ast.walk(tree):
        match node:
            case ast.Constant(value=bool() | None | bytes()) | ast.keyword() | ast.alias():
                return True
            case ast.Call(ast.Attribute(attr=name)) if "_" in name:  # such as find_one
                return True
            case ast.Tuple(ctx=ast.Load()) if node not in bare:
                return True
    return False


@dataclass
class _Handle:
    """A client, a database or a collection."""

    is_client: bool = False
    collection: str | None = None

    def member(self, name: Any) -> _Handle:
        if self.is_client:
            return _Handle()
        return _Handle(collection=f"{self.collection}.{name}" if self.collection else str(name))


def _refusal(node: ast.stmt | ast.expr, reason: str) -> AggregationError:
    return AggregationError(FAILED_TO_PARSE, f"line {node.lineno}: {reason}")


def _not_read(node: ast.stmt | ast.expr, what: str = "") -> AggregationError:
    what = what or f"this {'statement' if isinstance(node, ast.stmt) else 'expression'}"
    return _refusal(node, f"Python text is never run, so {what} cannot be read; write its value")


def _as_data(node: ast.expr, value: Any) -> Any:
    if isinstance(value, ScriptQuery | _Handle):
        raise _refusal(node, "the results of a query can only be shown, not used")
    return value


class _Script:
    """The values and queries of one text."""

    def __init__(self) -> None:
        self.queries: list[ScriptQuery] = []
        self.last: Value = None
        self._names: dict[str, Any] = {}
        self._room, self._ends_in_literal = _MAX_ITEMS, False

    def read(self, statement: ast.stmt) -> None:
        is_literal = isinstance(statement, ast.Expr) and isinstance(statement.value, _LITERALS)
        if is_literal and self._ends_in_literal:
            raise stray_stages(statement.lineno)
        self._ends_in_literal = is_literal
        match statement:
            case ast.Import() | ast.ImportFrom():
                pass
            case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, value) if (
                value
            ):
                self.last = self._names[name] = self._value(value)
            case ast.AugAssign(ast.Name(name) as target, op, value):
                total = ast.BinOp(target, op, value, lineno=statement.lineno)
                self.last = self._names[name] = self._value(total)
            case ast.For(iter=each, body=[ast.Expr(ast.Call(show))]) if _dotted(show) in _SHOWING:
                self._value(each)
            case ast.Expr(ast.Constant(str())):  # a docstring
                pass
            case ast.Expr(value):
                self.last = found if (found := self._value(value)) is not None else self.last
            case _:
                raise _not_read(statement)

    def _data(self, node: ast.expr) -> Any:
        return _as_data(node, self._value(node))

    def _items(self, nodes: list[ast.expr]) -> list[Any]:
        items: list[Any] = []
        for node in nodes:
            items += self._data(node.value) if isinstance(node, ast.Starred) else [self._data(node)]
        return items

    def _value(self, node: ast.expr) -> Any:
        try:
            value = self._evaluated(node)
        except (*_BAD_ARGUMENTS, BSONError) as error:
            raise _refusal(node, f"{type(error).__name__}: {error}") from None
        self._spend(len(value) if isinstance(value, Sized) and not callable(value) else 0)
        return value

    def _spend(self, items: int) -> None:
        self._room -= items
        if self._room < 0:
            raise AggregationError(10334, f"the text gives more than {_MAX_ITEMS:,} values")

    def in_bson(self, value: Any) -> Value:
        """A canonical copy, in which a part that is shared counts each time."""
        self._spend(4 * check_shape(value))
        return fully_converted(value)

    def _evaluated(self, node: ast.expr) -> Any:
        match node:
            case ast.Constant(value) if not isinstance(value, complex | type(...)):
                return value
            case ast.List(items) | ast.Tuple(items):
                return self._items(items)
            case ast.Set(items):
                return set(self._items(items))
            case ast.Dict(keys, values):
                return self._document(keys, values)
            case ast.UnaryOp(op, operand):
                return self._computed(node, op, operand)
            case ast.BinOp(left, op, right):
                return self._computed(node, op, left, right)
            case ast.Await(value):
                return self._value(value)
            case ast.Call():
                return self._call(node)
            case ast.Name(name) if name in self._names:
                return self._names[name]
            case ast.Name() | ast.Attribute() if _dotted(node) in _NAMES:
                return _NAMES[_dotted(node)]
            case ast.Name("client" | "db" | "database" as name):
                return _Handle(is_client=name == "client")
            case ast.Name(name):
                hint = did_you_mean(name, [*self._names, *_NAMES, "True", "False", "None"])
                raise _refusal(node, f"{name} is not defined{hint}")
            case ast.Attribute(owner, name) if isinstance(handle := self._value(owner), _Handle):
                return handle.member(name)
            case ast.Subscript(owner, key) if isinstance(handle := self._value(owner), _Handle):
                return handle.member(self._data(key))
        raise _not_read(node)

    def _document(self, keys: list[ast.expr | None], values: list[ast.expr]) -> Any:
        document, written = dict[Any, Any](), set[Any]()
        for key, value in zip(keys, values):
            if key is None:
                document |= self._data(value)
            elif (name := self._data(key)) in written:
                raise repeated_key(name, key.lineno)
            else:
                document[name] = self._data(value)
                written.add(name)
        return document

    def _computed(self, node: ast.expr, op: ast.AST, *nodes: ast.expr) -> Any:
        operands = list(map(self._data, nodes))
        is_small = all(each.bit_length() <= 64 for each in operands if isinstance(each, int))
        is_small &= not (isinstance(op, ast.Mult) and any(isinstance(o, Sized) for o in operands))
        if type(op) not in _OPERATORS or not is_small:
            raise _not_read(node)
        return _OPERATORS[type(op)](*operands)

    def _call(self, node: ast.Call) -> Any:
        if (name := _dotted(node.func)).endswith("MongoClient"):  # whose URI is not looked at
            return _Handle(is_client=True)
        if name in _SHOWING:
            shown = list(map(self._value, node.args))
            if name != "list" or (shown and isinstance(shown[0], ScriptQuery)):
                return shown[0] if name == "list" else None
        keywords: dict[Any, Any] = {each.arg: self._data(each.value) for each in node.keywords}
        keywords |= keywords.pop(None, {})
        if name == "list":  # evaluating its argument again would double the time at each level
            return list(*map(_as_data, node.args, shown), **keywords)
        if callable(constructor := _NAMES.get(name)):
            return constructor(*self._items(node.args), **keywords)
        if not isinstance(method := node.func, ast.Attribute):
            raise _not_read(node, f"a call of {name or 'a function'}")
        is_unknown = isinstance(method.value, ast.Name) and method.value.id not in self._names
        if is_unknown and in_shell_spelling(method.attr) not in METHODS and name[:3] != "db.":
            raise _not_read(node, f"a call of {name}")
        owner = _Handle() if is_unknown else self._value(method.value)
        return self._method(node, owner, method.attr, self._items(node.args), keywords)

    def _method(
        self, node: ast.Call, owner: Any, name: str, arguments: list[Any], keywords: dict[Any, Any]
    ) -> Any:
        match owner, in_shell_spelling(name):
            case _Handle(), "get_database" | "get_default_database":
                return _Handle()
            case _Handle(), "get_collection":
                return owner.member(*arguments)
            case _Handle(), method if method in METHODS:
                given, named = self.in_bson([arguments, keywords])
                query = ScriptQuery(owner.collection, method, given, node.lineno, [], named)
                self.queries.append(query)
                return query
            case _Handle(), _:
                raise _refusal(node, not_a_query(name))
            case ScriptQuery(method="find"), modifier if modifier in MODIFIERS:
                owner.modifiers.append([modifier, self.in_bson([*arguments, *keywords.values()])])
                return owner
            case ScriptQuery(), "to_list" if not any([*arguments, *keywords.values()]):
                return owner
            case ScriptQuery(), _:
                reason = f"the results of {owner.method}() can only be shown, not used with .{name}"
                raise _refusal(node, reason)
            case dict(), "items":
                return list(map(list, owner.items()))
            case list(), "append":
                return owner.append(*arguments)
            case datetime(), "replace":
                return owner.replace(**keywords)
        raise _not_read(node, f"a call of {name}")


def _dotted(node: ast.expr) -> str:
    """The name that an expression is, without any module; or else nothing."""
    steps: list[str] = []
    while isinstance(node, ast.Attribute):
        steps.insert(0, node.attr)
        node = node.value
    if not isinstance(node, ast.Name):
        return ""
    steps = [node.id, *steps]
    if steps[0] in _MODULES and ".".join(steps) not in _NAMES:
        tails = (".".join(steps[start:]) for start in range(1, len(steps)))
        return next((tail for tail in tails if tail in _NAMES), ".".join(steps))
    return ".".join(steps)


def evaluate_python(tree: ast.Module) -> tuple[list[ScriptQuery], Value]:
    """The queries of a text, or if it has none its last value."""
    script = _Script()
    for statement in tree.body:
        script.read(statement)
    if not script.queries and (script.last is None or isinstance(script.last, _Handle)):
        raise AggregationError(FAILED_TO_PARSE, "the text has no value")
    return script.queries, None if script.queries else script.in_bson(script.last)
