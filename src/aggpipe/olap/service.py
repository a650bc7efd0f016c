"""The NATS service."""

from __future__ import annotations

import asyncio
import signal
import ssl
import threading
import time
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from contextlib import suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Final, TypeVar
from weakref import WeakValueDictionary

from pymongo.database import Database
from pymongo.errors import PyMongoError

from aggpipe.errors import BAD_VALUE, AggregationError, import_extra
from aggpipe.olap.background import log
from aggpipe.olap.cubes import OLAP
from aggpipe.olap.environment import TRACE, Environment
from aggpipe.olap.protocol import (
    COMMANDS,
    UNREACHABLE,
    ServedOLAP,
    ServiceRequest,
    failure,
    refusal,
)
from aggpipe.sources.mongo.failures import will_pass

if TYPE_CHECKING:
    from nats.aio.client import Client
    from nats.aio.msg import Msg

T = TypeVar("T")

QUEUE_GROUP: Final = "aggpipe"
MAX_WAITING: Final = 1000  # requests for one cube; ten times as many in all
_MAX_THREADS: Final = 64
_GRACE_SECONDS: Final = 5
_RECONNECT_SECONDS: Final = 1
_UNAUTHORIZED, _AUTHENTICATION_FAILED = 13, 18
_SHUTTING_DOWN: Final = refusal("the service is shutting down")


async def _in_thread(work: Callable[[], T]) -> T:
    """Unlike asyncio's own threads, this one does not hold up an exit during a long build."""
    result: Future[T] = Future()

    def run() -> None:
        if result.set_running_or_notify_cancel():
            try:
                result.set_result(work())
            except Exception as error:
                result.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(result)


class _Queue:
    def __init__(self) -> None:
        self.turn, self.length = asyncio.Lock(), 0
        self.tried_in_vain = 0.0  # when the last request that could not reach MongoDB began


