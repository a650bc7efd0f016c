"""Pipelines as callers give them: Python values, or text."""

from __future__ import annotations

import json

from bson import json_util

from aggpipe.errors import FAILED_TO_PARSE, AggregationError
from aggpipe.values.canonical import canonical
from aggpipe.values.types import Value


def pipeline_specs(pipeline: object) -> Value:
    """A canonical copy of a pipeline, so that later changes to the original do not show."""
    if isinstance(pipeline, str):
        try:
            pipeline = json_util.loads(pipeline)
        except json.JSONDecodeError as error:
            raise AggregationError(FAILED_TO_PARSE, f"the pipeline is not JSON: {error}") from None
    return canonical(pipeline)
