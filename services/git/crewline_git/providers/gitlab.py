"""GitLab, whose pull requests are called merge requests."""

import re
from urllib.parse import quote, urlencode

from crewline.git.v1.pull_requests_pb2 import PullRequest, PullRequestState
from crewline_git.providers.api import refused
from crewline_git.providers.contract import Landing, Opened, Outcome
from crewline_git.providers.forge import Details, Forge, OAuthEndpoints

NOBODY, DEVELOPER, MAINTAINER = 0, 30, 40
_UNDECIDED = {"checking", "unchecked", "preparing", "approvals_syncing"}


class GitLab(Forge):
    oauth = OAuthEndpoints("/oauth/authorize", "/oauth/token", "api")
    git_username = "oauth2"
    account_field = "username"

    @staticmethod
    def api_root(forge_url: str) -> str:
        return f"{forge_url}/api/v4"

    @property
    def project(self) -> str:
        return f"/projects/{_segment(self.address.path)}"

    async def details(self) -> Details | None:
        if found := await self.api.find(self.project):
            # An administrator, or a member by way of a shared group, has no level listed.
            levels = [
                each["access_level"] for each in found.get("permissions", {}).values() if each
            ]
            writable = max(levels, default=DEVELOPER) >= DEVELOPER and not found.get("archived")
            return Details(found.get("default_branch") or "main", writable)
        return None

    async def create(self) -> None:
        namespace = await self.api.get(f"/namespaces/{_segment(self.address.owner)}")
        request = {"path": self.address.name, "namespace_id": namespace["id"]}
        await self.api.call("POST", "/projects", {**request, "visibility": "private"})

    async def protects(self, branch: str) -> bool:
        found = await self.api.find(f"{self.project}/repository/branches/{_segment(branch)}")
        return bool(found and found["protected"])

    async def protect(self, branch: str) -> None:
        rule = {"name": branch, "push_access_level": NOBODY, "merge_access_level": MAINTAINER}
        # GitLab protects a new default branch by itself, a moment after the first push.
        await self.api.call("POST", f"{self.project}/protected_branches", rule, expect=[409])

    async def open(self, pull: PullRequest) -> Opened:
        path = f"{self.project}/merge_requests"
        wanted = {"source_branch": pull.source_branch, "target_branch": pull.target_branch}
        request = {**wanted, "title": pull.title, "description": _inert(pull.body)}
        reply = await self.api.call("POST", path, request, expect=[409])
        if reply.status < 300:
            return Opened(reply.json["iid"], reply.json["web_url"])
        async for other in self.api.pages(f"{path}?state=opened&per_page=100&{urlencode(wanted)}"):
            if other["source_project_id"] == other["target_project_id"]:
                return Opened(other["iid"], other["web_url"])
        raise self.api.failure(reply)

    async def describe(self, number: int, body: str) -> None:
        await self.api.call("PUT", self._request(number), {"description": _inert(body)})

    async def close(self, number: int) -> None:
        await self.api.call("PUT", self._request(number), {"state_event": "close"})

    async def merge(self, pull: PullRequest, landing: Landing) -> bool:
        path = self._request(pull.number)
        found = await self.api.get(path)
        status = found["detailed_merge_status"]
        if status in _UNDECIDED or found["sha"] != landing.source:
            return False
        if status != "mergeable":
            raise refused(self.address.forge_url, f"!{pull.number} can't merge ({status})")
        if await self.target_moved(pull, landing):
            return False
        request = {"sha": landing.source}
        reply = await self.api.call("PUT", f"{path}/merge", request, expect=[401, 409])
        if reply.status == 401:
            raise refused(self.address.forge_url, "the connected account may not merge there")
        return reply.status == 200

    async def outcome(self, pull: PullRequest, attempt: Landing | None) -> Outcome:
        found = await self.api.find(self._request(pull.number))
        if found is None:
            # Deleted, unless it is the whole project that is out of sight.
            await self.api.get(self.project)
            return Outcome(PullRequestState.PULL_REQUEST_STATE_CLOSED)
        head = found["sha"] or ""
        if found["state"] == "merged":
            # A fast-forward has no commit of its own.
            commit = found["merge_commit_sha"] or found["squash_commit_sha"] or head
            return Outcome(PullRequestState.PULL_REQUEST_STATE_MERGED, head, commit)
        if found["state"] == "closed":
            return Outcome(PullRequestState.PULL_REQUEST_STATE_CLOSED, head)
        return Outcome(PullRequestState.PULL_REQUEST_STATE_OPEN, head)

    def _request(self, number: int) -> str:
        return f"{self.project}/merge_requests/{number}"


def _segment(text: str) -> str:
    return quote(text, safe="")


def _inert(description: str) -> str:
    """GitLab obeys a line such as `/merge` in a description, and a model wrote some of this one."""
    return re.sub(r"(?m)^( {0,3})/(?=\w)", r"\1\\/", description.replace("\r", ""))
