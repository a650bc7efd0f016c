"""A server with users, a tiny oplog, and no window for snapshots.

It is slow to start, so the one test of the OLAP service that must restart a server is here too.
"""

import random
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest
from pymongo import MongoClient
from pymongo.errors import OperationFailure

import aggpipe
from aggpipe import View
from tests.olap import visits
from tests.olap.serving import Client, NatsServer, Service, is_installed
from tests.sources.mongo.support import as_the_server
from tests.support import mongod
from tests.views.comparing import assert_fresh
from tests.views.test_results import TOTALS, sales
from tests.views.waiting import PATIENCE, until

SETTINGS = "--oplogSize=1", "--syncdelay=1", "--setParameter=minSnapshotHistoryWindowInSeconds=0"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    if not mongod.find_program("mongod"):
        pytest.skip("needs MongoDB 8.0: no mongod is installed")
    (key := tmp_path_factory.mktemp("server") / "key").write_text("ForThisTestOnly")
    key.chmod(0o600)
    with mongod.replica_set(f"--keyFile={key}", *SETTINGS) as server:
        server.command("createUser", "root", pwd="sesame", roles=["root"])
        yield server


@pytest.fixture(scope="module")
def clients(server):
    """An administrator's, and that of a user who may only read and write the database `shop`."""
    with MongoClient(server.uri, username="root", password="sesame") as root:
        roles = [{"role": "readWrite", "db": "shop"}]
        root.admin.command("createUser", "app", pwd="app", roles=roles)
        with MongoClient(server.uri, username="app", password="app") as app:
            yield root, app


def test_it_says_what_to_ask_an_administrator_for(clients):
    root, app = clients
    app.shop.sales.insert_many(sales(5))
    view = View(app.shop.sales, TOTALS, into="totals")
    with pytest.raises(OperationFailure, match=r"administrator to run db.runCommand\({collMod"):
        view.refresh()
    root.shop.command("collMod", "sales", changeStreamPreAndPostImages={"enabled": True})
    view.refresh()
    app.shop.sales.delete_one({"_id": 4})
    assert view.refresh().changes == 1
    assert_fresh(app.shop.sales, TOTALS)


def test_a_user_who_may_not_turn_pre_images_off_is_told_what_to_ask_for(clients, caplog):
    root, app = clients
    root.shop.orders.insert_many(sales(2))
    View(root.shop.orders, TOTALS, into="order_totals").refresh()
    View(app.shop.orders, TOTALS, into="order_totals").drop()
    assert "may not turn them off" in caplog.text and "{enabled: false}" in caplog.text
    assert "order_totals" not in app.shop.list_collection_names()


def user(server, root, name, *privileges, roles=()):
    """A client that has just some actions on some collections of the database `few`."""
    granted = [{"resource": {"db": "few", "collection": c}, "actions": a} for c, a in privileges]
    root.admin.command("createRole", name, privileges=granted, roles=list(roles))
    root.admin.command("createUser", name, pwd=name, roles=[name], mechanisms=["SCRAM-SHA-1"])
    return MongoClient(server.uri, username=name, password=name)


@pytest.fixture(scope="module")
def few(clients):
    db, folded = clients[0].few, {"locale": "en", "strength": 2}
    db.create_collection("words", collation=folded).insert_many([{"w": "a"}, {"w": "A", "n": 1}])
    db.words.create_index(["w", "n"])
    db.create_collection("shown", viewOn="words", pipeline=[], collation=folded)
    return db


def test_a_user_who_may_only_read_one_collection(server, clients, few):
    kinds = {"$group": {"_id": "$w", "types": {"$push": {"$type": "$n"}}}}
    with user(server, clients[0], "reader", ("words", ["find"]), ("shown", ["find"])) as reader:
        for source in reader.few.words, reader.few.shown:
            found = as_the_server(source, [{"$match": {"w": "A"}}, kinds])
            assert found == [{"_id": "a", "types": ["missing", "int"]}]
        assert "uses the index" in aggpipe.explain(
            reader.few.words, [{"$match": {"w": "a"}}, kinds]
        )
        with pytest.raises(OperationFailure, match="not authorized"):
            aggpipe.aggregate(reader.few.other, [kinds])


@pytest.mark.parametrize("roles", [[], [{"role": "read", "db": "few"}]], ids=["bare", "read"])
def test_a_user_who_may_write_only_the_target(server, clients, few, roles):
    rights = ("words", ["find"]), ("counts", ["insert", "remove", "update"])
    with user(server, clients[0], f"writer{len(roles)}", *rights, roles=roles) as writer:
        for write in "$out", "$merge":
            few.counts.drop()
            aggpipe.aggregate(writer.few.words, [{"$sortByCount": "$w"}, {write: "counts"}])
            assert few.counts.find().to_list() == [{"_id": "a", "count": 2}]


