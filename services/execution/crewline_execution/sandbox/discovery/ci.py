"""The jobs of a repository's CI on GitHub and GitLab, as they would run on Linux."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import islice, product
from typing import Any

from crewline.gates.v1.environment_pb2 import Service

from . import services
from .recipes import follow
from .repository import Repository, Table, at, items, join, string, strings, table
from .shell import MAX_SCRIPT_CHARACTERS, UNKNOWN, Step, expand, known, steps

WORKFLOW = r"\.(github|gitea|forgejo)/workflows/[^/]+\.ya?ml"
MAX_JOBS = 60
MAX_COMBINATIONS = 64

_EXPRESSION = re.compile(r"\$\{\{([^{}]*)\}\}")
_OTHER_SYSTEM = re.compile(r"windows|macos|pypy|graalpy", re.I)
_NOT_ABOUT_CHANGES = re.compile(r"release|publish|deploy|nightly|bench|fuzz|docs|codeql", re.I)
_TEXT_TESTS = {"startsWith": str.startswith, "endsWith": str.endswith, "contains": str.__contains__}
_TEXT_TEST = re.compile(rf"(!?) *({'|'.join(_TEXT_TESTS)})\(( *matrix\.[\w.-]+ *), *'([^']*)' *\)")


@dataclass
class Job:
    source: str
    steps: list[Step] = field(default_factory=list)
    services: list[Service] = field(default_factory=list)
    versions: dict[str, list[str]] = field(default_factory=dict)
    """For each toolchain, the versions on which these steps run."""


def jobs(repository: Repository) -> list[Job]:
    """Those that are likeliest to be the main suite come first."""
    found = list(islice(_jobs(repository), MAX_JOBS))
    for job in found:
        job.steps = follow(repository, job.steps)
        job.services += (each for step in job.steps for each in services.from_command(step))
    return found


def _jobs(repository: Repository) -> Iterator[Job]:
    declared = [
        (path, name, table(job))
        for path in repository.matching(WORKFLOW)
        for name, job in table(repository.yaml(path), "jobs").items()
    ]
    declared.sort(key=lambda each: _rank(each[0].rpartition("/")[2], each[1]))
    for path, _, job in declared:
        yield from _github(repository, path, job)
    yield from _gitlab(repository, ".gitlab-ci.yml")


def _rank(file: str, name: str) -> tuple[bool, bool, bool]:
    main = re.fullmatch(r"(unit[-_]?)?tests?|build|ci|linux|ubuntu", name, re.I)
    return bool(_NOT_ABOUT_CHANGES.search(f"{file} {name}")), not main, "test" not in name


def _github(repository: Repository, path: str, job: Table) -> Iterator[Job]:
    """Of a matrix, the largest group of combinations that differ only in their toolchains."""
    groups: dict[str, list[Job]] = {}
    for matrix in _combinations(table(job, "strategy", "matrix")):
        context = {"matrix": matrix, "github": {"workspace": "."}, "runner": {"os": "Linux"}}
        if not _OTHER_SYSTEM.search(f"{_fill(' '.join(strings(job, 'runs-on')), context)}{matrix}"):
            each = _github_job(repository, path, job, context)
            groups.setdefault(
                str([s.call for s in each.steps if s.call[:1] != ("tox",)]), []
            ).append(each)
    if groups:
        first, *others = max(groups.values(), key=len)
        for other in others:
            for name, versions in other.versions.items():
                first.versions.setdefault(name, []).extend(versions)
        yield first


def _combinations(matrix: Table) -> list[Table]:
    axes = {k: v for k, v in matrix.items() if k not in ("include", "exclude") and items(v)}
    axes = {k: [v for v in items(axes[k]) if not _OTHER_SYSTEM.search(string(v))] for k in axes}
    every = (dict(zip(axes, chosen, strict=True)) for chosen in product(*axes.values()))
    excluded = [table(each).items() for each in items(matrix, "exclude")[:MAX_COMBINATIONS]]
    found = [
        combination
        for combination in islice(every, MAX_COMBINATIONS if axes else 0)
        if not any(all(combination.get(k) == v for k, v in each) for each in excluded)
    ]
    added = []
    for extra in map(table, items(matrix, "include")[:MAX_COMBINATIONS]):
        fitting = [each for each in found if all(extra.get(k, each[k]) == each[k] for k in axes)]
        for combination in fitting:
            combination.update(extra)
        added += [] if fitting else [extra]
    return [*found, *added] or [{}]


def _fill(text: str, context: Table) -> str:
    return _EXPRESSION.sub(lambda match: _value(match[1], context), text[:MAX_SCRIPT_CHARACTERS])


def _value(expression: str, context: Table) -> str:
    if port := re.fullmatch(r"\s*job\.services\.[\w-]+\.ports\W+(\d+)\W*", expression):
        return port[1]
    for term in map(str.strip, expression.split("||")):
        literal = re.fullmatch(r"'([^']*)'", term)
        if found := literal[1] if literal else string(context, *term.split(".")):
            return found[:1000]
    return "" if re.fullmatch(r"\s*matrix\.[\w.-]+\s*", expression) else UNKNOWN


def _runs(condition: str, context: Table) -> bool:
    """A step is left out only where its condition is plainly false."""
    for term in [] if "||" in condition else condition.strip("${} ").split("&&"):
        if compared := re.fullmatch(r"\s*((?:matrix|runner)\.[\w.-]+) *([=!])= *'(.*)'\s*", term):
            if (_value(compared[1], context) == compared[3]) != (compared[2] == "="):
                return False
        elif called := _TEXT_TEST.fullmatch(term.strip()):
            negated, function, name, text = called.groups()
            value = _value(name, context).lower()
            if value and _TEXT_TESTS[function](value, text.lower()) == bool(negated):
                return False
        elif not _value(term, context) or _value(term, context) == "false" or term == "false":
            return False
    return True


def _github_job(repository: Repository, path: str, job: Table, context: dict[str, Any]) -> Job:
    def filled(value: Any) -> dict[str, str]:
        return {k: _fill(v, context) for k, v in services.variables_of(value).items()}

    workflow, found = repository.yaml(path), Job(path)
    context["env"] = filled(workflow.get("env"))
    context["env"] |= filled(at(job, "container", "env")) | filled(job.get("env"))
    for name, service in table(job, "services").items():
        image = _fill(string(service) or string(service, "image"), context)
        ports = [
            _fill(port, context) for port in strings(service, "ports") if "container" not in job
        ]
        found.services += services.from_image(name, image, filled(at(service, "env")), ports)
    _note_image(
        found, _fill(string(job, "container") or string(job, "container", "image"), context)
    )
    default = [string(each, "defaults", "run", "working-directory") for each in (job, workflow)]
    for step in _github_steps(repository, job):
        if not _runs(string(step, "if"), context):
            continue
        action, inputs = string(step, "uses").split("@")[0], filled(at(step, "with"))
        found.services += services.from_name(action.partition("/")[2], inputs)
        for name in ("python", "node"):
            found.versions.setdefault(name, []).extend(inputs.get(f"{name}-version", "").split())
        if action == "pnpm/action-setup":
            found.versions["pnpm"] = inputs.get("version", "").split()
        folder = _fill(string(step, "working-directory") or default[0] or default[1], context)
        script = _fill(string(step, "run"), context).replace("$GITHUB_WORKSPACE", ".")
        found.steps += steps(script, join("", folder), context["env"] | filled(at(step, "env")))
        for name, value in re.findall(
            r"""echo ["']?(\w+)=(.*?)["']? *>> *"?\$GITHUB_ENV""", script
        ):
            context["env"][name] = value
    return found


