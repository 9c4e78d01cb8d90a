"""What the judge knows about particular programs. A command here is its expanded words."""

import re
from collections.abc import Iterator, Sequence
from posixpath import basename, normpath

Words = Sequence[str]


def names(text: str) -> frozenset[str]:
    return frozenset(text.split())


SHELLS = names("sh bash dash zsh ksh ash fish")
ELEVATORS = names("sudo su doas pkexec runuser")
# Their arguments are text, whatever they look like.
PRINTERS = names("echo printf tr true false : exit sleep seq basename dirname")
# They change what later words mean, or run text as code.
OPAQUE = names(
    "eval trap alias unalias shopt enable builtin hash pushd popd let declare typeset local "
    "readonly export unset mapfile readarray getopts fc compgen complete bind coproc function "
    "select case esac if then else elif fi for while until do done ! { } [["
)
_RUNNERS = ELEVATORS | names(
    "xargs env timeout time nice ionice nohup command builtin exec stdbuf setsid flock watch "
    "chrt taskset strace ltrace parallel xvfb-run unshare busybox npx bunx uvx pipx"
)
_RUN_SUBCOMMANDS = names("run exec dlx x -m")
_NOT_RUNNERS = ("command -v", "command -V", "cargo run", "go run")
# The options after which a wrapper runs the rest of its words unchanged.
_WRAPPERS = {
    "env": r"",
    "exec": r"",
    "command": r"",
    "nohup": r"",
    "time": r"(-p )?",
    "nice": r"(-n \d+ )?",
    "stdbuf": r"(-[ioe][L0] )+",
    "timeout": r"((-[ks] \w+|--(signal|kill-after)=\w+|--foreground|--preserve-status) )*"
    r"[\d.]+[smh]? ",
}
# Setting one of these can't make an allowed command run another program.
HARMLESS_VARIABLES = re.compile(
    r"CI|DEBUG|TZ|LANG|LC_[A-Z]+|TERM|COLUMNS|(NO|FORCE)_COLOR|(NODE|RAILS|APP|FLASK|MIX)_ENV"
    r"|PYTHON(PATH|UNBUFFERED|DONTWRITEBYTECODE|HASHSEED|UTF8)|DJANGO_SETTINGS_MODULE"
    r"|RUST_(LOG|BACKTRACE)|CGO_ENABLED|GOOS|GOARCH"
)

_FORK_BOMB = ":(){:|:&};:"
_GIT_OPTIONS_WITH_VALUE = names("-C -c --git-dir --work-tree --namespace --config-env")

_INSTALLS = re.compile(
    r"((python[\d.]* -m |uv )?pip[\d.]* install|python[\d.]* -m venv|uv (sync|add|lock|venv)"
    r"|(poetry|pdm|pipenv|bundle|composer) (install|add|lock|require)"
    r"|(npm|pnpm|yarn|bun) (install|i|ci|add)|yarn$|cargo (fetch|add|build)"
    r"|go (get|mod (download|tidy))|dotnet restore|mix deps\.get|mvn dependency:\S+)( |$)"
)


def program(word: str) -> str:
    """`/usr/bin/git` is `git`. Any other path may be a file that the agent wrote."""
    return re.sub(r"^(/usr(/local)?)?/bin/(?=[\w.+-]+$)", "", word)


def is_inert(words: Words) -> bool:
    """Whether it only steers the shell, and so needs no permission."""
    return words[0] in ("true", "false", ":", "exit", "break", "continue") or bool(
        re.fullmatch(r"wait|set( [+-][eux]*(o pipefail)?)+", " ".join(words))
    )


def wrapped_at(words: Words) -> int | None:
    """Where the command starts that a plain wrapper, such as `timeout 60`, runs."""
    if words[0] not in _WRAPPERS:
        return None
    head = "".join(f"{word.replace(' ', '!')} " for word in words[1:12])
    options = re.match(_WRAPPERS[words[0]], head)
    start = 1 + options[0].count(" ") if options else len(words)
    return start if start < len(words) and not words[start].startswith("-") else None


def inner_starts(words: Words) -> Iterator[int]:
    """Where a runner, such as `xargs` or `uv run`, may start another command."""
    verb = basename(words[0])
    if " ".join([verb, *words[1:2]]) in _NOT_RUNNERS:
        return
    if verb == "find":
        yield from (at for at in range(1, len(words)) if words[at - 1].startswith(("-exec", "-ok")))
    elif verb in _RUNNERS or not _RUN_SUBCOMMANDS.isdisjoint(words[1:2]):
        for at in range(1 if verb in _RUNNERS else 2, len(words)):
            if not words[at].startswith("-"):
                yield at
                # It may instead have been an option's value, a duration or a variable.
                is_value = words[at - 1].startswith("-") and words[at - 1] != "-m"
                if not (is_value or re.match(r"\d|\w+=", words[at]) or (verb, at) == ("flock", 1)):
                    return


def git_subcommand_at(words: Words) -> int:
    index = 1
    while index < len(words) and words[index].startswith("-"):
        index += 2 if words[index] in _GIT_OPTIONS_WITH_VALUE else 1
    return index


def is_destructive(text: str, commands: Sequence[Words]) -> bool:
    """The built-in denials."""
    return _FORK_BOMB in "".join(text[:1000].split()) or any(map(_destroys, commands))


def _destroys(words: Words) -> bool:
    tool = basename(words[0])
    if tool in ("rm", "chmod", "chown"):
        recursive = any(re.match(r"-[a-zA-Z]*[rR]|--r", word) for word in words)
        targets = {normpath(word).rstrip("*/") for word in words[1:] if word[:1] in ("/", "~")}
        return recursive and not targets.isdisjoint({"", "~"})
    if tool == "dd":
        return any(re.match(r"of=/dev/(sd|hd|vd|xvd|nvme|mmcblk|disk)", word) for word in words)
    return tool.startswith("mkfs") or tool in ("shutdown", "reboot", "poweroff", "halt")


def installs_packages(words: Words) -> bool:
    return bool(_INSTALLS.match(" ".join([basename(words[0]), *words[1:5]])))
