"""`aggpipe olap`, between a real nats-server and a real replica set."""

import asyncio
import math
import random
import signal
import ssl
import subprocess
import uuid
from datetime import datetime
from shutil import which

import pytest
from bson import ObjectId

from aggpipe.olap import OLAP
from tests.olap import visits
from tests.olap.serving import Client, NatsServer, Service, is_installed
from tests.olap.visits import MODEL, QUERY, assert_answers_directly
from tests.views.waiting import PATIENCE, until

pytestmark = pytest.mark.skipif(
    not is_installed(), reason="needs nats-server, which is not installed"
)

OK = {"status": 0}
ASK = {"cubeName": "visits", **QUERY}
MISSPELT = {"id": "x", "path": "x", "op": "max"}


def model(source, *dimensions):
    return {
        "source": source,
        "dimensions": [{"id": d, "path": d} for d in dimensions],
        "measures": [],
    }


@pytest.fixture(scope="module")
def shared(mongo_uri, mongo_client):
    """A client of one service, and its database."""
    db = mongo_client[f"test_{uuid.uuid4().hex[:12]}"]
    with (
        NatsServer("max_payload: 8192") as server,
        Service(DB_URL=mongo_uri, DB_NAME=db.name, NATS_URL=server.url) as service,
        Client(server.url) as client,
    ):
        service.wait_for()
        yield client, db
        assert "Traceback" not in service.log
    mongo_client.drop_database(db)


def test_every_command_on_both_subjects(shared):
    client, db = shared
    id = ObjectId()
    db.things.insert_one({"_id": id, "at": datetime(2020, 5, 12), "x": 2.0, "y": math.nan})
    cube = {
        "name": "things",
        "model": model("things", "_id", "at", "x", "y") | {"unknown": 1},
        "principalEntity": "t",
    }
    query = {
        "cubeName": "things",
        "dimensions": [{"id": name, "unknown": 1} for name in ("_id", "at", "x", "y")],
        "filters": {"_id": {"$oid": str(id)}, "x": {"$range": {"to": 10**20}}},
    }
    values = {"_id": str(id), "at": "2020-05-12T00:00:00.000Z", "x": 2, "y": None}
    conversation = [
        ("createCube", cube | {"unknown": 1}, OK),
        ("createCube", cube, {"status": 1, "errorText": "cube [things] already exists"}),
        ("aggregate", query, OK | {"data": [{"_count": 1, "d": values}]}),
        ("listCubes", b"", OK | {"data": [cube]}),
        ("loadCubes", b"not JSON", OK | {"data": {"cubesLoaded": [cube]}}),
        ("stopAutoUpdate", {"exiting": True}, OK),
        ("startAutoUpdate", {"interval": 0}, OK),
        ("stopOplogBuffering", b"", OK),
        ("startOplogBuffering", {}, OK),
        ("updateAggregates", b"", OK),
        ("deleteCube", {"cubeName": "things"}, OK),
        ("aggregate", query, {"status": 1, "errorText": "no cube [things]"}),
    ]
    for prefix in "olap.", "olap_main_":
        for command, body, reply in conversation:
            assert client.run(client.request(prefix + command, body)) == reply, command
    assert db["olap.settings"].find_one()["interval"] == 30000


def test_every_bad_request_gets_a_reply(shared):
    client, _ = shared
    assert client.ask("createCube", {"name": "c", "model": {"dimensions": []}}) == {
        "status": 2,
        "errorText": "invalid request",
        "errors": [
            {
                "keyword": "required",
                "dataPath": ".model",
                "schemaPath": "#/properties/model/required",
                "params": {"missingProperty": "source"},
                "message": "should have required property 'source'",
            }
        ],
    }
    assert client.ask("aggregate", 5)["errors"].keys() == {"message"}
    for body in b"", b"{", b"\xff", b"[" * 8000, None, [], {"cubeName": {"$ne": 1}}:
        for command in "aggregate", "createCube", "deleteCube":
            assert client.ask(command, body)["status"] == 2
    for command, body in [
        ("agregate", {}),
        ("startAutoUpdate", {"interval": -1}),
        ("createCube", {"name": "m", "model": model("m") | {"measures": [MISSPELT]}}),
        ("aggregate", {"cubeName": "\ud800"}),
        ("createCube", {"name": "c", "model": model("system.js")}),
    ]:
        assert client.ask(command, body)["status"] == 1


def test_clients_that_ask_at_once_each_read_their_own_writes(shared):
    client, db = shared
    db.marks.insert_one({})
    assert client.ask("createCube", {"name": "marks", "model": model("marks", "by")}) == OK

    async def write_and_ask(name):
        for count in 1, 2, 3:
            await asyncio.to_thread(db.marks.insert_one, {"by": name})
            query = {"cubeName": "marks", "filters": {"by": name}}
            assert (await client.request("olap.aggregate", query))["data"] == [{"_count": count}]

    async def together():
        await asyncio.gather(*map(write_and_ask, range(5)))

    client.run(together())
    assert client.ask("deleteCube", {"cubeName": "marks"}) == OK


