"""What the judge knows about particular programs. A command here is its expanded words."""

import re
from collections.abc import Sequence
from posixpath import basename, normpath

Words = Sequence[str]


def _names(text: str) -> frozenset[str]:
    return frozenset(text.split())


SHELLS = _names("sh bash dash zsh ksh ash fish")
ELEVATORS = _names("sudo su doas pkexec runuser")
# Their arguments are text, whatever they look like.
PRINTERS = _names("echo printf tr true false : exit sleep seq basename dirname")
# They need no permission, as they only steer the shell.
INERT = _names("true false : exit break continue wait")
# They change what later words mean, or run text as code.
OPAQUE = _names(
    "eval trap alias unalias shopt enable builtin hash pushd popd let declare typeset local "
    "readonly export unset mapfile readarray getopts fc compgen complete bind coproc function "
    "select case esac if then else elif fi for while until do done ! { } [["
)
# They run another command, which may start at any of their arguments.
RUNNERS = ELEVATORS | _names(
    "xargs find env timeout time nice ionice nohup command exec stdbuf setsid flock watch chrt "
    "taskset strace ltrace parallel xvfb-run unshare busybox npx bunx uvx pipx"
)
_RUN_SUBCOMMANDS = _names("run exec dlx x -m")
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

# The arguments with which a reading program writes, deletes or runs something. A long option may
# be cut short, so these match the shortest form that the program accepts.
_RISKY = {
    "find": r"-(delete|exec|ok|fprint|fls|files0)",
    "sort": r"-[a-zA-Z]*o|--(o|co|fil)",
    "rg": r"--(pre|hostname-bin|search-zip)|-[a-zA-Z]*z",
    "tree": r"-[a-zA-Z]*[oR]",
    "file": r"-[a-zA-Z]*C|--co",
    "printf": r"-v",
    "test": r"-[vR]$",
    "git": r"--(ou|ext|textc|open|filters|show-sig)|-O",
}
_BRANCH_READS = re.compile(
    r"-[arv]+|--(list|all|remotes|verbose|show-current|no-color|(format|sort)=.*)"
)
_BRANCH_FILTERS = _names("--list --contains --merged --no-merged --points-at")
_GIT_OPTIONS_WITH_VALUE = _names("-C -c --git-dir --work-tree --namespace --config-env")

_SHIPS = r"(.*[:_/-])?(deploy|publish|release|push|upload)([:_A-Z.-].*)?"
_SHIPPING = {
    tool: re.compile(subcommands)
    for tools, subcommands in {
        "npm yarn pnpm bun npx lerna nx turbo make just task rake mvn mvnw gradle gradlew sbt "
        "cargo poetry uv hatch flit pdm twine setup.py gem mix dotnet nuget docker podman buildah "
        "netlify firebase fly flyctl wrangler serverless sls cdk sam gcloud az mkdocs": _SHIPS,
        "gh glab tea hub": r"merge|push|release|create|api|sync|workflow",
        "kubectl oc helm terraform tofu pulumi": r"apply|create|replace|patch|delete|rollout|scale"
        r"|set|install|upgrade|uninstall|rollback|push|destroy|up",
        "aws": r"deploy|sync|cp|update-.*|publish-.*",
        "vercel heroku ansible-playbook semantic-release goreleaser": r".*",
    }.items()
    for tool in tools.split()
}
_GIT_SHIPPING = _names("push merge pull send-pack http-push send-email")

_INSTALLS = re.compile(
    r"((python[\d.]* -m |uv )?pip[\d.]* install|python[\d.]* -m venv|uv (sync|add|lock|venv)"
    r"|(poetry|pdm|pipenv|bundle|composer) (install|add|lock|require)"
    r"|(npm|pnpm|yarn|bun) (install|i|ci|add)|yarn$|cargo (fetch|add|build)"
    r"|go (get|mod (download|tidy))|dotnet restore|mix deps\.get|mvn dependency:\S+)( |$)"
)


def program(word: str) -> str:
    """`/usr/bin/git` is `git`. Any other path may be a file that the agent wrote."""
    return re.sub(r"^(/usr(/local)?)?/bin/(?=[\w.+-]+$)", "", word)


def wrapped_at(words: Words) -> int | None:
    """Where the command starts that a plain wrapper, such as `timeout 60`, runs."""
    if words[0] not in _WRAPPERS:
        return None
    head = "".join(f"{word.replace(' ', '!')} " for word in words[1:12])
    options = re.match(_WRAPPERS[words[0]], head)
    start = 1 + options[0].count(" ") if options else len(words)
    return start if start < len(words) and not words[start].startswith("-") else None


