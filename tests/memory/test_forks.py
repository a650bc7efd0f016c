"""A forked child leaves its parent's temporary files alone."""

import pytest

import aggpipe
from aggpipe.memory.disk_index import DiskIndex
from aggpipe.memory.spill import SpillFile
from tests.support.forks import in_child

REFUSED = {"expected_exception": aggpipe.AggregationError, "match": "in a forked process"}


def test_a_child_can_only_close_a_spill_file():
    def child():
        for use in lambda: file.write("the child's"), lambda: next(file.read(blocks)):
            with pytest.raises(**REFUSED):
                use()
        file.close()

    with SpillFile() as file:
        values = [str(n) * 3000 for n in range(9)]
        blocks = list(map(file.write, values))
        reading = file.read(blocks)
        first = next(reading)
        in_child(child)
        assert [first, *reading] == values


def test_a_child_can_only_close_a_disk_index():
    def child():
        for use in lambda: next(found), lambda: index.add(documents, zip(rows)):
            with pytest.raises(**REFUSED):
                use()
        index.close()

    documents, rows = [{"s": str(n) * 500} for n in range(2000)], range(2000)
    (index := DiskIndex(0)).add(documents, zip(rows))
    found = index.find(rows)
    first = next(found)
    in_child(child)
    assert [first, *found] == documents
    index.close()


def test_a_spilled_sort_is_whole_after_a_child_has_tried_to_read_it():
    def child():
        with pytest.raises(aggpipe.AggregationError, match="fork"):
            cursor.to_list()

    documents = ({"n": -n, "s": str(n) * 200} for n in range(5000))
    cursor = aggpipe.aggregate(
        documents, [{"$sort": {"n": 1}}], memory_limit="1MB", allow_disk_use=True
    )
    first = next(cursor)
    in_child(child)
    assert [document["n"] for document in (first, *cursor)] == list(range(-4999, 1))
