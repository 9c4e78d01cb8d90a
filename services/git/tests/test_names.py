"""Ids, paths, refs and URLs, before they reach git or the disk."""

from pathlib import Path

import pytest

from crewline_git.providers.addresses import plain_url
from crewline_git.store.names import checked_ref, contained_path, repository_directory
from forges.team import refused


@pytest.mark.rule("RN-092")
@pytest.mark.parametrize("project_id", ["", "..", "../x", "a/b", "a.b", "a\n", "é", "a" * 65])
def test_an_id_that_is_not_one_plain_segment_builds_no_path(project_id):
    assert repository_directory(Path("/data"), "a" * 64).parent == Path("/data")
    with refused("INVALID_ARGUMENT"):
        repository_directory(Path("/data"), project_id)


@pytest.mark.rule("RN-095")
@pytest.mark.parametrize(
    ("path", "normal"), [("a/../b", "b"), ("./a//b/", "a/b"), (".", ""), ("a..b/...", "a..b/...")]
)
def test_a_path_is_used_in_its_normal_form(path, normal):
    assert contained_path(path) == normal


@pytest.mark.rule("RN-095")
@pytest.mark.parametrize("ref", ["a..b", "-x", "a b", "a:b", "a^", "@{1}", "a\nb", "", "a.lock"])
def test_a_ref_that_is_more_than_a_name_is_refused(ref):
    assert checked_ref("feature/été-1.2") == "feature/été-1.2"
    with refused("INVALID_ARGUMENT"):
        checked_ref(ref)


@pytest.mark.parametrize(
    "pasted",
    [
        "https://git.example/acme/app",
        " HTTPS://Git.Example:443/acme/app.git/ \n",
        "git.example/acme/app",
        "https://git.example/acme/app?tab=readme#usage",
        "git@git.example:acme/app.git",
        "ssh://git@git.example:2222/acme/app.git",
    ],
)
def test_every_way_to_write_a_url_means_the_same_repository(pasted):
    assert plain_url(pasted) == "https://git.example/acme/app"
