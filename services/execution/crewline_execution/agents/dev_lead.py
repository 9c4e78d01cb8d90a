"""The dev lead: it proposes who works on what, and the plan's card says what that may cost."""

from collections import Counter
from dataclasses import replace
from typing import Any

from pydantic import Field

from crewline.backlog.v1.artifacts_pb2 import GetArchitectureRequest
from crewline.backlog.v1.stories_pb2 import ListStoriesRequest
from crewline.backlog.v1.tasks_pb2 import TASK_STATUS_DONE
from crewline.execution.v1.deliveries_pb2 import DELIVERY_KIND_RUN
from crewline.gates.v1.actions_pb2 import Action, ExecutionPlan, Parallelism, Proposal
from crewline.gates.v1.projects_pb2 import ProjectSettings
from crewline.llm.v1.chat_pb2 import CheckModelRequest, CheckModelResponse
from crewline.llm.v1.limits_pb2 import LIMIT_KIND_DELIVERY, GetLimitRequest
from crewline_common.environments import as_script, as_steps, effective
from crewline_execution.agents import repository_tools
from crewline_execution.agents.recording import RECORDING
from crewline_execution.deliveries import records
from crewline_execution.loop.agent import Agent
from crewline_execution.loop.tools import Arguments, Call, Result, ToolError, toolset
from crewline_execution.loop.turn import Turn
from crewline_execution.runs import approvals
from crewline_execution.runs.endings import PartDone
from crewline_execution.runs.slots import area_limit
from crewline_execution.workflows import caps, repository
from crewline_execution.workflows.delivering import staffing
from crewline_execution.workflows.environment import preflight
from crewline_execution.workflows.planning import estimate


class Staffing(Arguments):
    name: str
    """The module."""
    agents: int = Field(ge=1, le=2)
    """2 only if it has several tasks that don't depend on each other or touch the same files."""
    reason: str


class ProposePlan(Call):
    """Puts the plan to the user, with the most that it can cost. Approval starts the dev agents."""

    summary: str
    """Two or three sentences: what gets built, and in what order."""
    modules: list[Staffing] = Field(min_length=1)
    setup_command: str | None = None
    """Installs the dependencies, with network. Empty if none. Omit to keep the project's."""
    test_command: str | None = None
    """Runs all the tests, with no network. Omit to keep the project's."""
    start_command: str | None = None
    """Starts the application. Empty for a library or a command-line tool."""

    async def use(self, turn: Turn) -> Result:
        if turn.delivery.kind != DELIVERY_KIND_RUN:
            raise ToolError("An advisory session can't start dev work. `crewline run` does that.")
        try:
            proposal = Proposal(execution_plan=await self._plan(turn))
        except ToolError:
            # The tasks may have changed while this very plan waited for the user.
            await repository.withdraw_unused(turn.work, "The tasks changed.", run_id=turn.work.id)
            raise
        action = await _decision(turn, proposal)
        plan = action.proposal.execution_plan
        agreed = _commands(await turn.project.settings())
        changes = {name: new for name in agreed if (new := getattr(plan, name)) != agreed[name]}
        if "setup_command" in changes:
            changes["agents_setup_command"] = plan.setup_command
        if changes:
            await turn.project.change_settings(**changes)
        await staffing.adopt_plan(turn.work, plan)
        await approvals.finish(turn.work, action)
        return Result("The plan is approved, and the dev agents start.", ending=PartDone())

    async def _plan(self, turn: Turn) -> ExecutionPlan:
        work, settings = turn.work, await turn.project.settings()
        to_do = [task for task in await staffing.tasks_of(work) if task.status != TASK_STATUS_DONE]
        tasks = Counter(task.module for task in to_do)
        staffed = {module.name: module for module in self.modules}
        if not tasks:
            raise ToolError(
                "There are no tasks to plan. Tell the user, who can ask the po for them."
            )
        if set(staffed) != set(tasks):
            raise ToolError(
                f"Staff exactly the modules that have tasks: {', '.join(map(repr, tasks))}."
            )
        plan = ExecutionPlan(summary=self.summary)
        for name, agreed in _commands(settings).items():
            given = getattr(self, name)
            # With nobody to see the card, a model doesn't replace a command that the project has.
            keep = given is None or (agreed and turn.delivery.delegated)
            setattr(plan, name, agreed if keep else given)
        if not plan.test_command:
            raise ToolError("The project has no test command yet, so give `test_command`.")
        environment = replace(
            await work.project.environment(),
            setup=as_steps(plan.setup_command),
            suites=as_steps(plan.test_command),
        )
        await preflight.check_toolchain(work, environment)

        for name, module in staffed.items():
            plan.modules.add(
                name=name, agents=module.agents, tasks=tasks[name], reason=module.reason
            )
        plan.stories.extend(await _stories(turn, {task.story_key for task in to_do}))
        models = await _models(turn, plan)
        given_cap = settings.task_cap_micros if settings.HasField("task_cap_micros") else None
        # Each agent may have a model of its own, and the cap suits the dearest.
        plan.task_cap_micros = given_cap or max(map(caps.cap_for_model, models))
        plan.dev_ceiling_micros = caps.dev_ceiling(tasks.values(), plan.task_cap_micros)
        plan.qa_ceiling_micros = caps.qa_ceiling(tasks.total(), plan.task_cap_micros)
        await estimate.add_to(plan, work, models)
        cap = GetLimitRequest(
            project_id=turn.project_id, kind=LIMIT_KIND_DELIVERY, subject_id=turn.delivery.id
        )
        budget = (await turn.peers.limits.GetLimit(cap)).limit
        plan.budget_left_micros = max(budget.limit_micros - budget.spent_micros, 0)
        return plan


