"""Through a mongos, with clients that may not send every command."""

import pytest
from pymongo import MongoClient
from pymongo.errors import OperationFailure
from pymongo.server_api import ServerApi

from aggpipe import View
from aggpipe.sources.mongo.remote import Remote
from tests.sharded.support import shard
from tests.sources.mongo.support import as_the_server, contents, run
from tests.views.comparing import assert_fresh
from tests.views.test_results import TOTALS, sales


def test_the_strict_stable_api(sharded_uri, db):
    shard(db.strict_sales, {"store": "hashed"})
    with MongoClient(sharded_uri, server_api=ServerApi("1", strict=True)) as client:
        strict = client[db.name]
        run(sales(9), [{"$merge": "strict_sales"}], collections=strict)
        run(strict.strict_sales, [{"$set": {"amount": "$amount"}}, {"$out": "strict_copy"}])
        View(strict.strict_sales, TOTALS, into="strict_totals").refresh()
    assert contents(db.strict_copy) == sales(9)
    assert_fresh(db.strict_sales, TOTALS, "strict_totals")


@pytest.mark.parametrize("is_sharded", [False, True])
def test_the_collation_of_a_collection_that_may_not_be_listed(db, monkeypatch, is_sharded):
    def forbidden(remote):
        raise OperationFailure("not authorized", 13)

    words = db.create_collection(f"words_{is_sharded}", collation={"locale": "en", "strength": 2})
    if is_sharded:
        key = {"key": {"_id": "hashed"}, "collation": {"locale": "simple"}}
        db.client.admin.command("shardCollection", words.full_name, **key)
    words.insert_many([{"w": "a"}, {"w": "A"}])
    monkeypatch.setattr(Remote, "_entry", property(forbidden))
    assert as_the_server(words, [{"$group": {"_id": "$w"}}, {"$count": "n"}]) == [{"n": 1}]