class Service:
    """Answers until it is sent SIGTERM or SIGINT."""

    def __init__(self, environment: Environment, database: Database[Any]) -> None:
        self._environment, self._database = environment, database
        self._nats = import_extra("nats", "nats", "the OLAP service")
        self._client: Client | None = None
        self._subscriptions: list[Any] = []
        self._olap: OLAP | None = None
        self._queues: WeakValueDictionary[Hashable, _Queue] = WeakValueDictionary()
        self._threads = asyncio.Semaphore(_MAX_THREADS)
        self._answering: set[asyncio.Task[None]] = set()
        self._is_stopping = self._was_connected = False

    async def run(self) -> None:
        loop = asyncio.get_running_loop()
        self._ended: asyncio.Future[None] = loop.create_future()
        for number in signal.SIGTERM, signal.SIGINT:
            signal.signal(number, lambda *_: loop.call_soon_threadsafe(self._end))
        serving = asyncio.create_task(self._serve())
        serving.add_done_callback(
            lambda task: self._end(None if task.cancelled() else task.exception())
        )
        try:
            await self._ended
        finally:
            serving.cancel()
            await self._shut_down()

    def _end(self, error: BaseException | None = None) -> None:
        if not self._ended.done():
            self._ended.set_exception(error) if error else self._ended.set_result(None)

    async def _serve(self) -> None:
        """The client reconnects and subscribes again by itself, unless the server closes it."""
        prefix = self._environment.prefix
        while True:
            closed = asyncio.Event()
            self._client = client = await self._connect(closed)
            self._olap = self._olap or await self._open_database()
            await self._subscribe(client)
            with suppress(self._nats.errors.Error):  # it is reconnecting
                await client.flush()
                await client.flush()  # the first ping may have overtaken the subscriptions
            if not self._ended.done():
                log.info("answering on %s.<command>", prefix)
            await closed.wait()
            log.warning("NATS closed the connection: %s", client.last_error)
            await asyncio.sleep(_RECONNECT_SECONDS)

    async def _subscribe(self, client: Client) -> None:
        """One instance answers each request, but all of them take up a change of settings."""
        prefix = self._environment.prefix
        settings = [name for name, command in COMMANDS.items() if command.is_setting]
        self._subscriptions = [
            await client.subscribe(subject, QUEUE_GROUP, self._receive)
            for subject in (f"{prefix}.*", *(f"{prefix}_main_{name}" for name in COMMANDS))
        ]
        for subject in (f"{prefix}{joint}{name}" for joint in (".", "_main_") for name in settings):
            await client.subscribe(subject, cb=partial(self._receive, replies=False))

    async def _connect(self, closed: asyncio.Event) -> Client:
        async def on_closed() -> None:
            closed.set()

        async def on_reconnected() -> None:
            log.info("reconnected to NATS")

        try:
            client: Client = await self._nats.connect(
                **self._environment.nats_options,
                name="aggpipe olap",
                max_reconnect_attempts=-1,
                reconnect_time_wait=_RECONNECT_SECONDS,
                error_cb=self._on_nats_error,
                closed_cb=on_closed,
                reconnected_cb=on_reconnected,
            )
        except (self._nats.errors.Error, ValueError):  # it retries all else
            raise AggregationError(BAD_VALUE, "NATS_URL is not a valid URL") from None
        self._was_connected = True
        return client

    async def _on_nats_error(self, error: Exception) -> None:
        """At the start, a refusal ends the service: waiting would not mend its settings."""
        text = str(error) or type(error).__name__
        is_tls = isinstance(error, ssl.SSLError) or "secure connection" in text.lower()
        if "permissions violation" in text.lower():
            self._on_refusal(text)
        elif self._client and self._client.is_connected:  # such as a slow consumer
            log.warning("%s", text)
        elif self._was_connected or not (is_tls or "authorization violation" in text.lower()):
            log.warning("no connection to NATS: %s", text)
        elif is_tls:
            reason = f"TLS with NATS failed ({text}); check the NATS_TLS_ variables"
            self._end(AggregationError(_AUTHENTICATION_FAILED, reason))
        else:
            reason = "NATS refused the credentials (authorization violation); check NATS_AUTH_*"
            self._end(AggregationError(_AUTHENTICATION_FAILED, reason))

    def _on_refusal(self, text: str) -> None:
        """Without its main subject the service is of no use. The others it can do without."""
        subject = f"{self._environment.prefix}.*"
        if f'subscription to "{subject}"'.lower() in text.lower():
            reason = f"NATS refused the subscription to {subject} in the queue group {QUEUE_GROUP}"
            self._end(AggregationError(_UNAUTHORIZED, f"{reason}; check the user's permissions"))
        else:
            log.warning("NATS refused a subject: %s", text.removeprefix("nats: "))

    async def _open_database(self) -> OLAP:
        while True:
            try:
                return await _in_thread(lambda: ServedOLAP(self._database, background=True))
            except PyMongoError as error:
                if not will_pass(error):
                    raise
                log.warning("waiting for MongoDB: %s", error)
            await asyncio.sleep(self._environment.db_retry_interval)

    async def _receive(self, message: Msg, replies: bool = True) -> None:
        task = asyncio.create_task(self._answer(message, replies))
        self._answering.add(task)
        task.add_done_callback(self._answering.discard)

    async def _answer(self, message: Msg, replies: bool) -> None:
        rest = message.subject.removeprefix(self._environment.prefix)
        name = rest[1:] if rest[0] == "." else rest.removeprefix("_main_")
        log.debug("request %r", name)
        try:
            reply = await self._in_turn(ServiceRequest(name, message.data))
        except asyncio.CancelledError:
            reply = _SHUTTING_DOWN
        except Exception as error:
            reply = failure(error)
        log.log(TRACE, "request %r: %r gets %r", name, message.data[:1000], reply[:1000])
        if message.reply and replies:
            await self._send(message.reply, reply)

    async def _in_turn(self, request: ServiceRequest) -> bytes:
        olap, queue = self._olap, self._queues.setdefault(request.queue, _Queue())
        if self._is_stopping or olap is None:
            return _SHUTTING_DOWN
        if queue.length >= MAX_WAITING or len(self._answering) > 10 * MAX_WAITING:
            return refusal("too many requests are waiting; try again later")
        queue.length += 1
        try:
            async with queue.turn, self._threads:
                if request.arrived < queue.tried_in_vain:  # or each would wait out its own timeout
                    return UNREACHABLE
                began, reply = time.monotonic(), await _in_thread(lambda: request.answer(olap))
                if reply == UNREACHABLE:
                    queue.tried_in_vain = began
                return reply
        finally:
            queue.length -= 1

    async def _send(self, subject: str, reply: bytes) -> None:
        """Not by `Msg.respond`, which adds the request's headers and may so pass the size limit."""
        assert self._client is not None
        if len(reply) > (most := self._client.max_payload):
            reason = f"the result takes {len(reply)} bytes, but NATS allows {most}"
            reply = refusal(f"{reason}; ask for fewer dimensions, or filter")
        try:
            await self._client.publish(subject, reply)
        except self._nats.errors.Error as error:
            log.warning("cannot reply: %s", error)

    async def _shut_down(self) -> None:
        """Requests that are under way get a little time, and then a refusal."""
        with suppress(self._nats.errors.Error, OSError, TimeoutError):
            if self._client and self._client.is_connected:  # new requests go to other instances
                draining = (subscription.drain() for subscription in self._subscriptions)
                await asyncio.wait_for(asyncio.gather(*draining), _GRACE_SECONDS)
        self._is_stopping = True
        if self._answering:
            _, late = await asyncio.wait(self._answering, timeout=_GRACE_SECONDS)
            for task in late:
                task.cancel()
            await asyncio.gather(*self._answering, return_exceptions=True)
        with suppress(self._nats.errors.Error, OSError):
            if self._client and self._client.is_connected:
                await asyncio.wait_for(self._client.drain(), _GRACE_SECONDS)
        with suppress(TimeoutError):
            if self._olap:
                await asyncio.wait_for(_in_thread(self._olap.close), _GRACE_SECONDS)
                log.info("stopped")
