"""What a repository's CI, Compose files and pins say of its environment."""

import pytest

from harness.discovery import (
    COMPOSE,
    MYSQL,
    PACKAGE,
    POSTGRESQL,
    PYTEST,
    REDIS,
    best,
    lines,
    package,
    servers,
    versions,
    workflow,
)

pytestmark = pytest.mark.rule("CL-37", "CL-38")


@pytest.mark.parametrize(
    "recipe",
    [
        {
            "tox.ini": "[testenv]\ndeps =\n  freezegun\n  py27: mock\nsetenv = MODE = test\n"
            "commands = {envpython} -m pytest --cov shop -m 'not slow' {posargs:checks}"
        },
        {
            "tox.toml": '[env_run_base]\ndeps = ["freezegun"]\nset_env.MODE = "test"\n'
            'commands = [["pytest", "-m", "not slow", "checks", {replace = "posargs"}]]'
        },
        {
            "noxfile.py": "def tests(session):\n  session.install('freezegun')\n"
            "  session.run('env', 'MODE=test', 'pytest', '-m', 'not slow', 'checks', *more)"
        },
        {
            "Makefile": "RUN = python3 -m\ndeps:\n\tpip install freezegun\n"
            "test: deps\n\t@MODE=test $(RUN) pytest -x -m 'not slow' checks\n"
        },
        workflow("python -m pip install -U pip tox \\\n freezegun", "bash scripts/test.sh")
        | {"scripts/test.sh": 'export MODE=test\ncoverage run -m pytest -m "not slow" checks "$@"'},
        {
            ".gitlab-ci.yml": ".base: &base\n  before_script: [pip install freezegun]\n"
            ".mode:\n  variables: {MODE: test}\n"
            "unit:\n  <<: *base\n  extends: .mode\n  script:\n"
            "    - poetry run pytest -n auto -m 'not slow' checks 2>&1 | tee log"
        },
    ],
)
def test_the_repositorys_own_recipe_gives_packages_variables_and_the_choice_of_tests(recipe):
    found = best({"pyproject.toml": PACKAGE, "checks/test_a.py": "", "shop/a.py": "", **recipe})

    assert lines(found.setup)[0] == "VENV && uv pip install -r pyproject.toml freezegun pytest"
    assert lines(found.suites) == [f"{PYTEST} -m 'not slow' checks"]
    assert found.variables["MODE"] == "test"


@pytest.mark.parametrize(
    ("condition", "runs"),
    [
        ("endsWith(matrix.python, 't')", False),
        ("${{ !startsWith(matrix.python, '3.') }}", False),
        ("contains(matrix.python, 'dev') && matrix.python", False),
        ("startsWith(matrix.python, '3.')", True),
        ("contains(github.ref, 'main')", True),
    ],
)
def test_a_step_for_another_entry_of_the_matrix_sets_no_variable(condition, runs):
    text = f"""
    jobs:
      test:
        strategy: {{matrix: {{python: ["3.12", "3.13", "3.13t"]}}}}
        env: {{PYTHON_GIL: 0}}
        steps:
          - if: {condition}
            run: echo "MODE=free" >> "$GITHUB_ENV"
          - run: pytest
    """
    found = best({"pyproject.toml": PACKAGE, "test_a.py": "", ".github/workflows/ci.yml": text})

    assert dict(found.variables) == ({"MODE": "free"} if runs else {})


def test_of_a_matrix_one_linux_job_is_followed_on_the_versions_that_it_runs_on():
    matrix = {
        "os": ["windows-latest", "ubuntu-latest"],
        "python": ["3.10", "3.11", "3.12", "pypy3.10"],
        "django": ["6.0", "5.2"],
        "exclude": [{"python": "3.10", "django": "6.0"}],
    }
    files = workflow(
        {"uses": "actions/setup-python@v5", "with": {"python-version": "${{ matrix.python }}"}},
        {"run": "pip install pywin32", "if": "runner.os == 'Windows'"},
        "pip install django==${{ matrix.django }}",
        "`which django-admin` test --settings=tests.settings",
        strategy={"matrix": matrix},
        env={"TOKEN": "${{ secrets.TOKEN }}", "PIP_INDEX_URL": "http://localhost", "DEBUG": "1"},
        **{"runs-on": "${{ matrix.os }}"},
    )

    found = best({"setup.py": "", **files})

    assert versions(found)["python"] == ">=3.10,<3.13"
    assert lines(found.setup)[0] == "VENV && uv pip install django==5.2"
    assert lines(found.suites) == ["python -m django test --settings=tests.settings"]
    assert dict(found.variables) == {"DEBUG": "1"}


