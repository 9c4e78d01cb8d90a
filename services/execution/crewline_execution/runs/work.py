"""A run in the hands of the one worker that holds its lease."""

import asyncio
import hashlib
import time
from collections.abc import AsyncIterator, Coroutine, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Any, TypeVar

import sqlalchemy as sa
from google.protobuf.field_mask_pb2 import FieldMask
from google.protobuf.message import Message

from crewline.common.v1.errors_pb2 import REASON_STALE_LEASE
from crewline.common.v1.identity_pb2 import ROLE_DEVELOPER, Actor, Scope
from crewline.execution.v1.deliveries_pb2 import Delivery
from crewline.execution.v1.inbox_pb2 import InboxItem
from crewline.execution.v1.runs_pb2 import Notice
from crewline.gates.v1 import actions_pb2 as actions
from crewline.gates.v1.environment_pb2 import ProjectEnvironment
from crewline.gates.v1.projects_pb2 import GetProjectRequest, ProjectSettings, UpdateSettingsRequest
from crewline_common.clients import acting_with
from crewline_common.database import Row, Transaction
from crewline_common.errors import CrewlineError
from crewline_common.ids import derived_id
from crewline_execution import roster
from crewline_execution.deliveries.tables import deliveries
from crewline_execution.platform import Platform
from crewline_execution.runs.environment import environment_of
from crewline_execution.runs.tables import mail, runs
from crewline_execution.runs.waits import Answer, Wait
from crewline_execution.sandbox import Environment
from crewline_execution.timeline.journal import Place, record

LEASE_END = sa.func.now() + sa.bindparam("lease", type_=sa.Interval)
ENVIRONMENT_KEPT_SECONDS = 10
CANCEL_TOPIC = "cancelling"
CANCEL_RECHECK_SECONDS = 2

T = TypeVar("T")

# A delivery that is paused or being cancelled holds its runs. Its own run does the cancelling.
HELD = sa.exists().where(
    deliveries.c.id == runs.c.delivery_id,
    (deliveries.c.phase == "paused")
    | ((deliveries.c.phase == "cancelling") & (runs.c.kind != "delivery")),
)
HAS_MAIL = sa.exists().where(mail.c.run_id == runs.c.id)

_SAVE = (
    runs.update()
    .where(runs.c.id == sa.bindparam("run"), runs.c.fence == sa.bindparam("held_fence"))
    .values(due=LEASE_END, busy_seconds=runs.c.busy_seconds + sa.bindparam("busy"))
    .returning(HELD.label("held"), HAS_MAIL.label("has_mail"))
)
_ALLOWED = (
    actions.ACTION_STATUS_APPROVED,
    actions.ACTION_STATUS_AUTO_APPROVED,
    actions.ACTION_STATUS_EXECUTED,
    actions.ACTION_STATUS_FAILED,
)


def allowed(action: actions.Action) -> bool:
    """A step that is repeated may find its action already carried out."""
    return action.status in _ALLOWED


