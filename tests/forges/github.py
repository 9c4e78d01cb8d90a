"""A stand-in for GitHub Enterprise's REST API, version 2022-11-28, as far as Crewline uses it."""

import time

from forges.account import Account
from forges.standin import HttpError, StandIn, route

REPO = r"/repos/([^/]+/[^/]+)"
PROTECTION_FIELDS = {
    "required_status_checks",
    "enforce_admins",
    "required_pull_request_reviews",
    "restrictions",
}


class GitHub(StandIn):
    api = "/api/v3"
    free_plan = False

    @property
    def account(self):
        return Account("github", self.url, self.api, self.name, self.token)

    @staticmethod
    def rate_limit(seconds):
        reset = int(time.time()) + seconds
        headers = {"x-ratelimit-remaining": "0", "x-ratelimit-reset": reset}
        return HttpError(403, "API rate limit exceeded for user ID 1.", headers)

    @route("GET", "/user")
    def get_user(self, request):
        return 200, {"login": self.name}

    @route("POST", "/user/repos")
    def create_for_user(self, request):
        return self.create_for_organization(request, self.name)

    @route("POST", "/orgs/([^/]+)/repos")
    def create_for_organization(self, request, owner):
        assert request.body["private"]
        path = f"{owner}/{request.body['name']}"
        self.create(path, request.body.get("default_branch", "main"))
        return 201, self.get_repository(request, path)[1]

    @route("GET", REPO)
    def get_repository(self, request, path):
        repo = self.repo(path)
        return 200, {
            "default_branch": repo.default_branch,
            "archived": False,
            "permissions": {"admin": repo.writable, "push": repo.writable, "pull": True},
            "allow_merge_commit": not repo.squash_only,
            "allow_squash_merge": True,
            "allow_rebase_merge": False,
        }

    @route("GET", REPO + "/branches/(.+)")
    def get_branch(self, request, path, branch):
        if not self.repo(path).tip(branch):
            raise HttpError(404, "Branch not found")
        return 200, {"name": branch, "protected": branch in self.repo(path).protected}

    @route("PUT", REPO + "/branches/(.+)/protection")
    def protect(self, request, path, branch):
        if self.free_plan:
            raise HttpError(
                403, "Upgrade to GitHub Pro or make this repository public to enable this feature."
            )
        if not request.body.keys() >= PROTECTION_FIELDS:
            raise HttpError(422, "Invalid request.")
        self.repo(path).protect(branch)
        return 200, {}

    @route("POST", REPO + "/pulls")
    def open_pull(self, request, path):
        body, repo = request.body, self.repo(path)
        if not (pull := repo.open(body["title"], body.get("body"), body["head"], body["base"])):
            errors = [{"message": f"A pull request already exists for {body['head']}."}]
            return 422, {"message": "Validation Failed", "errors": errors}
        return 201, self._shown(repo, pull)

    @route("GET", REPO + "/pulls")
    def list_pulls(self, request, path):
        repo, source = self.repo(path), request.query.get("head", "").partition(":")[2]
        return self.page(
            request, [self._shown(repo, each) for each in repo.open_pulls(source or None)]
        )

    @route("GET", REPO + r"/pulls/(\d+)")
    def get_pull(self, request, path, number):
        pull = (repo := self.repo(path)).pull(number)
        details = {"merged": pull.state == "merged", "mergeable": pull.checked or None}
        pull.checked = True
        return 200, self._shown(repo, pull) | details

    @route("PATCH", REPO + r"/pulls/(\d+)")
    def update_pull(self, request, path, number):
        pull = (repo := self.repo(path)).pull(number)
        pull.body = request.body.get("body", pull.body)
        if request.body.get("state") == "closed":
            repo.end(pull, "closed")
        return 200, self._shown(repo, pull)

    @route("PUT", REPO + r"/pulls/(\d+)/merge")
    def merge_pull(self, request, path, number):
        pull = (repo := self.repo(path)).pull(number)
        squash = request.body.get("merge_method") == "squash"
        if request.body.get("sha") not in (None, repo.head(pull)):
            raise HttpError(409, "Head branch was modified. Review and try the merge again.")
        if repo.squash_only and not squash:
            raise HttpError(405, "Merge commits are not allowed on this repository.")
        if repo.needs_review:
            raise HttpError(405, "At least 1 approving review is required.")
        if pull.state != "open":
            raise HttpError(405, "Pull Request is not mergeable")
        repo.merge(pull, squash)
        return 200, {"sha": pull.merge_commit, "merged": True, "message": "Merged"}

    def _shown(self, repo, pull):
        return {
            "number": pull.number,
            "html_url": f"{self.url}/{repo.path}/pull/{pull.number}",
            "title": pull.title,
            "body": pull.body,
            "state": "open" if pull.state == "open" else "closed",
            "head": {"ref": pull.source, "sha": repo.head(pull), "repo": {"id": 1 + pull.forked}},
            "base": {"ref": pull.target, "repo": {"id": 1}},
            # Until the merge, this is a trial merge's commit.
            "merge_commit_sha": pull.merge_commit or "f" * 40,
        }
