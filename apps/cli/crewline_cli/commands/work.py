"""`clone`, `pull`, `diff` and `log`: getting and seeing the work."""

import shlex
from collections.abc import Sequence
from dataclasses import asdict
from datetime import UTC
from pathlib import Path
from typing import Annotated

import typer

from crewline.execution.v1.deliveries_pb2 import DELIVERY_STATUS_MERGED
from crewline.execution.v1.runs_pb2 import GetTranscriptRequest, Run, RunState
from crewline.execution.v1.runs_pb2_grpc import RunServiceStub
from crewline.execution.v1.timeline_pb2 import (
    WEIGHT_DETAIL,
    WEIGHT_STEP,
    Entry,
    TimelineFilter,
    Weight,
)
from crewline.gates.v1.actions_pb2 import GitMerge
from crewline_cli import checkout, pulling
from crewline_cli.commands.steer import DeliveryOption
from crewline_cli.delivery.cards import MERGE, merge_diff
from crewline_cli.delivery.client import ProjectClient
from crewline_cli.delivery.diffs import get_diff, print_stat
from crewline_cli.delivery.text import new_console, print_entry
from crewline_cli.delivery.transcript import print_transcript, save_images
from crewline_cli.errors import CommandError, UsageError
from crewline_cli.output import Json, emit, note, one_line, say, table
from crewline_cli.patches import print_diff
from crewline_cli.projects import ProjectOption
from crewline_cli.uncommitted import BEFORE_PULL
from crewline_common.enums import enum_word
from crewline_common.environments import setup_by_hand
from crewline_common.keys import as_key
from crewline_common.wording import counted

COMMITS_NAMED = 10

app = typer.Typer()

TaskOption = Annotated[
    str, typer.Option("--task", metavar="KEY", help="Whose merge, where several await approval.")
]


@app.command()
def clone(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    pending: Annotated[
        bool, typer.Option("--pending", help="The commit that awaits approval, to try it first.")
    ] = False,
    task: TaskOption = "",
    branch: Annotated[
        str, typer.Option("--branch", metavar="BRANCH", help="Another branch, such as main.")
    ] = "",
    project: ProjectOption = None,
    delivery_id: DeliveryOption = "",
    as_json: Json = False,
) -> None:
    """Check out the branch that work is merged into."""
    if branch and (pending or task):
        raise UsageError("Give --branch, or else --pending or --task.")
    client = ProjectClient.of(project)
    ref = branch
    if pending or task:
        if not (merge := pending_merge(client, delivery_id, task)):
            raise CommandError(
                "No merge awaits approval. `crewline watch` shows where the work is."
            )
        ref = merge.result_commit or merge.source_commit
    cloned = checkout.clone(client.install, client.project.id, folder, ref)
    what = cloned.branch or "the commit that awaits approval"
    say(f"Checked out {one_line(what)} ({cloned.commit[:10]}) in {cloned.path}.")
    for warning in cloned.warnings:
        note(f"Warning: {warning}")
    if start := client.project.settings.start_command:
        steps = filter(None, (setup_by_hand(client.project.settings), start))
        say(f"To start it: cd {shlex.quote(str(folder))} && {one_line(' && '.join(steps))}")
    if as_json:
        emit(asdict(cloned))


@app.command()
def pull(project: ProjectOption = None, as_json: Json = False) -> None:
    """Bring merged work into your checkout: by a fast-forward, or else on a new branch."""
    client = ProjectClient.of(project)
    pulled = pulling.pull(client.install, client.project.id)
    match pulled.outcome:
        case "up_to_date":
            say(f"{pulled.path} has all of the work that has merged for {pulled.branch}.")
        case "fast_forwarded":
            say(f"Fast-forwarded {pulled.branch} in {pulled.path} to {pulled.commit[:10]}.")
        case "branched":
            say(f"Your checkout can't be fast-forwarded, so the work is on {pulled.branch}.")
            say(f"To merge it: {pulled.merge_command}")
    if pulled.conflicts:
        say(
            "Warning: your later edits conflict with the work, so these have conflict markers: "
            f"{', '.join(pulled.conflicts)}. Your files as they were are in {BEFORE_PULL}."
        )
    if pulled.untested:
        commits = counted(len(pulled.untested), "commit")
        say(f"Warning: the work wasn't tested with {commits} of yours:")
        for commit in pulled.untested[:COMMITS_NAMED]:
            say(f"  {one_line(commit)}")
    if as_json:
        emit(asdict(pulled))


