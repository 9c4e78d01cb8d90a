import pytest

from crewline_execution.sandbox.discovery import discover, wanted

pytestmark = pytest.mark.rule("CL-38")


def read(files):
    return discover(files, {path: files[path] for path in wanted(files)})


def test_each_folder_with_a_manifest_gets_its_own_suite():
    found = read({
        "backend/requirements.txt": "cowsay\n",
        "backend/test_a.py": "",
        "frontend/package.json": '{"scripts": {"test": "node --test"}}',
    })  # fmt: skip

    assert [(suite.folder, suite.command) for suite in found.candidates[0].suites] == [
        ("backend", "python -m pytest"),
        ("frontend", "npm test"),
    ]
