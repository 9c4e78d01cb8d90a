import json

import pytest

from crewline.gates.v1.environment_pb2 import ServiceKind
from crewline_execution.sandbox.discovery import discover, wanted
from crewline_execution.sandbox.discovery.python_packages import VENV

pytestmark = pytest.mark.rule("CL-37", "CL-38")

PYTEST = "python -m pytest"
POSTGRESQL, REDIS, MYSQL = (
    ServiceKind.SERVICE_KIND_POSTGRESQL,
    ServiceKind.SERVICE_KIND_REDIS,
    ServiceKind.SERVICE_KIND_MYSQL,
)
PACKAGE = '[build-system]\n[project]\nname = "shop"\n'
CMAKE = "cmake_minimum_required(VERSION 3.10)\nenable_testing()\n"


def read(files):
    return discover(files, {path: files[path] for path in wanted(files)})


def best(files):
    return read(files).candidates[0]


def lines(commands):
    return [
        f"{each.folder}: " * bool(each.folder) + each.command.replace(VENV, "VENV")
        for each in commands
    ]


def versions(environment):
    return {each.name: each.version for each in environment.toolchains}


def servers(environment):
    return [(each.name, each.kind, each.version, each.port) for each in environment.services]


def package(scripts=(), **fields):
    return json.dumps({"scripts": dict(scripts), "devDependencies": {"a": "1"}, **fields})


def workflow(*steps, **job):
    steps = [step if isinstance(step, dict) else {"run": step} for step in steps]
    job = {"runs-on": "ubuntu-latest", "steps": steps, **job}
    return {".github/workflows/ci.yml": json.dumps({"jobs": {"test": job}})}


@pytest.mark.parametrize(
    ("files", "setup", "suites", "start"),
    [
        ({"README.md": ""}, [], [], ""),
        (
            {"test_a.py": "", "app.py": ""},
            ["VENV && uv pip install pytest"],
            [PYTEST],
            "python3 app.py",
        ),
        (
            {"requirements.txt": "", "requirements-dev.txt": "", "requirements-docs.txt": ""},
            ["VENV && uv pip install -r requirements-dev.txt -r requirements.txt pytest"],
            [PYTEST],
            "",
        ),
        (
            {
                "pyproject.toml": '[project]\nscripts.shop = "shop:main"\n'
                "optional-dependencies = {dev = [], docs = []}\n[dependency-groups]\n"
                'test = ["respx>=1", {include-group = "x"}]\nx = ["y", {include-group = "test"}]'
            },
            [
                "VENV && uv pip install -r pyproject.toml --extra=dev 'respx>=1' y pytest",
                "uv pip install -e '.[dev]'",
            ],
            [PYTEST],
            "shop",
        ),
        (
            {"pyproject.toml": "project.dependencies = ['flask']", "shop/__main__.py": ""},
            ["VENV && uv pip install -r pyproject.toml pytest"],
            [PYTEST],
            "python3 -m shop",
        ),
        (
            {"setup.py": "setup(extras_require={'tests': ['mock'], 'docs': []})", "tests.py": ""},
            ["VENV && uv pip install pytest", "uv pip install -e '.[tests]'"],
            [f"{PYTEST} tests.py"],
            "",
        ),
        (
            {"Pipfile": '[packages]\nflask = "*"\n[dev-packages]\npytest = "==8.0"', "a.py": ""},
            ["VENV && uv pip install flask pytest==8.0"],
            [PYTEST],
            "",
        ),
        (
            {"site/manage.py": "", "site/requirements.txt": "", "site/shop/tests.py": ""},
            ["site: VENV && uv pip install -r requirements.txt"],
            ["site: python manage.py test"],
            "cd site && python3 manage.py runserver",
        ),
        (
            {"package.json": package({"test": "jest", "dev": "vite"}), "pnpm-lock.yaml": ""},
            ["pnpm install --frozen-lockfile"],
            ["pnpm test"],
            "pnpm run dev",
        ),
        (
            {"package.json": package({"test": "ava"}), "yarn.lock": "", ".yarnrc.yml": ""},
            ["yarn install --immutable"],
            ["yarn test"],
            "",
        ),
        (
            {"package.json": package({"test": "bun test", "start": "bun a"}), "bun.lock": ""},
            ["bun install --frozen-lockfile"],
            ["bun run test"],
            "bun run start",
        ),
        (
            {"package.json": package({"test": "ava", "prepare": "tsc"}), "package-lock.json": ""},
            ["npm ci --ignore-scripts", "npm rebuild && npm run prepare --if-present"],
            ["npm test"],
            "",
        ),
        ({"package.json": '{"scripts": {"test": "echo no test specified"}}'}, [], [], ""),
        (
            {"package.json": "[" * 100_000, "pyproject.toml": "[[[", "README.md": ""},
            ["npm install --no-package-lock"],
            [],
            "",
        ),
        (
            {"go.mod": "", "package.json": package({"test": "x"}), "package-lock.json": ""},
            ["npm ci", "go mod download"],
            ["npm test", "go test ./..."],
            "",
        ),
        (
            {"Cargo.toml": "", "core/Cargo.toml": ""},
            ["cargo fetch"],
            ["cargo test --offline --no-fail-fast"],
            "",
        ),
        ({"api/composer.json": ""}, ["api: composer install"], ["api: vendor/bin/phpunit"], ""),
        (
            {"Makefile": "test: all\r\n", "Procfile": "web: ./serve\r\n"},
            [],
            ["make test"],
            "./serve",
        ),
    ],
)
def test_manifests_give_the_commands(files, setup, suites, start):
    found = read(files)

    assert lines(found.candidates[0].setup) == setup
    assert lines(found.candidates[0].suites) == suites
    assert found.start_command == start


