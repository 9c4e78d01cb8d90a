"""Taking in the HEAD of a user's checkout, without losing work that they haven't pulled."""

from crewline.common.v1.errors_pb2 import Reason
from crewline.git.v1.repositories_pb2 import Checkout
from crewline_common.errors import CrewlineError, invalid
from crewline_git.providers.local import PROTECTED
from crewline_git.repositories.registry import Repo
from crewline_git.store.names import branch_ref, checked_commit, private_ref

OWN_BRANCHES = "crewline"
MAX_BRANCHES = 5000


async def take_in(repo: Repo, checkout: Checkout, pulled_commit: str = "") -> None:
    bare, branch = repo.bare, checkout.branch
    head = await bare.resolve(checked_commit(checkout.commit))
    if branch == OWN_BRANCHES:
        raise invalid(f"Crewline's own branches are under {branch}/. Work on another branch.")
    await _retire_clashing(repo, branch)
    commit, tip = head, await bare.tip(branch)
    if tip and tip != pulled_commit:
        related = await bare.merge_base(head, tip)
        merged = related and await bare.merge(head, tip, f"Merge Crewline's work into {branch}")
        if not (merged and merged.commit):
            raise CrewlineError(
                Reason.REASON_MERGE_CONFLICT,
                f"Your commits on {branch} conflict with merged work that you haven't pulled. "
                "Run `crewline pull`, and merge or delete the branch that it makes.",
            )
        commit = merged.commit
    await repo.provider.move(branch, commit, tip)
    await repo.provider.protect(branch)


async def _retire_clashing(repo: Repo, branch: str) -> None:
    """Git can't hold both `fix` and `fix/login`, so the checkout has deleted the other."""
    for name, commit in (await repo.bare.refs(PROTECTED, MAX_BRANCHES)).items():
        if name.startswith(f"{branch}/") or branch.startswith(f"{name}/"):
            commit = await repo.bare.tip(name) or commit
            await repo.bare.set_ref(private_ref(f"retired/{commit}"), commit)
            await repo.bare.delete_refs([branch_ref(name), PROTECTED + name])
