"""How commands are declared, and what their functions are given."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Final, TypeAlias

from aggpipe.errors import NOT_SUPPORTED, AggregationError
from aggpipe.lazy import lazy
from aggpipe.store.oplog import as_timestamp
from aggpipe.store.options import count_in, switch
from aggpipe.store.past import PastStorage
from aggpipe.store.source import Stored
from aggpipe.store.storage import Storage
from aggpipe.store.transactions import Transaction
from aggpipe.testing.concerns import ALL_LEVELS
from aggpipe.testing.cursors import FIRST_BATCH, Results
from aggpipe.testing.sessions import Session
from aggpipe.testing.state import Connection, State
from aggpipe.values.dates import current_time
from aggpipe.values.specs import Options
from aggpipe.values.types import Document, Value

FOR_ANY_COMMAND: Final = frozenset(
    {"$db", "readConcern", "writeConcern", "comment", "maxTimeMS"}
    | {"txnNumber", "autocommit", "startTransaction"}
    | {"apiVersion", "apiStrict", "apiDeprecationErrors"}
)


@dataclass
class Request:
    """A command whose fields are all known."""

    options: Options
    state: State
    connection: Connection
    session: Session | None
    transaction: Transaction | None
    snapshot: int | None  # the cluster time that it reads at, unless that is the present
    now: Value = field(default_factory=current_time)  # `$$NOW`, in each of its statements

    @property
    def subject(self) -> Value:
        """The value of the first field, which names the command."""
        return next(iter(self.options.values()))

    def database(self, name: str | None = None) -> Storage:
        """A database as this command sees it; by default its own."""
        name, state = self.options["$db"] if name is None else name, self.state
        if self.snapshot is not None:
            return PastStorage(name, state.instance, state.oplog, self.snapshot)
        return (self.transaction or state.instance).database(name)

    def collection(self, namespace: str | None = None) -> Stored:
        """The collection "database.name"; by default the command's subject."""
        validate = not switch(self.options, "bypassDocumentValidation")
        if namespace is None:
            database, name = self.options["$db"], self.subject
        else:
            database, _, name = namespace.partition(".")
        if (database, name) == ("local", "oplog.rs"):  # which would seem to hold no changes
            reason = "aggpipe's test server does not have local.oplog.rs; use a change stream"
            raise AggregationError(NOT_SUPPORTED, reason)
        return Stored(self.database(database), name, validate)

    def search_options(self, spec: Options) -> dict[str, Any]:
        """The keywords of a `Search`, from the command's own options or from one statement's."""
        return {
            "sort": spec.document("sort"),
            "hint": spec.get("hint"),
            "collation": spec.document("collation"),
            "let": self.options.document("let"),
            "now": self.now,
        }

    def namespace(self, name: str) -> str:
        return f"{self.options['$db']}.{name}"

    @property
    def read_time(self) -> Document:
        """What the reply to a snapshot read says of it."""
        return {} if self.snapshot is None else {"atClusterTime": as_timestamp(self.snapshot)}

    def first_batch(
        self, results: Results, most: int | None = None, only: bool = False
    ) -> Document:
        """The reply that opens a cursor. By default, the option `cursor` gives its size."""
        if most is None:
            options = Options(self.options.document("cursor"), "'cursor'", (), ["batchSize"])
            most = count_in(options, "batchSize", FIRST_BATCH)
        results.session, results.transaction = self.session, self.transaction
        results.facts = self.read_time
        return self.state.cursors.first(results, most, only)

    def cursor(self, documents: Iterable[Document], name: str) -> Document:
        """The same for plain results."""
        return self.first_batch(Results(documents, self.namespace(name)))


Handler: TypeAlias = Callable[[Request], Document]


@dataclass(frozen=True)
class Command:
    """A command of the test server, as `command` declares it."""

    run: Handler
    names: Collection[str]
    required: Collection[str] = ()
    optional: Collection[str] | None = ()  # None if it takes any field
    in_transactions: bool = False
    admin_only: bool = False
    writes: bool = False  # it takes a write concern
    read_levels: Collection[str] = ("local",)
    stable: bool = False  # it is in the Stable API

    @lazy
    def _known(self) -> frozenset[str]:
        return FOR_ANY_COMMAND.union(self.names, self.optional or ())

    def options(self, name: str, fields: Document) -> Options:
        """The fields of one use of the command, checked."""
        known = fields if self.optional is None else self._known
        return Options(fields, name, self.required, known)


COMMANDS: Final[dict[str, Command]] = {}


def command(*names: str, **traits: Any) -> Callable[[Handler], Handler]:
    """Declares a command by the function that gives its reply, without the "ok".

    See `Command` for the keywords.
    """

    def declare(run: Handler) -> Handler:
        COMMANDS.update(dict.fromkeys(names, Command(run, names, **traits)))
        return run

    return declare


# The same for the reads and the writes that transactions and the Stable API both have.
read_command: Final = partial(command, in_transactions=True, read_levels=ALL_LEVELS, stable=True)
write_command: Final = partial(command, in_transactions=True, writes=True, stable=True)