@pytest.mark.parametrize(
    ("manifest", "tool", "suite"),
    [
        ("Gemfile", "ruby", "bundle exec rake"),
        ("pom.xml", "maven", "mvn -B -o test"),
        ("gradlew", "openjdk", "./gradlew --no-daemon --offline test"),
    ],
)
def test_other_languages_are_left_to_their_own_tools(manifest, tool, suite):
    found = best({manifest: ""})

    assert (list(versions(found)), lines(found.suites)) == ([tool], [suite])


def test_a_manifest_with_no_tests_of_its_own_adds_no_suite_to_others():
    files = {"Gemfile": "", "requirements.txt": "", "package.json": package({"test": "tap"})}

    assert lines(best(files).suites) == ["npm test"]
    assert lines(best(files | {"spec/a_spec.rb": ""}).suites) == ["npm test", "bundle exec rake"]


def test_each_folder_with_a_manifest_gets_its_suite_and_examples_get_none():
    suite = {"requirements.txt": "", "test_a.py": "", "package.json": package({"test": "jest"})}
    aside = ("examples/a", "docs", "tests/fixtures/b", "third_party/c", "{{cookiecutter.name}}")
    files = {f"{folder}/{name}": text for folder in aside for name, text in suite.items()}
    own = {"backend/requirements.txt": "", "backend/tests/test_a.py": ""}
    own |= {"backend/tests/requirements.txt": "", "web/package.json": suite["package.json"]}

    assert lines(best(files | own).suites) == [f"backend: {PYTEST}", "web: npm test"]
    assert not read({path: "" for path in files if "tests/" not in path}).has_tests
    assert read({"src/xmltest.cpp": ""}).has_tests


def test_pytest_is_kept_out_of_the_examples():
    files = {"pyproject.toml": PACKAGE, "tests/test_a.py": "", "examples/a/test_b.py": ""}

    assert lines(best(files).suites) == [f"{PYTEST} tests"]


def test_a_folder_with_no_tests_is_set_up_but_cannot_stop_the_others():
    files = {"api/requirements.txt": "", "api/app.py": "", "package.json": package({"test": "tap"})}

    first, second, *_ = read(files).candidates

    assert lines(first.suites) == lines(second.suites) == ["npm test"]
    assert [{step.folder for step in each.setup} for each in (first, second)] == [{"api", ""}, {""}]


def test_a_lock_is_used_first_and_then_done_without():
    pyproject = '[tool.poetry.dependencies]\npython = "^3.9"\nhttpx = "^0.27.1"\n'
    pyproject += '[tool.poetry.group.test.dependencies]\npytest = "^8.1"'

    locked, unlocked = read({"pyproject.toml": pyproject, "poetry.lock": ""}).candidates

    assert versions(locked) == {"python": "^3.9", "uv": "", "poetry": ""}
    assert lines(locked.setup)[0].endswith("poetry install --no-interaction --no-root --with=test")
    assert lines(unlocked.setup)[0].endswith("'httpx>=0.27.1,==0.27.*' 'pytest>=8.1,==8.*'")


