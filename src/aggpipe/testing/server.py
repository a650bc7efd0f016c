"""The sockets and threads of the test server."""

from __future__ import annotations

import atexit
import logging
import os
import re
import shutil
import socket
import tempfile
import threading
import time
from contextlib import suppress
from itertools import count
from typing import Final, Self
from urllib.parse import quote

from aggpipe.errors import BAD_VALUE, ArgumentError
from aggpipe.store.storage import Instance
from aggpipe.testing.dispatch import answers
from aggpipe.testing.protocol import MalformedError, messages
from aggpipe.testing.state import Connection, State
from aggpipe.values.types import brief
from aggpipe.versions import parse_version

_LOG: Final = logging.getLogger("aggpipe.testing")
_MAX_SOCKET_PATH: Final = 100  # bytes; systems allow 104 or 108


def _socket_folder() -> str | None:
    """A new folder that only this user can enter, if a Unix socket can be made in it."""
    if not hasattr(socket, "AF_UNIX"):
        return None
    # Drivers lower-case the name of a replica set's member, and take a colon for a port.
    usual, room = tempfile.gettempdir(), _MAX_SOCKET_PATH - len("/aggpipe-12345678/db.sock")
    is_plain = re.fullmatch(f"[a-z0-9_./-]{{1,{room}}}", usual)
    return tempfile.mkdtemp(prefix="aggpipe-", dir=usual if is_plain else "/tmp")


class Server:
    """A MongoDB for tests, in this process. It serves from creation until `close`.

    It is the primary of a replica set with no other member. Drivers connect to `uri`.

    Args:
        port: A loopback TCP port, or 0 for any that is free. Every user of the machine can reach
            one. The default is a private Unix socket, on a system that has those.
        replica_set: The name of the set, which a URI may give as `replicaSet`.
        dump: A backup to copy every database from, as `aggpipe.open_dump` takes it. The backup is
            never changed. By default the server starts empty.
        mongodb_version: The version that it reports, and whose language it takes, up to "8.3".

    Raises:
        OSError: If the port is in use.
        AggregationError: If the dump is missing or damaged.

    >>> import pymongo
    >>> with Server(port=0) as server, pymongo.MongoClient(server.uri, replicaSet="rs0") as client:
    ...     client.shop.sales.insert_one({"_id": 1}).inserted_id
    1
    """

    def __init__(
        self,
        port: int | None = None,
        *,
        replica_set: str = "rs0",
        dump: str | os.PathLike[str] | None = None,
        mongodb_version: str = "8.0",
    ) -> None:
        if type(replica_set) is not str or not replica_set:
            raise ArgumentError(BAD_VALUE, f"replica_set must be a name, not {brief(replica_set)}")
        if port is not None and (type(port) is not int or not 0 <= port < 1 << 16):
            raise ArgumentError(BAD_VALUE, f"port must be from 0 to 65535, not {brief(port)}")
        instance = Instance(parse_version(mongodb_version))
        if dump is not None:
            from aggpipe.store.backups import load_all

            load_all(instance, dump)
        self._state, self._owner, self._replica_set = State(instance), os.getpid(), replica_set
        self._connections: set[socket.socket] = set()
        self._lock, self._closed = threading.Lock(), False
        self._folder = _socket_folder() if port is None else None
        place = f"{self._folder}/db.sock" if self._folder else ("127.0.0.1", port or 0)
        family = socket.AF_UNIX if self._folder else socket.AF_INET
        self._listener = socket.create_server(place, family=family, backlog=socket.SOMAXCONN)
        self.address: str | tuple[str, int] = self._listener.getsockname()
        """The socket's path, or its host and port."""
        at = self.address
        self._host = at if isinstance(at, str) else f"localhost:{at[1]}"
        self.uri = "mongodb://" + quote(self._host, ":")
        """The connection string. A database and options may be added, as in `uri + "/shop"`."""
        self._acceptor = threading.Thread(target=self._accept, name="aggpipe-server", daemon=True)
        self._acceptor.start()
        atexit.register(self.close)

    def __repr__(self) -> str:
        return f"<aggpipe.testing.Server {self.uri}>"

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def reset(self) -> None:
        """Forgets data, users, cursors, transactions and fail points. Clients stay connected."""
        old = self._state
        with old.instance.lock:
            self._state = State(Instance(old.instance.version), old.oplog.time)
        old.close()

    def close(self) -> None:
        """Disconnects all clients and frees the data. Closing again does nothing."""
        if os.getpid() != self._owner:  # a forked child shares the sockets
            return
        with self._lock:
            if self._closed:
                return
            self._closed = True
            for connection in self._connections:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
        # Only a connection wakes `accept` on every system.
        with suppress(OSError), socket.socket(self._listener.family) as knock:
            knock.connect(self.address)
            self._acceptor.join()
        self._listener.close()
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
        self.reset()
        atexit.unregister(self.close)

    def _accept(self) -> None:
        for number in count(1):
            try:
                connection, _ = self._listener.accept()
            except OSError:  # the client has left already, or this process has no descriptor
                if self._closed:
                    return
                time.sleep(0.01)
                continue
            with self._lock:
                if self._closed:
                    connection.close()
                    return
                self._connections.add(connection)
            name = f"aggpipe-connection-{number}"
            threading.Thread(None, self._serve, name, (connection, number), daemon=True).start()

    def _serve(self, connection: socket.socket, number: int) -> None:
        client = Connection(number, self._host, self._replica_set)
        try:
            with suppress(OSError), connection.makefile("rb") as stream:
                connection.settimeout(None)  # whatever default the application has set
                if not self._folder:
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                for message in messages(stream.read):
                    for reply in answers(self._state, message, client):
                        if message.wants_reply:
                            connection.sendall(reply)
        except MalformedError as error:
            _LOG.warning("closed connection %d after a malformed message: %s", number, error)
        finally:
            with self._lock:
                self._connections.remove(connection)
                connection.close()
