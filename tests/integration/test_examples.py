"""The examples that another team starts from."""

import os
import subprocess
import sys

import pytest

from crewline_standin import Reply, Usage


@pytest.fixture
def example(cluster, crewline, project, bound_model, pytestconfig):
    bound_model.script(Reply("A list of what was spent.", usage=Usage(100, 10)))
    token = crewline("token", "create", "--json").json["token"]

    def run(*command):
        env = os.environ | {"GATEWAY": cluster.address("llm-gateway"), "TOKEN": token}
        folder = pytestconfig.rootpath / "examples"
        return subprocess.run(command, env=env, cwd=folder, capture_output=True, text=True)

    return run


def test_the_python_example_prints_the_reply_and_its_cost(example):
    ran = example(sys.executable, "chat.py", "What is a ledger?")
    assert ran.stdout == "A list of what was spent.\n450 micro-USD\n", ran.stderr


def test_the_python_example_names_the_reason_for_a_refusal(example, crewline):
    crewline("budget", "set", "0.000001")
    assert example(sys.executable, "chat.py", "Hello").stderr.startswith("BUDGET_EXHAUSTED: ")


def test_the_grpcurl_example_gets_the_same_reply(example):
    ran = example("sh", "chat.sh")
    assert '"content": "A list of what was spent."' in ran.stdout, ran.stderr
    assert '"cost_micros": "450"' in ran.stdout