class Work:
    def __init__(self, platform: Platform, run: Row, delivery: Delivery) -> None:
        self.platform = platform
        self.peers = platform.peers
        self.run = run
        """The row as it was claimed."""
        self.delivery = delivery
        self.id: str = run.id
        self.scope: Scope = run.scope
        self.project_id: str = run.project_id
        self.step: int = run.step
        self.held = False
        self.has_mail: bool = run.has_mail
        self.grant = ""
        self._trial: ProjectEnvironment | None = None
        self._saved_at = time.monotonic()
        self._environment: Environment | None = None
        self._environment_expires = 0.0

    @property
    def actor(self) -> Actor:
        agent = self.scope.agent
        return roster.agent_actor(agent) if agent else roster.system_actor(self.run.kind)

    async def renew_grant(self) -> None:
        self.grant = await self.platform.gates.grant(self.actor, self.scope, self.run.fence)

    @asynccontextmanager
    async def acting_as(self, actor: Actor, agent: str = "") -> AsyncIterator[None]:
        """Calls inside are attributed to someone else, within this run."""
        scope = roster.as_agent(self.scope, agent)
        with acting_with(await self.platform.gates.grant(actor, scope, self.run.fence)):
            yield

    @asynccontextmanager
    async def saving(self, *, ends_step: bool = True, **columns: Any) -> AsyncIterator[Transaction]:
        """Stores these columns with whatever the block writes, unless the lease has been lost."""
        now = time.monotonic()
        step = self.step + ends_step
        mine = {
            "run": self.id,
            "held_fence": self.run.fence,
            "busy": now - self._saved_at,
            "lease": self.platform.lease,
        }
        progress = {"step": step, "failures": 0, "rechecking": False} if ends_step else {}
        async with self.platform.changing(self.project_id) as tx:
            if not (saved := (await tx.execute(_SAVE, mine | progress | columns)).first()):
                raise CrewlineError(REASON_STALE_LEASE, "Another worker has taken over this run.")
            self.held, self.has_mail = saved
            yield tx
        self.step, self._saved_at = step, now

    async def unless_cancelled(self, call: Coroutine[Any, Any, T]) -> T:
        """For a call that costs money: cancelling the delivery ends it, and parks the run."""
        calling = asyncio.create_task(call)
        cancelling = sa.select(deliveries.c.id).filter_by(id=self.delivery.id, phase="cancelling")
        with self.platform.db.listen(CANCEL_TOPIC) as listener:
            calling.add_done_callback(lambda _: listener.set())
            try:
                while True:
                    await listener.notified(CANCEL_RECHECK_SECONDS)
                    if calling.done():
                        return calling.result()
                    if await self.platform.db.run(cancelling):
                        raise Wait("cancelled", recheck=0)
            finally:
                calling.cancel()
                await asyncio.gather(calling, return_exceptions=True)

    def request_id(self, purpose: str) -> str:
        """The same whenever this step is repeated, and at no other time."""
        return f"{self.id}/{self.step}/{purpose}"

    async def record(
        self, tx: Transaction, event_type: str, payload: Message, *, key: str | None = None
    ) -> Place | None:
        return await record(tx, event_type, payload, self.actor, self.scope, key=key)

    async def announce(self, event_type: str, text: str, *, activity: str | None = None) -> None:
        """Tells the timeline once, however often the step is repeated."""
        key = hashlib.sha256(self.request_id(text).encode()).hexdigest()
        shown = {"activity": activity} if activity else {}
        async with self.saving(ends_step=False, **shown) as tx:
            await self.record(tx, event_type, Notice(text=text), key=key)

    async def letters(self) -> Sequence[Row]:
        if not self.has_mail:
            return []
        mine = sa.select(mail).where(mail.c.run_id == self.id).order_by(mail.c.id)
        return await self.platform.db.run(mine)

    async def take(self, tx: Transaction, letters: Sequence[Row]) -> None:
        await tx.execute(mail.delete().where(mail.c.id.in_([letter.id for letter in letters])))

    async def settings(self) -> ProjectSettings:
        found = await self.peers.projects.GetProject(GetProjectRequest(project_id=self.project_id))
        if self._trial is not None:
            found.project.settings.environment.CopyFrom(self._trial)
        return found.project.settings

    async def change_settings(self, **settings: Any) -> None:
        """Stores what the user has agreed to, such as a `test_command`."""
        await self.peers.projects.UpdateSettings(self._update(settings, validate_only=False))
        self._environment = None

    async def check_settings(self, **settings: Any) -> None:
        """Raises what storing them would."""
        await self.peers.projects.UpdateSettings(self._update(settings, validate_only=True))

    def _update(self, settings: dict[str, Any], validate_only: bool) -> UpdateSettingsRequest:
        return UpdateSettingsRequest(
            project_id=self.project_id,
            settings=ProjectSettings(**settings),
            update_mask=FieldMask(paths=settings),
            validate_only=validate_only,
        )

    @contextmanager
    def trying(self, environment: ProjectEnvironment) -> Iterator[None]:
        """Inside, this stands in for the environment that the project has stored."""
        before = self._trial
        self.take_for_trial(environment)
        try:
            yield
        finally:
            self.take_for_trial(before)

    def take_for_trial(self, environment: ProjectEnvironment | None) -> None:
        self._trial, self._environment = environment, None

    async def environment(self, *, anew: bool = False) -> Environment:
        if anew or not self._environment or self._environment_expires < time.monotonic():
            settings = await self.settings()
            self._environment = await environment_of(self.peers, self.project_id, settings)
            self._environment_expires = time.monotonic() + ENVIRONMENT_KEPT_SECONDS
        return self._environment

    async def propose(self, proposal: actions.Proposal, purpose: str = "") -> actions.Action:
        """Proposes an action once per step and purpose, and gives it as it stands now."""
        request = actions.ProposeActionRequest(
            project_id=self.project_id,
            proposal=proposal,
            delegation=actions.Delegation(
                user_id=self.delivery.starter.id,
                # The user confirms what the setup agent finds, and not each step on its way.
                automatic=self.delivery.automatic or self.scope.agent == roster.SETUP,
                plans=self.delivery.delegated,
            ),
            request_id=self.request_id(f"{proposal.WhichOneof('type')}{purpose}"),
        )
        return (await self.peers.actions.ProposeAction(request)).action

    async def decided(self, proposal: actions.Proposal) -> actions.Action:
        """As `propose`, but waits while it is pending."""
        return once_decided(await self.propose(proposal))

    async def finish_action(self, action: actions.Action, error: str = "") -> None:
        request = actions.FinishActionRequest(
            project_id=self.project_id, action_id=action.id, error=error
        )
        await self.peers.actions.FinishAction(request)

    def ask(self, item: InboxItem, *, about: str = "", recheck: float | None = None) -> Answer:
        """Puts a question in the inbox and waits. Gives the answer when the step is repeated."""
        item.id = self.item_id(item.type + about)
        if answer := self.answer_to(item):
            return answer
        item.least_role = item.least_role or ROLE_DEVELOPER
        raise Wait("waiting for you", ask=item, recheck=recheck)

    def answer_to(self, item: InboxItem | None) -> Answer | None:
        if not (item and self.run.answer):
            return None
        last = Answer(**self.run.answer)
        return next((each for each in (last, *last.earlier) if each.item_id == item.id), None)

    def item_id(self, purpose: str, prefix: str = "ask") -> str:
        return derived_id(prefix, self.request_id(purpose))


def once_decided(action: actions.Action) -> actions.Action:
    if action.status == actions.ACTION_STATUS_PENDING:
        raise Wait(f"waiting for approval: {action.summary}", awaits=action.id)
    return action
