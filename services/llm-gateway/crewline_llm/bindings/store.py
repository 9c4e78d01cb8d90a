"""Reads the bindings that a project sees: its own and its workspace's."""

import sqlalchemy as sa

from crewline.common.v1.identity_pb2 import Scope
from crewline_common.database import Transaction
from crewline_llm.bindings.cascade import Bound, Level, Slot
from crewline_llm.bindings.tables import bindings
from crewline_llm.catalog.tables import models

_other = models.alias()
_AVAILABLE = models.c.available | sa.exists().where(
    _other.c.workspace_id == bindings.c.workspace_id,
    _other.c.id == sa.any_(bindings.c.fallbacks),
    _other.c.available,
)


async def load(tx: Transaction, scope: Scope) -> dict[Slot, Bound]:
    rows = await tx.execute(
        sa.select(bindings, _AVAILABLE.label("available"), models.c.supports_tool_calling)
        .join(models)
        .where(bindings.c.workspace_id == scope.workspace_id)
        .where(bindings.c.project_id.in_(["", scope.project_id]))
    )
    found = (
        Bound(
            Slot(Level(row.level), row.subject),
            row.model_id,
            row.routing,
            row.available,
            row.supports_tool_calling,
            row.reasoning,
            tuple(row.fallbacks),
        )
        for row in rows
    )
    return {bound.slot: bound for bound in found}
