"""Works out a project's environment: from what its repository says, or else by the setup agent."""

import hashlib
import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from google.protobuf.json_format import MessageToDict, ParseDict

from crewline.common.v1.errors_pb2 import REASON_UNAVAILABLE
from crewline.execution.v1.deliveries_pb2 import DELIVERY_KIND_PREPARE, TestCounts
from crewline.gates.v1.environment_pb2 import ProjectEnvironment
from crewline.gates.v1.projects_pb2 import ProjectSettings
from crewline.llm.v1.chat_pb2 import CheckModelRequest
from crewline.llm.v1.limits_pb2 import LIMIT_KIND_TASK, SetLimitRequest
from crewline_common.database import Transaction
from crewline_common.environments import as_steps, described, effective
from crewline_common.errors import CrewlineError
from crewline_common.money import dollars
from crewline_execution import roster
from crewline_execution.loop.delegation import endings, start_agent
from crewline_execution.runs import inbox, queue
from crewline_execution.runs.endings import Proven
from crewline_execution.runs.work import Work
from crewline_execution.sandbox import Status, SuiteReport, TestReport
from crewline_execution.states.agent import AgentState, Snapshot
from crewline_execution.states.delivery import Preparation
from crewline_execution.workflows import asks, caps
from crewline_execution.workflows.commands import testing
from crewline_execution.workflows.environment import images, preflight

OUTPUT_GIVEN_CHARACTERS = 6000
# A few failures are this many, or one for so many tests that pass.
FEW, FEW_IN = 3, 10
# The setup agent may spend one of so many parts of the delivery's budget.
SHARES = 3
_FINDS_ANY = "import sys, importlib.util as u; sys.exit(not any(map(u.find_spec, sys.argv[1:])))"


async def read(work: Work) -> Preparation:
    """Tries what the repository says."""
    sandbox = work.sandbox
    found = await sandbox.discover(work.project_id, work.delivery.base_commit)
    await preflight.tell_of_missing_externals(work)
    await images.settle(work, found.devcontainer)
    settings = await work.project.settings()
    if not sandbox.confined and settings.HasField("test_command"):
        # Services need a loopback of their own, so here the user's command brings its own.
        for each in found.candidates:
            each.ClearField("services")
            each.ClearField("variables")
    candidates = _distinct(_candidates(settings, found.candidates))
    said = b"".join(each.SerializeToString(deterministic=True) for each in candidates)
    # Whether the user's test command needs a setup is found by trying it.
    own = settings.test_command + settings.pinned_image.digest
    reading = hashlib.sha256(said + own.encode()).hexdigest()[:20]
    preparing = work.delivery.kind == DELIVERY_KIND_PREPARE
    if settings.environment.reading == reading and not (preparing and await _is_broken(work)):
        return Preparation()
    # What the agent found may well outlast the change, and trying it costs nothing.
    candidates += [settings.environment] if settings.environment.by_agent else []
    for candidate in candidates:
        candidate.reading = reading
    bringing = [each for each in candidates if _brings_commands(settings, each)]
    own_tests = settings.HasField("test_command")
    if not bringing and (own_tests or not found.has_tests):
        return _kept(candidates[0])
    if not sandbox.confined:
        # Its commands would have the user's own rights, so none runs before it is confirmed.
        return _kept((bringing or candidates)[0])

    if own_tests and await _is_installed(work, candidates[0], found.python_modules):
        # With no setup, the tests could pass on that copy, whatever became of the repository's.
        candidates = bringing
    best, report = await _try(work, candidates)
    preparation = _kept(best, report)
    if report and not own_tests and not is_enough(report):
        preparation.needs_agent = found.has_tests or not report.no_tests
    return preparation