def test_a_view_of_a_collection_that_its_user_may_only_read(server, clients, few):
    own = [{"role": "readWrite", "db": "reports"}]
    with user(server, clients[0], "reporter", ("words", ["find"]), roles=own) as reporter:
        view = View(reporter.few.words, [{"$sortByCount": "$w"}], into=reporter.reports.counts)
        assert "may not list its source" in view.refresh().rebuilt
        assert reporter.reports.counts.find().to_list() == [{"_id": "a", "count": 2}]
        view.drop()


def test_the_transaction_of_another_users_dead_refresher(clients, caplog):
    root, app = clients
    root.shop.visits.insert_many(sales(5))
    View(root.shop.visits, TOTALS, into="visit_totals").refresh()

    def refresh_after(dead_user, living_user, dead):
        heads, this = dead_user.shop["aggpipe.views"], {"_id": "visit_totals"}
        heads.update_one(this, {"$set": {"writer": dead.session_id}})
        dead.start_transaction()
        heads.update_one(this, {"$set": {"version": -1}}, session=dead)
        root.shop.visits.delete_one({})
        return pool.submit(View(living_user.shop.visits, TOTALS, into="visit_totals").refresh)

    with ThreadPoolExecutor() as pool, app.start_session() as one, root.start_session() as other:
        assert refresh_after(app, root, one).result(30).changes == 1  # an administrator ends it
        waiting = refresh_after(root, app, other)
        until(lambda: "may not end" in caplog.text)
        other.abort_transaction()  # as the server does after a minute
        assert waiting.result(PATIENCE).changes == 1
    assert_fresh(root.shop.visits, TOTALS, "visit_totals")


def test_a_build_that_outlasts_its_snapshot(clients):
    db, slowed = clients[0].slow, []
    db.sales.insert_many(sales(300))

    def has_expired(moment):
        db.noise.insert_one({})
        try:
            db.command("find", "sales", readConcern={"level": "snapshot", "atClusterTime": moment})
        except OperationFailure as error:
            return error.code == 239
        return False

    def amounts(sale):
        if sale["_id"] == 50 and not slowed:
            slowed.append(db.command("ping")["operationTime"])
            db.sales.update_many({}, {"$inc": {"amount": 1}})
            db.sales.delete_many({"_id": {"$in": [0, 299]}})
            until(lambda: has_expired(slowed[0]))
        yield "all", sale["amount"]

    options = {"into": "totals", "memory_limit": "64KB", "version": 1}
    report = View.map_reduce(db.sales, amounts, lambda _, v: sum(v), **options).refresh()
    assert (report.rebuilt, report.scanned) == ("it is new", 299)
    assert 50 < report.changes < 299  # only those of the documents that it had read
    assert db.totals.find_one()["value"] == sum(range(2, 300))


def test_history_that_the_oplog_has_lost(clients):
    db, oplog = clients[0].lost, clients[0].local["oplog.rs"]
    db.sales.insert_many(sales(5))
    (view := View(db.sales, TOTALS, into="totals")).refresh()
    db.sales.delete_one({"_id": 4})
    deleted = db.command("ping")["operationTime"]

    def is_lost():
        db.noise.insert_one({"text": "x" * 500_000})
        return oplog.find_one({}, {"ts": 1})["ts"] > deleted

    until(is_lost)
    assert "no longer has the history" in view.refresh().rebuilt
    assert_fresh(db.sales, TOTALS)


@pytest.mark.skipif(not is_installed(), reason="needs nats-server, which is not installed")
def test_the_service_outlives_both_servers_and_stops_cleanly(server, clients):
    chance, users = random.Random(7), clients[0].db.users
    ask = {"cubeName": "visits", **visits.QUERY}
    url = server.set_uri.replace("//", "//root:sesame@") + "&serverSelectionTimeoutMS=300"
    with NatsServer() as nats:
        nats.kill()
        with Service(DB_URL=url, NATS_URL=nats.url, LOG_LEVEL="trace") as service:
            service.wait_for("no connection to NATS")
            nats.start()
            service.wait_for()
            visits.write(users, chance, 10)
            with Client(nats.url) as client:
                cube = {"name": "visits", "model": visits.MODEL}
                assert client.ask("createCube", cube) == {"status": 0}
                visits.write(users, chance, 5)
                assert client.ask("aggregate", ask)["status"] == 0
                server.kill()
                replies = client.ask_at_once("aggregate", [ask] * 30)
                assert {r["errorText"] for r in replies} == {"the database cannot be reached"}
                assert service.log.count("cannot reach MongoDB") < 15  # not a timeout for each
            nats.kill()
            server.start()
            nats.start()
            server.wait_until_writable()
            visits.write(users, chance, 5)
            with Client(nats.url) as client:
                rows = until(lambda: client.ask_when_there("aggregate", ask).get("data"))
            visits.assert_answers_directly(rows, users)
            service.process.send_signal(signal.SIGTERM)
            assert service.process.wait(PATIENCE) == 0
            assert "Traceback" not in service.log and "sesame" not in service.log