def runs_arguments(words: Words) -> bool:
    return basename(words[0]) in RUNNERS or not _RUN_SUBCOMMANDS.isdisjoint(words[1:2])


def git_subcommand_at(words: Words) -> int:
    index = 1
    while index < len(words) and words[index].startswith("-"):
        index += 2 if words[index] in _GIT_OPTIONS_WITH_VALUE else 1
    return index


def has_risky_forms(verb: str) -> bool:
    return verb in _RISKY or verb in ("sed", "uniq")


def does_more_than_read(words: Words) -> bool:
    """Whether the arguments take a reading verb beyond reading."""
    verb, *arguments = words
    operands = [word for word in arguments if word == "-" or not word.startswith("-")]
    match verb, arguments:
        case "sed", ["-n", script, *files]:
            prints_lines = re.fullmatch(r"((\d+|\$)(,(\d+|\$))?p;?)+", script)
            return not prints_lines or any(name.startswith("-") for name in files)
        case "uniq", _:
            return len(operands) > 1 or "--" in arguments
        case "git", ["branch", *rest]:
            flags = {word for word in rest if word.startswith("-")} - _BRANCH_FILTERS
            names_a_branch = len(operands) > 1 and _BRANCH_FILTERS.isdisjoint(rest)
            return names_a_branch or not all(map(_BRANCH_READS.fullmatch, flags))
        case "git", ["remote", "-v", *rest]:
            return rest[:1] not in ([], ["show"])
        case "git", ["config", "--get", *rest]:
            return any(word.startswith("-") for word in rest)
    return verb in _RISKY and any(re.match(_RISKY[verb], word) for word in arguments)


def text_arguments(words: Words) -> set[int]:
    """The positions of the arguments that are patterns or messages, and so not paths."""
    verb = words[0]
    if verb in PRINTERS:
        return set(range(1, len(words)))
    takes_text = {
        "find": _names("-name -iname -path -ipath -regex -printf"),
        "git": _names("-m --grep") if words[1:2] in (["commit"], ["log"]) else _names(""),
        "cut": _names("-d"),
    }
    if verb in takes_text and "--" not in words:
        flags = takes_text[verb] - ({"-m"} if "log" in words else set())
        return {
            i for i in range(2, len(words)) if words[i - 1] in flags and words[i - 2] not in flags
        }
    if verb not in ("grep", "egrep", "fgrep", "rg", "sed", "awk"):
        return set()
    if given := re.match(
        r"(grep|rg)\0(-[cEFHhilnorRvw]+\0)*(-e\0[^\0]*\0)+", "\0".join([*words, ""])
    ):
        return set(range(1, given[0].count("\0")))
    # The first operand is the pattern, unless an option gives it or may take a file.
    if any(re.match(r"-[^-]*[ef]|--($|reg|fil|exp|so|\w+-f)", word) for word in words):
        return set()
    for index in range(1, len(words)):
        is_count = verb.endswith(("grep", "rg")) and words[index - 1] in ("-A", "-B", "-C", "-m")
        if not words[index].startswith("-") and not is_count:
            return {index}
    return set()


def ships(words: Words) -> bool:
    """Whether it pushes, merges, publishes or deploys."""
    tool = basename(words[0])
    if tool == "git":
        at = git_subcommand_at(words)
        subcommand = words[at : at + 2]
        if subcommand[:1] in (["subtree"], ["lfs"]):
            subcommand = subcommand[1:]
        defines_alias = any("alias." in word.lower() for word in words[:at])
        return defines_alias or not _GIT_SHIPPING.isdisjoint(subcommand[:1])
    if tool in SHELLS:
        return any(re.fullmatch(_SHIPS, word) for word in words[1:2])
    if tool not in _SHIPPING:
        return "/" in words[0] and bool(re.fullmatch(_SHIPS, tool))
    operands = [word for word in words[1:] if word == "--push" or not word.startswith("-")]
    return any(_SHIPPING[tool].fullmatch(word[:200]) for word in operands or [""])


def may_ship(words: Words, unknown_at: int) -> bool:
    """Whether what it does hangs on a word that isn't known yet."""
    tool = basename(words[0])
    if tool == "git":
        return unknown_at <= git_subcommand_at(words)
    return tool in _SHIPPING or tool in SHELLS


def destroys(words: Words) -> bool:
    """The built-in denials."""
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