def test_with_no_version_named_other_pythons_are_tried():
    found = read({"requirements.txt": "numpy==1.19", "test_a.py": ""}).candidates

    assert [versions(each)["python"] for each in found] == ["", "3.9", ">=3.12"]


def test_tests_that_need_nothing_can_run_with_nothing_installed():
    last = read({"test_a.py": ""}).candidates[-1]

    assert (lines(last.setup), lines(last.suites)) == ([], ["python3 -m unittest"])


def test_a_uv_workspace_is_installed_once_and_its_own_code_last():
    files = {"py/pyproject.toml": '[tool.uv.workspace]\nmembers = ["libs/*"]', "py/uv.lock": ""}
    for name in "ab":
        files[f"py/libs/{name}/pyproject.toml"] = PACKAGE + 'dependencies = ["pytest"]'
        files[f"py/libs/{name}/test_it.py"] = ""

    found = best(files)

    sync = "uv sync --frozen --inexact --all-packages"
    assert lines(found.setup) == [f"py: VENV && {sync} --no-install-workspace", f"py: {sync}"]
    assert lines(found.suites) == [
        f'py/libs/{name}: PATH="$PWD"/../../.venv/bin:"$PATH" && {PYTEST}' for name in "ab"
    ]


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


COMPOSE = {
    "test_a.py": "",
    ".env": 'PASSWORD="s3cret"\n',
    "compose.yaml": """
x-credentials: &credentials
  MYSQL_PASSWORD: ${PASSWORD:?}
services:
  db:
    image: mariadb:${TAG:-11}
    ports: ["127.0.0.1:3307:3306"]
    environment: {<<: *credentials, MYSQL_USER: "${NAME:-shop}"}
  web:
    build: .
    environment: ["DATABASE_URL=mysql://shop:${PASSWORD}@db/shop"]
""",
}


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


@pytest.mark.parametrize(
    ("scripts", "suites", "checks"),
    [
        ({"test": "xo && ava && tsd"}, ["ava"], ["xo", "tsd"]),
        (
            {"pretest": "npm run lint", "lint": "eslint", "test": "mocha"},
            ["mocha"],
            ["npm run lint"],
        ),
        ({"pretest": "tsc", "test": "mocha"}, ["npm test"], []),
        (
            {"test": "run-s test:*", "test:js": "tap", "test:types": "tsc"},
            ["npm run test:js"],
            ["npm run test:types"],
        ),
        ({"test": "jest --watchAll", "test:ci": "jest --ci"}, ["npm run test:ci"], []),
        ({"test": "jest --watchAll"}, ["jest"], []),
        ({"test": "playwright test", "lint": "eslint --fix ."}, [], []),
        ({"test": "npm test", "typecheck": "tsc --watch"}, ["npm test"], []),
    ],
)
def test_a_test_script_is_parted_from_checks_watchers_and_browsers(scripts, suites, checks):
    found = best({"package.json": package(scripts)})

    assert (lines(found.suites), lines(found.checks)) == (suites, checks)


def test_a_workspace_is_installed_at_its_root_and_tested_by_member():
    scripts = {"test": "turbo test", "lint": "turbo lint", "build": "turbo build"}
    files = {
        "package.json": package(scripts),
        "pnpm-workspace.yaml": "packages: ['packages/*']",
        "packages/a/package.json": package({"test": "vitest", "lint": "biome check --write"}),
        "packages/b/package.json": package({"test": "cypress run"}),
    }

    plain, built, _ = read(files).candidates

    assert (lines(plain.setup), lines(plain.checks)) == (["pnpm install"], [])
    assert lines(plain.suites) == ["packages/a: pnpm test"]
    assert lines(built.suites) == ["pnpm run build && pnpm test"]


def test_python_checks_are_those_in_use_and_rewrite_nothing():
    hooks = "repos:\n- {repo: r, rev: v0.6.9, hooks: [{id: ruff, args: [--fix]}, {id: other}]}"
    files = {
        "pyproject.toml": PACKAGE + '[dependency-groups]\ntyping = ["mypy", "types-six"]',
        ".pre-commit-config.yaml": hooks,
        **workflow("uv run mypy src", "flake8 --exit-zero", "pytest"),
    }

    found = best(files)

    assert lines(found.checks) == ["mypy src", "ruff check --no-fix ."]
    assert lines(found.setup)[0].endswith(" mypy types-six ruff==0.6.9 pytest")
    assert not best({"pyproject.toml": PACKAGE + "[tool.ruff]"}).checks


