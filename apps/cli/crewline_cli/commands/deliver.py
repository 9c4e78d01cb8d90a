"""`run`, `task`, `ask` and `prepare`: start a delivery, and stay with it."""

from contextlib import nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, NoReturn

import typer
from google.protobuf.field_mask_pb2 import FieldMask

from crewline.execution.v1 import deliveries_pb2 as pb
from crewline.execution.v1.deliveries_pb2_grpc import DeliveryServiceStub
from crewline.gates.v1.projects_pb2 import (
    CreateProjectRequest,
    Project,
    ProjectSettings,
    UpdateSettingsRequest,
)
from crewline.gates.v1.projects_pb2_grpc import ProjectServiceStub
from crewline.git.v1.repositories_pb2 import PROVENANCE_ADOPTED
from crewline_cli import checkout, origins, projects
from crewline_cli.authors import NO_AUTHOR, configured_author, offer_to_account
from crewline_cli.commands.repo import adopt
from crewline_cli.delivery.client import ProjectClient, patiently
from crewline_cli.delivery.ending import attend
from crewline_cli.delivery.handover import Attach, Uncommitted, read_attachments, send_uncommitted
from crewline_cli.delivery.typed import parse_budget, read_argument, read_list
from crewline_cli.errors import CommandError, UsageError
from crewline_cli.install import Install, connect
from crewline_cli.models import check_model, ensure_model
from crewline_cli.output import Json, note, reserve_stdout, say
from crewline_cli.projects import choose_project, find_project, project_flag
from crewline_common.errors import CrewlineError
from crewline_common.ids import new_id
from crewline_common.issues import leading_issue
from crewline_common.money import DEFAULT_BUDGET_MICROS, exact_dollars, plain_dollars
from crewline_common.names import name_from_idea, unused
from crewline_common.wording import counted
from crewline_common.workers import outside_worker

app = typer.Typer()

_COMMITTING = (pb.DELIVERY_KIND_RUN, pb.DELIVERY_KIND_TASK)

_BUDGETS = {kind: plain_dollars(micros) for kind, micros in DEFAULT_BUDGET_MICROS.items()}

Repo = Annotated[
    str | None,
    typer.Option(metavar="PATH_OR_URL", help="The repository to work on. It is adopted as is."),
]
ProjectName = Annotated[
    str | None,
    project_flag("A new name starts a project. Default: this checkout's project, or the only one."),
]
Model = Annotated[
    str | None,
    typer.Option(metavar="PROVIDER/MODEL", help="Default: the project's, or a recommended one."),
]
Worker = Annotated[
    str,
    typer.Option(
        metavar="NAME",
        help="Who writes the code: crewline, codex, opencode or your own. Default: the project's.",
        show_default=False,
    ),
]
Budget = Annotated[str, typer.Option(metavar="USD", help="The most that this may cost.")]
Auto = Annotated[
    bool,
    typer.Option(
        "--auto", help="Accept handoffs, and run sandboxed commands and installs unasked."
    ),
]
SetupCommand = Annotated[
    str | None, typer.Option(metavar="CMD", help="Installs the dependencies. It is remembered.")
]
TestCommand = Annotated[
    str | None, typer.Option(metavar="CMD", help="Runs the tests. It is remembered.")
]
Base = Annotated[
    str,
    typer.Option(
        metavar="BRANCH", help="To start from and merge into. Default: the one checked out."
    ),
]
PullRequest = Annotated[
    bool, typer.Option("--pull-request", help="Open a pull request on the checkout's origin.")
]


@dataclass(frozen=True)
class Place:
    """Where the work starts, and where it goes."""

    repo: str | None
    base: str = ""
    pull_request: bool = False


@app.command()
def run(
    idea: Annotated[str, typer.Argument(metavar="IDEA", help="The idea, or @file.")],
    repo: Repo = None,
    base: Base = "",
    pull_request: PullRequest = False,
    attach: Attach = None,
    model: Model = None,
    worker: Worker = "",
    budget: Budget = _BUDGETS["run"],
    auto: Auto = False,
    yes: Annotated[
        bool, typer.Option("--yes", help='As --auto, and also say "ready" and approve the plan.')
    ] = False,
    setup_command: SetupCommand = None,
    test_command: TestCommand = None,
    project: ProjectName = None,
    as_json: Json = False,
) -> None:
    """Take an idea to merged code. The merge is always yours to approve.

    Exits with 0 when merged, 3 when it waits for you, and 4 when it is blocked.
    """
    request = pb.StartDeliveryRequest(
        kind=pb.DELIVERY_KIND_RUN,
        text=read_argument(idea, "idea"),
        budget_micros=parse_budget(budget),
        automatic=auto or yes,
        delegated=yes,
        worker=worker,
        attachments=read_attachments(attach),
    )
    commands = ProjectSettings(setup_command=setup_command, test_command=test_command)
    _deliver(request, project, Place(repo, base, pull_request), model, commands, as_json)


