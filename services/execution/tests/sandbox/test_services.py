"""A project's tests get real servers, as its images would have set them up."""

import os
from pathlib import Path

import pytest

from crewline.gates.v1.environment_pb2 import Service
from crewline_execution.sandbox import ServiceError
from crewline_execution.sandbox.jails.unconfined import Unconfined
from harness.deliveries import APPROVE, DONE, terminal, write
from harness.environments import environment

pytestmark = [pytest.mark.rule("CL-38"), pytest.mark.usefixtures("registries")]

WEB = "python3 -Sm http.server $PORT --bind 127.0.0.1"
GET = (
    """python3 -Sc 'import urllib.request as r; print(r.urlopen("http://web:8025/page").read())'"""
)


def service(kind, name, version="", port=0, command="", **variables):
    return Service(
        name=name,
        kind=f"SERVICE_KIND_{kind}",
        version=version,
        port=port,
        command=command,
        variables=variables,
    )


@pytest.fixture
def sandbox(new_sandbox):
    """With the servers that `tools/programs.py` provides."""
    return new_sandbox(tools=Path(os.environ["CREWLINE_TOOLS_DIR"]))


@pytest.fixture
def run_tests(sandbox, origin):
    async def run(suites, *services, **settings):
        env = environment(test=suites, services=services, **settings)
        return await sandbox.run_tests(env, origin.commit({"page": "Hello"}))

    return run


async def test_postgresql_has_its_images_name_port_and_credentials(run_tests):
    credentials = {"POSTGRES_USER": "a b", "POSTGRES_PASSWORD": "it's $HOME", "POSTGRES_DB": "app"}
    database = service(
        "POSTGRESQL", "db", "latest", 5544, "postgres -c work_mem=7MB", **credentials
    )
    suite = """
        psql -qAt -c 'CREATE EXTENSION pg_trgm; CREATE TABLE fresh ()' \
          -c 'SELECT current_user, current_database()' -c 'SHOW work_mem' &&
        ! PGPASSWORD=wrong psql -c 'SELECT 1'
    """
    login = {"PGHOST": "db", "PGPORT": "5544", "PGUSER": "a b", "PGDATABASE": "app"}

    report = await run_tests(
        [suite, suite], database, variables=login | {"PGPASSWORD": "it's $HOME"}
    )

    assert report.passed, report.output
    assert report.output.count("a b|app\n7MB\n") == 2
    assert "password authentication failed" in report.output


async def test_redis_takes_its_arguments_and_is_empty_for_each_suite(run_tests):
    command = 'sh -c "redis-server /etc/redis.conf --appendonly yes --requirepass $SECRET"'
    suite = "redis-cli -h cache ping; REDISCLI_AUTH=sesame redis-cli -h cache incr runs"

    report = await run_tests(
        [suite, suite], service("REDIS", "cache", command=command, SECRET="sesame")
    )

    assert report.output.split() == ["NOAUTH", "Authentication", "required.", "1"] * 2


async def test_mysql_stands_in_for_mariadb_with_its_credentials(run_tests, sandbox):
    database = service(
        *("MYSQL", "db", "mariadb:11", 0, "--max-connections 77 --aria-log-file-size=9M"),
        MARIADB_ROOT_PASSWORD="top",
        MARIADB_USER="app",
        MARIADB_PASSWORD="it's\\",
        MYSQL_DATABASE="app_test",
        MARIADB_INITDB_SKIP_TZINFO="1",
    )
    suite = """
        MYSQL_PWD="it's\\\\" mysql -Nh db -u app app_test \
          -e 'CREATE TABLE t (n INT); SELECT @@max_connections, @@collation_database' &&
        MYSQL_PWD=top mysql -Nh 127.0.0.1 -u root -e 'CREATE DATABASE other' &&
        ! mysql -h db -u root -e 'SELECT 1'
    """

    report = await run_tests(suite, database)

    assert report.passed, report.output
    assert report.output.startswith("77\tutf8mb4_0900_ai_ci\n")
    notes = await sandbox.provide(environment(services=[database]))
    assert "The service db is MySQL, since conda-forge has no MariaDB server." in notes


