"""A notice is stored in the transaction that puts its event on the timeline, and so just once."""

import sqlalchemy as sa

from crewline.common.v1.events_pb2 import Event
from crewline_common.database import Transaction, notify
from crewline_execution.notifications.tables import notices, targets
from crewline_execution.notifications.wording import notice_of

TOPIC = "notices"


async def queue_notice(tx: Transaction, event: Event, number: int) -> None:
    """For every target. Whether its owner may hear it is gates' to say, when it is sent."""
    if not (notice := notice_of(event)):
        return
    # By its event's number on the timeline, a receiver can tell a repeat from a new notice.
    notice.about += f" · event {number}"
    rows = sa.select(
        targets.c.id, sa.literal(event.scope.project_id), sa.literal(notice.model_dump(), sa.JSON)
    )
    # The lock leaves out a target that is being removed, whose row would fail the transaction.
    rows = rows.with_for_update(read=True, key_share=True)
    if notice.user_id:
        rows = rows.where(targets.c.user_id == notice.user_id)
    queued = notices.insert().from_select(["target_id", "project_id", "notice"], rows)
    if await tx.scalar(queued.returning(notices.c.id)):
        await notify(tx, TOPIC)
