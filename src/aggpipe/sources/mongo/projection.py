"""The stages that make a server send only what the rest of a pipeline needs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import takewhile
from typing import Final

from aggpipe.expressions.operators.misc import META_SCORE
from aggpipe.query.text import TEXT_SCORE
from aggpipe.runtime.stage import Pipeline, RequiredFields, required_fields_of
from aggpipe.sources.mongo.remote import Remote
from aggpipe.sources.mongo.specs import parts
from aggpipe.stages.parser import provided_by
from aggpipe.values.paths import Path, dotted
from aggpipe.values.types import Document

# With metadata, each document arrives inside another, which has these two fields.
DOCUMENT: Final = "document"
METADATA: Final = "metadata"

_MAX_STEPS: Final = 20
_UNINDEXED: Final = "_"  # a field that no index has, so that the server reads the documents


def _is_spellable(name: str) -> bool:
    return name[:1] not in ("", "$") and "." not in name and "\0" not in name


def _projectable(path: Path) -> Path:
    """As much of a path as a projection can name. To a query, a number may mean an element."""
    steps = tuple(takewhile(_is_spellable, path[:_MAX_STEPS]))
    return steps[:1] + tuple(takewhile(lambda name: not name.isdigit(), steps[1:]))


def outermost(paths: Iterable[Path]) -> list[Path]:
    """Paths that a projection can name together, and that hold all of the given ones."""
    found = set(map(_projectable, paths))
    return sorted(p for p in found if not any(p[:length] in found for length in range(len(p))))


def _fetched(needs: RequiredFields, remote: Remote) -> list[Path]:
    """A server cannot pick fields out of a document that is encrypted as a whole."""
    return outermost(path[:1] if remote.decrypts else path for path in needs.paths)


def _might_be_covered(names: Iterable[str], remote: Remote) -> bool:
    """Whether an index alone might answer, with its own order of fields, and null for missing."""
    if not (fields := set(names) - {"_id"}):
        return False
    if remote.is_view or (indexes := remote.visible_indexes) is None:
        return True
    return any(fields <= index["key"].keys() for index in indexes)


def projection(
    needs: RequiredFields, wants_id: bool, may_use_index: bool, remote: Remote
) -> list[Document]:
    """One stage, or none if all is needed. `wants_id` asks for the `_id` too, for errors."""
    if () in (paths := _fetched(needs, remote)):
        return []
    fields: Document = dict.fromkeys(map(dotted, paths), 1)
    if may_use_index and _might_be_covered(fields, remote):
        fields[_UNINDEXED] = 1
    if not needs.touches("_id") and (wants_id or fields):
        fields["_id"] = int(wants_id)
    return [{"$project": fields} if fields else {"$replaceRoot": {"newRoot": {}}}]


def projections(
    early: Pipeline, others: Pipeline, needed: RequiredFields, wants_id: bool, remote: Remote
) -> tuple[list[Document], list[Document]]:
    """What to send after the stages that indexes serve, and what after the others.

    The first only stops the server from answering the others from an index alone.
    """

    def is_directed() -> bool:  # to an index, perhaps
        return bool(early or remote.options.hint or remote.is_view)

    read = required_fields_of(others, needed.plus([("_id",)] if wants_id else []))
    paths, between = _fetched(read, remote), []
    if others and paths and () not in paths:
        is_at_risk = is_directed() and _might_be_covered(map(dotted, paths), remote)
        between = projection(read, False, True, remote) if is_at_risk else []
    if needed.everything:
        return between, []
    return between, projection(needed, wants_id, bool(others) or is_directed(), remote)


def metadata_wrapper(sent: Pipeline, local: Sequence[Document], remote: Remote) -> list[Document]:
    """A stage that carries what the sent stages provide, and the local ones ask of `$meta`."""
    if not (provided := provided_by(sent)):
        return []
    asked = {kind for name, kind in parts(local) if name == "$meta" and type(kind) is str}
    kinds = {kind: {"$meta": kind} for kind in sorted(provided & asked)}
    if "score" in kinds and TEXT_SCORE in provided and META_SCORE.absence(remote.version):
        kinds["score"] = {"$meta": TEXT_SCORE}  # its only name on that server
    return [{"$replaceRoot": {"newRoot": {DOCUMENT: "$$ROOT", METADATA: kinds}}}] if kinds else []
