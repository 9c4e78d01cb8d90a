"""What a repository uses that agents won't see as its authors do."""

from crewline_git.store.bare import Bare

SUBMODULES = (
    "Submodules are not supported: agents and tests see each as an empty folder, and can't "
    "change it."
)
LFS = (
    "Git LFS is not supported: agents and tests see pointer files in place of the large files' "
    "contents."
)


async def warnings_for(bare: Bare, commit: str) -> list[str]:
    git = bare.git.using(GIT_LITERAL_PATHSPECS="0")
    signs = {
        SUBMODULES: (r"^\[submodule", ".gitmodules"),
        LFS: ("^[^#].*filter=lfs", ":(glob)**/.gitattributes"),
    }
    return [
        warning
        for warning, (pattern, files) in signs.items()
        if await git.holds("grep", "--quiet", "-e", pattern, commit, "--", files)
    ]
