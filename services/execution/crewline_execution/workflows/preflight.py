"""What is settled before a delivery's first paid call: its commands, its tests and its base."""

import sqlalchemy as sa

from crewline.common.v1.errors_pb2 import REASON_SANDBOX_UNAVAILABLE
from crewline.execution.v1.deliveries_pb2 import DELIVERY_KIND_RUN
from crewline_common.errors import CrewlineError
from crewline_execution.deliveries.tables import UNFINISHED, deliveries
from crewline_execution.runs.work import Work
from crewline_execution.sandbox import Environment, Sandbox
from crewline_execution.workflows import asks, testing

OUTPUT_SHOWN_CHARACTERS = 4000


async def settle_commands(work: Work) -> bool:
    """Proposes the commands that the project lacks, from its manifests. False if the user stops."""
    settings, base = await work.settings(), work.delivery.base_commit
    has_setup, has_test = settings.HasField("setup_command"), settings.HasField("test_command")
    if has_setup and has_test:
        return True
    found = await work.platform.sandbox.propose_commands(work.project_id, base)
    proposed = {
        "setup_command": "" if has_setup else found.setup,
        "test_command": "" if has_test else found.test,
    }
    if not (proposed := {name: command for name, command in proposed.items() if command}):
        return True
    if settings.test_command and (await testing.report_on(work, base)).passed:
        return True

    listed = "\n".join(
        f"{name.replace('_', ' ').capitalize()}: {command}" for name, command in proposed.items()
    )
    if work.delivery.automatic:
        await work.announce("delivery.warning", f"Using what the manifests suggest.\n{listed}")
    else:
        if (answer := work.ask(asks.commands(listed))).decision == "denied":
            return False
        if answer.decision == "answered":
            proposed["test_command"] = answer.text
    await work.set_commands(**proposed)
    return True


async def check_toolchain(sandbox: Sandbox, environment: Environment) -> None:
    if missing := await sandbox.check_toolchain(environment):
        raise CrewlineError(
            REASON_SANDBOX_UNAVAILABLE,
            f"The project's commands need {', '.join(missing)}, which the sandbox doesn't have. "
            "Install it where Crewline runs, or change the commands.",
        )


async def check_baseline(work: Work) -> bool:
    """Tells the user of tests that already fail or don't exist. False if they stop."""
    environment = await work.environment()
    for note in await work.platform.sandbox.provide(environment):
        await work.announce("delivery.warning", note)
    await check_toolchain(work.platform.sandbox, environment)
    report = await testing.report_on(work, work.delivery.base_commit)
    # A plan brings a test command, and its tasks bring tests.
    if report.passed or (report.no_tests and work.delivery.kind == DELIVERY_KIND_RUN):
        return True
    if report.no_tests:
        outlook = "Nothing will check the change but its review."
    elif report.failed_ids:
        outlook = "The work will pass if nothing new fails."
    else:
        outlook = "The agent will have to mend that too, or it will be blocked."
    summary = f"Before any change, {testing.describe(report)} {outlook}"
    if work.delivery.automatic and not report.setup_failed:
        await work.announce("delivery.warning", summary)
        return True
    item = asks.baseline(summary, report.output[-OUTPUT_SHOWN_CHARACTERS:])
    if work.ask(item).decision == "approved":
        return True
    await testing.forget_failures(work)
    return False


async def warn_of_unmerged_runs(work: Work) -> None:
    """The backlog shows their landed tasks as done, yet this delivery's base lacks the code."""
    others = sa.select(deliveries.c.delivery).where(
        deliveries.c.project_id == work.project_id, deliveries.c.id != work.delivery.id, UNFINISHED
    )
    for (other,) in await work.platform.db.run(others.order_by(deliveries.c.create_time)):
        if other.kind == DELIVERY_KIND_RUN and other.head_commit:
            await work.announce(
                "delivery.warning",
                f"“{other.title}” hasn't merged, so this run can't build on it. If it should, "
                "`crewline cancel` this run and decide that merge first.",
            )
