"""Runs a project's command in a checkout, within the project's limits."""

import asyncio
import os
import shlex
import socket
import ssl
import sys
from contextlib import ExitStack
from pathlib import Path

import certifi

from . import limits
from .checkout import Checkout
from .destinations import mirror_address
from .environment import Environment
from .errors import SandboxError
from .jail import Mount
from .output import Capture
from .processes import Process, readable, running
from .proxy import LISTEN_INSIDE, PORT, Proxy
from .results import Outcome

STOPPED = 137
TIMED_OUT = 124

# The command comes on standard input, where its size has no limit, and then finds that empty.
# The subshell keeps it from being process 1, which ignores signals.
_RUN = """IFS= read -rd '' command; exec </dev/null; (eval "$command"); exit $?"""

_UNATTENDED = {
    "CI": "true",
    "TERM": "dumb",
    "NO_COLOR": "1",
    "PAGER": "cat",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "PYTHONUNBUFFERED": "1",
    # Python would take an edit of the same size, in the same second, for no edit.
    "PYTHONDONTWRITEBYTECODE": "1",
    "UV_COMPILE_BYTECODE": "1",
    "UV_LINK_MODE": "copy",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "NPM_CONFIG_UPDATE_NOTIFIER": "false",
    "NPM_CONFIG_FUND": "false",
    "NPM_CONFIG_AUDIT": "false",
}
_CERTIFICATE_VARIABLES = (
    *("SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
    *("CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO", "NPM_CONFIG_CAFILE"),
)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


async def run(
    checkout: Checkout,
    env: Environment,
    command: str,
    timeout: float,
    network: bool = False,
    capture: Capture | None = None,
) -> Outcome:
    """Pass a `capture` to keep more of the output than the outcome shows."""
    if "\0" in command:
        return Outcome(2, "The command holds a NUL character, so it didn't run.", 0)
    jail, proxy = checkout.jail, Proxy(env.mirrors)
    capture = capture or Capture(env.output_limit_bytes or limits.MAX_OUTPUT_BYTES)
    mounts, variables = checkout.mounts(), _variables(checkout)
    script = limits.preamble(env) if jail.confined else ""
    handed_in, chores = [], []
    with ExitStack() as stack:
        if network:
            mounts.append(_certificates(checkout, env))
            variables |= dict.fromkeys(_CERTIFICATE_VARIABLES, jail.place(mounts[-1]))
        if network and jail.confined:
            outside, inside = map(stack.enter_context, socket.socketpair())
            python = [str(Path(sys.executable).resolve()), "-IS", "-c", LISTEN_INSIDE]
            script += f"{shlex.join(python)} {inside.fileno()}; exec {inside.fileno()}>&-\n"
            variables |= _proxy_variables(env)
            handed_in.append(inside.fileno())
            chores.append(asyncio.create_task(proxy.serve(outside)))
        try:
            argv = [jail.bash, "-c", script + _RUN, "bash"]
            with (
                jail.launch(argv, mounts, {**variables, **env.variables}, handed_in) as launch,
                readable(f"{command}\n".encode(errors="replace")) as stdin,
            ):
                async with running(launch, stdin, capture.feed) as process:
                    code, stopped = await _watch(process, env, capture, timeout)
                if not stopped and not os.lseek(stdin.fileno(), 0, os.SEEK_CUR):
                    # The command was never read, so this failure isn't its own.
                    raise SandboxError(f"The sandbox didn't start: {capture.text(1000).strip()}")
        finally:
            for chore in chores:
                chore.cancel()
            await asyncio.gather(*chores, return_exceptions=True)
    notes = [f"The proxy refused a connection: {each}" for each in sorted(proxy.refusals)]
    notes += [f"The command was stopped, with all that it started: {stopped}."] if stopped else []
    output = capture.text(env.output_limit_bytes) + "".join(f"\n[{note}]" for note in notes)
    return Outcome(code, output, capture.raw_bytes, timed_out=bool(stopped) and code == TIMED_OUT)


async def _watch(
    process: Process, env: Environment, capture: Capture, timeout: float
) -> tuple[int, str]:
    """The exit code, and the reason if the command has to be stopped."""
    ending = asyncio.create_task(process.wait())
    breach = asyncio.create_task(limits.breach(process.pid, env, capture))
    try:
        done, _ = await asyncio.wait(
            (ending, breach), timeout=timeout or None, return_when=asyncio.FIRST_COMPLETED
        )
    finally:
        ending.cancel()
        breach.cancel()
    if ending in done:
        return ending.result(), ""
    if breach in done:
        return STOPPED, breach.result()
    return TIMED_OUT, f"it reached its time limit of {timeout:g} s"


def _variables(checkout: Checkout) -> dict[str, str]:
    jail = checkout.jail
    workspace, tmp = jail.place(checkout.workspace), jail.place(checkout.tmp)
    installed = f"{workspace}/.venv/bin:{workspace}/node_modules/.bin:{tmp}/home/.local/bin"
    return {
        **_UNATTENDED,
        # The system's Python is read-only in a sandbox, so pip falls back to the private home.
        **({"PIP_BREAK_SYSTEM_PACKAGES": "1"} if jail.confined else {}),
        "PATH": f"{installed}:{jail.toolchains.path}",
        "HOME": f"{tmp}/home",
        "TMPDIR": tmp,
    }


def _proxy_variables(env: Environment) -> dict[str, str]:
    # The sandbox has a loopback of its own, and the machine's is only reached through the proxy.
    mirrors = {mirror_address(mirror)[0] for mirror in env.mirrors}
    variables = {
        "http_proxy": f"http://127.0.0.1:{PORT}",
        "https_proxy": f"http://127.0.0.1:{PORT}",
        "no_proxy": ",".join(host for host in _LOOPBACK if host not in mirrors),
    }
    return {
        **variables,
        **{name.upper(): value for name, value in variables.items()},
        "NODE_USE_ENV_PROXY": "1",
        "JAVA_TOOL_OPTIONS": " ".join(
            f"-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={PORT}"
            for scheme in ("http", "https")
        ),
    }


def _certificates(checkout: Checkout, env: Environment) -> Mount:
    system = ssl.get_default_verify_paths().cafile or certifi.where()
    bundle = checkout.root / "certificates.pem"
    bundle.write_bytes(Path(system).read_bytes() + f"\n{env.ca_certificate}\n".encode())
    return Mount(bundle, "/crewline/certificates.pem")
