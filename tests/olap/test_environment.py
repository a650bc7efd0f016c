"""The service's settings, as they are parsed. Nothing here connects to anything."""

import logging

import pytest
from pymongo.errors import OperationFailure

from aggpipe.olap.environment import Environment


def test_defaults():
    assert vars(Environment({"NATS_AUTH_TOKEN": ""})) == {
        "db_url": "mongodb://localhost:27017/",
        "db_name": "db",
        "db_retry_interval": 1,
        "nats_options": {"servers": ["nats://localhost:4222/"], "ping_interval": 10},
        "prefix": "olap",
        "log_level": logging.INFO,
        "log_file": None,
    }
    assert Environment({"LOG_DEST": "file"}).log_file == "mongo-olap.log"


@pytest.mark.parametrize(
    "variables, reason",
    [
        (
            {"NATS_AUTH_TOKEN": "t", "NATS_AUTH_USER": "u", "NATS_AUTH_PASS": "p"},
            "cannot be set with",
        ),
        ({"NATS_AUTH_USER": "u"}, "must be set together"),
        ({"NATS_TLS_KEY": "key.pem"}, "must be set together"),
        ({"NATS_TLS_CA": "no-such-file.pem"}, "cannot read the PEM files of NATS_TLS_CA"),
        ({"DB_RETRY_INTERVAL": "1s"}, "DB_RETRY_INTERVAL is a positive number"),
        ({"LOG_LEVEL": "loud"}, "LOG_LEVEL is one of fatal"),
        ({"NATS_PREFIX": ">"}, "without wildcards"),
        ({"DB_NAME": "a.b"}, "cannot name a database"),
    ],
)
def test_mistakes_are_named(variables, reason):
    with pytest.raises(OperationFailure, match=reason):
        Environment(variables)
