"""Taking in the HEAD of a user's checkout, without losing work that they haven't pulled."""

from crewline.common.v1.errors_pb2 import Reason
from crewline.git.v1.repositories_pb2 import Checkout
from crewline_common.errors import CrewlineError
from crewline_git.repositories.registry import Repo
from crewline_git.store.names import checked_commit


async def take_in(repo: Repo, checkout: Checkout, pulled_commit: str = "") -> None:
    bare, branch = repo.bare, checkout.branch
    head = await bare.resolve(checked_commit(checkout.commit))
    commit, tip = head, await bare.tip(branch)
    if tip and tip != pulled_commit:
        related = await bare.merge_base(head, tip)
        merged = related and await bare.merge(head, tip, f"Merge Crewline's work into {branch}")
        if not (merged and merged.commit):
            raise CrewlineError(
                Reason.REASON_MERGE_CONFLICT,
                f"Your commits on {branch} conflict with merged work that you haven't pulled. "
                "Run `crewline pull` first.",
            )
        commit = merged.commit
    await repo.provider.move(branch, commit, tip)
    await repo.provider.protect(branch)
