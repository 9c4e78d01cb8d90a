"""A repository's files, parsed. A broken file says nothing: its own tool will say what is wrong."""

import configparser
import io
import posixpath
import re
import tomllib
from collections.abc import Callable, Collection, Mapping
from typing import Any

import orjson
import yaml
from dotenv.parser import parse_stream

Table = Mapping[str, Any]

MAX_FILES_OF_A_KIND = 60
MAX_YAML_CHARACTERS = 200_000
MAX_YAML_NODES = 50_000
"""Counted with every alias written out."""

_ASIDE = re.compile(
    r"""(^|/)(\.[^/]+ | _*(examples?|samples?|demos?|docs?|documentation|website|tutorials?
        | (test[-_]?)?fixtures?|test[-_]?data|snapshots|templates?|playgrounds?|bench(marks?)?
        | vendor(ed)?|(third|3rd)[-_]?party|extern(al)?|deps|subprojects|node_modules|site-packages
        | venv|dist|[^/]*\{\{[^/]*)_*)/""",
    re.VERBOSE | re.IGNORECASE,
)
_TEST_FOLDER = re.compile(r"(^|/)_*((\w+[-_]|unit)?tests?|testing|testsuite|spec|e2e)_*/", re.I)
_TEST_NAME = re.compile(r"(^|/)tests?([-_.]|[A-Z])[^/]*$|([-_.]spec|(?<!la)[Tt]ests?)\.\w+$")
_CODE = re.compile(
    r"\.(py|[cm]?[jt]sx?|c|cc|[ch]pp|cxx|go|rs|rb|java|kt|scala|php|cs|swift|exs|dart|lua|sh|bats)$"
)
_JSON_EXTRAS = re.compile(r'("(?:\\.|[^"\\])*+"?)|//[^\n]*|/\*.*?(?:\*/|\Z)|,(?=\s*+[]}])', re.S)


def is_aside(path: str) -> bool:
    """Examples, documents, fixtures and other people's code have no part in the suite."""
    return bool(_ASIDE.search(path))


def in_tests(path: str) -> bool:
    return bool(_TEST_FOLDER.search(path))


def looks_like_test(path: str) -> bool:
    named = in_tests(path) or _TEST_NAME.search(path)
    return bool(named and _CODE.search(path)) and not is_aside(path)


def join(folder: str, path: str) -> str:
    """The root is the empty folder."""
    joined = posixpath.normpath(posixpath.join(folder, path))
    return "" if joined == "." else joined


def parents(path: str) -> list[str]:
    """Nearest first."""
    names = path.split("/") if path else []
    return ["/".join(names[:count]) for count in reversed(range(len(names)))]


def within(path: str, folder: str) -> bool:
    return not folder or f"{path}/".startswith(f"{folder}/")


def relative(path: str, folder: str) -> str:
    return posixpath.relpath(f"/{path}", f"/{folder}")


def by_depth(path: str) -> tuple[int, str]:
    return path.count("/") + bool(path), path


def at(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def table(value: Any, *keys: str) -> Table:
    return found if isinstance(found := at(value, *keys), dict) else {}


def string(value: Any, *keys: str) -> str:
    return found.replace("\0", "") if isinstance(found := at(value, *keys), str) else ""


def items(value: Any, *keys: str) -> list[Any]:
    """Most formats let one item stand for a list of one."""
    found = at(value, *keys)
    return found if isinstance(found, list) else [found] if found else []


def strings(value: Any, *keys: str) -> list[str]:
    return [text for item in items(value, *keys) if (text := string(item))]


class Repository:
    def __init__(self, paths: Collection[str], texts: Mapping[str, str]) -> None:
        self.paths = sorted(filter(str.isprintable, paths), key=by_depth)
        self.folders = {folder for path in self.paths for folder in parents(path)}
        self.sources: set[str] = set()
        """The files that have been read so far."""
        self._files = set(self.paths)
        self._texts = texts
        self._matches: dict[str, list[str]] = {}
        self._parsed: dict[tuple[str, object], Table] = {}

    def __contains__(self, path: str) -> bool:
        return path in self._files

    def matching(self, pattern: str) -> list[str]:
        if pattern not in self._matches:
            self._matches[pattern] = list(filter(re.compile(pattern).fullmatch, self.paths))
        return self._matches[pattern]

    def projects(self, manifest: str) -> list[str]:
        """The folders of the repository's own code that have such a file, outermost first."""
        found = self.matching(rf"(.*/)?({manifest})")
        own = (path for path in found if not is_aside(path) and not in_tests(path))
        return list(dict.fromkeys(map(posixpath.dirname, own)))[:MAX_FILES_OF_A_KIND]

    def nearest(self, folder: str, *names: str) -> str:
        """The first of these files in the folder or above it, if there is one."""
        found = (join(each, name) for each in (folder, *parents(folder)) for name in names)
        return next(filter(self.__contains__, found), "")

    def text(self, path: str) -> str:
        if path not in self._texts:
            return ""
        self.sources.add(path)
        return _clean(self._texts[path]).removeprefix("\ufeff").replace("\r\n", "\n")

    def toml(self, path: str) -> Table:
        return self._parse(path, tomllib.loads)

    def json(self, path: str) -> Table:
        return self._parse(path, _json)

    def yaml(self, path: str) -> Table:
        return self._parse(path, _yaml)

    def ini(self, path: str) -> Table:
        return self._parse(path, _ini)

    def dotenv(self, path: str) -> Table:
        return self._parse(path, _dotenv)

    def _parse(self, path: str, parser: Callable[[str], Any]) -> Table:
        if (path, parser) not in self._parsed:
            try:
                self._parsed[path, parser] = table(parser(self.text(path)))
            except (ValueError, RecursionError, yaml.YAMLError, configparser.Error):
                self._parsed[path, parser] = {}
        return self._parsed[path, parser]


def _clean(text: str) -> str:
    return text.encode(errors="replace").decode().replace("\0", "")


def _json(text: str) -> Any:
    # Twice, since a comment may stand between a last comma and its bracket.
    return orjson.loads(_JSON_EXTRAS.sub(r"\1", _JSON_EXTRAS.sub(r"\1", text)))


def _ini(text: str) -> Table:
    parser = configparser.RawConfigParser(strict=False)
    parser.read_string(text)
    return {name: dict(section) for name, section in parser.items()}


def _dotenv(text: str) -> Table:
    return {line.key: line.value or "" for line in parse_stream(io.StringIO(text)) if line.key}


def _yaml(text: str) -> Any:
    """Every scalar stays text, so that 3.10 isn't 3.1, and a forge's own tags are passed over."""
    nodes = 0

    def plain(node: yaml.Node) -> Any:
        nonlocal nodes
        if (nodes := nodes + 1) > MAX_YAML_NODES:
            raise ValueError("too many nodes")
        if isinstance(node, yaml.SequenceNode):
            return [plain(item) for item in node.value]
        if isinstance(node, yaml.MappingNode):
            own = {string(plain(key)): plain(value) for key, value in node.value}
            bases = reversed(items(own.pop("<<", None)))
            return {key: value for base in bases for key, value in table(base).items()} | own
        return _clean(node.value)

    if len(text) > MAX_YAML_CHARACTERS or re.search(r"([\[{]\s*+){50}", text):
        raise ValueError("too long or too deep")
    documents = [plain(root) for root in yaml.compose_all(text, yaml.BaseLoader)]
    return documents[-1] if documents else None
