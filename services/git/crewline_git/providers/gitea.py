"""Gitea."""

from crewline.git.v1.pull_requests_pb2 import PullRequest
from crewline_git.providers.contract import Landing
from crewline_git.providers.forge import OAuthEndpoints
from crewline_git.providers.github_like import GitHubLike

_METHODS = {
    "allow_merge_commits": "merge",
    "allow_squash_merge": "squash",
    "allow_rebase": "rebase",
    "allow_rebase_explicit": "rebase-merge",
    "allow_fast_forward_only_merge": "fast-forward-only",
}


class Gitea(GitHubLike):
    oauth = OAuthEndpoints(
        "/login/oauth/authorize",
        "/login/oauth/access_token",
        "write:repository write:user write:organization",
    )
    git_username = "oauth2"

    @staticmethod
    def api_root(forge_url: str) -> str:
        return f"{forge_url}/api/v1"

    async def protect(self, branch: str) -> None:
        await self.api.call("POST", f"{self.repo}/branch_protections", {"rule_name": branch})

    async def merge(self, pull: PullRequest, landing: Landing) -> bool:
        request = {"Do": await self.merge_method(_METHODS), "head_commit_id": landing.source}
        path = f"{self.repo}/pulls/{pull.number}/merge"
        if await self.target_moved(pull, landing):
            return False
        reply = await self.api.call("POST", path, request, expect=[405, 409])
        waiting = "try again later" in reply.complaint or "out of date" in reply.complaint
        if reply.status != 200 and not waiting:
            raise self.api.failure(reply)
        return reply.status == 200
