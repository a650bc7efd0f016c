"""The sockets and threads of the test server."""

from __future__ import annotations

import atexit
import logging
import os
import shutil
import socket
import tempfile
import threading
import time
from contextlib import suppress
from itertools import count
from typing import Final, Self
from urllib.parse import quote

from aggpipe.testing.dispatch import answer
from aggpipe.testing.protocol import MalformedError, messages
from aggpipe.testing.state import State

_LOG: Final = logging.getLogger("aggpipe.testing")
_MAX_SOCKET_PATH: Final = 100  # bytes; systems allow 104 or 108


def _socket_folder() -> str | None:
    """A new folder that only this user can enter, if a Unix socket can be made in it."""
    if not hasattr(socket, "AF_UNIX"):
        return None
    usual = tempfile.gettempdir()
    is_short = len(os.fsencode(usual)) + len("/aggpipe-12345678/db.sock") <= _MAX_SOCKET_PATH
    return tempfile.mkdtemp(prefix="aggpipe-", dir=usual if is_short else "/tmp")


class Server:
    """An empty MongoDB 8.0 for tests, in this process. It serves from creation until `close`.

    Drivers connect to `uri`: a private Unix socket, or a loopback port on a system without those.
    """

    def __init__(self) -> None:
        self._state, self._owner = State(), os.getpid()
        self._connections: set[socket.socket] = set()
        self._lock, self._closed = threading.Lock(), False
        self._folder = _socket_folder()
        self._listener = socket.socket(socket.AF_UNIX if self._folder else socket.AF_INET)
        self._listener.bind(f"{self._folder}/db.sock" if self._folder else ("127.0.0.1", 0))
        self._listener.listen(socket.SOMAXCONN)
        self.address: str | tuple[str, int] = self._listener.getsockname()
        """The socket's path, or its host and port."""
        at = self.address
        self.uri = "mongodb://" + (quote(at, "") if isinstance(at, str) else f"{at[0]}:{at[1]}")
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
        """Forgets every database, cursor and transaction. Clients stay connected."""
        old, self._state = self._state, State()
        old.sessions.end_all()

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
        try:
            connection.settimeout(None)  # whatever default the application has set
            with suppress(OSError), connection.makefile("rb") as stream:
                for message in messages(stream.read):
                    reply = answer(self._state, message, number)
                    if message.wants_reply:
                        connection.sendall(reply)
        except MalformedError as error:
            _LOG.warning("closed connection %d after a malformed message: %s", number, error)
        finally:
            with self._lock:
                self._connections.remove(connection)
                connection.close()
