"""A service's connections to its schema, and the notifications that wake its replicas."""

import asyncio
import select
from collections import defaultdict
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, TypeAlias

import psycopg
import sqlalchemy as sa
from psycopg import sql
from sqlalchemy.ext.asyncio import AsyncConnection, create_async_engine

Transaction: TypeAlias = AsyncConnection
Row: TypeAlias = sa.Row[*tuple[Any, ...]]

_NOTIFY = sa.select(sa.func.pg_notify(sa.func.current_schema(), sa.bindparam("topic")))
# Advisory locks belong to the database, which the services share.
_LOCK = sa.text("SELECT pg_advisory_xact_lock(hashtextextended(current_schema() || :name, 0))")


async def notify(tx: Transaction, topic: str) -> None:
    """Wakes whoever listens for it, on any replica, once the transaction commits."""
    await tx.execute(_NOTIFY, {"topic": topic})


async def lock(tx: Transaction, name: str) -> None:
    """Waits for any other transaction of this service that has locked the name."""
    await tx.execute(_LOCK, {"name": name})


async def _readable(descriptor: int) -> None:
    loop, ready = asyncio.get_running_loop(), asyncio.Event()
    loop.add_reader(descriptor, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(descriptor)


def _refuse_closed(connection: Any, *_: object) -> None:
    """Has the pool replace a connection that the server closed while it lay idle.

    The goodbye is waiting on the socket, so this needs no round trip, as `pool_pre_ping` would.
    """
    idle = select.poll()
    idle.register(connection.driver_connection.fileno(), select.POLLIN)
    if idle.poll(0):
        raise sa.exc.DisconnectionError


class Listener(asyncio.Event):
    async def notified(self, within: float) -> bool:
        """Returns when it was notified since the last call, or after that many seconds."""
        with suppress(TimeoutError):
            async with asyncio.timeout(within):
                await self.wait()
        woken = self.is_set()
        self.clear()
        return woken


class Database:
    def __init__(self, url: str) -> None:
        self.url = url
        self.engine = create_async_engine(
            "postgresql+psycopg://",
            # libpq reads the URL, so that every form that it documents works.
            async_creator=lambda: psycopg.AsyncConnection.connect(url, connect_timeout=10),
            pool_size=10,
            max_overflow=5,
            pool_use_lifo=True,
            hide_parameters=True,
        )
        sa.event.listen(self.engine.sync_engine, "checkout", _refuse_closed)
        self._autocommit = self.engine.execution_options(isolation_level="AUTOCOMMIT")
        self._listeners: defaultdict[str, set[Listener]] = defaultdict(set)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Transaction]:
        """Commits at the end of the block. An exception rolls back."""
        async with self.engine.begin() as tx:
            yield tx

    async def run(
        self, statement: sa.Executable, parameters: Mapping[str, Any] | None = None
    ) -> Sequence[Row]:
        """One statement on its own, without the two round trips of a transaction."""
        async with self._autocommit.connect() as connection:
            result = await connection.execute(statement, parameters)
            return result.all() if result.returns_rows else []

    @contextmanager
    def listen(self, name: str) -> Iterator[Listener]:
        """A notice is only a hint: look at the tables after it, and now and then without it."""
        listener = Listener()
        self._listeners[name].add(listener)
        try:
            yield listener
        finally:
            self._listeners[name].remove(listener)
            if not self._listeners[name]:
                del self._listeners[name]

    async def relay_notifications(self) -> None:
        """Runs until its connection is lost."""
        async with await psycopg.AsyncConnection.connect(self.url, autocommit=True) as connection:
            async for (schema,) in await connection.execute("SELECT current_schema()"):
                await connection.execute(sql.SQL("LISTEN {}").format(sql.Identifier(schema)))
            self.wake(*self._listeners)
            # psycopg's own `notifies()` would wake an idle service ten times a second.
            while True:
                await _readable(connection.fileno())
                connection.pgconn.consume_input()
                while notice := connection.pgconn.notifies():
                    self.wake(notice.extra.decode())

    def wake(self, *names: str) -> None:
        """Notifies on this replica alone."""
        for name in names:
            for listener in self._listeners.get(name, ()):
                listener.set()