def test_a_result_too_large_for_nats(shared):
    client, db = shared
    db.texts.insert_many({"text": str(n) * 4000} for n in range(3))
    assert client.ask("createCube", {"name": "texts", "model": model("texts", "text")}) == OK
    query = {"cubeName": "texts", "dimensions": [{"id": "text"}]}
    assert "NATS allows 8192" in client.ask("aggregate", query)["errorText"]
    nearly_too_large = query | {"filters": {"text": {"$gt": "1"}}}
    assert len(client.ask("aggregate", nearly_too_large, headers={"a": "b" * 500})["data"]) == 2
    assert client.ask("deleteCube", {"cubeName": "texts"}) == OK


def test_a_long_create_holds_up_no_other_cube(shared, mongo_client):
    client, db = shared
    db.quick.insert_one({})
    db.slow.insert_one({})
    assert client.ask("createCube", {"name": "quick", "model": model("quick")}) == OK

    async def meanwhile(session):
        create = client.request("olap.createCube", {"name": "slow", "model": model("slow")})
        queries = (client.request("olap.aggregate", {"cubeName": "slow"}) for _ in range(70))
        slow = asyncio.gather(create, *queries)
        while len((await client.request("olap.listCubes"))["data"]) < 2:
            await asyncio.sleep(0.05)
        assert (await client.request("olap.aggregate", {"cubeName": "quick"}))["status"] == 0
        assert not slow.done()
        session.commit_transaction()
        return await slow

    with mongo_client.start_session() as session:
        session.start_transaction()
        db.slow.insert_one({}, session=session)  # turning on pre-images must wait for this
        assert client.run(meanwhile(session)) == [OK, *[OK | {"data": [{"_count": 2}]}] * 70]
    assert [client.ask("deleteCube", {"cubeName": name}) for name in ("quick", "slow")] == [OK, OK]


def test_sigterm_does_not_wait_for_a_long_create(mongo_uri, mongo_client, mongo_db):
    mongo_db.slow.insert_one({})

    async def create_and_stop():
        cube = {"name": "slow", "model": model("slow")}
        create = asyncio.create_task(client.request("olap.createCube", cube))
        while not (await client.request("olap.listCubes"))["data"]:
            await asyncio.sleep(0.05)
        service.process.send_signal(signal.SIGTERM)
        return await create

    with (
        NatsServer() as server,
        Service(DB_URL=mongo_uri, DB_NAME=mongo_db.name, NATS_URL=server.url) as service,
        Client(server.url) as client,
        mongo_client.start_session() as session,
        session.start_transaction(),
    ):
        service.wait_for()
        mongo_db.slow.insert_one({}, session=session)
        assert client.run(create_and_stop())["errorText"] == "the service is shutting down"
        assert service.process.wait(PATIENCE) == 0
    with OLAP(mongo_db) as olap:
        assert olap.aggregate("slow") == [{"_count": 2}]


def test_answers_stay_right_through_kills(mongo_uri, mongo_db):
    chance = random.Random(5)
    visits.write(mongo_db.users, chance, 15)
    with NatsServer() as server, Client(server.url) as client:
        for life in range(3):
            with Service(DB_URL=mongo_uri, DB_NAME=mongo_db.name, NATS_URL=server.url) as service:
                service.wait_for()
                if life == 0:
                    assert client.ask("createCube", {"name": "visits", "model": MODEL}) == OK
                    assert client.ask("startAutoUpdate", {"interval": 1}) == OK
                visits.write(mongo_db.users, chance, 5)
                assert_answers_directly(client.ask("aggregate", ASK)["data"], mongo_db.users)
                visits.write(mongo_db.users, chance, 10)  # so that the kill finds it updating
            visits.write(mongo_db.users, chance, 5)
    with OLAP(mongo_db) as olap:
        olap.delete_cube("visits")  # which ends any transaction that the last kill left open


@pytest.mark.parametrize(
    "configuration, client_options, variables",
    [
        ("token: sesame", {"token": "sesame"}, {"NATS_AUTH_TOKEN": "sesame"}),
        (
            "user: ann, password: sesame",
            {"user": "ann", "password": "sesame"},
            {"NATS_AUTH_USER": "ann", "NATS_AUTH_PASS": "sesame"},
        ),
    ],
)
def test_credentials(mongo_uri, mongo_db, configuration, client_options, variables):
    wrong = {name: value.replace("sesame", "sesame2") for name, value in variables.items()}
    with NatsServer(f"authorization {{ {configuration} }}") as server:
        common = {"DB_URL": mongo_uri, "DB_NAME": mongo_db.name, "LOG_LEVEL": "trace"}
        with (
            Service(NATS_URL=server.url, **common, **variables) as service,
            Service(NATS_URL=server.url, **common, **wrong) as refused,
            Client(server.url, **client_options) as client,
        ):
            assert client.ask_when_there("listCubes") == OK | {"data": []}
            assert refused.process.wait(PATIENCE) == 1
            assert "NATS refused the credentials" in refused.log
            assert "sesame" not in service.log + refused.log


