"""A user's own checkout. It is only read, except by `crewline pull`."""

import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from urllib.parse import unquote, urlsplit

from crewline.common.v1.errors_pb2 import Reason
from crewline.git.v1 import repositories_pb2 as pb
from crewline.git.v1.code_pb2 import GetCommitRequest
from crewline.git.v1.code_pb2_grpc import CodeServiceStub
from crewline.git.v1.repositories_pb2_grpc import RepositoryServiceStub
from crewline.git.v1.transfer_pb2 import DownloadRequest, UploadRequest
from crewline_cli import bundles, externals, uncommitted
from crewline_cli.errors import CommandError
from crewline_cli.install import Install
from crewline_cli.local_git import Git, GitFailedError
from crewline_common.errors import CrewlineError
from crewline_common.paths import expanded
from crewline_common.wording import MEND_EXTERNALS

# For calls that may wait for a forge to send a whole repository.
PATIENCE_SECONDS = 3600
DETACHED = "detached"
LAST_COPY = "imported/checkout"
PULLED = "crewline-"
CLONE_MARK = "crewline.project"
FILES_NAMED = 5
UNSEEN = "The agents won't see your uncommitted changes"

_URL = re.compile(r"[a-z][a-z0-9+.-]*::?/|[\w.-]+@[\w.-]+:|[a-z0-9-]+(\.[a-z0-9-]+)+/[^/]+/.", re.I)


@dataclass(frozen=True)
class Checkout:
    path: Path
    """Its root, whichever folder in it was named."""
    branch: str
    commit: str

    @property
    def name(self) -> str:
        return self.path.name.removesuffix(".git")

    @property
    def git(self) -> Git:
        return Git(self.path)

    @property
    def origin_url(self) -> str:
        """Without the password that it may hold."""
        url = self.git.attempt("config", "remote.origin.url") or ""
        return re.sub(r"(?i)^(https?://)[^/]*@", r"\1", url) if url.isascii() else ""

    def at(self, branch: str, folder: str = "heads") -> "Checkout | None":
        """As if that branch were checked out."""
        tip = self.git.attempt("show-ref", "--verify", "--hash", f"refs/{folder}/{branch}")
        return Checkout(self.path, branch, tip) if tip else None

    def uncommitted(self) -> list[str]:
        """The paths that differ from HEAD, and the new ones that aren't ignored."""
        status = self.git.attempt("status", "--porcelain", "-z", "--no-renames", "-unormal") or ""
        return [record[3:] for record in status.split("\0") if record]

    def has_taken(self, commit: str, branch: str) -> bool:
        """Whether a branch's commit was pulled, and doesn't still wait to be merged here."""
        if not self.git.has(commit):
            return False
        names = [f"refs/heads/{name}" for name in (branch, f"{PULLED}*") if name != self.branch]
        return not self.git("for-each-ref", f"--contains={commit}", *names)

    def target(self, repository: pb.Repository) -> str:
        """The branch that its work merges into: its own, unless that is fed through `dev`."""
        through_dev = repository.bootstrapped and self.branch == repository.default_branch
        return repository.work_branch if through_dev else self.branch


@dataclass(frozen=True)
class Start:
    """What a delivery starts from. The branch is empty if the project has no repository yet."""

    branch: str = ""
    commit: str = ""
    warnings: list[str] = field(default_factory=list)
    folder: str = ""
    """The checkout that is at hand, if one is."""
    missing: Sequence[str] = ()
    """Which submodules and Git LFS files can't be had. A delivery says so itself."""


@dataclass(frozen=True)
class Cloned:
    path: Path
    branch: str
    commit: str
    warnings: list[str]


def locate(source: str) -> Checkout | str:
    """The checkout that a path is in, or a URL as it was given."""
    path = _as_path(source)
    if path is None:
        return source.strip()
    root = _root(path)
    git = Git(root)
    if not (commit := git.attempt("rev-parse", "--verify", "HEAD^{commit}")):
        raise CommandError(f"{root} has no commit yet. Make one with `git add -A && git commit`.")
    if git("rev-parse", "--show-object-format") != "sha1":
        raise CommandError(f"{root} uses SHA-256 object ids, which Crewline doesn't support.")
    head = git.attempt("symbolic-ref", "--quiet", "HEAD") or DETACHED
    return Checkout(root, head.removeprefix("refs/heads/"), commit)


def source_name(source: str) -> str:
    """A name for the project that adopts it."""
    found = locate(source)
    if isinstance(found, Checkout):
        return found.name
    return re.split("[/:]", found.rstrip("/"))[-1].removesuffix(".git")


def find_project(install: Install, source: str = ".") -> str | None:
    """The id of the project that last adopted this folder or URL, or that it was cloned from."""
    return next(iter(projects_of(install, source)), None)


