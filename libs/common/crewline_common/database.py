"""A service's connections to its schema, and the bells that wake its replicas."""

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

_RING = sa.select(sa.func.pg_notify(sa.func.current_schema(), sa.bindparam("bell")))
# Advisory locks belong to the database, which the services share.
_LOCK = sa.text("SELECT pg_advisory_xact_lock(hashtextextended(current_schema() || :name, 0))")


async def ring(tx: Transaction, bell: str) -> None:
    """Wakes whoever listens for it, on any replica, once the transaction commits."""
    await tx.execute(_RING, {"bell": bell})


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


class Bell(asyncio.Event):
    async def rung(self, within: float) -> bool:
        """Returns when it has rung since the last call, or else after that many seconds."""
        with suppress(TimeoutError):
            async with asyncio.timeout(within):
                await self.wait()
        rang = self.is_set()
        self.clear()
        return rang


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
        self._bells: defaultdict[str, set[Bell]] = defaultdict(set)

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
    def listen(self, name: str) -> Iterator[Bell]:
        """A bell is only a hint: look at the tables after it, and now and then without it."""
        bell = Bell()
        self._bells[name].add(bell)
        try:
            yield bell
        finally:
            self._bells[name].remove(bell)
            if not self._bells[name]:
                del self._bells[name]

    async def relay_bells(self) -> None:
        """Runs until its connection is lost."""
        async with await psycopg.AsyncConnection.connect(self.url, autocommit=True) as connection:
            async for (schema,) in await connection.execute("SELECT current_schema()"):
                await connection.execute(sql.SQL("LISTEN {}").format(sql.Identifier(schema)))
            self.wake(*self._bells)
            # psycopg's own `notifies()` would wake an idle service ten times a second.
            while True:
                await _readable(connection.fileno())
                connection.pgconn.consume_input()
                while notice := connection.pgconn.notifies():
                    self.wake(notice.extra.decode())

    def wake(self, *names: str) -> None:
        """Rings on this replica alone."""
        for name in names:
            for bell in self._bells.get(name, ()):
                bell.set()