def is_enough(report: TestReport) -> bool:
    """More than a few failures mean that something is missing, not that the code is wrong."""
    failing = [suite for suite in report.suites if not (suite.passed or suite.no_tests)]
    return preflight.tests_ran(report) and all(
        preflight.tests_ran(TestReport.of([suite]))
        and suite.counts.failed <= max(suite.counts.passed // FEW_IN, FEW)
        for suite in failing
    )


async def cap_agent(work: Work, preparation: Preparation) -> int:
    """What the setup agent may spend. Nothing, with a note, if there is no model for it."""
    try:
        async with work.acting_as(roster.SETUP):
            model = await work.peers.chat.CheckModel(CheckModelRequest(tools=True))
    except CrewlineError as error:
        if error.reason == REASON_UNAVAILABLE:
            raise
        preparation.note = f"The setup agent could try further, but needs a model. {error.message}"
        # With a model, the next delivery is to try again.
        preparation.environment = (preparation.environment or {}) | {"reading": ""}
        return 0
    cap = min(caps.cap_for_model(model), work.delivery.budget_micros // SHARES) or 1
    request = SetLimitRequest(
        project_id=work.project_id,
        kind=LIMIT_KIND_TASK,
        subject_id=_agents_key(work),
        limit_micros=cap,
        only_if_absent=True,
    )
    await work.peers.limits.SetLimit(request)
    await work.announce(
        "delivery.warning",
        f"With what the repository says, {preparation.result} The setup agent takes over, "
        f"for {dollars(cap)} at most.",
    )
    return cap


async def start(work: Work, tx: Transaction, preparation: Preparation) -> None:
    base, scope = work.delivery.base_commit, roster.as_agent(work.scope, roster.SETUP)
    scope.task_key = _agents_key(work)
    state = AgentState(
        assignment={"result": preparation.result, "output": preparation.output},
        snapshot=Snapshot(base=base, checkpoint=base, kept=False),
        environment=preparation.environment,
    )
    key = work.request_id(roster.SETUP)
    preparation.agent_run = await start_agent(tx, key, scope, roster.SETUP, state, work.id)


async def take_result(work: Work, preparation: Preparation) -> None:
    """Waits for the setup agent."""
    (ending,) = await endings(work, preparation.agent_run)
    if isinstance(ending, Proven):
        reading = (preparation.environment or {}).get("reading", "")
        preparation.environment = ending.environment | {"reading": reading}
        preparation.result = ending.text
    else:
        preparation.note = f"The setup agent stopped. {ending.text}"
    async with work.saving(ends_step=False) as tx:
        await queue.finish(tx, id=preparation.agent_run)
    await work.sandbox.discard(preparation.agent_run)


async def confirm(work: Work, preparation: Preparation) -> bool:
    """Stores the environment, once the user agrees to its commands. False if they stop."""
    if preparation.environment is None:
        return True
    environment = ParseDict(preparation.environment, ProjectEnvironment())
    settings = await work.project.settings()
    before = described(effective(settings))
    settings.environment.CopyFrom(environment)
    rows = described(effective(settings))
    listed = "\n".join(f"{label}: {text}" for label, text in rows)
    author = "the setup agent found" if environment.by_agent else "the repository says"
    changes: dict[str, Any] = {"environment": environment}
    if (
        rows != before
        and _brings_commands(settings, environment)
        and _asks(work, preparation, environment)
    ):
        item = asks.commands(listed, author, preparation.result)
        if (answer := inbox.ask(work, item)).decision == "denied":
            return False
        if answer.decision == "answered":
            changes["test_command"] = answer.text
    elif rows != before:
        await work.announce("environment.stored", f"Using what {author}.\n{listed}")
    await work.project.change_settings(**changes)
    return True


async def conclude(work: Work, note: str) -> tuple[str, TestCounts | None]:
    """What came of a preparation, with the counts if its tests run."""
    if missing := await preflight.missing_toolchain(work):
        return missing, None
    await preflight.tell_of_stand_ins(work)
    report = await testing.report_on(work, work.delivery.base_commit)
    result = re.sub(r"^.", lambda first: first[0].upper(), _result(report))
    if not preflight.tests_ran(report):
        await testing.forget_failures(work)
        return f"{result}\n\n{preflight.cause(report, note)}".strip(), None
    counts = report.counts
    tests = TestCounts(passed=counts.passed, failed=counts.failed, skipped=counts.skipped)
    return f"{result} {note}".strip(), tests


def _asks(work: Work, preparation: Preparation, environment: ProjectEnvironment) -> bool:
    """One that didn't work gets the baseline question, and `prepare` asks for what is read."""
    read_for_work = work.delivery.kind != DELIVERY_KIND_PREPARE and not preparation.note
    return not work.delivery.automatic and (environment.by_agent or read_for_work)


async def _try(
    work: Work, candidates: Sequence[ProjectEnvironment]
) -> tuple[ProjectEnvironment, TestReport | None]:
    """The first whose tests are seen to run, or else the one that got furthest."""
    tried: list[tuple[ProjectEnvironment, TestReport]] = []
    for number, candidate in enumerate(candidates, 1):
        if any(_is_no_better(candidate, *each) for each in tried):
            continue
        if tried:
            another = f"Trying another way to set it up: {number} of {len(candidates)}."
            await work.announce("environment.tried", another)
        with work.project.trying(candidate):
            if await preflight.missing_toolchain(work):
                continue
            report = await testing.report_on(work, work.delivery.base_commit)
            # A user's test command that passes with no setup is left without.
            bare = not candidate.setup and (await work.project.settings()).HasField("test_command")
        if report.passed if bare else is_enough(report) and report.counts.passed:
            return candidate, report
        tried.append((candidate, report))
    if not tried:
        return candidates[-1], None
    return max(tried, key=lambda each: _how_far(each[1]))


def _is_no_better(
    candidate: ProjectEnvironment, tried: ProjectEnvironment, report: TestReport
) -> bool:
    """Once most of each suite passes, the install works, and one that asks less won't add to it."""
    same_tools = all(each in tried.toolchains for each in candidate.toolchains)
    only_installs = same_tools and candidate.suites == tried.suites and not candidate.by_agent
    works = [_mostly_passes(suite) for suite in report.suites]
    return only_installs and bool(tried.setup and works) and all(works)


def _mostly_passes(suite: SuiteReport) -> bool:
    """A file that doesn't load counts as one failure, however many tests it has."""
    loaded = suite.finished and all(test.status is not Status.BROKEN for test in suite.tests)
    return suite.passed or (loaded and suite.counts.passed > suite.counts.failed)


def _how_far(report: TestReport) -> tuple[int, bool, bool]:
    return report.counts.passed, report.passed, not report.setup_failed


async def _is_installed(work: Work, bare: ProjectEnvironment, modules: Sequence[str]) -> bool:
    """Whether the machine's Python, or the image's, has one of these modules."""
    with work.project.trying(bare):
        if not modules or await preflight.missing_toolchain(work):
            return False
        probe = as_steps(shlex.join(["python3", "-Ic", _FINDS_ANY, *modules]))
        environment = replace(await work.project.environment(), suites=probe, services=())
    return (await work.sandbox.run_tests(environment, work.delivery.base_commit)).passed


async def _is_broken(work: Work) -> bool:
    if await preflight.missing_toolchain(work):
        return True
    return not is_enough(await testing.report_on(work, work.delivery.base_commit))


def _candidates(
    settings: ProjectSettings, found: Sequence[ProjectEnvironment]
) -> Iterator[ProjectEnvironment]:
    """What the user has set isn't looked for."""
    own_setup, own_tests = settings.HasField("setup_command"), settings.HasField("test_command")
    if own_tests:
        yield _without_setup(found[0], settings, suites=False)
    for each in found if not (own_setup and own_tests) else ():
        if own_setup:
            yield _without_setup(each, settings, suites=True)
        elif own_tests:
            each.ClearField("suites")
            yield each
        else:
            yield each


def _without_setup(
    found: ProjectEnvironment, settings: ProjectSettings, suites: bool
) -> ProjectEnvironment:
    """Its versions and services still hold, but a tool that no command calls isn't fetched."""
    kept = found.suites if suites else ()
    commands = " ".join([settings.setup_command, settings.test_command, *(s.command for s in kept)])
    called = set(re.findall(r"[\w-]+", commands))
    return ProjectEnvironment(
        toolchains=[each for each in found.toolchains if each.version or each.name in called],
        services=found.services,
        suites=kept,
        variables=found.variables,
        sources=found.sources,
    )


def _distinct(candidates: Iterator[ProjectEnvironment]) -> list[ProjectEnvironment]:
    return list({repr(described(each)): each for each in candidates}.values())


def _brings_commands(settings: ProjectSettings, environment: ProjectEnvironment) -> bool:
    return bool(environment.setup and not settings.HasField("setup_command")) or bool(
        environment.suites and not settings.HasField("test_command")
    )


def _kept(environment: ProjectEnvironment, report: TestReport | None = None) -> Preparation:
    return Preparation(
        environment=MessageToDict(environment),
        result=_result(report) if report else "",
        output=report.output[-OUTPUT_GIVEN_CHARACTERS:] if report else "",
    )


def _result(report: TestReport) -> str:
    return "no test was found to run." if report.no_tests else testing.describe(report)


def _agents_key(work: Work) -> str:
    """Its cap is a task's, under a key that no task has."""
    return f"setup-{work.delivery.id[-6:]}"
