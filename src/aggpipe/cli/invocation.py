"""The pipeline, the source and the other collections that `run` and `explain` are given."""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from typing import Any, Final

import click
from pymongo.collection import Collection

from aggpipe.cli.failures import warn
from aggpipe.cli.inputs import (
    STANDARD_INPUT,
    SourceOptions,
    check_named,
    open_source,
    pipeline_text,
)
from aggpipe.cli.overlap import check_output, files_of
from aggpipe.cli.servers import absence, check_exists, is_uri
from aggpipe.dumps import DumpCollection
from aggpipe.engine import start_call
from aggpipe.errors import AggregationError
from aggpipe.plan.execution import Execution
from aggpipe.plan.text import PipelineText, read_pipeline_text
from aggpipe.runtime.source import catalog_of
from aggpipe.sources.files.dumps.database import FileDatabase
from aggpipe.sources.files.finding import open_backup

_LOST_NAME: Final = re.compile(r"""[{,]\s*["']*:""")  # what is left of `{$match:` or `{"$match":`


def _collections(given: Sequence[str]) -> dict[str, object]:
    homes: dict[str, FileDatabase] = {}
    named: dict[str, object] = {}
    for text in given:
        name, _, source = text.partition("=")
        if os.path.exists(text):
            database = open_backup(text).database()
            homes |= dict.fromkeys(database.names(), database)
        elif not (name and source) or is_uri(text):
            reason = "--collection takes NAME=SOURCE, a folder or a backup"
            raise click.UsageError(f"{reason}; to choose within SOURCE, use --from")
        elif name in named:
            raise click.UsageError(f"--collection names {name!r} twice")
        else:
            named[name] = open_source([source], name)
    return {name: DumpCollection(home, name) for name, home in homes.items()} | named


def _read_pipeline(given: str, pick: int | None) -> PipelineText:
    text = pipeline_text(given)
    try:
        return read_pipeline_text(text, pick)
    except AggregationError as error:
        if text is given and "$" not in text and _LOST_NAME.search(text):
            hint = "Put the pipeline in single quotes: otherwise a shell replaces each $name."
            raise click.ClickException(f"{error}\n{hint}") from None
        raise error.locate(stage=None if text is given else given) from None


class Invocation:
    """What `pipeline_options` ask for, as the library takes it."""

    def __init__(
        self, source: Sequence[str], pipeline: str, collections: Sequence[str], **options: Any
    ) -> None:
        """An option on the command line comes before the same one in the pipeline's text."""
        if not source:
            raise click.UsageError("expected both SOURCE and PIPELINE")
        self._script = pipeline  # the argument that may be the pipeline's file
        # The arguments that may be globs.
        self._patterns = [*source, *(text.partition("=")[2] for text in collections)]
        if [*self._patterns, pipeline].count(STANDARD_INPUT) > 1:
            raise click.UsageError("standard input can be read only once")
        self._text = text = _read_pipeline(pipeline, options.pop("pick"))
        reading = SourceOptions.taken_from(options)
        self._options = {**text.options, **{k: v for k, v in options.items() if v is not None}}
        if collections:
            self._options["collections"] = _collections(collections)
        self.source = open_source(source, text.collection, reading)
        check_named(self.source, text.collection, "the pipeline")

    def start(self, cluster: object, analyze: bool = False) -> Execution:
        """Plans the run. A server would read a misspelt collection as an empty one."""
        options = self._options | {"cluster": cluster}
        execution = start_call(self.source, self._text.specs, options, analyze)
        stages, named = execution.parsed.stages, self._options.get("collections", {})
        reads = dict.fromkeys(execution.parsed.collections)
        given = [] if stages and stages[0].generates else [self.source]
        for source in *given, *map(named.get, reads):
            check_exists(source)
        if isinstance(self.source, Collection):
            for name in reads:
                if name not in named and (reason := absence(self.source.database[name])):
                    warn(reason)
        return execution

    def check_output(self, name: str | None, execution: Execution) -> None:
        """Refuses to write a file that the run reads."""
        named, catalog = self._options.get("collections", {}), catalog_of(execution.run)
        joined = (named.get(name, catalog.source(name)) for name in execution.parsed.collections)
        others = [file for source in joined for file in files_of(source)]
        check_output(name, self._patterns, self.source, [*others, self._script])
