"""Finds the submodules and the Git LFS pointers in one commit's tree."""

import posixpath
import tempfile
from dataclasses import dataclass, field

from crewline.common.v1.errors_pb2 import Reason
from crewline_common.errors import CrewlineError
from crewline_common.lfs import MAX_POINTER_BYTES, Pointer, pointer_in
from crewline_git.store.bare import Bare

MAX_LISTING_BYTES = 256 * 2**20


@dataclass(frozen=True)
class Gitlink:
    commit: str
    url: str
    """As `.gitmodules` has it."""
    optional: bool
    """Git itself leaves it empty."""


@dataclass
class Tree:
    size: int = 0
    gitlinks: dict[str, Gitlink] = field(default_factory=dict)
    pointers: dict[str, Pointer] = field(default_factory=dict)


async def may_have_externals(bare: Bare, commit: str) -> bool:
    """Much quicker than finding them."""
    return await bare.git.using(GIT_LITERAL_PATHSPECS="0").holds(
        *("grep", "--quiet", "-e", r"\[submodule", "-e", "filter=lfs", commit),
        *("--", ".gitmodules", ":(glob)**/.gitattributes"),
    )


async def read_tree(bare: Bare, commit: str) -> Tree:
    listing, cut = await bare.git.head(MAX_LISTING_BYTES, "ls-tree", "-rlz", commit)
    if cut:
        raise CrewlineError(Reason.REASON_TOO_LARGE, "It has too many files.")
    tree, links, small = Tree(), {}, {}
    for entry in listing.decode(errors="replace").split("\0")[:-1]:
        details, _, path = entry.partition("\t")
        mode, kind, name, size = details.split()
        if kind == "commit":
            links[path] = name
            continue
        tree.size += int(size)
        if mode != "120000" and int(size) < MAX_POINTER_BYTES:
            small[path] = name
    pointers = zip(small, map(pointer_in, await bare.read(list(small.values()))), strict=True)
    tree.pointers = await _tracked(bare, commit, {path: p for path, p in pointers if p})
    for settings in await _gitmodules(bare, commit) if links else []:
        if (path := posixpath.normpath(settings.get("path", ""))) in links:
            optional = settings.get("update") == "none"
            tree.gitlinks[path] = Gitlink(links[path], settings.get("url", ""), optional)
    return tree


async def config_in(bare: Bare, commit: str, path: str) -> dict[str, str]:
    """Empty if the file is absent or malformed."""
    _, listing = await bare.git.run(
        "config", "--no-includes", "--blob", f"{commit}:{path}", "--list", "-z", expect=(0, 128)
    )
    entries = (entry.partition("\n") for entry in listing.decode(errors="replace").split("\0"))
    return {key: value for key, _, value in entries if key}


async def _gitmodules(bare: Bare, commit: str) -> list[dict[str, str]]:
    sections: dict[str, dict[str, str]] = {}
    for key, value in (await config_in(bare, commit, ".gitmodules")).items():
        section, _, name = key.rpartition(".")
        sections.setdefault(section, {})[name] = value
    return list(sections.values())


async def _tracked(bare: Bare, commit: str, pointers: dict[str, Pointer]) -> dict[str, Pointer]:
    """A pointer that no attribute gives to LFS is only a text file, such as a test's fixture."""
    if not pointers:
        return {}
    with tempfile.TemporaryDirectory() as scratch:
        git = bare.git.using(GIT_INDEX_FILE=f"{scratch}/index")
        await git.run("read-tree", commit)
        paths = "".join(f"{path}\0" for path in pointers).encode()
        answer = await git.text("check-attr", "--cached", "--stdin", "-z", "filter", stdin=paths)
    filters = zip(pointers, answer.split("\0")[2::3], strict=True)
    return {path: pointers[path] for path, name in filters if name == "lfs"}
