"""A range is skipped only if no document in it matches."""

from itertools import pairwise

from bson import MaxKey, MinKey
from hypothesis import given, settings
from hypothesis import strategies as st

import aggpipe
from aggpipe.cluster.keys import SplitIndex
from aggpipe.cluster.targeting import targeted
from aggpipe.values.order import BINARY

VALUES = [MinKey(), None, float("nan"), 0, 1, 1.5, 2, "a", "b", {"x": 1}, True, MaxKey()]
DOCS = [{"a": a, "b": b} for a in VALUES for b in VALUES]
INDEX = SplitIndex({"key": {"a": 1, "b": 1}}, 2)

values = st.sampled_from(VALUES)
conditions = st.one_of(
    values,
    st.fixed_dictionaries({"$in": st.lists(values, max_size=2)}),
    st.dictionaries(
        st.sampled_from(["$eq", "$ne", "$gt", "$gte", "$lt", "$lte"]),
        values,
        min_size=1,
        max_size=2,
    ),
)
queries = st.recursive(
    st.dictionaries(st.sampled_from("ab"), conditions),
    lambda inner: st.dictionaries(
        st.sampled_from(["$and", "$or", "$nor"]),
        st.lists(inner, min_size=1, max_size=2),
        max_size=1,
    ),
    max_leaves=3,
)


def ranges_at(points):
    first, last = INDEX.end(last=False), INDEX.end(last=True)
    distinct = {BINARY.key(point): point for point in (first, *points, last)}
    return list(pairwise(distinct[key] for key in sorted(distinct)))


@settings(max_examples=300)
@given(queries, st.lists(st.lists(values, min_size=2, max_size=2), max_size=8))
def test_every_match_is_in_a_range_that_is_kept(query, points):
    kept = [
        (BINARY.key(low), BINARY.key(high))
        for low, high in targeted(query, INDEX, ranges_at(points))
    ]
    last = BINARY.key(INDEX.end(last=True))
    for match in aggpipe.aggregate(DOCS, [{"$match": query}]):
        key = BINARY.key([match["a"], match["b"]])
        assert any(low <= key < high or key == high == last for low, high in kept)


def test_ranges_that_cannot_match_are_skipped():
    ranges = ranges_at([[1, MinKey()], [2, 10], [2, 20], [3, MinKey()]])
    for query, places in [
        ({"a": 1}, [1]),
        ({"a": 2, "b": 25}, [1, 3]),
        ({"a": {"$lt": 1}}, [0]),
        ({"$or": [{"a": 0}, {"a": {"$gte": 3}}]}, [0, 4]),
    ]:
        assert targeted(query, INDEX, ranges) == [ranges[place] for place in places]