def projects_of(install: Install, source: str) -> list[str]:
    try:
        root = (path := _as_path(source)) and _root(path)
    except CommandError:
        return []
    if root:
        request = pb.FindProjectsRequest(checkout_path=str(root))
    else:
        request = pb.FindProjectsRequest(url=source)
    adopters = install.stub(RepositoryServiceStub).FindProjects(request).project_ids
    cloned_from = Git(root).attempt("config", "--local", CLONE_MARK) if root else None
    return [*adopters, *filter(None, [cloned_from])]


def send_head(
    install: Install, project_id: str, checkout: Checkout, tips: dict[str, str] | None = None
) -> pb.Checkout:
    """Uploads what the git service lacks of the checkout's HEAD."""
    git = checkout.git
    first = UploadRequest(project_id=project_id, commit=checkout.commit, keep_as=LAST_COPY)
    sent = pb.Checkout(path=str(checkout.path), branch=checkout.branch, commit=checkout.commit)
    sent.origin_url = checkout.origin_url
    known = list((branch_tips(install, project_id) if tips is None else tips).values())
    if checkout.commit not in known:
        known.append(last_copy_of(install, project_id))
    haves = [commit for commit in dict.fromkeys(known) if commit and git.has(commit)]
    shallow = checkout.path / git("rev-parse", "--git-path", "shallow")
    first.shallow.extend(shallow.read_text().split() if shallow.exists() else [])
    if not haves and git.attempt("config", "--get-regexp", r"^remote\..*\.promisor$"):
        # A partial clone would have to download every old file to send its history.
        first.shallow.append(checkout.commit)
    try:
        bundles.upload(install, git, first, haves)
    except CrewlineError as error:
        if not haves or error.reason not in (
            Reason.REASON_INVALID_ARGUMENT,
            Reason.REASON_NOT_FOUND,
        ):
            raise
        # The checkout has been deepened since, so those commits reach more here than there.
        bundles.upload(install, git, first, [])
    externals.send(install, project_id, git, checkout.commit)
    return sent


def copy_in(install: Install, project_id: str, source: str | None = None, base: str = "") -> Start:
    """Gives the project its checkout's HEAD, or its branch `base`, if it has one here."""
    if not (repository := repository_of(install, project_id)):
        return Start()
    checkout = own_checkout(install, repository, source)
    wanted = checkout
    if checkout and base:
        wanted = checkout.at(base) or checkout.at(base, "remotes/origin")
    if wanted and not repository.url and base in ("", wanted.target(repository)):
        try:
            return _import(install, repository, wanted)
        except CrewlineError as error:
            # Only a maintainer may move a protected branch, but a developer may start work.
            if error.reason != Reason.REASON_PERMISSION_DENIED:
                raise
    request = pb.GetBranchRequest(project_id=project_id, branch=base)
    found = install.stub(RepositoryServiceStub).GetBranch(request, timeout=PATIENCE_SECONDS)
    branch, warnings = found.branch, []
    if checkout and (checkout.commit != branch.commit or checkout.uncommitted()):
        warnings.append(
            f"The work starts from the project's {branch.name}, not from this checkout."
        )
    elif not checkout and repository.checkout_path:
        warnings.append(
            f"You have no checkout at {repository.checkout_path}, so the work starts from its "
            "last copy. If it has moved, run `crewline repo adopt PATH`."
        )
    folder = str(checkout.path) if checkout else ""
    return Start(branch.name, branch.commit, warnings, folder, found.warnings)


def catch_up(install: Install, project_id: str, branch: str) -> bool | None:
    """Copies in the checkout's side of a branch, whichever one is checked out there.

    Says whether that moved the branch. None if no checkout here has it.
    """
    if not (repository := repository_of(install, project_id)):
        return None
    names, before = [branch], branch_tips(install, project_id).get(branch)
    if repository.bootstrapped and branch == repository.work_branch:
        names.append(repository.default_branch)
    # A clone for trying the pending merge is detached too, and is nobody's work.
    places = [] if branch == DETACHED else ["."]
    for place in [*places, repository.checkout_path]:
        if not (found := _checkout_at(install, repository, place)):
            continue
        if found.target(repository) == branch:
            return _import(install, repository, found).commit != before
        for name in names:
            if theirs := found.at(name):
                return _import(install, repository, theirs).commit != before
    return None


