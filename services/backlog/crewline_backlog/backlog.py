"""One project's backlog within a transaction, and the tables that hold its keyed items."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, Self, TypeVar

import sqlalchemy as sa
from google.protobuf.field_mask_pb2 import FieldMask
from google.protobuf.internal.containers import RepeatedCompositeFieldContainer
from google.protobuf.message import Message
from sqlalchemy.dialects.postgresql import insert

from crewline.backlog.v1.artifacts_pb2 import Outcome
from crewline.backlog.v1.stories_pb2 import Epic, Story
from crewline.backlog.v1.tasks_pb2 import Task
from crewline.common.v1.identity_pb2 import Actor, Caller, Scope
from crewline_backlog.keys import Series, number_of
from crewline_backlog.schema import metadata
from crewline_backlog.tables import counters
from crewline_common.database import Transaction, lock
from crewline_common.errors import CrewlineError, invalid
from crewline_common.events import emit
from crewline_common.tables import Proto

Item = TypeVar("Item", Epic, Story, Task)
T = TypeVar("T")


class Backlog:
    def __init__(self, tx: Transaction, caller: Caller) -> None:
        if not caller.scope.project_id:
            raise invalid("The request names no project.")
        self.tx = tx
        self.caller = caller
        self.project_id = caller.scope.project_id
        self._counts: dict[str, int] | None = None

    @classmethod
    async def locked(cls, tx: Transaction, caller: Caller) -> Self:
        """For changing it. A project's changes take turns, so no check races with a write."""
        await lock(tx, caller.scope.project_id)
        return cls(tx, caller)

    async def count(self, name: str) -> int:
        if self._counts is None:
            mine = counters.c.project_id == self.project_id
            rows = await self.tx.execute(sa.select(counters.c.name, counters.c.count).where(mine))
            self._counts = {name: count for name, count in rows}  # noqa: C416
        return self._counts.get(name, 0)

    async def next_number(self, name: str, how_many: int = 1) -> int:
        """Takes that many numbers, and returns the first."""
        first = await self.count(name) + 1
        last = {"count": first + how_many - 1}
        row = insert(counters).values(project_id=self.project_id, name=name, **last)
        await self.tx.execute(row.on_conflict_do_update(counters.primary_key, set_=last))
        self._counts = {**(self._counts or {}), name: last["count"]}
        return first

    async def resolve(self, series: Series, typed: Iterable[str]) -> list[str]:
        """Keys that exist, in their usual form and without repeats."""
        count = await self.count(series.letter)
        return list(dict.fromkeys(series.resolve(key, count) for key in typed))

    async def emit(
        self,
        event_type: str,
        payload: Message,
        *,
        actor: Actor | None = None,
        scope: Scope | None = None,
        key: str | None = None,
    ) -> bool:
        """In the caller's name and scope by default. False if `key` was used before."""
        actor, scope = actor or self.caller.actor, scope or self.caller.scope
        return await emit(self.tx, event_type, payload, actor, scope, key=key) is not None


@dataclass(frozen=True)
class ItemTable(Generic[Item]):
    """A table of messages, with copies of the fields that queries need beside each."""

    series: Series
    table: sa.Table
    columns: Callable[[Item], Mapping[str, Any]]

    async def find(
        self, backlog: Backlog, *conditions: sa.ColumnElement[bool], limit: int | None = None
    ) -> list[Item]:
        """Oldest first."""
        query = self._select(backlog, self.table.c.item).where(*conditions).limit(limit)
        return list((await backlog.tx.scalars(query)).all())

    async def list_into(
        self,
        field: RepeatedCompositeFieldContainer[Item],
        backlog: Backlog,
        *conditions: sa.ColumnElement[bool],
    ) -> None:
        """As `find`, but parsed straight into a response, which takes a quarter of the time."""
        query = self._select(backlog, sa.type_coerce(self.table.c.item, sa.LargeBinary))
        for stored in (await backlog.tx.scalars(query.where(*conditions))).all():
            field.add().MergeFromString(stored)

    def _select(self, backlog: Backlog, column: sa.ColumnElement[Any]) -> sa.Select[Any]:
        mine = self.table.c.project_id == backlog.project_id
        return sa.select(column).where(mine).order_by(self.table.c.number)

    async def get(self, backlog: Backlog, key: str) -> Item:
        (item,) = await self.get_all(backlog, [key])
        return item

    async def get_all(self, backlog: Backlog, keys: Iterable[str]) -> list[Item]:
        numbers = [number_of(key) for key in await backlog.resolve(self.series, keys)]
        return await self.find(backlog, self.table.c.number == sa.any_(sa.literal(numbers)))

    async def save(self, backlog: Backlog, item: Item) -> None:
        row = {"project_id": backlog.project_id, "number": number_of(item.key), "item": item}
        await backlog.tx.execute(self._upsert, {**row, **self.columns(item)})

    @cached_property
    def _upsert(self) -> sa.Insert:
        new = insert(self.table)
        return new.on_conflict_do_update(self.table.primary_key, set_=dict(new.excluded))


def item_table(name: str, kind: type[Message], *extras: sa.schema.SchemaItem) -> sa.Table:
    return sa.Table(
        name,
        metadata,
        sa.Column("project_id", sa.Text, primary_key=True),
        sa.Column("number", sa.Integer, primary_key=True),
        sa.Column("item", Proto(kind), nullable=False),
        *extras,
    )


async def write_each(
    items: Iterable[T], write: Callable[[T], Awaitable[Outcome]], *, skip_refused: bool
) -> list[Outcome]:
    """`write` makes all of its checks before its first change."""
    outcomes = []
    for item in items:
        try:
            outcomes.append(await write(item))
        except CrewlineError as refusal:
            if not skip_refused:
                raise
            outcomes.append(Outcome(refusal=refusal.message))
    return outcomes


def copy_fields(source: Item, target: Item, mask: FieldMask, editable: Iterable[str]) -> None:
    if not mask.paths or not set(mask.paths) <= set(editable):
        raise invalid(f"Name what to change in `update_mask`, from: {', '.join(editable)}.")
    mask.MergeMessage(source, target, replace_repeated_field=True)
