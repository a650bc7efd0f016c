"""The server's side of SCRAM log-ins (RFC 5802), with MongoDB's form of credentials."""

from __future__ import annotations

import hashlib
import hmac
import re
import secrets
from base64 import b64decode, b64encode
from collections.abc import Generator
from typing import Final

from pymongo.saslprep import saslprep

from aggpipe.errors import AggregationError
from aggpipe.values.types import Document

SHA_1, SHA_256 = "SCRAM-SHA-1", "SCRAM-SHA-256"
MECHANISMS: Final = {SHA_1: ("sha1", 10_000), SHA_256: ("sha256", 15_000)}  # digest, iterations
_FIRST: Final = re.compile(rb"[ny],[^,]*,(n=([^,]+),r=([^,]+).*)")
_FINAL: Final = re.compile(rb"(c=[^,]+,r=([^,]+)),p=((?:[A-Za-z0-9+/]{4})*[A-Za-z0-9+/]{3}=)")


def refusal() -> AggregationError:
    """Like the server's, it does not say whether the user exists."""
    return AggregationError(18, "Authentication failed.")


def credentials(mechanism: str, user: str, password: str, is_digested: bool) -> Document:
    """What is stored in the place of a password."""
    digest, iterations = MECHANISMS[mechanism]
    if mechanism == SHA_256:
        try:
            password = saslprep(password)
        except ValueError:
            raise AggregationError(50692, "the password has a prohibited character") from None
    elif not is_digested:
        password = hashlib.md5(
            f"{user}:mongo:{password}".encode(), usedforsecurity=False
        ).hexdigest()
    salt = secrets.token_bytes(hashlib.new(digest).digest_size - 4)
    salted = hashlib.pbkdf2_hmac(digest, password.encode(), salt, iterations)
    keys = {
        "salt": salt,
        "storedKey": hashlib.new(digest, hmac.digest(salted, b"Client Key", digest)).digest(),
        "serverKey": hmac.digest(salted, b"Server Key", digest),
    }
    return {"iterationCount": iterations} | {k: b64encode(key).decode() for k, key in keys.items()}


def user_in(first: bytes) -> str:
    """The name in a client's first message."""
    if not (parts := _FIRST.fullmatch(first)):
        raise refusal()
    return parts[2].decode(errors="replace").replace("=2C", ",").replace("=3D", "=")


def conversation(mechanism: str, stored: Document, first: bytes) -> Generator[bytes, bytes, None]:
    """Gives the challenge, is sent the client's proof, and gives the server's own."""
    digest, parts = MECHANISMS[mechanism][0], _FIRST.fullmatch(first)
    assert parts
    nonce = parts[3] + b64encode(secrets.token_bytes(24))
    challenge = b"r=%b,s=%b,i=%d" % (nonce, stored["salt"].encode(), stored["iterationCount"])
    if not (final := _FINAL.fullmatch((yield challenge))) or final[2] != nonce:
        raise refusal()
    signed, stored_key = b",".join([parts[1], challenge, final[1]]), b64decode(stored["storedKey"])
    key = bytes(a ^ b for a, b in zip(b64decode(final[3]), hmac.digest(stored_key, signed, digest)))
    if not hmac.compare_digest(hashlib.new(digest, key).digest(), stored_key):
        raise refusal()
    yield b"v=" + b64encode(hmac.digest(b64decode(stored["serverKey"]), signed, digest))
