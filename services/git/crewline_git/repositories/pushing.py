"""Pushing a branch. Crewline may rewrite its own commits there, and nobody else's."""

from sqlalchemy.dialects.postgresql import insert

from crewline.common.v1.errors_pb2 import Reason
from crewline_common.database import Database
from crewline_common.errors import CrewlineError
from crewline_git.repositories.registry import Repo
from crewline_git.repositories.tables import pushes


async def push(db: Database, repo: Repo, branch: str, commit: str) -> None:
    if await repo.protects(branch):
        raise CrewlineError(
            Reason.REASON_BRANCH_PROTECTED,
            f"{branch} is protected: only a merge that a person approved can change it.",
        )
    await repo.bare.resolve(commit)
    if (tip := await repo.bare.tip(branch)) == commit:
        return
    key = {"project_id": repo.record.project_id, "branch": branch}
    known = await db.run(pushes.select().filter_by(**key))
    if known and tip in known[0].ours:
        ours, theirs = [tip, commit], known[0].theirs
    else:
        ours, theirs = [commit], tip
    if theirs and not await repo.bare.contains(commit, theirs):
        raise CrewlineError(
            Reason.REASON_BRANCH_MOVED,
            f"{branch} holds someone else's commit {theirs[:7]}, which this push would drop. "
            "Build on that branch, or use another.",
            branch=branch,
            commit=tip,
        )
    row = {"ours": ours, "theirs": theirs}
    new = insert(pushes).values(key | row)
    await db.run(new.on_conflict_do_update(constraint=pushes.primary_key, set_=row))
    await repo.provider.move(branch, commit, tip)
