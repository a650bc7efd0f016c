"""A pymongo collection or database as the source of a pipeline."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial
from itertools import takewhile
from typing import Any, Final, NamedTuple
from weakref import WeakKeyDictionary

from pymongo.collection import Collection
from pymongo.database import Database
from pymongo.errors import InvalidName

from aggpipe.errors import INVALID_NAMESPACE, NOT_SUPPORTED, AggregationError
from aggpipe.expressions.env import METADATA, NOW
from aggpipe.expressions.scope import Scope
from aggpipe.runtime.context import Batches, Context, Run
from aggpipe.runtime.execute import no_batches
from aggpipe.runtime.source import Scan, Source, Target, catalog_of
from aggpipe.runtime.stage import EVERYTHING, Pipeline, RequiredFields, Stage, required_fields_of
from aggpipe.sources.catalog import Replayed
from aggpipe.sources.mongo.codec import Codec, Recoded
from aggpipe.sources.mongo.command import AggregateCommand
from aggpipe.sources.mongo.eligibility import obstacle
from aggpipe.sources.mongo.encryption import has_decrypted, holds_ciphertext, note_client
from aggpipe.sources.mongo.fallback import Fallback
from aggpipe.sources.mongo.options import ServerOptions
from aggpipe.sources.mongo.projection import metadata_wrapper, projections
from aggpipe.sources.mongo.pushdown import PushdownSplit, must_go
from aggpipe.sources.mongo.refusals import Refusal, reason_among, refusals_of, separable
from aggpipe.sources.mongo.remote import Remote
from aggpipe.sources.mongo.scan import LocalWrite, ScanResults, ServerScan, ServerWrite
from aggpipe.sources.mongo.specs import at_time, is_plain_query, let_for, names_unknown_variable
from aggpipe.sources.mongo.target import ServerTarget
from aggpipe.sources.naming import reports_id
from aggpipe.stages.match import Match
from aggpipe.stages.parser import expand
from aggpipe.stages.sort import Sort
from aggpipe.stages.writes import Merge, Out
from aggpipe.values.canonical import canonical
from aggpipe.values.collation import order_for, same_collation
from aggpipe.values.paths import Path, dotted
from aggpipe.values.types import Document, Value, brief

SMALL: Final = 1000  # documents, which one query fetches sooner than several find a few
_MAX_REPEATS: Final = 4  # of one query, before its results are kept


def _specs_of(stages: Pipeline) -> list[Document]:
    return [spec for stage in stages for spec in stage.specs()]


class _Work(NamedTuple):
    """Stages that are to be divided between the server and this process."""

    stages: Pipeline
    later: RequiredFields
    pushdown: str
    why_not: Callable[[Stage], str]
    after: Pipeline = ()  # stages that follow them here, and are planned already
    suspects: tuple[Refusal, ...] = ()

    def obstacle(self, stage: Stage) -> str:
        return reason_among(self.suspects, separable(stage)) or self.why_not(stage)


class ServerHome(NamedTuple):
    """A server's database, whose collections are used with the options of the remote's handle."""

    remote: Remote

    def names(self) -> Iterable[str]:
        listing = {"listCollections": 1, "nameOnly": True, "authorizedCollections": True}
        return [entry["name"] for entry in self.remote.ask(listing)["cursor"]["firstBatch"]]

    def source(self, name: str) -> ServerSource:
        return ServerSource(self._collection(name, None), self.remote.options)

    def target(self, name: str, database: str | None) -> Target:
        return ServerTarget(Remote(self._collection(name, database), self.remote.options))

    def _collection(self, name: str, database: str | None) -> Collection[Any]:
        remote, like = self.remote, self.remote.handle
        try:
            return remote.client[database or remote.database.name].get_collection(
                name,
                like.codec_options,
                like.read_preference,
                like.write_concern,
                like.read_concern,
            )
        except InvalidName as error:
            reason = f"{brief(name)} cannot name a collection: {error}"
            raise AggregationError(INVALID_NAMESPACE, reason) from None


class ServerSource(Source):
    """Belongs to one run, since what it sends depends on the run's variables and collation."""

    def __init__(self, handle: Collection[Any] | Database[Any], options: ServerOptions) -> None:
        self.remote, self.codec = Remote(handle, options), Codec(handle.codec_options)
        self.home, self.is_nothing = ServerHome(self.remote), isinstance(handle, Database)
        self.description = (
            f"the server's collection {handle.full_name!r}"
            if isinstance(handle, Collection)
            else f"the server's database {handle.name!r}"
        )
        self._scope = Scope()
        self._run: Run | None = None
        self._leaves_collation = False  # to the server, so that the scope may not have it
        self._times_planned: WeakKeyDictionary[object, int] = WeakKeyDictionary()
        self._replayed: dict[tuple[Pipeline, RequiredFields], Pipeline] = {}

    def attach(self, scope: Scope, run: Run) -> None:
        self._scope, self._run = scope, run
        note_client(self.remote.client, run)

    @property
    def _is_primary(self) -> bool:
        return self._run is None or catalog_of(self._run).primary is self

    def _stores_like(self, other: Source) -> bool:
        return isinstance(other, ServerSource) and other.codec.uuids == self.codec.uuids

    def encode(self, value: Value) -> Value:
        return self.codec.encode(canonical(value)) if self.codec.changes_values else value

    def adopt(self, other: Source) -> Source:
        if self.codec.changes_values and not self._stores_like(other):
            return Recoded(other, self.codec)
        return other

    def decode(self, documents: Iterable[Document]) -> Iterable[Document]:
        return self.codec.decode(documents)

    def default_collation(self) -> Document | None:
        return None if self._leaves_collation else self.remote.collation

    def leave_collation(self, specs: Value) -> None:
        """Spares a plain query from asking for the default collation, which the server applies."""
        self._leaves_collation = is_plain_query(specs)

    def indexes(self) -> Sequence[Document] | None:
        return self.remote.visible_indexes

    def as_target(self) -> Target | None:
        return None if self.is_nothing else ServerTarget(self.remote)

    def prefers_keys(self, path: Path) -> bool:
        # Keys that a client has decrypted must not go back to its server.
        if self.remote.options.pushdown == "none" or (self._run and has_decrypted(self._run)):
            return False
        is_served = any(
            next(iter(index["key"].items())) in [(dotted(path), kind) for kind in (1, -1, "hashed")]
            and not (index.get("hidden") or "partialFilterExpression" in index)
            and same_collation(self._scope.order.spec, index.get("collation"))
            for index in self.indexes() or ()
        )
        return is_served and self.remote.size > SMALL

    def read(self, needs: RequiredFields, ctx: Context) -> Batches:
        (scan,) = self._plan(_Work((), needs, self.remote.options.pushdown, self._obstacle))
        assert isinstance(scan, ServerScan)
        return scan.run(no_batches(), ctx)

    def plan(self, stages: Pipeline, later: RequiredFields) -> Pipeline:
        """A `$unionWith` inside a join plans for each document, but must not query for each."""
        if replayed := self._replayed.get((stages, later)):
            return replayed
        asker = stages[0] if stages else self
        self._times_planned[asker] = self._times_planned.get(asker, 0) + 1
        work = _Work(stages, later, self.remote.options.pushdown, self._obstacle)
        if stages and stages[-1].writes:
            return self._plan_write(work)
        if self._times_planned[asker] <= _MAX_REPEATS:
            return self._plan_read(work)
        first, *rest = self._plan_read(work._replace(why_not=self._obstacle_to_replaying))
        if isinstance(first, ServerScan):
            first = Scan(source=Replayed(ScanResults(first)), needed=first.needed)
        return self._replayed.setdefault((stages, later), (first, *rest))

    def _insisting(self, work: _Work) -> _Work:
        """The same work, with all that the server can run at all left to it."""
        return work._replace(pushdown="all", why_not=partial(self._obstacle, insists=True))

    def _plan_read(self, work: _Work) -> Pipeline:
        """Documents are decrypted before they get here, so only a server can use ciphertext."""
        if self.remote.decrypts and any(map(self._holds_ciphertext, work.stages)):
            work = self._insisting(work)
        return self._plan(work)

    def _holds_ciphertext(self, stage: Stage) -> bool:
        return holds_ciphertext([specs := stage.specs(), let_for(specs, self._scope)])

    def _plan_write(self, work: _Work) -> Pipeline:
        """A server that runs the whole pipeline needs fewer privileges, and decrypts nothing."""

        def on_server() -> Pipeline | None:
            whole = self._plan(self._insisting(work))
            return whole if isinstance(whole[-1], ServerWrite) else None

        if self.remote.decrypts and (whole := on_server()):
            return whole
        *earlier, write = self._plan_read(work)
        if not isinstance(write, ServerWrite):
            write = LocalWrite(write=write, on_server=on_server, spec=write.spec).like(write)
        return *earlier, write

    def _plan(self, work: _Work) -> Pipeline:
        stages, remote = work.stages, self.remote
        first = stages[0] if stages else None
        if self.is_nothing and not (first and (first.generates or must_go(first))):
            reason = "a pipeline over a database starts with $documents, or a stage like $currentOp"
            raise AggregationError(INVALID_NAMESPACE, reason)
        if first and (first.generates or (first.leads and work.obstacle(first))):
            stages = (first := first.over(self), *stages[1:])
        split = PushdownSplit(
            stages, work.pushdown, work.obstacle, self._scope, sees_arrays=not remote.decrypts
        )
        if collated := self._collated(stages, split.local):
            return self._plan(work._replace(stages=collated))
        if remote.decrypts and (stage := next(filter(self._holds_ciphertext, split.local), None)):
            reason = "only a server can use ciphertext, but this stage must run here"
            raise AggregationError(NOT_SUPPORTED, reason).locate(stage=stage.label)
        if first and first.generates and first not in split.sent:
            return stages
        return self._scanning(split, work)

    def _collated(self, stages: Pipeline, local: Sequence[Stage]) -> Pipeline | None:
        """The stages under the default collation, if it was left to the server but matters here."""
        if not (self._leaves_collation and any(isinstance(s, Match | Sort) for s in local)):
            return None
        self._leaves_collation = False
        if self.remote.collation is None:
            return None
        scope = self._scope = replace(self._scope, order=order_for(self.remote.collation))
        return tuple(new.like(old) for old in stages for new in expand(scope, *old.specs()))

    def _scanning(self, split: PushdownSplit, work: _Work) -> Pipeline:
        sent, here = tuple(split.sent), (*split.local, *work.after)
        write = sent[-1] if sent and sent[-1].writes else None
        needed = EVERYTHING if work.pushdown == "none" else required_fields_of(here, work.later)
        if sent and "$changeStream" in sent[0].spec:
            needed = needed.plus([("_id",)])  # the server insists on its resume token
        reading, refusals = sent[:-1] if write else sent, refusals_of(self.remote.client)
        early = tuple(takewhile(lambda stage: stage.uses_indexes, reading))
        others = reading[len(early) :]
        between, last = (
            [] if reason_among(work.suspects, specs) or refusals.reason(specs) else specs
            for specs in projections(early, others, needed, reports_id(here), self.remote)
        )
        specs = [*_specs_of(early), *between, *_specs_of(others), *last]
        wrapper = metadata_wrapper(sent, _specs_of(here), self.remote)

        def fallback(stages: Pipeline) -> Fallback:
            def plan_again(suspects: tuple[Refusal, ...]) -> Pipeline:
                return self._plan(work._replace(stages=stages, after=here, suspects=suspects))

            return Fallback(self.remote, stages, between + last, work.suspects, plan_again)

        scan = ServerScan(
            source=self,
            needed=needed,
            request=self._request(specs + wrapper),
            has_metadata=bool(wrapper),
            reasons=split.reasons,
            fallback=fallback(reading),
        )
        if write is None:
            return scan, *split.local
        request = self._request(specs + write.specs())
        whole = ServerWrite(request=request, fallback=fallback(sent), spec=write.spec)
        return scan, whole.like(write)

    @property
    def _refuses_collation(self) -> bool:
        """Whether it is a view, which runs under no collation but its own, and that differs."""
        remote = self.remote
        is_view = remote.listing.get("type") == "view"
        return is_view and not same_collation(self._scope.order.spec, remote.collation)

    def _names_collation(self) -> bool:
        """Whether a command must state the run's collation. The server is asked only if need be."""
        if self._leaves_collation:
            return False
        if self._run and self._run.config.collation and self._is_primary:
            return True
        differs = self._scope.order.spec != self.remote.collation
        return differs and (self._is_primary or not self._refuses_collation)

    def _request(self, specs: list[Document]) -> AggregateCommand:
        remote, collation = self.remote, self._scope.order.spec or {"locale": "simple"}
        options = remote.options.for_aggregate(
            collation=collation if self._names_collation() else None,
            let=let_for(specs, self._scope) or None,
            hint=remote.options.hint if self._is_primary else None,
        )
        if self._run is None:
            return AggregateCommand(remote, specs, options, self.codec)
        specs = at_time(specs, self._run.variables[NOW])
        as_stored = self._stores_like(catalog_of(self._run).primary)
        return AggregateCommand(remote, specs, options, self.codec, as_stored)

    def _obstacle(self, stage: Stage, insists: bool = False) -> str:
        if not self._is_primary and self._refuses_collation:
            return "the view has another collation"
        if not stage.summary().variables <= {NOW, METADATA}:
            return "it reads the variables of a join"
        if not self._is_primary and names_unknown_variable(stage.specs(), self._scope):
            return "it names the variables of a join"
        return obstacle(stage, self._scope, self.remote, insists) or self._reaches_elsewhere(stage)

    def _obstacle_to_replaying(self, stage: Stage) -> str:
        return self._obstacle(stage) if stage.summary().pure else "it differs each time"

    def _reaches_elsewhere(self, stage: Stage) -> str:
        """Names a collection that is not, for this run, what the server would take it to be."""
        if self._run is None:
            return "it names other collections" if stage.collections() or stage.writes else ""
        catalog = catalog_of(self._run)
        for name in stage.collections():
            other = catalog.source(name)
            if not (
                isinstance(other, ServerSource)
                and other.remote.is_called(name, self.remote.database.name, self.remote.client)
                and not other._refuses_collation
            ):
                return f"{name!r} is not read from the same database"
        if isinstance(stage, Out | Merge):
            target = catalog.target(stage.collection, stage.database)
            database = stage.database or self.remote.database.name
            if not (
                isinstance(target, ServerTarget)
                and target.remote.is_called(stage.collection, database, self.remote.client)
            ):
                return f"{stage.collection!r} is not written to the same database"
        return ""
