"""Errors name a document by its `_id`, which a source fetches only if that may happen."""

from __future__ import annotations

from aggpipe.runtime.stage import Pipeline, RequiredFields
from aggpipe.stages.replace_root import ReplaceRoot


def reports_id(stages: Pipeline) -> bool:
    """Whether a stage might fail while documents still have the `_id` by which it names them."""
    for stage in stages:
        if stage.summary().can_raise or isinstance(stage, ReplaceRoot):
            return True
        if not stage.needs(RequiredFields(frozenset({("_id",)}))).touches("_id"):
            break
    return False
