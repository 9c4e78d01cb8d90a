"""`crewline login` and `logout`: which install commands talk to, and as whom."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from crewline.gates.v1.users_pb2 import GetCurrentUserRequest
from crewline.gates.v1.users_pb2_grpc import UserServiceStub
from crewline_cli.errors import UsageError
from crewline_cli.install import Login, connect
from crewline_cli.output import Json, emit, interactive, say

app = typer.Typer()


@app.command()
def login(
    address: Annotated[
        str, typer.Argument(help="The install's HOST:PORT. Default: the local stack.")
    ] = "",
    ca_file: Annotated[
        Path | None,
        typer.Option(
            exists=True, dir_okay=False, help="The authority that signed its certificate."
        ),
    ] = None,
    as_json: Json = False,
) -> None:
    """Sign in to a shared install. It asks for your token, or reads it from standard input."""
    token = typer.prompt("Token", hide_input=True, err=True) if interactive() else sys.stdin.read()
    if not token.strip():
        raise UsageError("Pipe in your token: `crewline login ADDRESS < FILE`.")
    attempt = Login(address.strip(), token.strip(), str(ca_file.resolve()) if ca_file else "")
    user = connect(attempt).stub(UserServiceStub).GetCurrentUser(GetCurrentUserRequest()).user
    attempt.save()
    say(f"Signed in to {attempt.address or 'the local stack'} as {user.name}.")
    if as_json:
        emit(user)


@app.command()
def logout() -> None:
    """Forget the saved login, and go back to the local stack. The token isn't revoked."""
    Login.forget()
    say("Signed out. Commands now use the local stack.")
