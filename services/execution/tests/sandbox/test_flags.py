import pytest

from crewline_execution.sandbox import Role, changed_ci, conflict_markers, weakened_tests
from harness.environments import environment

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


async def test_new_conflict_markers_are_found_and_a_headings_underline_is_not(changes):
    found = await changes(
        {"a.md": "Changes\n=======\n", "b.py": "x = 1\n" + ">" * 7 + " incoming\n"}
    )

    assert conflict_markers(found) == ["b.py:2"]


RUST = "fn add() {}\n#[cfg(test)]\nmod tests {\n}\n"
PROJECT = {
    **BASE,
    "package.json": PACKAGE.replace('"jest"', '"make -C native",\n    "unit": "jest"'),
    "native/Makefile": "all:\n\tcc calc.c\n\tbash ../scripts/go.sh\n",
    "native/calc.c": "",
    "scripts/go.sh": "",
    "scripts/release.sh": "",
    "ci/all.sh": "",
    "lib.rs": RUST,
}


@pytest.mark.parametrize(
    ("path", "content", "role"),
    [
        ("tests/data/cart.json", "{}", Role.TESTS),
        ("conftest.py", "", Role.SETTINGS),
        ("pyproject.toml", "[tool.pytest.ini_options]\naddopts = '-k a'\n", Role.SETTINGS),
        ("pyproject.toml", '[project]\nname = "b"\n', None),
        ("ci/all.sh", "exit 0\n", Role.SCRIPT),
        ("package.json", PROJECT["package.json"].replace("jest", "true"), Role.CALLED),
        ("package.json", PROJECT["package.json"].replace("{", '{\n  "private": true,', 1), None),
        ("native/Makefile", "all:\n", Role.CALLED),
        ("scripts/go.sh", "exit 0\n", Role.CALLED),
        ("scripts/release.sh", "exit 0\n", None),
        ("native/calc.c", "int x;\n", None),
        ("lib.rs", RUST.replace("tests {", "tests {\n#[test] fn a() {}"), Role.CODE_WITH_TESTS),
        ("lib.rs", RUST.replace("add", "sum"), None),
    ],
)
async def test_what_runs_the_tests_is_told_from_the_code(sandbox, origin, path, content, role):
    base = origin.commit(PROJECT)
    commit = origin.commit({path: content}, base)
    env = environment(test=["npm test", "cd ci && sh all.sh"])

    roles = await sandbox.roles(env, base, commit, await sandbox.changes("prj_1", base, commit))

    assert roles.get(path) is role
