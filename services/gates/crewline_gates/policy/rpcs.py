import asyncio
from dataclasses import dataclass, replace

import sqlalchemy as sa

from crewline.common.v1.errors_pb2 import REASON_ALREADY_EXISTS, REASON_CEILING
from crewline.common.v1.identity_pb2 import ROLE_DEVELOPER, Caller
from crewline.gates.v1 import policy_pb2 as pb
from crewline.gates.v1.actions_pb2 import Proposal, Terminal
from crewline_common.database import Database, Transaction
from crewline_common.errors import CrewlineError, invalid, not_found
from crewline_common.events import emit
from crewline_common.repeats import transactional
from crewline_gates.names import checked_name
from crewline_gates.policy.ceilings import ALWAYS_ASKED, ceiling_of_entry
from crewline_gates.policy.decision import ACTION_TYPES, Context, decide
from crewline_gates.policy.permissions import parse_entry
from crewline_gates.policy.stored import FACTS, context_of, editing_policy
from crewline_gates.policy.tables import policies
from crewline_gates.policy.usual import USUAL

_LISTS = {
    pb.DECISION_AUTO_APPROVE: "allow",
    pb.DECISION_REQUIRE_APPROVAL: "ask",
    pb.DECISION_DENY: "deny",
}


def _storable(text: str, list_name: str) -> str:
    """The entry in its one spelling."""
    entry = parse_entry(text)
    if list_name == "allow" and (reason := ceiling_of_entry(entry)):
        raise CrewlineError(REASON_CEILING, f"`{entry}` can't be allowed. {reason}")
    # Quoting may lengthen it, and what is stored must always parse.
    return str(parse_entry(str(entry)))


def _shown(policy: pb.Policy) -> pb.Policy:
    shown = pb.Policy(usual=map(str, USUAL))
    shown.MergeFrom(policy)
    return shown


def _check_decision(decision: pb.Decision.ValueType) -> None:
    if decision not in pb.Decision.values():
        raise invalid("A decision is auto_approve, require_approval or deny.")


@dataclass
class Policies:
    db: Database

    async def get_policy(self, _: pb.GetPolicyRequest, caller: Caller) -> pb.GetPolicyResponse:
        (row,) = await self.db.run(
            sa.select(policies).filter_by(project_id=caller.scope.project_id)
        )
        return pb.GetPolicyResponse(policy=_shown(row.policy))

    @transactional
    async def set_permission(
        self, request: pb.SetPermissionRequest, caller: Caller, tx: Transaction
    ) -> pb.SetPermissionResponse:
        _check_decision(request.decision)
        list_name = _LISTS.get(request.decision, "")
        entry = _storable(request.entry, list_name)
        async with editing_policy(tx, caller.scope.project_id) as policy:
            lists = {name: getattr(policy.permissions, name) for name in _LISTS.values()}
            holding = [name for name, entries in lists.items() if entry in entries]
            if not holding and not list_name:
                raise not_found(f"The project has no `{entry}`. To override a usual one, `ask` it.")
            for name in holding:
                if request.only_if_absent and name != list_name:
                    message = f"`{entry}` is set to {name} already, and stays so."
                    raise CrewlineError(REASON_ALREADY_EXISTS, message)
                lists[name].remove(entry)
            if list_name:
                lists[list_name].append(entry)
        await emit(tx, "permission.changed", policy.permissions, caller.actor, caller.scope)
        return pb.SetPermissionResponse(policy=_shown(policy))

    @transactional
    async def replace_permissions(
        self, request: pb.ReplacePermissionsRequest, caller: Caller, tx: Transaction
    ) -> pb.ReplacePermissionsResponse:
        async with editing_policy(tx, caller.scope.project_id) as policy:
            for name in _LISTS.values():
                entries = (_storable(text, name) for text in getattr(request.permissions, name))
                getattr(policy.permissions, name)[:] = dict.fromkeys(entries)
        await emit(tx, "permission.changed", policy.permissions, caller.actor, caller.scope)
        return pb.ReplacePermissionsResponse(policy=_shown(policy))

    @transactional
    async def set_autonomy(
        self, request: pb.SetAutonomyRequest, caller: Caller, tx: Transaction
    ) -> pb.SetAutonomyResponse:
        new = request.autonomy
        new.agent = checked_name(new.agent, "agent")
        _check_decision(new.decision)
        if new.action_type not in ACTION_TYPES:
            raise invalid(f"`{new.action_type}` isn't a type of action: {', '.join(ACTION_TYPES)}.")
        if new.decision == pb.DECISION_AUTO_APPROVE and new.action_type in ALWAYS_ASKED:
            raise CrewlineError(REASON_CEILING, ALWAYS_ASKED[new.action_type])
        async with editing_policy(tx, caller.scope.project_id) as policy:
            for old in list(policy.autonomy):
                if (old.agent, old.action_type) == (new.agent, new.action_type):
                    policy.autonomy.remove(old)
            if new.decision:
                policy.autonomy.append(new)
        await emit(tx, "autonomy.changed", new, caller.actor, caller.scope)
        return pb.SetAutonomyResponse(policy=_shown(policy))

    async def check_command(
        self, request: pb.CheckCommandRequest, caller: Caller
    ) -> pb.CheckCommandResponse:
        if not request.command.strip():
            raise invalid("Give a command to check.")
        context = Context(ROLE_DEVELOPER)
        if project_id := caller.scope.project_id:
            (facts,) = await self.db.run(FACTS, {"project_id": project_id, "user_id": ""})
            context = context_of(facts, request.agent, "terminal")
        # A dev agent exists only once execution is activated.
        context = replace(context, role=ROLE_DEVELOPER, activated=True, automatic=request.automatic)
        proposal = Proposal(terminal=Terminal(command=request.command, network=request.network))
        outcome = await asyncio.to_thread(decide, proposal, context)
        return pb.CheckCommandResponse(
            decision=outcome.decision, reason=outcome.reason, ceiling=outcome.ceiling
        )
