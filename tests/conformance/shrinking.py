"""Makes a case as small as it can be while something stays true of it."""

from tests.conformance import corpus


def _shorter(items):
    """Without a half, then without a quarter, and so on down to one item."""
    size = len(items)
    while size:
        for start in range(0, len(items), size):
            yield items[:start] + items[start + size :]
        size //= 2


def _simpler(spec):
    """With one part left out, or with an operator replaced by one of its arguments."""
    if type(spec) is list:
        yield from _shorter(spec)
        for place, item in enumerate(spec):
            yield from ([*spec[:place], other, *spec[place + 1 :]] for other in _simpler(item))
    elif type(spec) is dict:
        yield from map(dict, _shorter(list(spec.items())))
        for name, part in spec.items():
            if name.startswith("$"):
                yield from part if type(part) is list else [part]
            yield from (spec | {name: other} for other in _simpler(part))


def _smaller(case):
    yield from (case | {"docs": docs} for docs in _shorter(case["docs"]))
    for name, docs in case.get("collections", {}).items():
        for fewer in _shorter(docs):
            yield case | {"collections": case["collections"] | {name: fewer}}
    yield from (case | {"pipeline": pipeline} for pipeline in _simpler(case["pipeline"]))


def shrunk(case, holds):
    """A case with fewer documents and a simpler pipeline, of which `holds` is still true."""
    case = case | {"pipeline": corpus.fresh(case["pipeline"])}
    while smaller := next(filter(holds, _smaller(case)), None):
        case = smaller
    return case