def _github_steps(repository: Repository, job: Table) -> Iterator[Any]:
    """With the steps of the repository's own actions in their place."""
    for step in items(job, "steps")[:100]:
        yield step
        if (action := string(step, "uses")).startswith("./"):
            for name in ("action.yml", "action.yaml"):
                yield from items(repository.yaml(join(action, name)), "runs", "steps")[:20]


def _note_image(job: Job, image: str) -> None:
    if tagged := re.search(r"\b(python|node):(\d[\d.]*)", image):
        job.versions[tagged[1]] = [tagged[2]]


def _gitlab(repository: Repository, path: str) -> Iterator[Job]:
    pipeline = repository.yaml(path)
    for name in sorted(pipeline, key=lambda name: _rank("", name)):
        job = _inherited(pipeline, name)
        if name.startswith(".") or "script" not in job:
            continue
        job = {**pipeline, **table(pipeline, "default"), **job}
        variables = {"CI_PROJECT_DIR": "."}
        first = table(next(iter(items(job, "parallel", "matrix")), None))
        for given in (table(pipeline, "variables"), table(job, "variables"), first):
            for key, value in given.items():
                text = string(value, "value") or "".join(strings(value)[:1])
                variables[key] = expand(text, variables)
        found = Job(path, steps(_script(pipeline, job), "", variables))
        _note_image(found, expand(string(job, "image") or string(job, "image", "name"), variables))
        for service in items(job, "services"):
            found.services += _gitlab_service(service, variables)
        yield found


def _inherited(pipeline: Table, name: str, depth: int = 4) -> dict[str, Any]:
    job: dict[str, Any] = {}
    bases = strings(pipeline, name, "extends")[:4] if depth else []
    for layer in (
        *(_inherited(pipeline, base, depth - 1) for base in bases),
        table(pipeline, name),
    ):
        job |= {**layer, "variables": {**table(job, "variables"), **table(layer, "variables")}}
    return job


def _script(pipeline: Table, job: Table) -> str:
    lines = []
    for line in (*items(job, "before_script"), *items(job, "script")):
        # A list is either an alias of more lines, or the path that `!reference` gives.
        referred = strings(pipeline, *strings(line)) if isinstance(line, list) and line else []
        lines += referred or strings(line)
    return "\n".join(lines[:200])


def _gitlab_service(service: Any, variables: Mapping[str, str]) -> Iterator[Service]:
    image = expand(string(service) or string(service, "name"), variables)
    host = string(service, "alias").split(",")[0] or image.split(":")[0].replace("/", "-")
    given = {**variables, **services.variables_of(at(service, "variables"))}
    own = {k: v for k, v in given.items() if re.match("POSTGRES|MYSQL|MARIADB", k) and known(v)}
    return services.from_image(host, image, own, (), strings(service, "command"))