@app.command()
def task(
    text: Annotated[
        str | None,
        typer.Argument(metavar="[TEXT]", help="The change to make, an issue's URL, or @file."),
    ] = None,
    each: Annotated[
        str | None,
        typer.Option(metavar="FILE", help="A Markdown list: a task for each item, on one budget."),
    ] = None,
    repo: Repo = None,
    base: Base = "",
    pull_request: PullRequest = False,
    attach: Attach = None,
    uncommitted: Uncommitted = False,
    setup_command: SetupCommand = None,
    test_command: TestCommand = None,
    model: Model = None,
    worker: Worker = "",
    budget: Budget = _BUDGETS["task"],
    auto: Auto = False,
    project: ProjectName = None,
    as_json: Json = False,
) -> None:
    """Make one change to an existing repository. Your checkout changes only by `crewline pull`.

    Exits with 0 when merged, 3 when it waits for you, and 4 when it is blocked.
    """
    if (text is None) == (each is None):
        raise UsageError("Give either the change to make, or a list of them with --each FILE.")
    if uncommitted and (each or base or pull_request):
        raise UsageError(
            "--uncommitted is for one task on your checkout as it is, so it can't go with "
            "--each, --base or --pull-request."
        )
    request = pb.StartDeliveryRequest(
        kind=pb.DELIVERY_KIND_TASK,
        text=read_argument(text or "", "task") if each is None else read_list(each),
        each=each is not None,
        worker=worker,
        budget_micros=parse_budget(budget),
        automatic=auto,
        attachments=read_attachments(attach),
        uncommitted=pb.UncommittedChanges() if uncommitted else None,
    )
    commands = ProjectSettings(setup_command=setup_command, test_command=test_command)
    if (issue := leading_issue(request.text)) and not (repo or pull_request or uncommitted):
        repo = None if _has_repository(project) else issue.repository
    _deliver(request, project, Place(repo, base, pull_request), model, commands, as_json)


def _has_repository(name: str | None) -> bool:
    if not name:
        return False
    project = find_project(install := connect(), name)
    return bool(project and checkout.repository_of(install, project.id))


@app.command()
def ask(
    context: typer.Context,
    text: Annotated[str, typer.Argument(metavar="TEXT", help="The question, or @file.")],
    repo: Repo = None,
    attach: Attach = None,
    model: Model = None,
    budget: Budget = _BUDGETS["question"],
    project: ProjectName = None,
    as_json: Json = False,
) -> None:
    """Answer a question about the code, citing files and lines. Nothing is changed or run.

    Only the answer goes to stdout. Exits with 0 when answered, and 4 when it is blocked.
    """
    reserve_stdout(context)
    request = pb.StartDeliveryRequest(
        kind=pb.DELIVERY_KIND_QUESTION,
        text=read_argument(text, "question"),
        attachments=read_attachments(attach),
        budget_micros=parse_budget(budget),
    )
    _deliver(request, project, Place(repo), model, ProjectSettings(), as_json)


@app.command()
def prepare(
    repo: Repo = None,
    setup_command: SetupCommand = None,
    test_command: TestCommand = None,
    model: Annotated[
        str | None,
        typer.Option(metavar="PROVIDER/MODEL", help="For the setup agent, if it is needed."),
    ] = None,
    budget: Budget = _BUDGETS["prepare"],
    auto: Annotated[
        bool, typer.Option("--auto", help="Accept what the setup agent finds.")
    ] = False,
    project: ProjectName = None,
    as_json: Json = False,
) -> None:
    """Work out how a repository is built and tested, run its tests, and keep what worked.

    It needs a model only if the repository's own files don't say enough. Exits with 0 when tests
    ran, whether or not they passed, 1 when none could, and 3 when it waits for you.
    """
    request = pb.StartDeliveryRequest(
        kind=pb.DELIVERY_KIND_PREPARE, budget_micros=parse_budget(budget), automatic=auto
    )
    commands = ProjectSettings(setup_command=setup_command, test_command=test_command)
    _deliver(request, project, Place(repo), model, commands, as_json)


def create_project(install: Install, name: str, settings: ProjectSettings | None = None) -> Project:
    """Numbers the name if it is taken."""
    request = CreateProjectRequest(
        workspace_id=install.workspace.id,
        name=unused(name, [project.name for project in projects.list_projects(install)]),
        settings=settings,
        request_id=new_id("req"),
    )
    return patiently(install.stub(ProjectServiceStub).CreateProject, request).project


def start(client: ProjectClient, request: pb.StartDeliveryRequest) -> pb.Delivery:
    request.project_id, request.request_id = client.project.id, new_id("req")
    deliveries = client.install.stub(DeliveryServiceStub)
    delivery: pb.Delivery = (
        patiently(deliveries.AskQuestion, _as_question(request))
        if request.kind == pb.DELIVERY_KIND_QUESTION
        else patiently(deliveries.StartDelivery, request)
    ).delivery
    merges = delivery.kind in _COMMITTING
    onto = f" · into {delivery.target_branch}" if delivery.target_branch and merges else ""
    onto += " on the origin" * delivery.on_origin
    shared = f" for {counted(delivery.listed_tasks, 'task')}" if delivery.listed_tasks else ""
    budget = exact_dollars(delivery.budget_micros)
    by = f" · worker {delivery.worker}" if delivery.worker else ""
    say(f"Project {client.project.name}{onto}{by} · budget {budget}{shared}")
    return delivery


