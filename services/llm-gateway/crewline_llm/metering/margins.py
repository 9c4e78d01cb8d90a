"""What each model has billed beyond what was expected of it, which its later holds cover."""

from datetime import timedelta
from typing import NamedTuple

import sqlalchemy as sa
from sqlalchemy.dialects.postgresql import insert

from crewline_common.database import Database, Transaction, lock, notify
from crewline_llm.metering.tables import margins

TOPIC = "margins"
KEPT_FOR = timedelta(days=30)

_RECENT = sa.select(margins).where(margins.c.update_time > sa.func.now() - KEPT_FOR)


class Margin(NamedTuple):
    hidden_tokens: int = 0
    """Input that the provider adds to every prompt."""
    tokens_per_kb: int = 0
    """Of text."""
    image_tokens: int = 0
    output_tokens: int = 0
    """Beyond the output limit."""
    fee_micros: int = 0
    price_percent: int = 100
    recount_percent: int = 102
    """Of what it last counted in the same messages. A hub's upstreams don't all count alike."""

    def including(self, other: "Margin") -> "Margin":
        return Margin(*map(max, self, other))


NO_MARGIN = Margin()


class Margins:
    """Every replica keeps them all, since few models have one."""

    def __init__(self, db: Database) -> None:
        self._db = db
        self._known: dict[tuple[str, str], Margin] = {}
        self._unsaved: list[tuple[tuple[str, str], Margin]] = []

    def of(self, workspace_id: str, model_id: str) -> Margin:
        return self._known.get((workspace_id, model_id), NO_MARGIN)

    async def load(self) -> None:
        unsaved = list(self._unsaved)
        rows = await self._db.run(_RECENT)
        self._known = {(row.workspace_id, row.model_id): Margin(**row.margin) for row in rows}
        for key, margin in unsaved + self._unsaved:
            self._known[key] = self.of(*key).including(margin)

    async def widen(self, workspace_id: str, model_id: str, margin: Margin) -> None:
        key, place = (workspace_id, model_id), {"workspace_id": workspace_id, "model_id": model_id}
        self._known[key] = margin = self.of(*key).including(margin)
        self._unsaved.append(entry := (key, margin))
        try:
            async with self._db.transaction() as tx:
                await lock(tx, f"margins {workspace_id}")
                for stored in await tx.execute(_RECENT.filter_by(**place)):
                    margin = margin.including(Margin(**stored.margin))
                values = {"margin": margin._asdict(), "update_time": sa.func.now()}
                upsert = insert(margins).values(place | values)
                await tx.execute(upsert.on_conflict_do_update(margins.primary_key, set_=values))
                await notify(tx, TOPIC)
        finally:
            self._unsaved.remove(entry)


async def forget(tx: Transaction, workspace_id: str, model_id: str) -> None:
    await tx.execute(margins.delete().filter_by(workspace_id=workspace_id, model_id=model_id))
    await notify(tx, TOPIC)