def test_a_scripts_variables_are_filled_in_as_its_shell_would():
    script = 'export PREFIX=venv/bin/ FILES="a b"\n${PREFIX}black $FILES\n${PREFIX}pytest'

    found = best({"setup.py": "", "scripts/check": script, **workflow("scripts/check")})

    assert (lines(found.checks), dict(found.variables)) == (["black --check a b"], {"FILES": "a b"})


def test_a_registered_suite_beats_a_makefiles_demo():
    options = 'option(SHOP_BUILD_TESTS "" OFF)\noption(WITHOUT_TESTS "")\noption(FUZZ_TESTS "")'
    files = {"CMakeLists.txt": CMAKE + options, "Makefile": "test:\n\t./demo", "test_gen.py": ""}

    (found,) = read(files).candidates

    assert lines(found.suites) == [
        "cmake -S . -B ~/build/cmake -G Ninja -DSHOP_BUILD_TESTS=ON && cmake --build ~/build/cmake"
        " && ctest --test-dir ~/build/cmake --output-on-failure"
    ]
    assert not found.setup


def test_what_a_build_downloads_is_fetched_in_setup():
    cmake = best({"CMakeLists.txt": CMAKE + "FetchContent_Declare(googletest)"})
    meson = best({
        "meson.build": "test('a', a)",
        "meson.options": "option('tests', type: 'feature', value: 'disabled')",
        "subprojects/gtest.wrap": "",
    })  # fmt: skip

    assert lines(cmake.setup) == ["cmake -S . -B ~/build/cmake -G Ninja"]
    assert lines(meson.setup) == ["meson setup --reconfigure ~/build/meson -Dtests=enabled"]


def test_test_programs_that_ctest_was_not_told_of_are_run():
    files = {"CMakeLists.txt": "project(a)", "test/CMakeLists.txt": "ADD_EXECUTABLE(all main.cpp)"}

    assert "find ~/build/cmake/test " in best(files).suites[0].command
    assert not best({"CMakeLists.txt": "add_executable(a a.c)\n# enable_testing()"}).suites


WHOLE = {
    **COMPOSE,
    ".python-version": "3.12\n",
    "pyproject.toml": PACKAGE + "[dependency-groups]\ntest = ['six']\n",
    "tox.ini": "[testenv]\ncommands =\n  pytest \\\n  -m quick\n",
    "package.json": '{\n"scripts": {"test": "jest // x"}\n}\n',
}


def test_files_as_windows_saves_them_give_the_same():
    saved = {path: "\ufeff" + text.replace("\n", "\r\n") for path, text in WHOLE.items()}
    saved["package.json"] = '\ufeff{ /* a */ "scripts": {"test": "jest // x", // b\r\n}}'

    assert read(saved) == read(WHOLE) == read(dict(reversed(WHOLE.items())))


@pytest.mark.parametrize(
    "text",
    [
        "a: &0 [x]\n" + "".join(f"a{n}: &{n + 1} [*{n}, *{n}, *{n}]\n" for n in range(40)),
        "a: &0 {x: y}\n" + "".join(f"a{n}: &{n + 1} {{<<: [*{n}, *{n}]}}\n" for n in range(40)),
        "jobs: &a {test: *a}",
        "[" * 100_000,
        '"' + "\\" * 100_001,
        "A0=x\n" + "".join(f"A{n + 1}=$A{n}$A{n}\n" for n in range(60)),
        '{"scripts": {"test": "\\ud800"}, "jobs": {"a": {"steps": [{"run": "\\ud800 \'"}]}}}',
        "\0\udcff",
    ],
    ids=["aliases", "merges", "cycle", "nesting", "escapes", "variables", "surrogate", "binary"],
)
def test_a_file_that_cannot_be_read_leaves_the_rest_standing(text):
    names = [*WHOLE, ".github/workflows/ci.yml", ".gitlab-ci.yml", "noxfile.py", "Makefile"]

    found = best({**dict.fromkeys(names, text), "go.mod": ""})

    assert "go test ./..." in lines(found.suites)


def test_a_name_in_the_repository_stays_a_name():
    files = {"a; touch x/requirements.txt": "", "a; touch x/app.py": ""}

    assert read(files).start_command == "cd 'a; touch x' && python3 app.py"


def test_only_so_many_files_are_asked_for():
    paths = ["package.json", *(f"p{n}/package.json" for n in range(5000)), "src/a.js"]

    assert len(wanted(paths)) == 60
    assert "package.json" in wanted(paths)