def clone(install: Install, project_id: str, folder: Path, ref: str = "") -> Cloned:
    """Checks out a branch, by default the one that work merges into, or a commit."""
    folder = expanded(folder).absolute()
    if (existed := folder.exists()) and (not folder.is_dir() or any(folder.iterdir())):
        raise CommandError(f"{folder} already exists and isn't an empty folder. Name a new one.")
    request = pb.GetRepositoryRequest(project_id=project_id)
    repository = install.stub(RepositoryServiceStub).GetRepository(request).repository
    ref = ref or repository.work_branch
    folder.mkdir(parents=True, exist_ok=True)
    git = Git(folder)
    try:
        wanted = DownloadRequest(project_id=project_id, ref=ref)
        commit = bundles.clone(install, git, wanted)
        branch = ref if ref in branch_tips(install, project_id) else ""
        git("config", CLONE_MARK, project_id)
        if repository.url:
            git("remote", "add", "origin", f"{repository.url}.git")
        warnings = externals.check_out(install, project_id, git, commit, branch)
    except BaseException:
        shutil.rmtree(folder / ".git" if existed else folder, ignore_errors=True)
        raise
    return Cloned(folder, branch, commit, warnings)


def repository_of(install: Install, project_id: str) -> pb.Repository | None:
    request = pb.GetRepositoryRequest(project_id=project_id)
    try:
        return install.stub(RepositoryServiceStub).GetRepository(request).repository
    except CrewlineError as error:
        if error.reason == Reason.REASON_NO_REPOSITORY:
            return None
        raise


def _import(install: Install, repository: pb.Repository, checkout: Checkout) -> Start:
    project_id, branch = repository.project_id, checkout.target(repository)
    request = pb.ImportCheckoutRequest(project_id=project_id)
    tips = branch_tips(install, project_id)
    request.checkout.CopyFrom(send_head(install, project_id, checkout, tips))
    request.checkout.branch = branch
    if (tip := tips.get(branch)) and checkout.has_taken(tip, branch):
        request.pulled_commit = tip
    elif tip:
        # `pull` knows the work that began with uncommitted changes by its commit's id.
        request.keep_ids = uncommitted.any_unpulled(install, project_id, checkout.git, branch)
    imported = install.stub(RepositoryServiceStub).ImportCheckout(request, timeout=PATIENCE_SECONDS)
    if missing := list(imported.repository.warnings):
        missing.append(MEND_EXTERNALS)
    warnings = []
    if files := checkout.uncommitted():
        warnings.append(f"{UNSEEN}: {some_of(files)}. `task --uncommitted` starts from them.")
    if imported.branch.commit != checkout.commit:
        warnings.append("The work also builds on merged work that you haven't pulled yet.")
    return Start(branch, imported.branch.commit, warnings, str(checkout.path), missing)


def some_of(files: list[str]) -> str:
    more = f" and {len(files) - FILES_NAMED} more" if len(files) > FILES_NAMED else ""
    return ", ".join(files[:FILES_NAMED]) + more


def _as_path(source: str) -> Path | None:
    if not source.strip():
        raise CommandError("Name the repository's folder or URL.")
    if source.startswith("file://"):
        return Path(unquote(urlsplit(source).path))
    path = expanded(source)
    return None if _URL.match(source.strip()) and not path.exists() else path


def _root(path: Path) -> Path:
    if not path.is_dir():
        raise CommandError(f"There is no folder {path}.")
    git = Git(path)
    try:
        bare = git("rev-parse", "--is-bare-repository") == "true"
        return Path(git("rev-parse", "--absolute-git-dir" if bare else "--show-toplevel"))
    except GitFailedError as error:
        if "not a git repository" not in str(error):
            raise
        raise CommandError(
            f"{path.absolute()} is not a git repository. Make it one with "
            "`git init && git add -A && git commit`."
        ) from None


def own_checkout(
    install: Install, repository: pb.Repository, source: str | None = None
) -> Checkout | None:
    places = (source, ".", repository.checkout_path)
    return next(filter(None, (_checkout_at(install, repository, each) for each in places)), None)


def _checkout_at(install: Install, repository: pb.Repository, place: str | None) -> Checkout | None:
    """A path that the service names is used only if this user adopted it."""
    if not place or repository.project_id not in projects_of(install, place):
        return None
    found = locate(place)
    return found if isinstance(found, Checkout) else None


def branch_tips(install: Install, project_id: str) -> dict[str, str]:
    stub = install.stub(RepositoryServiceStub)
    request = pb.ListBranchesRequest(project_id=project_id)
    try:
        listed = stub.ListBranches(request, timeout=PATIENCE_SECONDS)
    except CrewlineError as error:
        if error.reason == Reason.REASON_NO_REPOSITORY:
            return {}
        raise
    return {branch.name: branch.commit for branch in listed.branches}


def last_copy_of(install: Install, project_id: str) -> str:
    request = GetCommitRequest(project_id=project_id, ref=LAST_COPY)
    try:
        return install.stub(CodeServiceStub).GetCommit(request).commit.id
    except CrewlineError as error:
        if error.reason in (Reason.REASON_NOT_FOUND, Reason.REASON_NO_REPOSITORY):
            return ""
        raise
