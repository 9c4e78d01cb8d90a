"""The part of GitHub's API that Gitea's follows."""

from abc import ABC
from typing import Any
from urllib.parse import quote

from crewline.git.v1.pull_requests_pb2 import PullRequest, PullRequestState
from crewline_common.errors import invalid
from crewline_git.providers.contract import Landing, Opened, Outcome
from crewline_git.providers.forge import Details, Forge


class GitHubLike(Forge, ABC):
    @property
    def repo(self) -> str:
        if "/" in self.address.owner:
            raise invalid(
                f"{self.address.url} is a page inside a repository. Give the URL up to its name."
            )
        return f"/repos/{self.address.path}"

    async def details(self) -> Details | None:
        if found := await self.api.find(self.repo):
            writable = found["permissions"]["push"] and not found["archived"]
            return Details(found["default_branch"], writable)
        return None

    async def create(self) -> None:
        personal = self.address.owner.lower() == (await self.account(self.api)).lower()
        path = "/user/repos" if personal else f"/orgs/{self.address.owner}/repos"
        await self.api.call("POST", path, {"name": self.address.name, "private": True})

    async def protects(self, branch: str) -> bool:
        found = await self.api.find(f"{self.repo}/branches/{quote(branch)}")
        return bool(found and found["protected"])

    async def open(self, pull: PullRequest) -> Opened:
        wanted = {"head": pull.source_branch, "base": pull.target_branch}
        reply = await self.api.call(
            "POST",
            f"{self.repo}/pulls",
            {**wanted, "title": pull.title, "body": pull.body},
            expect=[409, 422],
        )
        if reply.status < 300:
            return Opened(reply.json["number"], reply.json["html_url"])
        async for other in self.api.pages(f"{self.repo}/pulls?state=open&{self.narrowing(pull)}"):
            forked = (other["head"]["repo"] or {}).get("id") != other["base"]["repo"]["id"]
            if not forked and all(other[end]["ref"] == branch for end, branch in wanted.items()):
                return Opened(other["number"], other["html_url"])
        raise self.api.failure(reply)

    def narrowing(self, pull: PullRequest) -> str:
        """The query that best finds this one among the open pull requests."""
        return "limit=50"

    async def describe(self, number: int, body: str) -> None:
        await self.api.call("PATCH", f"{self.repo}/pulls/{number}", {"body": body})

    async def close(self, number: int) -> None:
        await self.api.call("PATCH", f"{self.repo}/pulls/{number}", {"state": "closed"})

    async def outcome(self, pull: PullRequest, attempt: Landing | None) -> Outcome:
        found = await self.api.find(f"{self.repo}/pulls/{pull.number}")
        if found is None:
            # Deleted, unless it is the whole repository that is out of sight.
            await self.api.get(self.repo)
            return Outcome(PullRequestState.PULL_REQUEST_STATE_CLOSED)
        head = found["head"]["sha"]
        if found["merged"]:
            merged = PullRequestState.PULL_REQUEST_STATE_MERGED
            return Outcome(merged, head, found["merge_commit_sha"] or head)
        if found["state"] == "closed":
            return Outcome(PullRequestState.PULL_REQUEST_STATE_CLOSED, head)
        return Outcome(PullRequestState.PULL_REQUEST_STATE_OPEN, head)

    async def merge_method(self, methods: dict[str, str]) -> str:
        """The first of these that the repository allows. Each is keyed by its setting."""
        settings: dict[str, Any] = await self.api.get(self.repo)
        return next((method for key, method in methods.items() if settings.get(key)), "merge")