def test_a_database_of_ci_is_filled_before_each_run_of_the_tests():
    database = {"image": "postgres:16", "env": {"POSTGRES_PASSWORD": "p"}, "ports": ["5433:5432"]}
    files = workflow(
        {"uses": "someone/redis-action@v1", "with": {"redis-version": "7"}},
        "uv run alembic upgrade head",
        "uv run pytest",
        services={"db": database, "search": {"image": "elasticsearch:8"}},
        defaults={"run": {"working-directory": "./api"}},
    )

    found = best({"api/pyproject.toml": PACKAGE, "api/.env.example": "", **files})

    assert servers(found) == [("db", POSTGRESQL, "16", 5433), ("redis", REDIS, "7", 0)]
    assert dict(found.services[0].variables) == {"POSTGRES_PASSWORD": "p"}
    assert lines(found.suites) == [f"api: alembic upgrade head && {PYTEST}"]
    assert lines(found.setup)[-1] == "cp -- api/.env.example api/.env"


def test_a_compose_file_gives_services_as_its_application_sees_them():
    found = best(COMPOSE)

    assert servers(found) == [("db", MYSQL, "11", 0)]
    assert dict(found.services[0].variables) == {"MYSQL_PASSWORD": "s3cret", "MYSQL_USER": "shop"}
    assert found.services[0].command == "mariadbd"
    assert found.variables["DATABASE_URL"] == "mysql://shop:s3cret@db/shop"


def test_ci_decides_whether_and_how_the_tests_use_the_compose_file():
    beside = best(COMPOSE | workflow("docker compose up -d db", "pytest"))

    assert servers(beside) == [("db", MYSQL, "11", 3307)]
    assert "DATABASE_URL" not in beside.variables
    assert not best(COMPOSE | workflow("pytest")).services


@pytest.mark.parametrize(
    ("files", "server"),
    [
        (
            {".gitlab-ci.yml": "test:\n  services: [postgres:15]\n  script: [pytest]"},
            ("postgres", POSTGRESQL, "15", 0),
        ),
        (workflow("sudo systemctl start mysql.service", "pytest"), ("mysql", MYSQL, "", 0)),
        (
            {"Makefile": "db:\n\t@docker run --name cache -p 6380:6379 -d redis:7"},
            ("cache", REDIS, "7", 6380),
        ),
        (
            {
                ".devcontainer/devcontainer.json": '{"dockerComposeFile": "all.yml", // ours\n}',
                ".devcontainer/all.yml": "services: {db: {image: pgvector/pgvector:pg16}}",
            },
            ("db", POSTGRESQL, "pg16", 0),
        ),
    ],
)
def test_services_are_found_wherever_they_are_declared(files, server):
    assert servers(best({"test_a.py": "", **files})) == [server]


@pytest.mark.parametrize(
    ("files", "name", "version"),
    [
        (
            {".python-version": "3.12\n", "pyproject.toml": PACKAGE + 'requires-python = ">=3.9"'},
            "python",
            "3.12",
        ),
        ({"pyproject.toml": PACKAGE + 'requires-python = ">=3.9, <4"'}, "python", ">=3.9, <4"),
        ({".python-version": "my-virtualenv\n"}, "python", ""),
        ({".tool-versions": "nodejs 20.1.0\npython 3.13.1\n"}, "python", "3.13.1"),
        ({".tool-versions": "nodejs 20.1.0\npython 3.13.1\n"}, "node", "20.1.0"),
        ({"Dockerfile": "FROM python:3.10-slim"}, "python", "3.10"),
        ({".nvmrc": "v22.3.0\n"}, "node", "22.3.0"),
        ({".nvmrc": "lts/Iron\n"}, "node", "lts/iron"),
        ({".python-version": "pypy3.10-7.3.17\n"}, "python", "pypy3.10"),
        ({".python-version": "3.13t\n"}, "python", "3.13t"),
        ({"package.json": package(engines={"node": "^20 || ^22"})}, "node", "^20 || ^22"),
        ({"package.json": package(packageManager="pnpm@9.1.0+sha512.ab")}, "pnpm", "9.1.0"),
        ({"pnpm-lock.yaml": "lockfileVersion: '6.0'"}, "pnpm", "8"),
        ({"yarn.lock": ""}, "yarn", "1"),
    ],
)
def test_pinned_versions_are_asked_for(files, name, version):
    assert versions(best({"test_a.py": "", "package.json": package(), **files}))[name] == version
