"""The fields of a file that a pipeline uses, as a tree."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import TypeAlias

# The fields that are used, each with those used inside it. Having none stands for the whole value.
Wanted: TypeAlias = Mapping[str, "Wanted"]


def wanted_fields(paths: Iterable[tuple[str, ...]]) -> Wanted:
    """The paths as a tree."""
    tails: dict[str, list[tuple[str, ...]]] = {}
    for path in paths:
        tails.setdefault(path[0], []).append(path[1:])
    return {name: wanted_fields(rest) if all(rest) else {} for name, rest in tails.items()}
