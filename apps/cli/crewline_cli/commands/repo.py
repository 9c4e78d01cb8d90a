"""`crewline repo`: a project's repository, its bootstrap, branches and pull requests."""

from typing import Annotated

import typer

from crewline.execution.v1.deliveries_pb2 import PromoteRequest
from crewline.execution.v1.deliveries_pb2_grpc import DeliveryServiceStub
from crewline.git.v1 import bootstrap_pb2 as bootstraps
from crewline.git.v1 import repositories_pb2 as pb
from crewline.git.v1.bootstrap_pb2_grpc import BootstrapServiceStub
from crewline.git.v1.connections_pb2 import UseForgeRequest
from crewline.git.v1.connections_pb2_grpc import ConnectionServiceStub
from crewline.git.v1.pull_requests_pb2 import ListPullRequestsRequest, PullRequestState
from crewline.git.v1.pull_requests_pb2_grpc import PullRequestServiceStub
from crewline.git.v1.repositories_pb2_grpc import RepositoryServiceStub
from crewline_cli import checkout
from crewline_cli.checkout import PATIENCE_SECONDS
from crewline_cli.delivery.client import ProjectClient, patiently
from crewline_cli.delivery.ending import attend
from crewline_cli.documents import plain
from crewline_cli.errors import CommandError, ExitCode
from crewline_cli.install import Install, connect
from crewline_cli.output import Json, emit, note, say, table
from crewline_cli.projects import ProjectOption, choose_project
from crewline_common.enums import enum_word
from crewline_common.errors import CrewlineError
from crewline_common.ids import new_id

app = typer.Typer()

PlanId = Annotated[str, typer.Argument(metavar="PLAN", help="The id of the plan that you read.")]


def adopt(install: Install, project_id: str, source: str, *, plan: bool = False) -> pb.Repository:
    """Adopts a folder or a URL as is, or else prints the plan that then waits for a decision."""
    found = checkout.locate(source)
    repository = checkout.repository_of(install, project_id)
    cloned = isinstance(found, checkout.Checkout) and project_id in checkout.projects_of(
        install, source
    )
    if not (repository and repository.ready and cloned):
        request = pb.AdoptRepositoryRequest(project_id=project_id, as_is=not plan)
        if isinstance(found, str):
            request.url = found
        else:
            request.checkout.CopyFrom(checkout.send_head(install, project_id, found))
        repositories = install.stub(RepositoryServiceStub)
        repository = repositories.AdoptRepository(request, timeout=PATIENCE_SECONDS).repository
    if plan:
        _print_bootstrap(_bootstrap(install, project_id))
    return repository


@app.command()
def show(project: ProjectOption = None, as_json: Json = False) -> None:
    """Show where the repository is, and what it waits for."""
    _show(*_open(project), as_json)


