"""`crewline provider`: keys and base URLs."""

from typing import Annotated

import typer

from crewline.llm.v1 import providers_pb2 as pb
from crewline.llm.v1.providers_pb2_grpc import ProviderServiceStub
from crewline_cli.install import connect
from crewline_cli.output import Json, emit, note, read_secret, say, table
from crewline_cli.providers import Providers, account_id, from_environment, key_variable

app = typer.Typer()

Name = Annotated[str, typer.Argument(metavar="NAME", help="One of `crewline provider list`.")]


@app.command("set")
def set_provider(
    name: Name,
    base_url: Annotated[
        str | None, typer.Option(metavar="URL", help="Its address. Empty for the provider's own.")
    ] = None,
    key_stdin: Annotated[
        bool, typer.Option("--key-stdin", help="Read the key from standard input.")
    ] = False,
    workspace_id: Annotated[
        str | None,
        typer.Option(
            metavar="ID", help="Anthropic's workspace, for a key that can act in several."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Store your key or address for a provider.

    What isn't given is kept, or else taken from the usual variables, such as OPENAI_API_KEY and
    OPENAI_BASE_URL.
    """
    name, key = name.strip().lower(), read_secret("key") if key_stdin else None
    install = connect()
    providers = Providers(install)
    stored = providers.stored.get(name, pb.Provider()) if providers.mine else pb.Provider()
    usual_key, usual_url = from_environment(install, name)
    if key is None and not stored.has_key:
        key = usual_key
    if base_url is None and not stored.HasField("update_time"):
        base_url = usual_url
    if workspace_id is None and not stored.account_id:
        workspace_id = account_id(name)
    request = pb.SetProviderRequest(
        provider=name, key=key, base_url=base_url, account_id=workspace_id
    )
    provider = install.stub(ProviderServiceStub).SetProvider(request).provider
    if as_json:
        emit(provider)
    say(f"{name}: {_state(provider)}{f', at {provider.base_url}' if provider.base_url else ''}.")
    if not providers.mine:
        note("This workspace spends its key holder's keys, not yours.")


@app.command("list")
def list_providers(as_json: Json = False) -> None:
    """Show the providers, and which are set up."""
    providers = Providers(connect())
    if as_json:
        emit(list(providers.stored.values()))
        return
    rows = []
    for name, provider in providers.stored.items():
        waiting = providers.offered(name) and not provider.HasField("update_time")
        rows.append(
            [name, "in the environment" if waiting else _state(provider), provider.base_url]
        )
    table(["provider", "state", "base URL"], rows)


def _state(provider: pb.Provider) -> str:
    if not provider.ready:
        return "needs a key (--key-stdin)" if provider.needs_key else "needs --base-url"
    rejected = provider.HasField("reject_time")
    if not provider.has_key:
        return "asks for a key (--key-stdin)" if rejected else "needs no key"
    key = f"key from {key_variable(provider.name)}" if provider.from_environment else "key stored"
    if rejected:
        return f"{key}, rejected on {provider.reject_time.ToDatetime():%Y-%m-%d}"
    return key


@app.command()
def remove(name: Name) -> None:
    """Erase your key and address for a provider."""
    connect().stub(ProviderServiceStub).RemoveProvider(pb.RemoveProviderRequest(provider=name))
    say(f"Erased your key and address for {name}.")
