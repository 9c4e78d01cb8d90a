"""A stand-in for GitLab's REST API, version 4, as far as Crewline uses it."""

import re

from forges.account import GitLabAccount
from forges.standin import HttpError, StandIn, route

PROJECT = r"/projects/([^/]+)"
REQUEST = PROJECT + r"/merge_requests/(\d+)"


class GitLab(StandIn):
    api = "/api/v4"
    group = "acme/platform"

    @property
    def account(self):
        return GitLabAccount("gitlab", self.url, self.api, self.group, self.token)

    @staticmethod
    def rate_limit(seconds):
        return HttpError(429, "Retry later", {"Retry-After": seconds})

    @route("GET", "/user")
    def get_user(self, request):
        return 200, {"username": self.name}

    @route("GET", "/namespaces/([^/]+)")
    def get_namespace(self, request, path):
        if path != self.group:
            raise HttpError(404, "404 Namespace Not Found")
        return 200, {"id": 7, "full_path": path}

    @route("POST", "/projects")
    def create_project(self, request):
        assert request.body["namespace_id"] == 7
        path = f"{self.group}/{request.body['path']}"
        self.create(path, request.body.get("default_branch", "main"))
        return 201, self.get_project(request, path)[1]

    @route("GET", PROJECT)
    def get_project(self, request, path):
        repo = self.repo(path)
        access = {"access_level": 40 if repo.writable else 20}
        return 200, {
            "default_branch": repo.default_branch if repo.tip(repo.default_branch) else None,
            "archived": False,
            "permissions": {"project_access": None, "group_access": access},
        }

    @route("GET", PROJECT + "/repository/branches/([^/]+)")
    def get_branch(self, request, path, branch):
        if not self.repo(path).tip(branch):
            raise HttpError(404, "404 Branch Not Found")
        return 200, {"name": branch, "protected": branch in self.repo(path).protected}

    @route("POST", PROJECT + "/protected_branches")
    def protect(self, request, path):
        if (branch := request.body["name"]) in self.repo(path).protected:
            raise HttpError(409, f"Protected branch '{branch}' already exists")
        self.repo(path).protect(branch)
        return 201, {"name": branch}

    @route("POST", PROJECT + "/merge_requests")
    def open_request(self, request, path):
        body, repo = request.body, self.repo(path)
        branches = (body["source_branch"], body["target_branch"])
        if not (pull := repo.open(body["title"], body.get("description", ""), *branches)):
            raise HttpError(409, ["Another open merge request already exists"])
        self._obey_quick_actions(repo, pull)
        return 201, self._shown(repo, pull)

    @route("GET", PROJECT + "/merge_requests")
    def list_requests(self, request, path):
        pulls = (repo := self.repo(path)).open_pulls(request.query.get("source_branch"))
        wanted = [
            each for each in pulls if request.query.get("target_branch") in (None, each.target)
        ]
        return self.page(request, [self._shown(repo, each) for each in wanted])

    @route("GET", REQUEST)
    def get_request(self, request, path, number):
        pull = (repo := self.repo(path)).pull(number)
        shown, pull.checked = self._shown(repo, pull), True
        return 200, shown

    @route("PUT", REQUEST)
    def update_request(self, request, path, number):
        pull = (repo := self.repo(path)).pull(number)
        pull.body = request.body.get("description", pull.body)
        self._obey_quick_actions(repo, pull)
        if request.body.get("state_event") == "close":
            repo.end(pull, "closed")
        return 200, self._shown(repo, pull)

    @route("PUT", REQUEST + "/merge")
    def merge_request(self, request, path, number):
        pull = (repo := self.repo(path)).pull(number)
        if self._shown(repo, pull)["detailed_merge_status"] != "mergeable":
            raise HttpError(405, "405 Method Not Allowed")
        if request.body.get("sha") not in (None, repo.head(pull)):
            raise HttpError(409, "SHA does not match HEAD of source branch")
        repo.merge(pull, squash=repo.squash_only or request.body.get("squash"))
        return 200, self._shown(repo, pull)

    def _obey_quick_actions(self, repo, pull):
        if re.search(r"(?m)^/merge\s*$", pull.body):
            repo.merge(pull, squash=False)

    def _shown(self, repo, pull):
        status = "not_approved" if repo.needs_review else "mergeable"
        status = status if pull.checked else "checking"
        return {
            "iid": pull.number,
            "web_url": f"{self.url}/{repo.path}/-/merge_requests/{pull.number}",
            "title": pull.title,
            "description": pull.body,
            "state": "opened" if pull.state == "open" else pull.state,
            "source_project_id": 1 + pull.forked,
            "target_project_id": 1,
            "sha": repo.head(pull),
            "detailed_merge_status": status if pull.state == "open" else "not_open",
            "merge_commit_sha": pull.merge_commit,
            "squash_commit_sha": None,
        }
