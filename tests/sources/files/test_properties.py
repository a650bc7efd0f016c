"""What must hold for any documents, in any layout."""

import gzip
import io
import pickle
from itertools import accumulate

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from aggpipe import AggregationError
from aggpipe.sources.files import path_source
from tests.sources.files import fuzz
from tests.sources.files.support import LAYOUTS, Trickle, documents, exactly, layouts, read, saved

sizes = st.lists(st.integers(1, 9) | st.integers(1, 400), min_size=1, max_size=4)


@settings(max_examples=200)
@given(documents, layouts, sizes, st.booleans(), st.booleans())
def test_any_chunking_gives_the_same_documents(written, layout, sizes, zipped, named):
    data, name = LAYOUTS[layout](written), layout
    if zipped:
        data, name = gzip.compress(data), name + ".gz"
    assert exactly(read(Trickle(data, sizes, name if named else None))) == exactly(written)


@settings(max_examples=25)
@given(documents, st.sampled_from(["lines.jsonl", "pretty.json", "joined.json", "dump.bson"]))
def test_a_cut_inside_a_document_is_an_error(written, layout):
    pieces = [LAYOUTS[layout]([document]) for document in written[:3]]
    data, ends = b"".join(pieces), [0, *accumulate(map(len, pieces))]
    whole = {end: count for count, end in enumerate(ends)}
    if data.endswith(b"\n") and layout != "dump.bson":
        whole |= {end - 1: count for end, count in whole.items()}
    for cut in range(len(data)):
        if cut in whole:  # nothing tells this from a file with fewer documents
            assert exactly(read(io.BytesIO(data[:cut]))) == exactly(written[: whole[cut]])
        else:
            with pytest.raises(AggregationError, match=r"<stream>, (line|offset) \d"):
                read(io.BytesIO(data[:cut]))


@settings(max_examples=25)
@given(documents, layouts)
def test_any_cut_of_a_gzipped_file_or_an_array_is_an_error(written, layout):
    data, name, first = LAYOUTS[layout](written[:3]), layout, 1
    if "array" not in layout:
        data, name, first = gzip.compress(data), name + ".gz", 0
    for cut in range(first, len(data)):
        with pytest.raises(AggregationError, match=rf"{name}, (line|offset) \d"):
            read(Trickle(data[:cut], [1000], name))


@settings(max_examples=120)
@given(st.lists(st.tuples(documents, layouts, st.booleans()), min_size=1, max_size=3), sizes)
def test_splits_read_each_document_once_and_in_order(tmp_path_factory, files, counts):
    folder = tmp_path_factory.mktemp("splits")
    for number, (written, layout, zipped) in enumerate(files):
        data = LAYOUTS[layout](written)
        saved(folder, f"{number}{layout}" + ".gz" * zipped, gzip.compress(data) if zipped else data)
    expected = exactly(document for written, *_ in files for document in written)
    for count in counts:
        splits = pickle.loads(pickle.dumps(list(path_source(folder / "*").splits(count))))
        assert 1 <= len(splits) <= count
        assert exactly(document for split in splits for document in read(split)) == expected


GROUPS = [
    [{"$group": {"_id": None, "a": {"$push": "$a"}, "b": {"$last": "$b"}}}],
    [{"$match": {"b": {"$exists": True}}}, {"$unwind": "$a"}, {"$count": "n"}],
    [{"$sort": {"b": 1}}, {"$group": {"_id": None, "a": {"$push": {"$type": "$a.b"}}}}],
    [{"$project": {"b": 1, "a": 1}}, {"$group": {"_id": None, "all": {"$push": "$$ROOT"}}}],
    [{"$project": {"b": 1, "a": 1}}],
]


@settings(max_examples=150)
@given(documents, layouts, st.sampled_from(GROUPS), st.integers(1, 3))
def test_reading_some_fields_gives_what_a_list_gives(written, layout, pipeline, copies):
    written = [document for document in written[: 6 // copies**2 + 1] for _ in range(copies)]
    found = read(io.BytesIO(LAYOUTS[layout](written)), pipeline)
    assert exactly(found) == exactly(read(written, pipeline))


NESTED = [
    [{"$group": {"_id": None, "x": {"$push": "$a.b"}, "y": {"$push": "$a.a.b"}}}],
    [{"$match": {"a.b": {"$ne": None}}}, {"$group": {"_id": None, "x": {"$push": "$a.a"}}}],
    [{"$unwind": "$a.b"}, {"$group": {"_id": None, "x": {"$push": "$a.b"}}}],
    [{"$project": {"a.b": 1, "a.a": 1}}, {"$group": {"_id": None, "x": {"$push": "$a"}}}],
    [{"$project": {"a.b": 1, "a.a": 1}}, {"$group": {"_id": None, "x": {"$push": "$a.a"}}}],
    [{"$set": {"a.c": 1}}, {"$group": {"_id": None, "x": {"$push": "$a.b"}}}],
    [{"$sort": {"a.b": 1}}, {"$group": {"_id": None, "x": {"$push": "$a.a.b"}}}],
]


@settings(max_examples=250)
@given(documents, documents, sizes, st.sampled_from(NESTED), st.sampled_from([".jsonl", ".bson"]))
def test_reading_nested_fields_gives_what_a_list_gives(inner, others, sizes, pipeline, suffix):
    """Some blocks have only documents in the field, and some have anything."""
    nested = [{"a": document} for document in inner]
    written = [*nested, *others, *({"a": document} for document in nested)]
    data = LAYOUTS["lines.jsonl" if suffix == ".jsonl" else "dump.bson"](written)
    found = read(Trickle(data, sizes), pipeline)
    assert exactly(found) == exactly(read(written, pipeline))


def test_damaged_files_are_read_or_refused_consistently():
    outcomes = [fuzz.attempt(seed) for seed in range(400)]
    assert set(outcomes) == {"read", "refused"}
