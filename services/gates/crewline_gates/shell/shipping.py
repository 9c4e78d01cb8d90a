"""Recognises the commands that push, merge, publish or deploy."""

import re
from itertools import pairwise
from posixpath import basename

from crewline_gates.shell.programs import SHELLS, Words, git_subcommand_at, names

_GIT = names("push merge pull send-pack http-push send-email")
_SCRIPT = re.compile(r"(deploy|publish|release)([_.-][\w.-]*)?")
_TARGET = r"([^/]*[:_-])?(deploy|publish|release|push|upload)([:_A-Z-].*)?"
# These take several targets in one call.
_BUILDERS = "make just task rake mvn mvnw gradle gradlew sbt"
_PASS_ON = {("uv", "run"), ("uv", "pip"), ("poetry", "run")}

# Tool → the operands with which it ships.
_TOOLS = {
    tool: re.compile(operands)
    for tools, operands in {
        _BUILDERS: _TARGET,
        "npm yarn pnpm bun lerna nx turbo cargo gem mix dotnet nuget": _TARGET,
        "poetry uv hatch flit pdm twine setup.py mkdocs docker podman buildah": _TARGET,
        "netlify firebase fly flyctl wrangler serverless sls cdk sam gcloud az": _TARGET,
        "gh glab tea hub": r"merge|push|release|create|api|sync|workflow",
        "kubectl oc helm terraform tofu pulumi": r"apply|create|replace|patch|delete|rollout|scale"
        r"|set|install|upgrade|uninstall|rollback|push|destroy|up",
        "aws": r"deploy|sync|cp|update-.*|publish-.*",
        "vercel heroku ansible-playbook semantic-release goreleaser": r".*",
    }.items()
    for tool in tools.split()
}
# Tool → its other names for those, which count only where its subcommand stands.
_ALIASES = {
    "npm": r"pu|pub|publ|publi|publis",
    "gh": r"\w+ new",
    "glab": r"\w+ (new|accept)",
    "helm": r"del|un",
    "pulumi": r"update|down|dn",
}
_TO_A_REGISTRY = re.compile(r"(.*[=,]|-o)?(type=registry|(--)?push=true)(,.*)?")


def ships(words: Words) -> bool:
    tool = basename(words[0])
    if tool == "git":
        at = git_subcommand_at(words)
        if words[at : at + 1] in (["subtree"], ["lfs"]):
            at += 1
        defines_alias = any("alias." in word.lower() for word in words[:at])
        return defines_alias or not _GIT.isdisjoint(words[at : at + 1])
    if (tool in SHELLS or tool.startswith("python")) and len(words) > 1:
        words, tool = [f"./{words[1]}", *words[2:]], basename(words[1])
    if tool not in _TOOLS:
        return "/" in words[0] and bool(_SCRIPT.fullmatch(tool))
    operands = [word for word in words[1:] if word == "--push" or not word.startswith("-")] or [""]
    by_name = any(_TOOLS[tool].fullmatch(word[:200]) for word in operands)
    return (by_name or _by_another_name(tool, words)) and not _is_local(words)


def _by_another_name(tool: str, words: Words) -> bool:
    if tool == "docker":
        return any(_TO_A_REGISTRY.fullmatch(word[:200]) for word in words)
    leading = " ".join(_operands(words)[:2])
    return tool in _ALIASES and bool(re.match(rf"({_ALIASES[tool]})( |$)", leading))


def _operands(words: Words) -> list[str]:
    """Without options, and what may be their values."""
    return [
        word
        for before, word in pairwise(words)
        if not (word.startswith("-") or "=" in word or re.fullmatch("-[^=]*", before))
    ]


def may_ship(words: Words, unknown_at: int) -> bool:
    """Whether that hangs on a word that isn't known yet."""
    tool = basename(words[0])
    if tool == "git":
        return unknown_at <= git_subcommand_at(words)
    return tool in _TOOLS and not _is_local(words)


def subcommand(words: Words) -> str:
    """The word that tells a tool which can ship what to do, or "" for any other program."""
    tool = basename(words[0])
    if tool == "git":
        return "".join(words[git_subcommand_at(words) :][:1])
    if tool not in _TOOLS or _is_local(words):
        return ""
    operands = _operands(words)
    runs_script = operands[:1] == ["run"] and tool != "cargo"
    return "".join(operands[runs_script:][:1])


def _is_local(words: Words) -> bool:
    """Its operands are tests, packages or another command, whatever they are called."""
    tool, subcommand = basename(words[0]), "".join(words[1:2])
    if tool in names(_BUILDERS) or _TOOLS[tool].pattern != _TARGET:
        return False
    return subcommand in ("test", "install", "add") or (tool, subcommand) in _PASS_ON