def _as_question(request: pb.StartDeliveryRequest) -> pb.AskQuestionRequest:
    return pb.AskQuestionRequest(
        project_id=request.project_id,
        text=request.text,
        budget_micros=request.budget_micros,
        branch=request.target_branch,
        attachments=request.attachments,
        request_id=request.request_id,
    )


def _deliver(
    request: pb.StartDeliveryRequest,
    name: str | None,
    place: Place,
    model: str | None,
    commands: ProjectSettings,
    as_json: bool,
) -> NoReturn:
    # Whatever can be refused is, before a project is made for it.
    repo = place.repo
    if (
        place.pull_request
        and repo
        and isinstance(found := checkout.locate(repo), checkout.Checkout)
    ):
        origins.require_origin(found)
    new_name = checkout.source_name(repo) if repo is not None else name_from_idea(request.text)
    install = connect()
    project = _existing_project(install, request.kind, name, repo)
    needs_model = bool(model) or request.kind != pb.DELIVERY_KIND_PREPARE
    is_new = not project
    if not project:
        if needs_model:
            check_model(install, model)
        outside_worker(commands, request.worker)
        project = create_project(install, name or new_name, commands)
    with projects.discarded_if_refused(install, project) if is_new else nullcontext():
        with nullcontext() if needs_model else suppress(CommandError, UsageError, CrewlineError):
            ensure_model(install, project, model)
        if repo:
            adopt(install, project.id, repo)
        _remember(install, project, commands)
        origin = _find_start(install, project, place, request)
        if request.HasField("author") and (repo or is_new):
            offer_to_account(install, request.author)
        if request.kind != pb.DELIVERY_KIND_RUN and not origin.branch:
            raise CommandError(f"{project.name} has no repository yet. Name one with --repo PATH.")
        if uncommitted := request.HasField("uncommitted"):
            request.uncommitted.CopyFrom(send_uncommitted(install, project.id, repo, origin))
        for warning in origin.warnings:
            if not (uncommitted and warning.startswith(checkout.UNSEEN)):
                note(f"Warning: {warning}")
        request.target_branch = origin.branch
        client = ProjectClient(install, project)
        delivery = start(client, request)
    if delivery.kind in _COMMITTING and not delivery.author.name:
        note(NO_AUTHOR)
    attend(client, delivery, as_json)


def _find_start(
    install: Install, project: Project, place: Place, request: pb.StartDeliveryRequest
) -> checkout.Start:
    """Also tells the request whose work it is, and whether it goes to the checkout's origin."""
    repository = None
    if place.base or place.pull_request:
        if not (repository := checkout.repository_of(install, project.id)):
            raise CommandError(f"{project.name} has no repository yet. Name one with --repo PATH.")
        request.on_origin = place.pull_request and not repository.url
    if repository and request.on_origin:
        found = origins.start_on_origin(install, repository, place.repo, place.base)
    else:
        found = checkout.copy_in(install, project.id, place.repo, place.base)
    if request.kind in _COMMITTING and (author := configured_author(Path(found.folder))):
        request.author.CopyFrom(author)
    return found


def _existing_project(
    install: Install, kind: int, name: str | None, repo: str | None
) -> Project | None:
    """None if the work calls for a new one."""
    may_create = repo or kind == pb.DELIVERY_KIND_RUN
    if name and may_create:
        return find_project(install, name)
    if repo:
        adopters = (find_project(install, each) for each in checkout.projects_of(install, repo))
        return next(filter(None, adopters), None)
    if not may_create:
        return choose_project(install, name)
    if not projects.working_projects(install):
        return None
    try:
        project = choose_project(install, None)
    except UsageError as error:
        raise UsageError(f"{error} A new name starts a new project.") from None
    repository = checkout.repository_of(install, project.id)
    adopted = repository and repository.provenance == PROVENANCE_ADOPTED
    if adopted and project.id not in checkout.projects_of(install, "."):
        raise UsageError(
            f"To build this in the repository of {project.name}, add `-p {project.name}`. "
            "To start a new project, give -p a new name."
        )
    note(f"Adding to {project.name}. To start a new project instead, name it with -p.")
    return project


def _remember(install: Install, project: Project, commands: ProjectSettings) -> None:
    if given := [field.name for field, _ in commands.ListFields()]:
        install.stub(ProjectServiceStub).UpdateSettings(
            UpdateSettingsRequest(
                project_id=project.id, settings=commands, update_mask=FieldMask(paths=given)
            )
        )
