"""`crewline model`: the catalogue, and which model answers for whom."""

from enum import StrEnum
from typing import Annotated, Any

import typer

from crewline.common.v1.errors_pb2 import REASON_NOT_FOUND, Origin
from crewline.llm.v1 import bindings_pb2
from crewline.llm.v1 import catalog_pb2 as pb
from crewline.llm.v1.bindings_pb2_grpc import BindingServiceStub
from crewline.llm.v1.catalog_pb2_grpc import CatalogServiceStub
from crewline.llm.v1.chat_pb2 import Prices
from crewline_cli.documents import enum_word
from crewline_cli.errors import CommandError, ExitCode, UsageError
from crewline_cli.install import Install, connect
from crewline_cli.models import Models, ensure_model, price_text
from crewline_cli.money import parse_usd
from crewline_cli.output import Json, emit, note, say, table
from crewline_cli.projects import ProjectOption, choose_project, list_projects
from crewline_common.errors import CrewlineError
from crewline_common.money import dollars

__all__ = ["app", "ensure_model"]

app = typer.Typer()


class Use(StrEnum):
    CODE = "code"
    DOCUMENTATION = "documentation"
    ANALYSIS = "analysis"
    IMAGE = "image"
    CONVERSATION = "conversation"

    @property
    def number(self) -> pb.ModelUse.ValueType:
        return pb.ModelUse.Value(f"MODEL_USE_{self.name}")


class Routing(StrEnum):
    PRICE = "price"
    THROUGHPUT = "throughput"
    LATENCY = "latency"
    NONE = "none"


Id = Annotated[str, typer.Argument(metavar="PROVIDER/MODEL")]
Ids = Annotated[list[str], typer.Argument(metavar="PROVIDER/MODEL...")]
Price = Annotated[str | None, typer.Option(metavar="USD", help="Per million tokens.")]
Tokens = Annotated[int | None, typer.Option(min=1, max=2**31 - 1, metavar="TOKENS")]
Agent = Annotated[str, typer.Option(metavar="NAME", help="For one agent, such as dev-lead.")]
Area = Annotated[str, typer.Option(metavar="NAME", help="For an area: dev, qa or infra.")]
Session = Annotated[str, typer.Option(metavar="ID", help="For one session.")]
Embedding = Annotated[bool, typer.Option("--embedding", help="For the workspace's embeddings.")]

_TRAITS = {
    "supports_tool_calling": "tools",
    "supports_vision": "vision",
    "supports_reasoning": "reasoning",
    "generates_image": "makes images",
    "supports_embeddings": "embeddings",
    "free_routing_alias": "routing alias",
}


@app.command()
def add(
    model: Id,
    input_price: Price = None,
    output_price: Price = None,
    cache_read_price: Price = None,
    cache_write_price: Price = None,
    context: Tokens = None,
    max_output: Tokens = None,
    tools: Annotated[bool | None, typer.Option(help="It calls tools, as agents need.")] = None,
    vision: Annotated[bool | None, typer.Option(help="It takes images.")] = None,
    embeddings: Annotated[bool | None, typer.Option(help="It makes embeddings.")] = None,
    as_json: Json = False,
) -> None:
    """Add a model by hand, or correct one, and switch it on. Sync keeps these prices."""
    typed = input_price, output_price, cache_read_price, cache_write_price
    inputs, outputs, reads, writes = (None if each is None else parse_usd(each) for each in typed)
    install = connect()
    models = Models(install)
    request = pb.AddModelRequest(
        workspace_id=install.workspace.id,
        model=models.qualified(model),
        prices=Prices(input=inputs, output=outputs, cache_read=reads, cache_write=writes),
        context_window=context,
        max_output_tokens=max_output,
        supports_tool_calling=tools,
        supports_vision=vision,
        supports_embeddings=embeddings,
    )
    added = models.catalog.AddModel(request).model
    models.providers.take(added.provider)
    if as_json:
        emit(added)
    say(f"{added.id} is on, {price_text(added.prices)}.")


@app.command()
def sync(
    providers: Annotated[list[str] | None, typer.Argument(metavar="[PROVIDER]...")] = None,
    as_json: Json = False,
) -> None:
    """Read the providers' lists of models and prices. Nothing is switched on or deleted."""
    install = connect()
    models = Models(install)
    names = [models.providers.take(name).name for name in providers or models.providers.set_up()]
    if not names:
        raise CommandError("No provider is set up. Run `crewline provider set NAME --key-stdin`.")
    request = pb.SyncModelsRequest(workspace_id=install.workspace.id, providers=names)
    results = models.catalog.SyncModels(request).providers
    if as_json:
        emit(results)
    for each in results:
        if each.error:
            note(f"Skipped {each.provider} ({enum_word(Origin, each.origin)}): {each.error}")
        else:
            say(
                f"{each.provider}: {each.listed} listed, {each.added} new, "
                f"{each.repriced} repriced, {each.vanished} gone, {each.returned} back."
            )
    if all(each.error for each in results):
        raise typer.Exit(ExitCode.FAILED)


