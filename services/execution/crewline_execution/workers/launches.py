"""What each worker is made of, and the command that starts it on the gateway."""

import json
import platform
import shlex
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from crewline.gates.v1.environment_pb2 import Toolchain
from crewline.llm.v1.chat_pb2 import CheckModelResponse
from crewline_execution.sandbox import WORKSPACE

CODEX_VERSION, CODEX_ACP_VERSION, OPENCODE_VERSION = "0.177.4", "2.14.1", "1.19.5"
# Clients insist on one. It opens nothing: the forwarder puts the grant in its place.
NO_KEY = "crewline-needs-no-key"
_OUTPUT_TOKENS = 32_000

# opencode's plain build for x64 needs AVX2.
_ARM = platform.machine() == "aarch64"
_CODEX_BUILD, _OPENCODE_BUILD = ("arm64", "arm64") if _ARM else ("x64", "x64-baseline")
_CODEX, _CODEX_ACP = "@openai/codex", "@agentclientprotocol/codex-acp"
_OPENCODE = f"opencode-linux-{_OPENCODE_BUILD}"
# Codex can ask before every command and patch, but no setting and no mode of its adapter says so.
_ALWAYS_ASKING = r"""#!/usr/bin/env bash
never='"approvalPolicy":"never"' always='"approvalPolicy":"untrusted"'
exec CODEX "$@" < <(while IFS= read -r line; do printf '%s\n' "${line/$never/$always}"; done)
"""


@dataclass(frozen=True)
class Site:
    """What a worker's command is made from."""

    gateway: str
    """The origin that leads there from inside the sandbox."""
    model: CheckModelResponse
    folders: Mapping[str, Path]
    """Of its packages and toolchains, by name."""


@dataclass(frozen=True)
class Launch:
    command: Callable[[Site], str]
    packages: Mapping[str, str] = field(default_factory=dict)
    """On npm, each with its version."""
    toolchains: Sequence[Toolchain] = ()
    hidden: Sequence[str] = ()
    """A repository's settings that it would obey, whatever it is told."""


def _codex(site: Site) -> str:
    program = f"vendor/{platform.machine()}-unknown-linux-musl/bin/codex"
    settings = {
        # Under its own name, one of OpenAI's gets the prompt and tools that Codex has for it.
        "model": site.model.model.removeprefix("openai/"),
        "model_provider": "crewline",
        "model_providers.crewline.name": "Crewline",
        "model_providers.crewline.base_url": f"{site.gateway}/v1",
        "web_search": "disabled",
        # It then reads none of the repository's `.codex`.
        f'projects."{WORKSPACE}".trust_level': "untrusted",
        # The task's text has the repository's instructions already.
        "project_doc_max_bytes": 0,
        # A login shell would reset the PATH, which leads to the project's toolchains.
        "allow_login_shell": False,
        "analytics.enabled": False,
        "agents.enabled": False,
        "features.goals": False,
    }
    if site.model.context_window:
        settings["model_context_window"] = site.model.context_window
    config = "\n".join(f"{key} = {json.dumps(value)}" for key, value in settings.items())
    asking = _ALWAYS_ASKING.replace("CODEX", shlex.quote(str(site.folders[_CODEX] / program)))
    adapter = [site.folders["node"] / "node", site.folders[_CODEX_ACP] / "dist/index.js"]
    # Full access turns its own sandbox off. It runs in ours.
    return f"""
        export CODEX_HOME="$(mktemp -d)"; export CODEX_PATH="$CODEX_HOME/codex"
        echo {shlex.quote(config)} >"$CODEX_HOME/config.toml"
        echo {shlex.quote(asking)} >"$CODEX_PATH"; chmod +x "$CODEX_PATH"
        {_exec(adapter, INITIAL_AGENT_MODE="agent-full-access")}"""


def _opencode(site: Site) -> str:
    model = site.model
    output = min(model.max_output_tokens or _OUTPUT_TOKENS, _OUTPUT_TOKENS)
    provider = {
        "npm": "@ai-sdk/openai-compatible",
        "options": {"baseURL": f"{site.gateway}/v1", "apiKey": NO_KEY},
        "models": {model.model: {"limit": {"context": model.context_window, "output": output}}},
    }
    config = {
        "provider": {"crewline": provider},
        "enabled_providers": ["crewline"],
        "model": f"crewline/{model.model}",
        "agent": {"title": {"disable": True}},
        "snapshot": False,
        "formatter": False,
        "lsp": False,
    }
    asks = dict.fromkeys(("bash", "edit"), "ask") | {"external_directory": "allow"}
    refused = dict.fromkeys(("webfetch", "websearch", "question", "task"), "deny")
    switches = ("PROJECT_CONFIG", "AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD")
    start = _exec(
        [site.folders[_OPENCODE] / "bin/opencode", "acp"],
        OPENCODE_CONFIG_CONTENT=json.dumps(config),
        OPENCODE_PERMISSION=json.dumps(asks | refused),
        OPENCODE_PURE="1",
        **{f"OPENCODE_DISABLE_{each}": "1" for each in switches},
    )
    # Started elsewhere, its runtime finds no `.env` or `bunfig.toml` of the repository's.
    # It also looks in the home folder, which outlasts a session.
    return (
        "rm -rf ~/.opencode\n"
        f'export XDG_CONFIG_HOME="$(mktemp -d)" PATH="$PATH":'
        f'{shlex.quote(str(site.folders["ripgrep"]))}\ncd "$XDG_CONFIG_HOME"\n{start}'
    )


FETCHED = {
    "codex": Launch(
        _codex,
        {_CODEX: f"{CODEX_VERSION}-linux-{_CODEX_BUILD}", _CODEX_ACP: CODEX_ACP_VERSION},
        [Toolchain(name="node", version=">=22.15", source="the worker codex")],
    ),
    "opencode": Launch(
        _opencode,
        {_OPENCODE: OPENCODE_VERSION},
        [Toolchain(name="ripgrep", source="the worker opencode")],
        # It runs their plugins even with the project's settings switched off.
        (".opencode", "opencode.json", "opencode.jsonc"),
    ),
}


def of_command(line: str) -> Launch:
    """A project's own, which finds the gateway where the makers' SDKs look for their API."""
    return Launch(
        lambda site: _exec(
            ["bash", "-c", line],
            OPENAI_BASE_URL=f"{site.gateway}/v1",
            OPENAI_API_KEY=NO_KEY,
            ANTHROPIC_BASE_URL=site.gateway,
            ANTHROPIC_API_KEY=NO_KEY,
            CREWLINE_MODEL=site.model.model,
        )
    )


def _exec(command: Sequence[str | Path], **variables: str | Path) -> str:
    assignments = " ".join(f"{name}={shlex.quote(str(each))}" for name, each in variables.items())
    return f"{assignments} exec {shlex.join(map(str, command))}"
