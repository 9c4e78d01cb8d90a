import pytest

from crewline_execution.sandbox import changed_ci, weakened_tests

pytestmark = pytest.mark.rule("CL-25")

TESTS = "def test_a():\n    assert a()\n    assert b()\n\ndef test_b():\n    assert c()\n"
PACKAGE = '{\n  "scripts": {\n    "test": "jest"\n  }\n}\n'
BASE = {
    "tests/test_a.py": TESTS,
    "a.test.js": "it('adds', () => {})\n",
    "package.json": PACKAGE,
    "pyproject.toml": '[project]\nname = "a"\n',
    ".github/workflows/ci.yml": "on: push\n",
}


@pytest.fixture
def changes(sandbox, origin):
    base = origin.commit(BASE)
    return lambda files: sandbox.changes("prj_1", base, origin.commit(files, base))


@pytest.mark.parametrize(
    ("files", "told"),
    [
        ({"tests/test_a.py": None}, "tests/test_a.py deletes 2 tests (test_a, test_b)."),
        ({"tests/test_a.py": TESTS.replace("def test_b", "# def test_b")}, "deletes 1 test"),
        ({"tests/test_a.py": TESTS.replace("    assert b()\n", "")}, "removes assertions"),
        ({"tests/test_a.py": f"@pytest.mark.skip\n{TESTS}"}, "skips tests"),
        ({"tests/test_a.py": None, "tests/a.py": TESTS}, "may no longer run"),
        ({"a.test.js": "it.skip('adds', () => {})\n"}, "skips tests"),
        ({"conftest.py": "collect_ignore = ['tests']\n"}, "conftest.py changes how the tests run"),
        ({"pytest.py": ""}, "changes how"),
        ({"package.json": PACKAGE.replace("jest", "true")}, "changes how"),
        ({"pyproject.toml": "[tool.pytest.ini_options]\naddopts = '-k a'\n"}, "changes how"),
    ],
)
async def test_a_change_that_weakens_the_tests_is_pointed_out(changes, files, told):
    [sentence] = weakened_tests(await changes(files))

    assert told in sentence


async def test_adding_and_moving_tests_isnt(changes):
    first, second = TESTS.split("\n\n")
    found = await changes(
        {
            "tests/test_a.py": f"{first}\n",
            "tests/test_b.py": f"{second}\ndef test_c():\n    assert d()\n",
            "package.json": PACKAGE.replace('"jest"', '"jest",\n    "start": "node ."'),
            "pyproject.toml": '[project]\nname = "a"\ndependencies = ["pytest"]\n',
        }
    )

    assert (weakened_tests(found), changed_ci(found)) == ([], [])


async def test_ci_configuration_is_noticed_when_added_or_moved_away(changes):
    found = await changes({".github/workflows/ci.yml": None, "x": "on: push\n", "Jenkinsfile": ""})

    assert changed_ci(found) == [".github/workflows/ci.yml", "Jenkinsfile"]
