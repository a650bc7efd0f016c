"""The settings of the service, from its environment."""

from __future__ import annotations

import logging
import ssl
from collections.abc import Mapping
from typing import Any, Final

from aggpipe.olap.schema import chosen, invalid
from aggpipe.store.storage import check_database_name
from aggpipe.values.types import brief

TRACE: Final = 5

DEFAULTS: Final = {
    "DB_URL": "mongodb://localhost:27017/",
    "DB_NAME": "db",
    "DB_RETRY_INTERVAL": "1000",
    "NATS_URL": "nats://localhost:4222/",
    "NATS_PING_INTERVAL": "10000",
    "NATS_PREFIX": "olap",
    "LOG_LEVEL": "info",
    "LOG_DEST": "console",
    "LOG_FILEPATH": "mongo-olap.log",
}
_LEVELS: Final = {
    "fatal": logging.CRITICAL,
    "error": logging.ERROR,
    "warn": logging.WARNING,
    "info": logging.INFO,
    "debug": logging.DEBUG,
    "trace": TRACE,
}


def _seconds(given: Mapping[str, str], name: str) -> float:
    text = given[name]
    if not (text.isdecimal() and len(text) < 10 and int(text)):
        raise invalid(f"{name} is a positive number of milliseconds, not {brief(text)}")
    return int(text) / 1000


def _check_together(given: Mapping[str, str], *names: str) -> None:
    if len({name in given for name in names}) > 1:
        raise invalid(f"{' and '.join(names)} must be set together")


def _credentials(given: Mapping[str, str]) -> dict[str, Any]:
    names = {"user": "NATS_AUTH_USER", "password": "NATS_AUTH_PASS", "token": "NATS_AUTH_TOKEN"}
    found = {option: given[name] for option, name in names.items() if name in given}
    if "token" in found and len(found) > 1:
        raise invalid("NATS_AUTH_TOKEN cannot be set with NATS_AUTH_USER or NATS_AUTH_PASS")
    _check_together(given, "NATS_AUTH_USER", "NATS_AUTH_PASS")
    return found


def _tls(given: Mapping[str, str]) -> dict[str, Any]:
    """With any of these set, the connection is encrypted or not made."""
    if not given.keys() & {"NATS_TLS_CA", "NATS_TLS_KEY", "NATS_TLS_CERT", "NATS_TLS_SERVERNAME"}:
        return {}
    _check_together(given, "NATS_TLS_CERT", "NATS_TLS_KEY")
    reading = "NATS_TLS_CA"
    try:
        context = ssl.create_default_context(cafile=given.get("NATS_TLS_CA"))
        if "NATS_TLS_CERT" in given:
            reading = "NATS_TLS_CERT and NATS_TLS_KEY"
            context.load_cert_chain(given["NATS_TLS_CERT"], given["NATS_TLS_KEY"], password="")
    except OSError as error:
        raise invalid(f"cannot read the PEM files of {reading}: {error.strerror}") from None
    return {"tls": context, "tls_hostname": given.get("NATS_TLS_SERVERNAME")}


def _prefix(text: str) -> str:
    if not all(text.split(".")) or any(c in "*>" or c.isspace() for c in text):
        raise invalid(f"NATS_PREFIX must be a subject without wildcards, not {brief(text)}")
    return text


class Environment:
    """Times are in seconds. A variable that is empty counts as not set."""

    def __init__(self, variables: Mapping[str, str]) -> None:
        given = DEFAULTS | {name: value for name, value in variables.items() if value}
        self.db_url, self.db_name = given["DB_URL"], check_database_name(given["DB_NAME"])
        self.db_retry_interval = _seconds(given, "DB_RETRY_INTERVAL")
        nats = {
            "servers": [url.strip() for url in given["NATS_URL"].split(",")],
            "ping_interval": _seconds(given, "NATS_PING_INTERVAL"),
        }
        self.nats_options = nats | _credentials(given) | _tls(given)  # for `nats.connect`
        self.prefix = _prefix(given["NATS_PREFIX"])
        self.log_level = chosen(given["LOG_LEVEL"], _LEVELS, "LOG_LEVEL")
        log_files = {"console": None, "file": given["LOG_FILEPATH"]}
        self.log_file = chosen(given["LOG_DEST"], log_files, "LOG_DEST")