@app.command("list")
def list_models(
    search: Annotated[str, typer.Argument(help="Look for this in the whole catalogue.")] = "",
    everything: Annotated[bool, typer.Option("--all", help="Those that are off too.")] = False,
    fit_for_agents: Annotated[
        bool, typer.Option("--fit-for-agents", help="Only those that call tools.")
    ] = False,
    use: Annotated[Use | None, typer.Option(help="Only those with this tag.")] = None,
    as_json: Json = False,
) -> None:
    """Show the models that are on, with their prices in USD per million tokens."""
    install = connect()
    request = pb.ListModelsRequest(
        workspace_id=install.workspace.id,
        only_active=not (everything or search or use),
        fit_for_agents=fit_for_agents,
        search=search,
        use=use.number if use else pb.MODEL_USE_UNSPECIFIED,
    )
    models = install.stub(CatalogServiceStub).ListModels(request).models
    if as_json:
        emit(models)
        return
    table(
        ["model", "state", "input", "output", "cached", "context", "notes"],
        map(_row, models),
        empty="No model is on. `crewline model list --all` shows the catalogue."
        if request.only_active
        else "No such model. `crewline model sync` reads your providers' lists.",
    )


def _row(model: pb.Model) -> list[str]:
    state = ("on" if model.active else "off") + ("" if model.available else ", unavailable")
    notes = [word for trait, word in _TRAITS.items() if getattr(model, trait)]
    notes += [f"#{enum_word(pb.ModelUse, use)}" for use in model.uses]
    window = f"{model.context_window:,}" if model.context_window else "-"
    return [model.id, state, *_prices(model.prices)[:3], window, ", ".join(notes)]


def _prices(prices: Prices) -> list[str]:
    known = {field.name: dollars(price) for field, price in prices.ListFields()}
    return [known.get(field.name, "-") for field in Prices.DESCRIPTOR.fields]


@app.command()
def enable(models: Ids) -> None:
    """Switch models on in this workspace: all of them, or none."""
    _switch(models, on=True)


@app.command()
def disable(models: Ids) -> None:
    """Switch models off. What is bound to them keeps working."""
    _switch(models, on=False)


def _switch(models: list[str], *, on: bool) -> None:
    install = connect()
    request = pb.SetModelsActiveRequest(workspace_id=install.workspace.id, models=models, active=on)
    for model in install.stub(CatalogServiceStub).SetModelsActive(request).models:
        say(f"{model.id} is on, {price_text(model.prices)}." if on else f"{model.id} is off.")


@app.command()
def tag(
    model: Id, uses: Annotated[list[Use] | None, typer.Argument(metavar="[USE]...")] = None
) -> None:
    """Say what a model is for: code, documentation, analysis, image or conversation.

    The new tags replace the old, and none clears them.
    """
    install = connect()
    tags = [use.number for use in uses or ()]
    request = pb.SetModelUsesRequest(workspace_id=install.workspace.id, model=model, uses=tags)
    install.stub(CatalogServiceStub).SetModelUses(request)
    say(f"{model}: {', '.join(uses or ['no tags'])}.")


@app.command()
def prices(model: Id, as_json: Json = False) -> None:
    """Show every change to a model's prices, in USD per million tokens."""
    install = connect()
    request = pb.ListPriceChangesRequest(workspace_id=install.workspace.id, model=model)
    changes = install.stub(CatalogServiceStub).ListPriceChanges(request).changes
    if as_json:
        emit(changes)
        return
    table(
        ["time (UTC)", "source", "input", "output", "cache read", "cache write"],
        (
            [
                f"{change.time.ToDatetime():%Y-%m-%d %H:%M}",
                enum_word(pb.PriceSource, change.source),
                *_prices(change.after),
            ]
            for change in changes
        ),
        empty=f"{model} has never had a price.",
    )


