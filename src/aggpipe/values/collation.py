"""Collation documents: the `Order` of one, by way of ICU, and whether two are the same."""

from __future__ import annotations

from functools import lru_cache
from typing import Any, Final

from aggpipe.errors import BAD_VALUE, AggregationError, import_extra
from aggpipe.values.canonical import canonical
from aggpipe.values.order import BINARY, Order
from aggpipe.values.specs import Options
from aggpipe.values.types import Document, brief

_SWITCH: Final = {True: "ON", False: "OFF"}
# Each setting's attribute in ICU, and ICU's name for each of its values.
_SETTINGS: Final[dict[str, tuple[str, dict[Any, str]]]] = {
    "caseLevel": ("CASE_LEVEL", _SWITCH),
    "numericOrdering": ("NUMERIC_COLLATION", _SWITCH),
    "normalization": ("NORMALIZATION_MODE", _SWITCH),
    "backwards": ("FRENCH_COLLATION", _SWITCH),
    "caseFirst": ("CASE_FIRST", {"upper": "UPPER_FIRST", "lower": "LOWER_FIRST", "off": "OFF"}),
    "alternate": ("ALTERNATE_HANDLING", {"non-ignorable": "NON_IGNORABLE", "shifted": "SHIFTED"}),
    "maxVariable": ("kv", {"punct": "punct", "space": "space"}),
}
_STRENGTHS: Final = ("PRIMARY", "SECONDARY", "TERTIARY", "QUATERNARY", "IDENTICAL")
_DEFAULTS: Final = {  # in the server's order
    "locale": "",
    "caseLevel": False,
    "caseFirst": "off",
    "strength": 3,
    "numericOrdering": False,
    "alternate": "non-ignorable",
    "maxVariable": "punct",
    "normalization": False,
    "backwards": False,
    "version": "57.1",
}
# The settings that some locales choose for themselves, and what they choose.
_LOCAL_CHOICES: Final = {
    "caseFirst": "upper",
    "alternate": "shifted",
    "normalization": True,
    "backwards": True,
}


def order_for(collation: object) -> Order:
    """The order for None, a collation document or a `pymongo.collation.Collation`."""
    spec = None if collation is None else canonical(getattr(collation, "document", collation))
    if spec is None or spec == {}:
        return BINARY
    options = Options(spec, "collation", ["locale"], ["strength", "version", *_SETTINGS])
    locale = options.text("locale")
    settings = {
        name: options.flag(name) if values is _SWITCH else options.choice(name, values)
        for name, (_, values) in _SETTINGS.items()
        if name in options
    }
    strength = options.whole("strength", 3)
    if not 1 <= strength <= 5:
        raise AggregationError(BAD_VALUE, f"a collation's strength is 1 to 5, not {strength}")
    if locale == "simple":
        return BINARY
    if strength == 1 and settings.get("backwards"):
        raise AggregationError(BAD_VALUE, "a collation with backwards needs a strength above 1")
    if strength < 3 and settings.get("caseFirst", "off") != "off" and not settings.get("caseLevel"):
        raise AggregationError(BAD_VALUE, "caseFirst needs caseLevel, or a strength above 2")
    return Order(_collator(locale, strength, **settings).getSortKey, spec)


@lru_cache(maxsize=32)
def _collator(name: str, strength: int, **settings: Any) -> Any:
    icu = import_extra("icu", "collation", "a collation with a locale")
    base, _, keywords = name.partition("@")
    if base not in icu.Collator.getAvailableLocales():
        raise AggregationError(BAD_VALUE, f"unknown collation locale {brief(name)}")
    if "maxVariable" in settings:  # the binding offers it only as a keyword of the locale
        keywords = ";".join(filter(None, [keywords, f"kv={settings.pop('maxVariable')}"]))
    collator = icu.Collator.createInstance(icu.Locale(f"{base}@{keywords}" if keywords else base))
    collator.setStrength(getattr(icu.Collator, _STRENGTHS[strength - 1]))
    for setting, value in settings.items():
        collator.setAttribute(*_in_icu(icu, setting, value))
    return collator


def _in_icu(icu: Any, setting: str, value: object) -> tuple[int, int]:
    attribute, values = _SETTINGS[setting]
    return getattr(icu.UCollAttribute, attribute), getattr(icu.UCollAttributeValue, values[value])


@lru_cache(maxsize=32)
def _defaults_of(locale: str) -> Document:
    """Danish puts upper case first, for example, and Thai ignores punctuation."""
    icu = import_extra("icu", "collation", "a collation with a locale")
    collator, defaults = _collator(locale, 3), dict(_DEFAULTS)
    for setting, value in _LOCAL_CHOICES.items():
        attribute, chosen = _in_icu(icu, setting, value)
        if collator.getAttribute(attribute) == chosen:
            defaults[setting] = value
    return defaults


def full_collation(spec: Document | None) -> Document | None:
    """A valid collation with every setting, as the server lists it. The simple one is None."""
    if not spec or spec["locale"] == "simple":
        return None
    is_complete = spec.keys() >= _LOCAL_CHOICES.keys()
    return (_DEFAULTS if is_complete else _defaults_of(spec["locale"])) | spec


def same_collation(one: Document | None, other: Document | None) -> bool:
    """Whether two valid collations are one, however many of its settings each spells out."""
    if one is other:
        return True
    # Some builds of the server report another version of ICU.
    full = [(full_collation(spec) or {}) | {"version": None} for spec in (one, other)]
    return full[0] == full[1]


def collection_order(spec: Document) -> Order:
    """The default order of a collection that is created with a collation.

    Here alone, the server ignores what a locale chooses for itself, except for `backwards`.
    """
    if (order := order_for(spec)).is_binary:
        return order
    ignored = _LOCAL_CHOICES.keys() - {"backwards"}
    return order_for({name: _DEFAULTS[name] for name in ignored} | spec)
