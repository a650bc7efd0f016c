"""MongoDB's versions, and what each has added to the language."""

from __future__ import annotations

import re
from typing import Final, NamedTuple, TypeAlias

from aggpipe.errors import BAD_VALUE, AggregationError, ArgumentError

Version: TypeAlias = tuple[int, ...]

OLDEST: Final[Version] = (3, 6)  # that any supported pymongo talks to
DEFAULT_VERSION: Final[Version] = (8, 0)
# Those that `mongodb_version` may choose.
VERSIONS: Final[list[Version]] = [(major, minor) for major in (6, 7, 8) for minor in range(4)]
# The major releases by their wire versions. Each number in between is one more minor release.
_RELEASES: Final = {7: (4, 0), 8: (4, 2), 9: (4, 4), 13: (5, 0), 17: (6, 0), 21: (7, 0), 25: (8, 0)}


def spelt(version: Version) -> str:
    return ".".join(map(str, version))


def parse_version(given: object, name: str = "mongodb_version") -> Version:
    """From text such as "8.0". A patch number, as in a server's `buildInfo`, changes nothing."""
    found = re.fullmatch(r"([0-9])\.([0-9])(\.[0-9]+)?", given) if isinstance(given, str) else None
    if found and (version := (int(found[1]), int(found[2]))) in VERSIONS:
        return version
    expected = f'text from "{spelt(VERSIONS[0])}" to "{spelt(VERSIONS[-1])}" that names a release'
    raise ArgumentError(BAD_VALUE, f"{name} must be {expected}, not {given!r:.60}")


def release_of(wire_version: int) -> Version:
    if (wire := max((w for w in _RELEASES if w <= wire_version), default=None)) is None:
        return OLDEST
    major, minor = _RELEASES[wire]
    return major, minor + wire_version - wire


def wire_version_of(version: Version) -> int:
    return version[1] + next(wire for wire, first in _RELEASES.items() if first == (version[0], 0))


class Feature(NamedTuple):
    """An operator or a form of one, and the version of MongoDB that introduced it."""

    since: Version
    name: str

    def absence(self, version: Version) -> str:
        """Why a chosen version lacks the feature, or nothing if it has it."""
        if self.since[:2] <= version:
            return ""
        chosen = f'mongodb_version is "{spelt(version)}"'
        return f"{self.name} needs MongoDB {spelt(self.since)}, but {chosen}"

    def require(self, version: Version, code: int) -> Feature:
        """The feature itself. `code` is that of the error by which an older server refuses it."""
        if reason := self.absence(version):
            raise AggregationError(code, reason)
        return self


LATER_FORMS: Final[list[Feature]] = []


def later_form(since: Version, name: str) -> Feature:
    """Declares a form that came later than its operator did, for the operator table too."""
    LATER_FORMS.append(feature := Feature(since, name))
    return feature
