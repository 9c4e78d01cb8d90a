"""The smallest whole delivery, by commands alone, for tests of an install of their own."""

from forges.folders import Folder
from harness.deliveries import APPROVE, DONE, FILES, write

TEST_COMMAND = "sh test.sh"


def adopting(folder):
    """Makes a small repository, and gives the options with which a command adopts it."""
    return ["--repo", Folder.new(folder, FILES).path, "--test-command", TEST_COMMAND]


def use_standin(crewline, model):
    crewline("provider", "set", "openai-compatible", "--base-url", model.url)
    prices = ["--input-price", "3", "--output-price", "15", "--context", "200000", "--tools"]
    crewline("model", "add", "openai-compatible/standin", *prices)
    crewline("model", "use", "openai-compatible/standin")


def start_a_task(crewline, model, folder):
    """Runs until the merge awaits approval, in a project that is named after the folder."""
    model.script(write(), DONE, agent="dev-*")
    model.script(APPROVE, agent="qa-*")
    waiting = crewline("task", "Add a greeting", *adopting(folder), "--json", code=3)
    assert waiting.json["status"] == "awaiting_merge", waiting.err


def approve_the_merge(crewline, project):
    (merge,) = crewline("inbox", "-p", project, "--json").json
    crewline("approve", merge["id"], "-p", project)
    assert crewline("watch", "-p", project, "--json").json["status"] == "merged"
