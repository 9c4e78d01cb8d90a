"""The module map's rules. Every refusal carries the modules' real names."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

from google.protobuf.json_format import ParseDict, ParseError

from crewline.backlog.v1.artifacts_pb2 import Architecture, Module
from crewline.common.v1.errors_pb2 import REASON_NO_MODULE_MAP, REASON_UNKNOWN_MODULE
from crewline_backlog.graphs import check_acyclic
from crewline_backlog.limits import check_count
from crewline_common.errors import CrewlineError, invalid, wrong_state

MOST_MODULES = 50
# Its agents are `dev-<name>` and `dev-<name>-2`, beside `dev-lead`.
_NAME = re.compile(r"(?!lead$)(?!.*-[0-9]+$)[a-z][a-z0-9_-]{0,39}")


def parse_map(payload: dict[str, Any]) -> list[Module]:
    check_count(payload["modules"], "modules", MOST_MODULES)
    try:
        modules = list(ParseDict({"modules": payload["modules"]}, Architecture()).modules)
    except ParseError as error:
        raise invalid(f"`modules` can't be read: {error}") from None
    names = names_of(modules)
    for module in modules:
        if not _NAME.fullmatch(module.name):
            raise invalid(
                f"{module.name[:60]!r} can't name a module. Use up to 40 lower-case letters, "
                "digits, `-` and `_`, as in `web-api`, but not `lead` nor an ending like `-2`."
            )
        if names.count(module.name) > 1:
            raise invalid(f"The map has {module.name} twice. Give each module its own name.")
        if not all(limit >= 0 for limit in (module.cpus, module.memory_mb, module.pids_limit)):
            raise invalid(f"The limits of {module.name} can't be negative.")
        check_known(module.depends_on, names)
    check_acyclic({module.name: module.depends_on for module in modules})
    return modules


def contracts(payload: dict[str, Any]) -> dict[str, str]:
    return _by_module(payload, "contracts", "exposes")


def images(payload: dict[str, Any]) -> dict[str, str]:
    return _by_module(payload, "routing", "image")


def _by_module(payload: dict[str, Any], name: str, field: str) -> dict[str, str]:
    for entry in payload[name]:
        values = [entry.get("module"), entry.get(field)] if isinstance(entry, dict) else [None]
        if not all(isinstance(value, str) and value.strip() for value in values):
            raise invalid(f"Each entry of `{name}` needs the texts `module` and `{field}`.")
    return {entry["module"]: entry[field] for entry in payload[name]}


def names_of(modules: Iterable[Module]) -> list[str]:
    return [module.name for module in modules]


def unknown_modules(named: Iterable[str], names: Sequence[str]) -> str:
    return ", ".join(name[:60] for name in named if name not in names)


def check_known(named: Iterable[str], names: Sequence[str]) -> None:
    if not (unknown := unknown_modules(named, names)):
        return
    if not names:
        raise CrewlineError(REASON_NO_MODULE_MAP, "The project has no module map. Create it first.")
    raise CrewlineError(
        REASON_UNKNOWN_MODULE, f"The map's modules are: {', '.join(names)}. It has no {unknown}."
    )


def check_first_of_session(current: Architecture, session_id: str) -> None:
    if current.version and current.session_id == session_id:
        names = ", ".join(names_of(current.modules))
        raise wrong_state(
            f"This session already made its module map, with: {names}. "
            "Next, assign the stories to those modules."
        )