@app.command()
def diff(
    stat: Annotated[bool, typer.Option("--stat", help="Only list the files.")] = False,
    task: TaskOption = "",
    project: ProjectOption = None,
    delivery_id: DeliveryOption = "",
    as_json: Json = False,
) -> None:
    """Show the merge that awaits approval, or else what the newest delivery has changed."""
    client = ProjectClient.of(project)
    if merge := pending_merge(client, delivery_id, task):
        changes = merge_diff(client, merge)
    else:
        delivery = client.delivery(delivery_id)
        merged = delivery.status == DELIVERY_STATUS_MERGED
        if not (head := delivery.head_commit or delivery.merge_commit):
            raise CommandError("No work is on a branch yet. `crewline watch` follows it.")
        note("This has merged." if merged else "This is the work so far. No merge awaits you.")
        changes = get_diff(client, delivery.base_commit, head)
    if as_json:
        emit(changes)
    elif stat:
        print_stat(new_console(), changes)
    else:
        print_diff(changes)


@app.command()
def log(
    subject: Annotated[
        str | None,
        typer.Argument(
            metavar="[RUN|AGENT|TASK]", help="Show whole transcripts: a run's id, dev-api or T-3."
        ),
    ] = None,
    runs: Annotated[bool, typer.Option("--runs", help="List the agents' runs.")] = False,
    everything: Annotated[bool, typer.Option("--all", help="Include the bookkeeping.")] = False,
    images: Annotated[
        Path | None,
        typer.Option("--images", metavar="DIR", help="Save its screenshots there instead."),
    ] = None,
    last: Annotated[
        int | None, typer.Option("--last", "-n", min=1, max=1000, help="Only the last so many.")
    ] = None,
    project: ProjectOption = None,
    delivery_id: Annotated[
        str, typer.Option("--delivery", metavar="ID", help="Only this run or task.")
    ] = "",
    as_json: Json = False,
) -> None:
    """Show the project's timeline, or all that an agent read and wrote."""
    client = ProjectClient.of(project)
    if images:
        if not subject:
            raise UsageError("Say whose images to save, as in `crewline log qa-acceptance`.")
        found = _runs_of(client, subject, delivery_id)
        saved = [path for run_id in found for path in save_images(client, run_id, images)]
        say("\n".join(map(str, saved)) or "It was shown no image.")
        if as_json:
            emit(saved)
    elif subject:
        _transcripts(client, _runs_of(client, subject, delivery_id), as_json)
    elif runs:
        _list_runs(client.runs(delivery_id), as_json)
    else:
        weight = WEIGHT_DETAIL if everything else WEIGHT_STEP
        wanted = TimelineFilter(delivery_id=delivery_id, least_weight=weight)
        entries = client.latest(wanted, last) if last else client.entries(wanted)
        if as_json:
            emit([_document(entry) for entry in entries])
            return
        console = new_console()
        for entry in entries:
            moment = entry.event.time.ToDatetime(UTC).astimezone()
            print_entry(console, entry, f"{moment:%b %d %H:%M:%S}")
        note("`crewline log AGENT`, or a task's key, shows whole transcripts.")


def pending_merge(client: ProjectClient, delivery_id: str, task: str) -> GitMerge | None:
    merges = [item for item in client.inbox(delivery_id) if item.type == MERGE]
    if task:
        merges = [item for item in merges if item.scope.task_key == as_key(task)]
        if not merges:
            raise CommandError(f"No merge of {task!r} waits. `crewline inbox` shows which do.")
    if len(merges) > 1:
        note(f"{len(merges)} merges await approval. This is {merges[0].id}: {merges[0].summary}")
    return merges[0].action.proposal.git_merge if merges else None


def _runs_of(client: ProjectClient, subject: str, delivery_id: str) -> list[str]:
    if subject.startswith("run_"):
        return [subject]
    runs = client.runs(delivery_id)
    agent, key = subject.lower(), as_key(subject)
    if found := [run.id for run in runs if run.scope.agent == agent or run.scope.task_key == key]:
        return found
    raise CommandError(f"No run is for {subject!r}. `crewline log --runs` lists them.")


def _list_runs(runs: Sequence[Run], as_json: bool) -> None:
    if as_json:
        emit(runs)
        return
    table(
        ["run", "agent", "task", "state", "calls", "last step"],
        [
            [
                run.id,
                run.scope.agent,
                run.scope.task_key,
                enum_word(RunState, run.state),
                run.model_calls,
                run.activity,
            ]
            for run in runs
        ],
        empty="No agent has run yet.",
    )


def _transcripts(client: ProjectClient, run_ids: list[str], as_json: bool) -> None:
    service = client.install.stub(RunServiceStub)
    transcripts = [
        service.GetTranscript(GetTranscriptRequest(project_id=client.project.id, run_id=run_id))
        for run_id in run_ids
    ]
    if as_json:
        emit(transcripts)
        return
    for transcript in transcripts:
        print_transcript(new_console(), transcript)


def _document(entry: Entry) -> dict[str, object]:
    event = entry.event
    return {
        "number": entry.number,
        "time": event.time,
        "type": event.type,
        "text": entry.text,
        "weight": enum_word(Weight, entry.weight),
        "actor": event.actor,
        "scope": event.scope,
    }
