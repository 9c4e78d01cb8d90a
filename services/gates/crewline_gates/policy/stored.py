"""A project's policy as it is stored, and all that a decision needs, read in one statement."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import sqlalchemy as sa

from crewline.common.v1.errors_pb2 import REASON_TOO_LARGE
from crewline.gates.v1.policy_pb2 import DECISION_UNSPECIFIED, Policy
from crewline_common.database import Row, Transaction
from crewline_common.environments import effective
from crewline_common.errors import CrewlineError
from crewline_gates.areas.tables import areas
from crewline_gates.policy.decision import Context
from crewline_gates.policy.permissions import MAX_ENTRIES, parse_entry
from crewline_gates.policy.tables import policies
from crewline_gates.projects.tables import projects
from crewline_gates.workspaces.roles import role_of

# Takes `project_id` and `user_id`.
FACTS = (
    sa.select(
        policies.c.policy,
        projects.c.settings,
        areas.c.members.label("dev_agents"),
        role_of(sa.bindparam("user_id"), projects.c.workspace_id, projects.c.id).label("role"),
    )
    .select_from(projects.join(policies).join(areas))
    .where(projects.c.id == sa.bindparam("project_id"), areas.c.name == "dev")
)


def context_of(facts: Row, agent: str, action_type: str) -> Context:
    policy: Policy = facts.policy
    autonomy = {(each.agent, each.action_type): each.decision for each in policy.autonomy}
    environment = effective(facts.settings)
    return Context(
        role=facts.role,
        autonomy=autonomy.get((agent, action_type), DECISION_UNSPECIFIED),
        allow=[parse_entry(entry) for entry in policy.permissions.allow],
        ask=[parse_entry(entry) for entry in policy.permissions.ask],
        deny=[parse_entry(entry) for entry in policy.permissions.deny],
        activated=policy.activated,
        dev_agent=agent in facts.dev_agents,
        test_command="\n".join(each.command for each in (*environment.suites, *environment.checks)),
    )


@asynccontextmanager
async def editing_policy(tx: Transaction, project_id: str) -> AsyncIterator[Policy]:
    """Locks the policy, and stores it as the block leaves it."""
    this = policies.c.project_id == project_id
    locked = await tx.execute(sa.select(policies.c.policy).where(this).with_for_update())
    policy: Policy = locked.scalar_one()
    yield policy
    lists = policy.permissions
    if sum(map(len, (lists.allow, lists.ask, lists.deny, policy.autonomy))) > MAX_ENTRIES:
        message = f"A project can't have more than {MAX_ENTRIES:,} permissions. Merge some."
        raise CrewlineError(REASON_TOO_LARGE, message)
    await tx.execute(policies.update().where(this).values(policy=policy))
