"""Who names a project's image, who agrees to it, and the work that is then done in it."""

import json

import pytest

from crewline_standin import call
from harness import containers
from harness.containers import busybox, layer
from harness.deliveries import APPROVE, DONE, terminal
from harness.planning import (
    hand_off,
    module_map,
    plan,
    rules,
    script_acceptance,
    stories,
    story,
)

pytestmark = [pytest.mark.rule("CL-230", "CL-231"), pytest.mark.usefixtures("bound_model")]


@pytest.fixture
def registry(real_programs, tmp_path):
    with containers.registry(tmp_path / "registry") as registry:
        yield registry


def devcontainer(image):
    return {".devcontainer/devcontainer.json": f"// Ours\n{json.dumps({'image': image})}"}


def test_a_devcontainers_image_waits_for_a_person_and_is_then_the_root(job, model, registry):
    digest = registry.push("dev:1", busybox(), layer({"motto": "From the image"}))
    name = f"{registry.address}/dev:1"
    job.folder.commit(devcontainer(name))
    model.script([terminal("cat /motto >motto.txt"), DONE], agent="dev-*")
    model.script(APPROVE, agent="qa-*")

    job.json("prepare", "--repo", job.folder.path, "--test-command", "sh test.sh", code=0)
    assert "Nobody has approved it, so commands run with no image" in job.said
    assert f"--image {name}" in job.said
    job.folder.commit({"checks/test_root": "test -s /motto\n"})
    assert job.task()["status"] == "awaiting_user"
    assert name in job.item("image")["summary"]
    assert registry.pulls() == []
    job.approve("image")
    job.approve("terminal")

    assert (job.merge().path / "motto.txt").read_text() == "From the image"
    assert f"{name}@{digest}" in model.seen(agent="dev-*")[0].text
    job("pull")
    job.folder.commit(devcontainer(f"{registry.address}/other:1"))
    assert job.json("prepare", code=0)["tests"]["failed"] == 0
    assert f"commands stay in {name}." in job.said
    assert registry.pulls("other") == []


def test_the_user_denies_an_image_names_one_mends_its_name_and_goes_without(job, registry):
    def prepare(code=0):
        return job.json("prepare", "--test-command", "cat /motto", code=code)

    def pinned():
        return job.json("project", "show")["settings"].get("pinned_image")

    job.folder.commit(devcontainer(f"{registry.address}/theirs:1"))
    job.task(test="cat /motto")
    job.deny("image")
    job.deny("baseline")
    assert "isn't an image's name" in job("project", "set", "--image", "a b", code=None).err

    job("project", "set", "--image", name := f"{registry.address}/mine:1")
    assert "manifest unknown" in prepare(code=1)["reason"]
    for motto in ("Old", "New"):
        digest = registry.push("mine:1", busybox(), layer({"motto": motto}))
        job("project", "set", "--image", name)
        prepare()
        assert pinned()["digest"] == digest

    job("project", "set", "--image", f"{name}-typo")
    blocked = job.task(test="cat /motto")
    assert (blocked["status"], blocked["origin"]) == ("blocked", "infra")
    assert pinned()["digest"] == digest
    job("project", "set", "--image", "")
    job.approve("failure")
    assert "/motto" in job.item("baseline")["detail"]
    assert not pinned()
    assert registry.pulls("mine")
    assert registry.pulls("theirs") == []


def test_infra_picks_among_the_architects_images_and_a_person_decides(job, model, registry):
    registry.push("core:1", busybox(), layer({"motto": "From the image"}))
    absent, core = (f"{registry.address}/{name}:1" for name in ("absent", "core"))
    images = call("choose_images", image=absent, routing=[{"module": "core", "image": core}])
    picks = [call("pick_image", image=each) for each in (f"{core}2", absent, core)]
    model.script(rules("It greets"), "A greeter.", agent="creative")
    model.script([stories(story("Greet", "R-1")), hand_off()], agent="po")
    model.script([module_map("core"), images, hand_off(to="infra")], agent="architect")
    model.script(picks, hand_off(setup_command="", test_command="sh test.sh"), agent="infra")
    model.script(plan(core=1), agent="dev-lead")
    model.script([terminal("cat /motto >motto.txt"), DONE], agent="dev-*")
    model.script(APPROVE, agent="qa-automation")
    script_acceptance(model)

    assert job.json("run", "Greet", "--repo", job.folder.path, "--yes")["status"] == "awaiting_user"
    assert registry.pulls() == []
    job.approve("image")
    assert core in job.item("image")["summary"]
    job.approve("image")

    assert (job.merge().path / "motto.txt").read_text() == "From the image"
    unnamed, missing, taken = model.seen(agent="infra")[1].results
    assert f"The architect's images are: {absent}, {core}." in unnamed
    assert "manifest unknown" in missing
    assert taken.endswith("It has: bash, git.")
    exported = job("export", "deployment").out
    assert absent in exported and f"Commands run in the image {core}@sha256:" in exported
    assert "a sandbox that has bash, git and no Docker" in model.seen(agent="dev-lead")[0].text
