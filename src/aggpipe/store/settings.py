"""The options of a collection: its validator, its default collation, and its kind."""

from __future__ import annotations

from typing import Final

from bson import Int64

from aggpipe.errors import BAD_VALUE, INVALID_OPTIONS, NOT_SUPPORTED, AggregationError
from aggpipe.expressions.env import NOW, Env
from aggpipe.expressions.scope import Scope
from aggpipe.query.parser import parse_query
from aggpipe.query.text import without_text
from aggpipe.runtime.stage import Pipeline
from aggpipe.stages.parser import parse_pipeline
from aggpipe.store.errors import OPTION_NOT_ON_VIEW, WriteError
from aggpipe.store.indexes import ID_INDEX
from aggpipe.store.options import count_in
from aggpipe.store.series import Series
from aggpipe.store.violations import details, first_violation
from aggpipe.values.collation import collection_order, full_collation
from aggpipe.values.dates import current_time
from aggpipe.values.encoding import to_bson
from aggpipe.values.specs import Options
from aggpipe.values.types import LONG_MAX, Document, brief, is_true
from aggpipe.versions import DEFAULT_VERSION, Version

VALIDATION_OPTIONS: Final = ("validator", "validationLevel", "validationAction")
_NO_EFFECT: Final = ("storageEngine", "indexOptionDefaults")
IMAGES: Final = "changeStreamPreAndPostImages"
_KINDS: Final = ("capped", "size", "max", "viewOn", "pipeline", "timeseries", "clusteredIndex")
OPTIONS: Final = (
    *(*VALIDATION_OPTIONS, "collation", *_KINDS, *_NO_EFFECT),
    *(IMAGES, "expireAfterSeconds", "encryptedFields"),
)
_MAX_DETAILS_BYTES: Final = 1 << 16  # they quote the document, and a reply may hold many


def _cap(options: Options) -> tuple[int, int] | None:
    """The most bytes and the most documents that a capped collection holds."""
    if is_true(options.get("capped")) != ("size" in options):
        raise AggregationError(INVALID_OPTIONS, "'capped' and 'size' must be given together")
    if "size" not in options:
        return None
    if (size := options.whole("size")) < 1:
        raise AggregationError(BAD_VALUE, "the size of a capped collection must be above zero")
    return size, most if (most := options.whole("max")) > 0 else LONG_MAX


def _clustered_index(options: Options) -> Document | None:
    """The option as listCollections gives it."""
    if options.get("clusteredIndex", False) is False:
        return None
    spec = Options(options["clusteredIndex"], "'clusteredIndex'", ("key", "unique"), ("name", "v"))
    if spec["key"] != {"_id": 1}:
        raise AggregationError(197, "The clusteredIndex option is only supported for key: {_id: 1}")
    if not spec.flag("unique"):
        raise AggregationError(5979700, "The clusteredIndex option requires unique: true")
    return {"v": 2, "key": {"_id": 1}, "name": spec.text("name", ID_INDEX), "unique": True}


class Settings:
    def __init__(self, spec: Document, version: Version = DEFAULT_VERSION) -> None:
        """`spec` holds the options of the create command."""
        options = Options(spec, "a collection", (), OPTIONS)
        if "encryptedFields" in options:
            reason = "the in-memory database has no collections with the option 'encryptedFields'"
            raise AggregationError(NOT_SUPPORTED, reason)
        self.spec, self.order = spec, collection_order(options.document("collation"))
        self._scope = Scope(self.order, version=version)
        self.cap = _cap(options)
        self.series = Series(options["timeseries"]) if "timeseries" in options else None
        self.cluster = None if self.series else _clustered_index(options)
        others = {"viewOn", "size", *([*VALIDATION_OPTIONS, IMAGES] if self.series else ())}
        if (self.series or self.cluster) and (clashing := options.keys() & others):
            reason = (
                f"a time series or a clustered collection is not allowed with {min(clashing)!r}"
            )
            raise AggregationError(INVALID_OPTIONS if self.series else 6049200, reason)
        self.lifetime = (
            count_in(options, "expireAfterSeconds") if "expireAfterSeconds" in options else None
        )
        if self.lifetime is not None and not (self.series or self.cluster):
            reason = (
                "'expireAfterSeconds' is only supported on time series and clustered collections"
            )
            raise AggregationError(INVALID_OPTIONS, reason)
        self.view_on: str | None = None
        if "viewOn" in options:
            self.view_on = options.text("viewOn")
            if any(stage.writes for stage in self.view_stages()):
                raise AggregationError(OPTION_NOT_ON_VIEW, "the pipeline of a view cannot write")
            if options.keys() & {"capped", *VALIDATION_OPTIONS}:
                raise AggregationError(INVALID_OPTIONS, "a view cannot be capped or validated")
        elif "pipeline" in options:
            raise AggregationError(INVALID_OPTIONS, "'pipeline' needs 'viewOn'")
        self.kind = "view" if self.view_on else "timeseries" if self.series else "collection"
        self.has_id_index = self.kind == "collection" and not self.cluster
        images = Options(options.get(IMAGES, {"enabled": False}), repr(IMAGES), ["enabled"])
        self.keeps_images = images.flag("enabled")
        self._level = options.choice("validationLevel", ("strict", "moderate", "off"), "strict")
        action = options.choice("validationAction", ("error", "warn"), "error")
        validator = parse_query(options.document("validator"), self._scope)
        without_text(validator, "a validator")
        enforced = options.get("validator") and self._level != "off" and action == "error"
        self._validator = validator if enforced else None
        self.checks_writes = bool(enforced or self.cap or self.series or self.cluster)

    def described(self) -> Document:
        """The options as listCollections gives them."""
        options = self.spec | {"collation": full_collation(self.order.spec)}
        options |= {"clusteredIndex": self.cluster, "timeseries": self.series and self.series.spec}
        given = {name: value for name, value in options.items() if value}
        if self.lifetime is not None:
            given = (
                {"expireAfterSeconds": None} | given | {"expireAfterSeconds": Int64(self.lifetime)}
            )
        return given | {"pipeline": given.get("pipeline", [])} if self.view_on else given

    def view_stages(self) -> Pipeline:
        """Parsed anew for each use, since a run keeps its state by stage."""
        return parse_pipeline(self.spec.get("pipeline", []), self._scope, "a view")

    def validate(self, old: Document | None, new: Document) -> None:
        """Refuses a document that the validator does not match."""
        if self.is_valid(new):
            return
        if old is None or self._level == "strict" or self.is_valid(old):
            raise self._refusal(new)

    def _refusal(self, document: Document) -> WriteError:
        info, validator = {"failingDocumentId": document["_id"]}, self.spec["validator"]
        why = f"it does not match {brief(validator)}"
        if list(validator) == ["$jsonSchema"]:
            found = details(validator["$jsonSchema"], document)
            why = first_violation(found["schemaRulesNotSatisfied"])
            if len(to_bson(found)) <= _MAX_DETAILS_BYTES:
                info["details"] = found
        reason = f"Document failed validation: _id {brief(document['_id'])}: {why}"
        return WriteError(121, reason, errInfo=info)

    def is_valid(self, document: Document) -> bool:
        if self._validator is None:
            return True
        try:
            return self._validator.value(document, Env(variables={NOW: current_time()}))
        except AggregationError:
            return False


DEFAULTS: Final = Settings({})
