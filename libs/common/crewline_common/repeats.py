"""Makes calls safe to repeat: request ids, and fences against workers that lost their run."""

import functools
import hashlib
from collections.abc import Awaitable, Callable, Coroutine
from datetime import timedelta
from typing import Any, Protocol, TypeVar, cast

import sqlalchemy as sa
from google.protobuf import any_pb2
from google.protobuf.message import Message
from sqlalchemy.dialects.postgresql import insert

from crewline.common.v1.errors_pb2 import REASON_STALE_LEASE
from crewline.common.v1.identity_pb2 import Caller
from crewline_common.database import Database, Transaction, lock
from crewline_common.errors import CrewlineError
from crewline_common.payloads import unpack
from crewline_common.tables import fences, requests

KEPT_FOR = timedelta(days=30)


class Feature(Protocol):
    @property
    def db(self) -> Database: ...


FeatureT = TypeVar("FeatureT", bound=Feature)
Request = TypeVar("Request", bound=Message)
Response = TypeVar("Response", bound=Message)


def transactional(
    handle: Callable[[FeatureT, Request, Caller, Transaction], Awaitable[Response]],
) -> Callable[[FeatureT, Request, Caller], Coroutine[Any, Any, Response]]:
    """Runs a handler in one transaction. A repeated `request_id` gets the first response."""

    @functools.wraps(handle)
    async def handler(feature: FeatureT, request: Request, caller: Caller) -> Response:
        async with feature.db.transaction() as tx:
            if not (request_id := getattr(request, "request_id", "")):
                return await handle(feature, request, caller, tx)
            asker = (caller.scope.workspace_id, caller.scope.project_id, caller.actor.id)
            digest = hashlib.sha256(repr((request.DESCRIPTOR.name, asker, request_id)).encode())
            await lock(tx, digest.hexdigest())
            same = requests.c.digest == digest.digest()
            if first := await tx.scalar(sa.select(requests.c.response).where(same)):
                return cast(Response, unpack(first))
            response, packed = await handle(feature, request, caller, tx), any_pb2.Any()
            packed.Pack(response)
            await tx.execute(requests.insert(), {"digest": digest.digest(), "response": packed})
            return response

    return handler


async def is_first(db: Database, *key: str) -> bool:
    """True for one caller with this key, on all replicas together."""
    row = {"digest": hashlib.sha256(repr(key).encode()).digest(), "response": any_pb2.Any()}
    return bool(
        await db.run(insert(requests).on_conflict_do_nothing().returning(requests.c.digest), row)
    )


_HIGHEST = sa.select(fences.c.fence).where(fences.c.run_id == sa.bindparam("run_id"))
_new = insert(fences)
_RAISE = _new.on_conflict_do_update(
    index_elements=[fences.c.run_id],
    set_={"fence": sa.func.greatest(fences.c.fence, _new.excluded.fence)},
).returning(fences.c.fence)


async def check_fence(db: Database, caller: Caller) -> None:
    """Refuses a fencing number below the highest that this service has seen for the run."""
    run = {"run_id": caller.scope.run_id}
    seen = await db.run(_HIGHEST, run)
    if not seen or seen[0].fence < caller.fence:
        seen = await db.run(_RAISE, run | {"fence": caller.fence})
    if seen[0].fence > caller.fence:
        raise CrewlineError(REASON_STALE_LEASE, "Another worker has taken over this run.")


async def forget_old(db: Database) -> None:
    for table in (requests, fences):
        await db.run(table.delete().where(table.c.create_time < sa.func.now() - KEPT_FOR))
