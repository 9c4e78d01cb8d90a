"""Versions and ranges as repositories write them: PEP 440's, Poetry's, npm's and nvm's."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import date

import nodesemver
from packaging.specifiers import InvalidSpecifier, SpecifierSet
from packaging.version import InvalidVersion, Version

Fits = Callable[[str], bool]

MAX_CHARACTERS = 200
_ANY = ("", "*", "any", "latest", "stable", "current", "node", "system", "default", "pypy")
_NODE_LTS = """
    argon boron carbon dubnium erbium fermium gallium hydrogen iron jod krypton lithium
""".split()  # noqa: SIM905
_EXACT = re.compile(r"=*\s*(\d+(?:\.\d+)*)(?:\.[x*])?|=*\s*(\d+(?:\.\d+)+)[\w.-]+")


def plain(text: str) -> str:
    """Without what surrounds a version: `v20`, `9.1.0+sha512.…`, `pypy3.10-7.3.17`, `3.13t`."""
    text = text.strip().lower().partition("+")[0]
    if text in _ANY:
        return ""
    if text == "lts" or text.startswith("lts/"):
        return str(node_lts(text[4:] or "*", date.today()))
    if pypy := re.match(r"pypy-?(\d[\d.]*)", text):
        return pypy[1]
    return re.sub(r"^[a-z]+[-@]?(?=\d)|(?<=\d)(t?-dev|t)$", "", text)


def parse(text: str, npm: bool = False) -> Fits:
    """Raises `ValueError`. `>20` starts at 21 for `npm`, and at 20.0.1 for others."""
    ranges = [_range(part.strip(), npm) for part in re.split(r"\|\|?", text)]
    return lambda version: any(fits(version) for fits in ranges)


def looser(text: str, slack: int) -> list[Fits]:
    """What may stand in for one exact version, the nearest first. `slack` numbers must match."""
    if not (exact := _EXACT.fullmatch(text)):
        return []
    asked = exact[1] or exact[2]
    parts = asked.split(".")
    if text.startswith("==") and len(parts) < 3:
        parts.append("0")
    series = [".".join(parts[:kept]) for kept in range(len(parts) - 1, max(slack, 1) - 1, -1)]
    steps = [step for each in series for step in (f"=={each}.*,>={asked}", f"=={each}.*")]
    if not slack:
        endings = (".0.*", ".*") if len(parts) > 1 else (".*",)
        steps += [f"=={int(parts[0]) + later}{end}" for later in (1, 2, 3) for end in endings]
        steps.append("")
    return list(map(parse, steps))


def ranked(versions: Iterable[str], fits: Fits, series: int = 0) -> list[str]:
    """Those that fit, newest first, but for pre-releases and the newest `series` of them all."""
    numbers = {version: number(version) for version in versions}
    final = (each.release[:series] for each in numbers.values() if not each.is_prerelease)
    newest = max(final, default=())

    def rank(version: str) -> tuple[bool, bool, Version]:
        each = numbers[version]
        return not each.is_prerelease, each.release[:series] < newest, each

    return sorted(filter(fits, numbers), key=rank, reverse=True)


def number(version: str) -> Version:
    """Of one that follows no standard, such as `1.1.1w`, the numbers with which it starts."""
    try:
        return Version(version)
    except InvalidVersion:
        start = re.match(r"\d+(\.\d+)*", version)
        return Version((start[0] if start else "0") + ("dev" if "-" in version else ""))


def _range(text: str, npm: bool) -> Fits:
    if not npm or "," in text:
        with suppress(InvalidSpecifier):
            specifiers = SpecifierSet(text)
            return lambda version: specifiers.contains(number(version), prereleases=True)
    if spec := nodesemver.valid_range(text.replace(",", " ") or "*", loose=False):
        allowed = nodesemver.make_range(spec, loose=False)
        return lambda version: version == text or allowed.test(_three_numbers(version))
    if "," in text:
        clauses = [_range(clause.strip(), npm) for clause in text.split(",")]
        return lambda version: all(fits(version) for fits in clauses)
    if re.fullmatch(r"\d[\w.-]*", text):
        return lambda version: version == text or version.startswith(f"{text}.")
    raise ValueError(text)


def _three_numbers(version: str) -> str:
    return ".".join(map(str, (*number(version).release, 0, 0)[:3]))


def node_lts(name: str, today: date) -> int:
    """A line becomes LTS late each October: the even ones until 26, and every one after."""
    if name in _NODE_LTS:
        return 4 + 2 * _NODE_LTS.index(name)
    if not re.fullmatch(r"\*|-\d", name):
        raise ValueError(name)
    year = today.year - (today.month < 11) + (0 if name == "*" else int(name))
    return year - 2000 if year > 2026 else 2 * (year - 2013)
