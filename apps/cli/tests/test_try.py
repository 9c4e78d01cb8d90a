"""`crewline try`, as a client of an install that is somewhere else."""

import json
import os
import re
import signal
import subprocess
from urllib.request import ProxyHandler, build_opener

import psutil
import pytest

from crewline_stack.services import address_variable
from harness import containers, eventually
from harness.containers import busybox, layer
from harness.people import set_role
from harness.previews import SETUP, START, await_a_merge
from harness.terminal import Terminal

fetch = build_opener(ProxyHandler({})).open


def serving(job, *arguments, **options):
    process = job.crewline.spawn("try", "-p", job.project.name, "--json", *arguments, **options)
    lines = [process.stdout.readline()]
    while lines[-1] not in ("}\n", ""):
        lines.append(process.stdout.readline())
    assert lines[0], process.stderr.read()
    return process, json.loads("".join(lines))


def running(word):
    return [
        each for each in psutil.process_iter(["cmdline"]) if word in (each.info["cmdline"] or ())
    ]


@pytest.mark.rule("CL-180", "CL-182", "CL-183")
def test_a_server_a_command_and_a_prompt(job, bound_model, crewline, user, owner, workspace):
    await_a_merge(job, bound_model, "--service", "cache:7000=python3 -S -m http.server 7000")
    assert "crewline try -p" in job.said
    calls, project = len(bound_model.requests), ("-p", job.project.name)

    server, told = serving(job, *START.split(), job.project.id)
    assert fetch(told["plain_url"]).read() == b"<h1>Pending. Built.\n</h1>"
    large = os.urandom(3_000_000)
    assert fetch(told["plain_url"], large).read() == large
    assert running(job.project.id)[1:]
    server.send_signal(signal.SIGINT)
    assert server.wait() == 0
    assert not re.search("7000|Warning", server.stderr.read())
    eventually(lambda: not running(job.project.id))

    script = r"cat greeting.txt -; : </dev/tcp/cache/7000 && printf '\033]0;x'; exit 7"
    command = crewline.spawn("try", *project, "--ref", "main", script, stdin=subprocess.PIPE)
    assert (command.communicate(" Typed.")[0], command.returncode) == (r"Merged. Typed.\x1b]0;x", 7)

    job("project", "set", "--start-command", "echo Usage; exit 2")
    terminal = Terminal(crewline, "try", *project)
    terminal.expect(r"│ Usage\n.*code 2")
    terminal.type("echo kept >note\ntr a-z A-Z <note\nexit\n")
    terminal.expect("KEPT")
    assert terminal.wait() == 0

    server, _ = serving(job, f"ONLY_HOST=localhost {START}", user=(developer := user("developer")))
    set_role(owner, workspace, developer, "viewer")
    assert server.wait() == 1
    assert re.search(r"Add `.localhost` to the hosts.*developer", server.stderr.read(), re.S)
    assert len(bound_model.requests) == calls

    closing = " ".join(job.approve("git_merge").out.split())
    assert f"Set it up {SETUP} Start it echo Usage" in closing


@pytest.mark.rule("CL-180", "CL-183")
def test_it_runs_in_the_projects_image_beside_its_database(job, cluster, tmp_path):
    job.folder.commit({"compose.yaml": "services: {cache: {image: redis}}"})
    job("repo", "adopt", job.folder.path)
    serve = r"""exec 3<>/dev/tcp/cache/6379; printf 'incr visits\r\n' >&3; read -r count <&3
        echo "$(cat /motto) ${count:1:1}" >index.html; httpd -f -p $PORT"""
    with containers.registry(tmp_path / "registry") as registry:
        registry.push("app:1", busybox(), layer({"motto": "From the image"}))
        job("project", "set", "--image", name := f"{registry.address}/app:1")
        assert f"It doesn't run in {name} until `crewline prepare`" in job("try", "true").err
        assert registry.pulls() == []
        job("prepare", "--test-command", "cat /motto")

    server, told = serving(job, serve)

    assert fetch(told["plain_url"]).read() == b"From the image 1\n"
    server.send_signal(signal.SIGINT)
    assert (server.wait(), "Warning" in server.stderr.read()) == (0, False)


@pytest.mark.rule("CL-182", "CL-183")
def test_it_says_why_it_cannot_start_and_ends_by_itself(job, cluster):
    job("repo", "adopt", job.folder.path)
    assert "no start command" in job("try", code=1).err
    assert "`crewline prepare`" in job("try", "true").err
    assert "nowhere" in job("try", "--ref", "nowhere", code=1).err
    job("project", "set", "--setup-command", "echo No compiler; false", "--start-command", "true")
    assert "No compiler" in job("try", code=1).err
    job("project", "set", "--setup-command", "", "--start-command", "sleep 1000")
    replica = cluster.replica("execution", env={"CREWLINE_PREVIEW_SECONDS": "1"})
    ended = job("try", env={address_variable("execution"): cluster.address(replica)}, code=None)
    cluster.stop(replica)
    assert (ended.code, "Its time is up" in ended.err) == (1, True)
