"""A view in a forked child."""

import os
import threading
from concurrent.futures import ThreadPoolExecutor

from aggpipe import View
from tests.support.forks import in_child
from tests.views.test_results import sales


def test_a_child_that_is_forked_during_a_refresh_can_refresh(db):
    def amounts(sale):
        if os.getpid() == parent:
            inside.set()
            go_on.wait()
        yield "all", sale["amount"]

    def refresh():
        view.refresh()
        assert list(db.t.find()) == [{"_id": "all", "value": 3}]

    db.sales.insert_many(sales(3))
    parent, inside, go_on = os.getpid(), threading.Event(), threading.Event()
    view = View.map_reduce(db.sales, amounts, lambda _, v: sum(v), into="t", version=1)
    with ThreadPoolExecutor() as pool:
        refreshing = pool.submit(refresh)
        inside.wait()
        try:
            in_child(refresh)
        finally:
            go_on.set()
        refreshing.result()
