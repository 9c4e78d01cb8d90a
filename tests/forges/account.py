"""What a person does on a forge, by its API and by git, without Crewline."""

import base64
import json
from urllib.parse import quote
from urllib.request import ProxyHandler, Request, build_opener

from forges.folders import Folder
from harness.people import unique


class Account:
    """For GitHub and Gitea."""

    def __init__(self, provider, url, api, name, token):
        self.provider, self.url, self.api, self.name, self.token = provider, url, api, name, token
        self.login = base64.b64encode(f"oauth2:{token}".encode()).decode()
        self.git_env = {
            "GIT_CONFIG_COUNT": "1",
            "GIT_CONFIG_KEY_0": "http.extraHeader",
            "GIT_CONFIG_VALUE_0": f"Authorization: Basic {self.login}",
        }

    def call(self, method, path, body=None):
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        data = None if body is None else json.dumps(body).encode()
        request = Request(self.url + self.api + path, data, headers, method=method)
        with build_opener(ProxyHandler({})).open(request) as reply:
            return json.loads(reply.read() or "null")

    def connect(self, crewline, **options):
        arguments = ("forge", "connect", self.url, "--provider", self.provider, "--token-stdin")
        return crewline(*arguments, input=f"{self.token}\n", **options)

    def unused_url(self):
        return f"{self.url}/{self.name}/{unique('app')}"

    def publish(self, folder):
        """Makes a repository with the folder's branch as its default, and returns its URL."""
        url, branch = self.unused_url(), folder.git("branch", "--show-current")
        self.create(url.rpartition("/")[2], branch)
        folder.env = self.git_env
        folder.git("remote", "add", "origin", f"{url}.git")
        folder.git("push", "--quiet", "origin", branch)
        return url

    def branches(self, url):
        listing = Folder("/", self.git_env).git("ls-remote", "--heads", f"{url}.git")
        pairs = (line.split("\trefs/heads/") for line in listing.splitlines())
        return {branch: commit for commit, branch in pairs}

    def create(self, name, branch):
        self.call("POST", "/user/repos", {"name": name, "private": True, "default_branch": branch})

    def path(self, url):
        return "/repos" + url.removeprefix(self.url)

    def protects(self, url, branch):
        return self.call("GET", f"{self.path(url)}/branches/{branch}")["protected"]

    def protect(self, url, branch):
        if self.provider == "gitea":
            return self.call("POST", f"{self.path(url)}/branch_protections", {"rule_name": branch})
        rules = ["required_status_checks", "enforce_admins", "required_pull_request_reviews"]
        body = dict.fromkeys([*rules, "restrictions"])
        return self.call("PUT", f"{self.path(url)}/branches/{branch}/protection", body)

    def pull(self, url, number):
        """Its title, its description, and `open`, `merged` or `closed`."""
        found = self.call("GET", f"{self.path(url)}/pulls/{number}")
        return found["title"], found["body"], "merged" if found["merged"] else found["state"]

    def open(self, url, source, target):
        body = {"head": source, "base": target, "title": source}
        return self.call("POST", f"{self.path(url)}/pulls", body)["number"]

    def merge(self, url, number):
        path = f"{self.path(url)}/pulls/{number}"
        assert self.call("GET", path)["mergeable"]
        if self.provider == "gitea":
            return self.call("POST", f"{path}/merge", {"Do": "squash"}) or True
        return self.call("PUT", f"{path}/merge", {"merge_method": "squash"})

    def close(self, url, number):
        self.call("PATCH", f"{self.path(url)}/pulls/{number}", {"state": "closed"})


class GitLabAccount(Account):
    def create(self, name, branch):
        self.call("POST", "/projects", {"path": name, "namespace_id": 7, "default_branch": branch})

    def path(self, url):
        return "/projects/" + quote(url.removeprefix(f"{self.url}/"), safe="")

    def protects(self, url, branch):
        return self.call("GET", f"{self.path(url)}/repository/branches/{branch}")["protected"]

    def protect(self, url, branch):
        self.call("POST", f"{self.path(url)}/protected_branches", {"name": branch})

    def pull(self, url, number):
        found = self.call("GET", f"{self.path(url)}/merge_requests/{number}")
        return found["title"], found["description"], found["state"].replace("opened", "open")

    def open(self, url, source, target):
        body = {"source_branch": source, "target_branch": target, "title": source}
        return self.call("POST", f"{self.path(url)}/merge_requests", body)["iid"]

    def merge(self, url, number):
        path = f"{self.path(url)}/merge_requests/{number}"
        assert self.call("GET", path)["detailed_merge_status"] == "mergeable"
        return self.call("PUT", f"{path}/merge", {"squash": True})

    def close(self, url, number):
        self.call("PUT", f"{self.path(url)}/merge_requests/{number}", {"state_event": "close"})