async def test_another_version_is_used_and_named_where_the_tags_cannot_be_had(sandbox):
    [note] = await sandbox.provide(environment(services=[service("REDIS", "cache", "2.8-alpine")]))

    assert note.startswith("`redis-server 2.8`, which the service cache asks for, couldn't be had")


async def test_a_command_starts_after_the_databases_and_is_waited_for(run_tests):
    web = service(
        "COMMAND", "web", port=8025, command=f"redis-cli ping >page && {WEB}", PORT="8025"
    )

    report = await run_tests(GET, web, service("REDIS", "cache"))

    assert report.output == "b'PONG\\n'\n"


@pytest.mark.parametrize(
    ("failing", "last_words"),
    [
        (service("REDIS", "bad", command="--maxmemory lots"), "maxmemory"),
        (service("COMMAND", "bad", port=9000, command="echo no config; exit 3"), "no config"),
    ],
)
async def test_a_server_that_ends_fails_the_run_with_its_last_words(run_tests, failing, last_words):
    report = await run_tests("true", service("REDIS", "good", port=7000), failing)

    assert not report.passed
    assert report.output.startswith("The service bad didn't start:\n")
    assert last_words in report.output


async def test_a_worktree_keeps_its_services_until_its_sandbox_ends(new_worktree):
    broken = service("COMMAND", "web", port=8025, command="exit 3")
    worktree = await new_worktree(services=[service("REDIS", "cache"), broken])

    first = await worktree.run("redis-cli incr runs")
    assert first.output == "[The service web didn't start:\nIt ended with code 3.]\n1\n"
    assert (await worktree.run("redis-cli incr runs")).output == "2\n"
    assert (await worktree.run("sleep 600", timeout=0.2)).timed_out
    assert (await worktree.run("redis-cli incr runs")).output.endswith("\n1\n")


@pytest.mark.parametrize(
    ("services", "cause"),
    [
        ([service("COMMAND", "web", port=80, command=WEB)], "only on 1024 to 65535"),
        ([service("REDIS", "a"), service("REDIS", "b")], "'b' asks for port 6379, as 'a' does"),
        ([service("REDIS", "a\n1.2.3.4 b")], "needs a host name"),
        ([service("REDIS", "a", command="--requirepass 'x")], "quote"),
        ([service("COMMAND", "a", port=9000)], "has no command"),
        ([service("UNSPECIFIED", "a")], "has no kind"),
        ([service("REDIS", "a", port=7000 + each) for each in range(11)], "the limit is 10"),
    ],
)
async def test_what_cannot_run_as_declared_is_refused_beforehand(sandbox, services, cause):
    with pytest.raises(ServiceError, match=cause):
        await sandbox.provide(environment(services=services))


async def test_with_no_sandbox_no_test_runs_that_could_reach_the_users_own_database(
    new_sandbox, machine_toolchains, origin, tmp_path
):
    env = environment(test=f"touch {tmp_path}/ran", services=[service("POSTGRESQL", "db")])

    with pytest.raises(ServiceError, match="CREWLINE_SANDBOX is none"):
        await new_sandbox(Unconfined(machine_toolchains)).run_tests(env, origin.commit({"a": ""}))

    assert not (tmp_path / "ran").exists()


@pytest.mark.usefixtures("bound_model")
def test_a_task_is_worked_on_and_tested_with_the_services_of_its_compose_file(job, model):
    job.folder.commit({"compose.yaml": "services: {cache: {image: redis}}"})
    model.script(terminal("redis-cli -h cache incr runs"), [write(), DONE], agent="dev-*")
    model.script(APPROVE, agent="qa-*")

    waiting = job.task("--auto", test="[ $(redis-cli -h cache incr runs) = 1 ] && sh test.sh")

    assert waiting["status"] == "awaiting_merge", job.said
    assert model.seen(agent="dev-*")[1].results[0] == "1"