@app.command()
def use(
    model: Id,
    project: ProjectOption = None,
    agent: Agent = "",
    area: Area = "",
    session: Session = "",
    embedding: Embedding = False,
    routing: Annotated[
        Routing | None, typer.Option(help="How OpenRouter chooses among its upstreams.")
    ] = None,
    enable: Annotated[bool, typer.Option("--enable", help="Switch it on, if it is off.")] = False,
    as_json: Json = False,
) -> None:
    """Make a model the workspace's default, or with -p a project's, or an area's or an agent's."""
    install = connect()
    slot, whose = _slot(install, project, agent, area, session, embedding)
    chosen = Models(install).prepare(model, enable=enable, ask_provider=False)
    request = bindings_pb2.SetBindingRequest(model=chosen.id, **slot)
    if routing:
        name = "UNSPECIFIED" if routing == Routing.NONE else routing.name
        request.routing = bindings_pb2.Routing.Value(f"ROUTING_{name}")
    binding = install.stub(BindingServiceStub).SetBinding(request).binding
    if as_json:
        emit(binding)
    say(f"{whose} now uses {_bound(binding)}, {price_text(chosen.prices)}.")
    if not (chosen.supports_tool_calling or embedding):
        note("It isn't known to call tools, so agents will skip it. If it does, add --tools to it.")


@app.command()
def inherit(
    project: ProjectOption = None,
    agent: Agent = "",
    area: Area = "",
    session: Session = "",
    embedding: Embedding = False,
) -> None:
    """Undo `model use`, so that the level above decides again."""
    install = connect()
    slot, whose = _slot(install, project, agent, area, session, embedding)
    try:
        install.stub(BindingServiceStub).DeleteBinding(bindings_pb2.DeleteBindingRequest(**slot))
    except CrewlineError as error:
        if error.reason != REASON_NOT_FOUND:
            raise
    say(f"{whose} has no model of its own.")


def _slot(
    install: Install, project: str | None, agent: str, area: str, session: str, embedding: bool
) -> tuple[dict[str, Any], str]:
    """The fields that name a binding in a request, and what a sentence calls its owner."""
    levels = {"AGENT": agent, "AREA": area, "SESSION": session, "EMBEDDING": embedding}
    if len(given := [level for level, value in levels.items() if value]) > 1:
        raise UsageError("Give only one of --agent, --area, --session and --embedding.")
    level = given[0] if given else "PROJECT" if project else "WORKSPACE"
    fields = {"level": f"BINDING_LEVEL_{level}", "subject": agent or area or session}
    if level in ("WORKSPACE", "EMBEDDING"):
        whose = "Embedding" if embedding else "The workspace"
        return fields | {"workspace_id": install.workspace.id}, whose
    chosen = choose_project(install, project)
    whose = f"{level.capitalize()} {fields['subject'] or chosen.name}"
    return fields | {"project_id": chosen.id}, whose


@app.command()
def explain(
    name: Annotated[str, typer.Argument(metavar="[AGENT]", help="The same as --agent.")] = "",
    project: ProjectOption = None,
    agent: Agent = "",
    area: Area = "",
    session: Session = "",
    as_json: Json = False,
) -> None:
    """Show which model would answer, and what each level has to say about it."""
    install, agent = connect(), agent or name
    request = bindings_pb2.ResolveBindingRequest(
        agent=agent, area=area, session_id=session, tools=bool(agent or area)
    )
    if project or agent or area or session or list_projects(install):
        request.project_id = choose_project(install, project).id
    else:
        request.workspace_id = install.workspace.id
    answer = install.stub(BindingServiceStub).ResolveBinding(request)
    if as_json:
        emit(answer)
        return
    rows = [[_level(link.binding), _state(link), _bound(link.binding)] for link in answer.chain]
    if answer.inherited_from:
        rows.append([f"from {answer.inherited_from}", "effective", _bound(answer.binding)])
    table(["level", "state", "model"], rows)
    if answer.HasField("model"):
        say(f"\n{answer.model.id} answers, {price_text(answer.model.prices)}.")
    else:
        say("\nNo model at any level. Set one with `crewline model use PROVIDER/MODEL`.")


@app.command()
def bindings(project: ProjectOption = None, as_json: Json = False) -> None:
    """Show the workspace's choices of model, and with -p a project's."""
    install = connect()
    request = bindings_pb2.ListBindingsRequest(workspace_id=install.workspace.id)
    if project:
        request = bindings_pb2.ListBindingsRequest(project_id=choose_project(install, project).id)
    found = install.stub(BindingServiceStub).ListBindings(request).bindings
    if as_json:
        emit(found)
        return
    rows = ([_level(binding), _bound(binding)] for binding in found)
    table(["level", "model"], rows, empty="No default at any level.")


def _level(binding: bindings_pb2.Binding) -> str:
    return f"{enum_word(bindings_pb2.BindingLevel, binding.level)} {binding.subject}".strip()


def _state(link: bindings_pb2.Link) -> str:
    reason = enum_word(bindings_pb2.SkipReason, link.skip_reason).replace("_", " ")
    return enum_word(bindings_pb2.LinkState, link.state) + (reason and f": {reason}")


def _bound(binding: bindings_pb2.Binding) -> str:
    routing = enum_word(bindings_pb2.Routing, binding.routing)
    return binding.model + (routing and f" (routed by {routing})")
