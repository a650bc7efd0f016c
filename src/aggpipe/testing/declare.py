"""How commands are declared, and what their functions are given."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, field
from typing import Final, TypeAlias

from aggpipe.errors import INVALID_NAMESPACE, AggregationError
from aggpipe.plan.parsed import current_time
from aggpipe.store.options import count_in, switch
from aggpipe.store.source import Stored
from aggpipe.store.storage import Storage
from aggpipe.store.transactions import Transaction
from aggpipe.testing.cursors import FIRST_BATCH
from aggpipe.testing.state import State
from aggpipe.values.specs import Options
from aggpipe.values.types import Document, Value, brief


@dataclass(frozen=True)
class Request:
    """A command whose fields are all known."""

    options: Options
    state: State
    transaction: Transaction | None
    connection: int
    now: Value = field(default_factory=current_time)  # `$$NOW`, in each of its statements

    @property
    def subject(self) -> Value:
        """The value of the first field, which names the command."""
        return next(iter(self.options.values()))

    def database(self, name: str | None = None) -> Storage:
        """A database as this command sees it; by default its own."""
        owner = self.transaction or self.state.instance
        return owner.database(self.options["$db"] if name is None else name)

    def collection(self, namespace: Value = None) -> Stored:
        """The collection "database.name"; by default the command's subject."""
        validate = not switch(self.options, "bypassDocumentValidation")
        if namespace is None:
            return Stored(self.database(), self.subject, validate)
        if type(namespace) is not str:
            raise AggregationError(INVALID_NAMESPACE, f"{brief(namespace)} is no namespace")
        database, _, name = namespace.partition(".")
        return Stored(self.database(database), name, validate)

    def cursor(self, documents: Iterable[Document], name: str) -> Document:
        """The reply of a command that has the option `cursor`."""
        options = Options(self.options.document("cursor"), "'cursor'", (), ["batchSize"])
        most = count_in(options, "batchSize", FIRST_BATCH)
        namespace = f"{self.options['$db']}.{name}"
        return self.state.cursors.first(documents, namespace, self.transaction, most)


Handler: TypeAlias = Callable[[Request], Document]


@dataclass(frozen=True)
class Command:
    """`optional` is None if it takes any field. `unbuilt` are options that only MongoDB has."""

    run: Handler
    required: Collection[str]
    optional: Collection[str] | None
    unbuilt: Collection[str]
    in_transactions: bool
    admin_only: bool


COMMANDS: Final[dict[str, Command]] = {}


def command(
    *names: str,
    required: Collection[str] = (),
    optional: Collection[str] | None = (),
    unbuilt: Collection[str] = (),
    in_transactions: bool = False,
    admin_only: bool = False,
) -> Callable[[Handler], Handler]:
    """Declares a command by the function that gives its reply, without the "ok"."""

    def declare(run: Handler) -> Handler:
        declared = Command(run, required, optional, unbuilt, in_transactions, admin_only)
        COMMANDS.update(dict.fromkeys(names, declared))
        return run

    return declare
