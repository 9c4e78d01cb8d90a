"""GitHub, and GitHub Enterprise."""

from collections.abc import Mapping
from typing import ClassVar
from urllib.parse import quote, urlencode

from crewline.git.v1.pull_requests_pb2 import PullRequest
from crewline_git.providers.contract import Landing
from crewline_git.providers.forge import OAuthEndpoints
from crewline_git.providers.github_like import GitHubLike

_METHODS = {
    "allow_merge_commit": "merge",
    "allow_squash_merge": "squash",
    "allow_rebase_merge": "rebase",
}
# Changes come by pull request. No review is required, since the approval is given in Crewline.
_PROTECTION = {
    "required_pull_request_reviews": {"required_approving_review_count": 0},
    "required_status_checks": None,
    "enforce_admins": False,
    "restrictions": None,
}


class GitHub(GitHubLike):
    oauth = OAuthEndpoints("/login/oauth/authorize", "/login/oauth/access_token", "repo workflow")
    git_username = "x-access-token"
    headers: ClassVar[Mapping[str, str]] = {
        "Accept": "application/vnd.github+json",
        "X-GitHub-Api-Version": "2022-11-28",
    }

    @staticmethod
    def api_root(forge_url: str) -> str:
        if forge_url == "https://github.com" or forge_url.endswith(".ghe.com"):
            return forge_url.replace("://", "://api.")
        return f"{forge_url}/api/v3"

    async def protect(self, branch: str) -> None:
        await self.api.call("PUT", f"{self.repo}/branches/{quote(branch)}/protection", _PROTECTION)

    def narrowing(self, pull: PullRequest) -> str:
        return urlencode({"head": f"{self.address.owner}:{pull.source_branch}", "per_page": 100})

    async def merge(self, pull: PullRequest, landing: Landing) -> bool:
        path = f"{self.repo}/pulls/{pull.number}"
        found = await self.api.get(path)
        if found["mergeable"] is None or found["head"]["sha"] != landing.source:
            return False
        request = {"sha": landing.source, "merge_method": await self.merge_method(_METHODS)}
        if await self.target_moved(pull, landing):
            return False
        reply = await self.api.call("PUT", f"{path}/merge", request, expect=[405, 409])
        if reply.status == 405 and "branch was modified" not in reply.complaint:
            raise self.api.failure(reply)
        return reply.status == 200