class RequestParallelism(Call):
    """Asks the user to let more dev agents run at once than the area's limit, in this delivery.

    Without it the agents beyond the limit simply wait their turn, so it is rarely worth asking.
    """

    agents: int = Field(gt=0)
    """How many at once, in all."""
    reason: str

    async def use(self, turn: Turn) -> str:
        running = sum(
            task.status in staffing.CLAIMED for task in await staffing.tasks_of(turn.work)
        )
        wish = Parallelism(area="dev", running=running, requested=self.agents, reason=self.reason)
        action = await _decision(turn, Proposal(parallelize=wish))
        granted = action.proposal.parallelize.requested
        async with (
            turn.saving(ends_step=False) as tx,
            records.editing(tx, turn.delivery.id, dev_agents_allowed=granted),
        ):
            pass
        await approvals.finish(turn.work, action)
        return f"Approved: {granted} dev agents may run at once."


def _commands(settings: ProjectSettings) -> dict[str, str]:
    environment = effective(settings)
    return {
        "setup_command": as_script(environment.setup),
        "test_command": as_script(environment.suites),
        "start_command": settings.start_command,
    }


async def _decision(turn: Turn, proposal: Proposal) -> Action:
    if not approvals.allowed(action := await approvals.decide(turn.work, proposal)):
        raise ToolError(f"It was denied. The reason: {action.reason}")
    return action


async def _stories(turn: Turn, keys: set[str]) -> list[ExecutionPlan.Story]:
    request = ListStoriesRequest(project_id=turn.project_id, delivery_id=turn.delivery.id)
    return [
        ExecutionPlan.Story(key=story.key, title=story.title, done_when=story.definition_of_done)
        for story in (await turn.peers.stories.ListStories(request)).stories
        if story.key in keys
    ]


async def _models(turn: Turn, plan: ExecutionPlan) -> list[CheckModelResponse]:
    models = []
    for agent in staffing.agents_of(plan):
        async with turn.work.acting_as(agent):
            models.append(await turn.peers.chat.CheckModel(CheckModelRequest(tools=True)))
    return models


async def _facts(turn: Turn) -> dict[str, Any]:
    found = await turn.peers.artifacts.GetArchitecture(
        GetArchitectureRequest(project_id=turn.project_id)
    )
    return {
        "modules": found.architecture.modules,
        "tasks": [
            task for task in await staffing.tasks_of(turn.work) if task.status != TASK_STATUS_DONE
        ],
        "settings": await turn.project.settings(),
        "limit": await area_limit(turn.work, "dev"),
        "files": await repository_tools.file_list(turn),
    }


DEV_LEAD = Agent(
    "dev-lead",
    (toolset(ProposePlan, RequestParallelism), RECORDING, repository_tools.READING),
    _facts,
)