def test_two_instances_share_the_requests_and_the_settings(mongo_uri, mongo_db):
    common = {"DB_URL": mongo_uri, "DB_NAME": mongo_db.name, "LOG_LEVEL": "debug"}

    async def replies_to(subjects):
        inbox = await client.connection.subscribe(client.connection.new_inbox())
        for subject in subjects:
            await client.connection.publish(subject, reply=inbox.subject)
        found = [await inbox.next_msg(PATIENCE) for _ in subjects]
        await asyncio.sleep(0.5)
        return len(found) + inbox.pending_msgs

    with (
        NatsServer() as server,
        Service(NATS_URL=server.url, **common) as first,
        Service(NATS_URL=server.url, **common) as second,
        Client(server.url) as client,
    ):
        both = first.wait_for(), second.wait_for()
        subjects = [*["olap.listCubes", "olap_main_listCubes"] * 20, "olap.stopAutoUpdate"]
        assert client.run(replies_to(subjects)) == 41
        shares = [service.log.count("request 'listCubes'") for service in both]
        assert sum(shares) == 40 and all(shares)
        assert all("request 'stopAutoUpdate'" in service.log for service in both)
        first.process.send_signal(signal.SIGTERM)
        while first.process.poll() is None:
            assert client.ask("listCubes") == OK | {"data": []}


def test_a_refused_subscription(mongo_uri, mongo_db):
    users = ", ".join(
        f"{{user: {user}, password: p, permissions: {{subscribe: {rule}}}}}"
        for user, rule in [("barred", '{deny: "olap.>"}'), ("narrow", '["olap.>", "_INBOX.>"]')]
    )
    with NatsServer(f"authorization {{ users: [{users}] }}") as server:
        common = {"DB_URL": mongo_uri, "DB_NAME": mongo_db.name, "NATS_URL": server.url}
        with (
            Service(NATS_AUTH_USER="barred", NATS_AUTH_PASS="p", **common) as barred,
            Service(NATS_AUTH_USER="narrow", NATS_AUTH_PASS="p", **common) as narrow,
            Client(server.url, user="narrow", password="p") as client,
        ):
            assert barred.process.wait(PATIENCE) == 1
            assert "NATS refused the subscription to olap.*" in barred.log
            assert "answering" not in barred.log
            narrow.wait_for()
            assert client.ask("listCubes") == OK | {"data": []}
            assert "olap_main_aggregate" in narrow.log
            assert "no connection" not in barred.log + narrow.log


@pytest.mark.skipif(not which("openssl"), reason="needs openssl, to make a certificate")
def test_tls(mongo_uri, mongo_db, tmp_path):
    cert, key, log = (str(tmp_path / name) for name in ("cert.pem", "key.pem", "olap.log"))
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2"
    names = "-subj /CN=nats.test -addext subjectAltName=DNS:nats.test"
    subprocess.run([*f"{request} {names}".split(), "-keyout", key, "-out", cert], check=True)
    (context := ssl.create_default_context(cafile=cert)).load_cert_chain(cert, key)
    files = f'cert_file: "{cert}", key_file: "{key}", ca_file: "{cert}"'
    common = {"DB_URL": mongo_uri, "DB_NAME": mongo_db.name}
    common |= {"NATS_TLS_CA": cert, "NATS_TLS_CERT": cert, "NATS_TLS_KEY": key}
    right = {"NATS_TLS_SERVERNAME": "nats.test", "LOG_DEST": "file", "LOG_FILEPATH": log}
    with (
        NatsServer(f"tls {{ {files}, verify: true, timeout: 60 }}") as server,
        NatsServer() as plain,
        Service(NATS_URL=server.url, **common, **right) as service,
        Service(NATS_URL=server.url, NATS_TLS_SERVERNAME="other.test", **common) as misnamed,
        Service(NATS_URL=plain.url, **common) as unencrypted,
        Client(server.url, tls=context, tls_hostname="nats.test", connect_timeout=60) as client,
    ):
        assert client.ask_when_there("listCubes") == OK | {"data": []}
        for refused in misnamed, unencrypted:
            assert refused.process.wait(PATIENCE) == 1
            assert "TLS with NATS failed" in refused.log
        until(lambda: "answering on olap.<command>" in (tmp_path / "olap.log").read_text())
        assert service.log == ""


@pytest.mark.parametrize("spoilt", ["ann:open@sesame@{}/", "ann:sesame@{}/?w=1&nonsense=1"])
def test_a_bad_db_url_is_refused_without_its_password(spoilt):
    with NatsServer() as server:
        url = "mongodb://" + spoilt.format(f"127.0.0.1:{server.port}")
        with Service(DB_URL=url, NATS_URL=server.url) as service:
            assert service.process.wait(PATIENCE) == 1
            assert "DB_URL is not a valid URI" in service.log
            assert "sesame" not in service.log
