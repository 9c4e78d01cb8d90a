"""A user's effective role, as one SQL expression."""

import sqlalchemy as sa

from crewline_gates.identity.tables import users
from crewline_gates.workspaces.tables import members, project_roles

Id = sa.ColumnElement[str] | str


def role_of(user_id: Id, workspace_id: Id, project_id: Id) -> sa.ColumnElement[int]:
    """The project's role if there is one, or else the workspace's. Zero for neither."""
    holder = users.alias("holder")
    overrides = (project_roles.c.user_id == members.c.user_id) & (
        project_roles.c.project_id == project_id
    )
    role = (
        sa.select(sa.func.coalesce(project_roles.c.role, members.c.role))
        .select_from(members.join(holder).outerjoin(project_roles, overrides))
        .where(members.c.user_id == user_id, members.c.workspace_id == workspace_id)
        .where(~holder.c.disabled)
        .correlate_except(members, holder, project_roles)
    )
    return sa.func.coalesce(role.scalar_subquery(), 0)
