from concurrent.futures import ThreadPoolExecutor

import pytest
from pymongo.errors import BulkWriteError, WriteError

from tests.apps.shop import Shop


@pytest.fixture
def shop(place):
    shop = Shop(*place)
    shop.restock([("tea", 5, 3), ("cup", 2, 8)])
    with shop.client:
        yield shop


def test_a_delivery_goes_on_past_a_bad_line(shop):
    with pytest.raises(BulkWriteError) as caught:
        shop.restock([("tea", 1, 99), ("cup", -3, 8), ("pot", 1, 20)])
    details = caught.value.details
    assert (details["nModified"], details["nUpserted"]) == (1, 1)
    assert [(error["index"], error["code"]) for error in details["writeErrors"]] == [(1, 121)]
    assert shop.stock() == {"tea": 6, "cup": 2, "pot": 1}


def test_an_order_is_all_or_nothing(shop):
    with pytest.raises(WriteError, match="Document failed validation"):
        shop.order("ann", {"tea": 1, "cup": 3})
    assert (shop.stock(), shop.spending()) == ({"tea": 5, "cup": 2}, [])
    order = shop.order("ann", {"tea": 1, "cup": 2})
    assert [shop.send(order, ["tea"]), shop.send(order, ["cup"])] == ["cup", None]
    assert (shop.stock(), shop.spending()) == ({"tea": 4, "cup": 0}, [{"_id": "ann", "spent": 19}])


def test_rival_customers_never_oversell(shop):
    with ThreadPoolExecutor(4) as pool:
        orders = [pool.submit(shop.order, f"c{n}", {"tea": 1}) for n in range(8)]
    assert sorted(type(order.exception()).__name__ for order in orders) == (
        ["NoneType"] * 5 + ["WriteError"] * 3
    )
    assert (shop.stock()["tea"], shop.db.orders.count_documents({})) == (0, 5)


def test_photos(shop):
    photo = bytes(range(256)) * 3000
    identifier = shop.photos.upload_from_stream("tea.png", photo)
    assert shop.photos.open_download_stream_by_name("tea.png").read() == photo
    shop.photos.delete(identifier)
    assert shop.db.photos.chunks.estimated_document_count() == 0