@app.command("adopt")
def adopt_command(
    source: Annotated[str, typer.Argument(metavar="PATH_OR_URL")],
    with_plan: Annotated[
        bool, typer.Option("--plan", help="Show what bootstrap would change, and wait.")
    ] = False,
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """Work on a repository that exists. Adopting changes nothing in it."""
    checkout.locate(source)
    install, project_id = _open(project)
    repository = adopt(install, project_id, source, plan=with_plan)
    _show(install, project_id, as_json, bootstrap_too=not with_plan)
    if not repository.ready:
        raise typer.Exit(ExitCode.WAITING)


@app.command("import")
def import_command(project: ProjectOption = None, as_json: Json = False) -> None:
    """Copy in your checkout's HEAD now, as every delivery does when it starts."""
    start = checkout.copy_in(*_open(project))
    if not start.branch:
        raise CommandError("The project has no repository. `crewline repo adopt .` gives it this.")
    warnings = [*start.missing, *start.warnings]
    if as_json:
        emit({"branch": start.branch, "commit": start.commit, "warnings": warnings})
        return
    say(f"Work starts from {start.branch} at {start.commit[:7]}.")
    for warning in warnings:
        note(warning)


@app.command()
def create(
    url: Annotated[str, typer.Argument(help="Where on a forge. Default: a local one.")] = "",
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """Make a new repository, private on a forge, and bootstrap it."""
    install, project_id = _open(project)
    if url:
        install.stub(ConnectionServiceStub).UseForge(
            UseForgeRequest(project_id=project_id, url=url)
        )
    request = pb.CreateRepositoryRequest(project_id=project_id)
    install.stub(RepositoryServiceStub).CreateRepository(request, timeout=PATIENCE_SECONDS)
    _show(install, project_id, as_json)


@app.command()
def plan(project: ProjectOption = None, as_json: Json = False) -> None:
    """Work out anew what bootstrap would change in an adopted repository."""
    install, project_id = _open(project)
    request = bootstraps.PlanBootstrapRequest(project_id=project_id)
    install.stub(BootstrapServiceStub).PlanBootstrap(request, timeout=PATIENCE_SECONDS)
    _show(install, project_id, as_json)


@app.command()
def approve(plan_id: PlanId, project: ProjectOption = None, as_json: Json = False) -> None:
    """Run the whole of a bootstrap plan."""
    _decide(project, plan_id, bootstraps.PLAN_DECISION_APPROVE, as_json)


@app.command("as-is")
def as_is(plan_id: PlanId, project: ProjectOption = None, as_json: Json = False) -> None:
    """Run none of a bootstrap plan, and work on the repository as it is."""
    _decide(project, plan_id, bootstraps.PLAN_DECISION_AS_IS, as_json)


@app.command()
def resume(project: ProjectOption = None, as_json: Json = False) -> None:
    """Try a bootstrap that failed again."""
    install, project_id = _open(project)
    request = bootstraps.ResumeBootstrapRequest(project_id=project_id)
    install.stub(BootstrapServiceStub).ResumeBootstrap(request, timeout=PATIENCE_SECONDS)
    _show(install, project_id, as_json)


@app.command()
def acknowledge(project: ProjectOption = None, as_json: Json = False) -> None:
    """Go on although the forge refused to protect the branches."""
    install, project_id = _open(project)
    request = bootstraps.AcknowledgeFailureRequest(project_id=project_id)
    install.stub(BootstrapServiceStub).AcknowledgeFailure(request)
    _show(install, project_id, as_json)


@app.command()
def promote(
    branch: Annotated[
        str, typer.Argument(metavar="BRANCH", help="What gets the work: qa, or the default branch.")
    ],
    project: ProjectOption = None,
    as_json: Json = False,
) -> None:
    """Propose the merge into qa or main from the branch before it. It calls no model.

    The result is tested, and merges when you approve it. Exits with 0 once it has merged or if
    there is nothing to promote, 1 if it can't merge, and 3 when it waits for you.
    """
    client = ProjectClient.of(project)
    request = PromoteRequest(
        project_id=client.project.id, target_branch=branch, request_id=new_id("req")
    )
    try:
        delivery = patiently(client.install.stub(DeliveryServiceStub).Promote, request).delivery
    except CrewlineError as error:
        if "unchanged" in error.metadata:
            say(error.message)
            told = {"project": client.project.name, "status": "unchanged", "cost_micros": 0}
            return emit(told | {"origin": None, "reason": error.message}) if as_json else None
        if "delivery_id" not in error.metadata:
            raise
        note(error.message)
        delivery = client.delivery(error.metadata["delivery_id"])
    say(f"Project {client.project.name} · {delivery.title}")
    attend(client, delivery, as_json)


@app.command()
def branches(project: ProjectOption = None, as_json: Json = False) -> None:
    """List the branches."""
    install, project_id = _open(project)
    request = pb.ListBranchesRequest(project_id=project_id)
    listed = install.stub(RepositoryServiceStub).ListBranches(request)
    if as_json:
        return emit(listed)
    rows = [(each.name, each.commit[:7], "yes" * each.protected) for each in listed.branches]
    table(["branch", "commit", "protected"], rows)
    if listed.truncated:
        note(f"These are the first {len(rows):,}.")
    return None


@app.command()
def prs(project: ProjectOption = None, as_json: Json = False) -> None:
    """List the pull requests that Crewline opened, newest first."""
    install, project_id = _open(project)
    request = ListPullRequestsRequest(project_id=project_id)
    pulls = install.stub(PullRequestServiceStub).ListPullRequests(request).pull_requests
    if as_json:
        return emit(list(pulls))
    rows = [
        (
            pull.number,
            enum_word(PullRequestState, pull.state),
            pull.title,
            pull.target_branch,
            pull.url,
        )
        for pull in pulls
    ]
    return table(["number", "state", "title", "into", "url"], rows, empty="No pull requests yet.")


def _open(project: str | None) -> tuple[Install, str]:
    install = connect()
    return install, choose_project(install, project).id


def _bootstrap(install: Install, project_id: str) -> bootstraps.Bootstrap:
    request = bootstraps.GetBootstrapRequest(project_id=project_id)
    return install.stub(BootstrapServiceStub).GetBootstrap(request).bootstrap


def _decide(
    project: str | None, plan_id: str, decision: bootstraps.PlanDecision.ValueType, as_json: bool
) -> None:
    install, project_id = _open(project)
    request = bootstraps.DecidePlanRequest(
        project_id=project_id, plan_id=plan_id, decision=decision
    )
    install.stub(BootstrapServiceStub).DecidePlan(request, timeout=PATIENCE_SECONDS)
    _show(install, project_id, as_json)


def _show(install: Install, project_id: str, as_json: bool, *, bootstrap_too: bool = True) -> None:
    request = pb.GetRepositoryRequest(project_id=project_id)
    repository = install.stub(RepositoryServiceStub).GetRepository(request).repository
    bootstrap = _bootstrap(install, project_id)
    if as_json:
        emit(plain(repository) | {"bootstrap": bootstrap})
        return
    provenance = enum_word(pb.Provenance, repository.provenance).capitalize()
    say(f"{provenance}: {repository.url or repository.checkout_path or 'a local repository'}")
    if repository.ready:
        say(f"Work merges into {repository.work_branch}.")
    for warning in repository.warnings:
        note(warning)
    if bootstrap_too:
        _print_bootstrap(bootstrap)


def _print_bootstrap(bootstrap: bootstraps.Bootstrap) -> None:
    steps = "".join(f"\n  - {step.description}" for step in bootstrap.plan)
    failure = f"'{bootstrap.failure.description}' failed: {bootstrap.failure.error}"
    match bootstrap.state:
        case bootstraps.BOOTSTRAP_STATE_AWAITING_DECISION:
            say(f"Bootstrap would send work into dev, and:{steps or ' change nothing.'}")
            say("Nothing has been changed. Decide with one of:")
            say(f"  crewline repo approve {bootstrap.plan_id}")
            say(f"  crewline repo as-is {bootstrap.plan_id}")
        case bootstraps.BOOTSTRAP_STATE_RUNNING:
            say("Bootstrap is running.")
        case bootstraps.BOOTSTRAP_STATE_FAILED:
            say(f"Bootstrap stopped. {failure}\nTry again with `crewline repo resume`.")
            if bootstrap.can_acknowledge:
                say("Or go on without the forge's protection: `crewline repo acknowledge`.")
        case bootstraps.BOOTSTRAP_STATE_DONE if bootstrap.HasField("failure"):
            say(f"Only Crewline protects the branches, as {failure}")
        case bootstraps.BOOTSTRAP_STATE_SKIPPED:
            say("It was adopted as is. `crewline repo plan` shows what bootstrap would add.")
