"""The base of the stages that hand whole documents to a job's functions."""

from __future__ import annotations

from collections.abc import Sequence

from aggpipe.expressions.nodes import Node
from aggpipe.runtime.stage import BatchTransform
from aggpipe.values.paths import ALL_FIELDS


class Calling(BatchTransform):
    """Its function may read any field, fail or have effects, so it is never moved or sent."""

    def nodes(self) -> Sequence[Node]:
        call = Node()
        call.reads, call.pure, call.can_raise, call.portable = ALL_FIELDS, False, True, False
        return [call]
