"""Submodules and Git LFS files, between a repository on this machine and the git service.

Nothing is fetched from here: a repository chooses the URLs, and the service guards them.
"""

import hashlib
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path

from crewline.common.v1.errors_pb2 import Reason
from crewline.git.v1 import transfer_pb2 as pb
from crewline.git.v1.transfer_pb2_grpc import TransferServiceStub
from crewline_cli import bundles
from crewline_cli.install import Install
from crewline_cli.local_git import Git
from crewline_cli.output import note
from crewline_common import lfs
from crewline_common.errors import CrewlineError

FETCH_SECONDS = 3600
FILTER = ".git/crewline-lfs.sh"

_FILTER_SETTINGS = r"^filter\.lfs\.(process|smudge)$"


def send(install: Install, project_id: str, git: Git, commit: str) -> None:
    """Uploads those of a commit's externals that the service lacks and the checkout has."""
    sent: set[str] = set()
    # Only once a submodule has arrived does the service know what is inside it.
    while True:
        found, before = _list(install, project_id, commit, offline=True), len(sent)
        for module in found.submodules:
            inner = Git(git.path / module.path)
            lacking = module.uploadable and module.commit not in sent
            if lacking and (inner.path / ".git").exists() and inner.has(module.commit):
                _upload_submodule(install, project_id, inner, module)
                sent.add(module.commit)
        if len(sent) == before:
            break
    for folder, files in _by_repository(found).items():
        files = [file for file in files if file.uploadable]
        if files and (git.path / folder).is_dir():
            objects = _objects(Git(git.path / folder))
            for file in files:
                copies = (lfs.object_path(objects, file.oid), git.path / file.path)
                if file.oid not in sent and (copy := next(_intact(copies, file), None)):
                    _upload(install, project_id, file.oid, copy)
                    sent.add(file.oid)


def check_out(install: Install, project_id: str, git: Git, commit: str, branch: str) -> list[str]:
    """Gives a new clone all its files, and says which can't be had."""
    found = _list(install, project_id, commit)
    files = _by_repository(found)

    def fill(repository: Git, folder: str, *target: str) -> None:
        if oids := [file.oid for file in files[folder] if not file.missing]:
            _download(install, project_id, repository, oids)
            _ensure_filter(repository)
        repository("checkout", "--quiet", "--no-recurse-submodules", *target)
        if oids:
            fill_lfs_files(repository)
        repository.attempt("submodule", "init")

    fill(git, "", *(["-B", branch] if branch else ["--detach"]), commit)
    for module in found.submodules:
        inner = Git(git.path / module.path)
        # Where a file system ignores case, a link of the same name may have taken its place.
        if not module.missing and inner.path.resolve() == git.path.resolve() / module.path:
            wanted = pb.DownloadRequest(project_id=project_id, ref=module.commit, submodule=True)
            bundles.clone(install, inner, wanted)
            if module.url:
                inner("remote", "add", "origin", f"{module.url}.git")
            fill(inner, module.path, "--detach", module.commit)
    return list(found.warnings)


def fetch_new_lfs_objects(
    install: Install, project_id: str, git: Git, commit: str, haves: list[str]
) -> bool:
    """Those of every pulled commit, so that the user can push them all. Says if there were any."""
    request = pb.ListNewLfsObjectsRequest(project_id=project_id, commit=commit, haves=haves)
    oids = install.stub(TransferServiceStub).ListNewLfsObjects(request, timeout=FETCH_SECONDS).oids
    if oids:
        _download(install, project_id, git, oids)
    return bool(oids)


def fill_lfs_files(git: Git) -> None:
    """A user's own git-lfs was told to leave pointers, or it would have gone to the network."""
    if "git-lfs" in (git.attempt("config", "--get-regexp", _FILTER_SETTINGS) or ""):
        git.attempt("lfs", "checkout")


def _list(
    install: Install, project_id: str, commit: str, offline: bool = False
) -> pb.ListExternalsResponse:
    request = pb.ListExternalsRequest(project_id=project_id, commit=commit, offline=offline)
    return install.stub(TransferServiceStub).ListExternals(request, timeout=FETCH_SECONDS)


def _by_repository(found: pb.ListExternalsResponse) -> dict[str, list[pb.LfsFile]]:
    """By the folder of the innermost submodule. The project's own is the empty name."""
    files: dict[str, list[pb.LfsFile]] = {"": [], **{each.path: [] for each in found.submodules}}
    for file in found.lfs_files:
        folder = file.path.rpartition("/")[0]
        while folder not in files:
            folder = folder.rpartition("/")[0]
        files[folder].append(file)
    return files


def _objects(git: Git) -> Path:
    storage = git.attempt("config", "--path", "lfs.storage") or "lfs"
    return git.path / git("rev-parse", "--git-common-dir") / storage / "objects"


def _intact(copies: Iterable[Path], file: pb.LfsFile) -> Iterator[Path]:
    for copy in copies:
        if copy.is_file() and copy.stat().st_size == file.size:
            with copy.open("rb") as content:
                if hashlib.file_digest(content, "sha256").hexdigest() == file.oid:
                    yield copy


def _upload_submodule(install: Install, project_id: str, git: Git, module: pb.Submodule) -> None:
    """One that is refused is missing like any other, and the work may not need it."""
    first = pb.UploadRequest(
        project_id=project_id, commit=module.commit, shallow=[module.commit], submodule=True
    )
    try:
        bundles.upload(install, git, first, [])
    except CrewlineError as error:
        if error.reason not in (Reason.REASON_TOO_LARGE, Reason.REASON_INVALID_ARGUMENT):
            raise
        note(f"Submodule {module.path} couldn't be copied from your checkout. {error.message}")


def _upload(install: Install, project_id: str, oid: str, path: Path) -> None:
    def requests() -> Iterator[pb.UploadLfsObjectRequest]:
        yield pb.UploadLfsObjectRequest(project_id=project_id, oid=oid)
        with path.open("rb") as content:
            while data := content.read(bundles.CHUNK_BYTES):
                yield pb.UploadLfsObjectRequest(data=data)

    install.stub(TransferServiceStub).UploadLfsObject(requests())


def _download(install: Install, project_id: str, git: Git, oids: Iterable[str]) -> None:
    objects, transfer = _objects(git), install.stub(TransferServiceStub)
    for oid in oids:
        if not (path := lfs.object_path(objects, oid)).exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            request = pb.DownloadLfsObjectRequest(project_id=project_id, oid=oid)
            with tempfile.TemporaryDirectory(dir=objects.parent) as scratch:
                with (draft := Path(scratch, oid)).open("wb") as file:
                    file.writelines(each.data for each in transfer.DownloadLfsObject(request))
                draft.rename(path)


def _ensure_filter(git: Git) -> None:
    """Without one, git would take the files' contents for changes, and commit them as such."""
    if not git.attempt("config", "--get-regexp", _FILTER_SETTINGS):
        (git.path / FILTER).write_text(lfs.FILTER)
        with (git.path / ".git/config").open("a") as config:
            config.write(lfs.filter_config(FILTER))
