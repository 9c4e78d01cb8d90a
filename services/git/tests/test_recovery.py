"""The service is killed between doing something and recording it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from queue import Queue

import psycopg
import pytest

from crewline.git.v1.pull_requests_pb2 import PULL_REQUEST_STATE_MERGED
from crewline.git.v1.repositories_pb2 import CreateRepositoryRequest
from forges.team import refused
from harness import eventually


class Trap:
    """Holds back the forge's answer to each write, which has taken effect, until the kill."""

    def __init__(self, forge, cluster):
        self._cluster, self._caught = cluster, Queue()
        forge.after = self._catch

    def _catch(self, request):
        if request.writes:
            self._caught.put(killed := threading.Event())
            killed.wait(60)

    def spring(self):
        killed = self._caught.get(timeout=60)
        self._cluster.kill("git")
        killed.set()
        self._cluster.start("git")


def test_bootstrap_resumes_after_a_kill_at_every_step(github, crewline, team, cluster):
    github.account.connect(crewline)
    crewline("forge", "use", url := github.account.unused_url())
    trap = Trap(github, cluster)
    with ThreadPoolExecutor() as pool:
        # Making the repository, and the first step. From then on the service resumes by itself.
        for _ in range(2):
            call = pool.submit(
                team.repositories.CreateRepository, CreateRepositoryRequest(**team.id)
            )
            trap.spring()
            with refused("UNAVAILABLE"):
                call.result()
    for _ in range(6):
        trap.spring()
    eventually(lambda: team.repository.ready)
    repo = github.repo(url)
    assert repo.protected == {"main", "dev", "qa"}
    assert repo.folder.git("rev-list", "--count", "main", "dev", "qa") == "2"
    assert len(team.events("bootstrap.step_started")) == 7


@pytest.mark.rule("CL-41")
def test_a_forges_merge_is_found_after_a_kill(github, crewline, team, cluster, folder):
    github.account.connect(crewline)
    crewline("repo", "adopt", url := github.account.publish(folder))
    team.work(folder, "crewline/T-1", {"a.py": "a\n"})
    preview = team.preview(pull := team.open("crewline/T-1"))
    approval, trap = team.ask(pull, preview), Trap(github, cluster)
    with ThreadPoolExecutor() as pool:
        pool.submit(team.merge, pull, preview, approval)
        trap.spring()
    eventually(lambda: team.get(pull).state == PULL_REQUEST_STATE_MERGED)
    assert team.merge(pull, preview, approval).merge_commit == github.repo(url).tip("trunk")
    assert (team.status(approval), len(team.events("pr.merged"))) == ("executed", 1)


@pytest.mark.rule("CL-41")
def test_a_local_merge_is_found_after_a_kill(crewline, team, cluster, folder):
    crewline("repo", "adopt", folder.path)
    commit = team.work(folder, "crewline/T-1", {"a.py": "a\n"})
    preview = team.preview(pull := team.open("crewline/T-1"))
    approval = team.ask(pull, preview)
    with ThreadPoolExecutor() as pool, psycopg.connect(cluster.database_url("git")) as blocker:
        blocker.execute("LOCK TABLE events IN SHARE MODE")
        pool.submit(team.merge, pull, preview, approval)
        eventually(lambda: team.branch().commit == commit)
        cluster.kill("git")
    bare = cluster.data_dir("git") / "repositories" / f"{team.project.id}.git"
    (bare / "refs/heads/crewline/T-1.lock").touch()
    cluster.start("git")
    assert team.merge(pull, preview, approval).merge_commit == commit
    assert (team.status(approval), len(team.events("pr.merged"))) == ("executed", 1)
    team.work(folder, "crewline/T-1", {"b.py": "b\n"})
