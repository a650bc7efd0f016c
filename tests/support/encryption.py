"""Clients that decrypt automatically. Explicit encryption needs no mongocryptd."""

import os
from contextlib import contextmanager

from bson import CodecOptions, UuidRepresentation
from pymongo import MongoClient
from pymongo.encryption import Algorithm, ClientEncryption
from pymongo.encryption_options import AutoEncryptionOpts

# With the second, the driver still passes each command through its encryption library.
BYPASSES = "bypass_auto_encryption", "bypass_query_analysis"


class Vault:
    """A key in a database of a plain client."""

    def __init__(self, uri, database):
        self._uri, self._database = uri, database
        self._keys = {"local": {"key": os.urandom(96)}}, f"{database.name}.keys"
        codec = CodecOptions(uuid_representation=UuidRepresentation.STANDARD)
        self._encryption = ClientEncryption(*self._keys, database.client, codec)
        self._key = self._encryption.create_data_key("local")

    def encrypt(self, value):
        is_scalar = isinstance(value, str | int)
        kind = "Deterministic" if is_scalar else "Random"
        return self._encryption.encrypt(
            value, Algorithm[f"AEAD_AES_256_CBC_HMAC_SHA_512_{kind}"], self._key
        )

    @contextmanager
    def decrypting(self, bypass=BYPASSES[0], listeners=(), **options):
        """The same database, through a client that decrypts."""
        settings = AutoEncryptionOpts(*self._keys, **{bypass: True}, **options)
        with MongoClient(
            self._uri, auto_encryption_opts=settings, event_listeners=listeners
        ) as client:
            yield client[self._database.name]

    def holds_in_the_clear(self, text):
        """Whether any collection of the database does."""
        names = self._database.list_collection_names()
        batches = (b for name in names for b in self._database[name].find_raw_batches())
        return any(text.encode() in batch for batch in batches)
