"""Where externals come from. A repository chooses these URLs, so they get every origin's guards."""

import re
from dataclasses import dataclass, replace
from urllib.parse import urljoin

from crewline.common.v1.errors_pb2 import Reason
from crewline_common.errors import CrewlineError, invalid, not_found
from crewline_git.connections.keyring import Keyring
from crewline_git.providers.addresses import PUBLIC_FORGES, Address, on_forge, origin, plain_url
from crewline_git.providers.api import Web
from crewline_git.providers.table import FORGES
from crewline_git.settings import Settings
from crewline_git.store.bare import Bare
from crewline_git.store.names import private_ref
from crewline_git.store.runner import GitError, Login


@dataclass(frozen=True)
class Source:
    address: Address
    login: Login | None

    async def fetch_commit(self, bare: Bare, commit: str) -> None:
        """Without its history."""
        url, git = self.address.url, replace(bare.git, login=self.login)
        try:
            async with bare.lock:
                wanted = f"{commit}:{private_ref(commit)}"
                await git.run("fetch", "--quiet", "--no-tags", "--depth=1", f"{url}.git", wanted)
        except GitError as error:
            said = " ".join(str(error).split())[-300:].removeprefix("fatal: ").rstrip(".")
            if "not our ref" in said:
                raise not_found(f"{url} has no commit {commit[:10]}. Was it pushed?") from None
            if re.search("Authentication failed|could not read Username|' not found", said):
                raise self.hidden() from None
            raise not_found(f"Git couldn't fetch {url}: {said}.") from None
        bare.note_new_pack()

    def hidden(self) -> CrewlineError:
        cure = f"`crewline forge connect {self.address.forge_url}` gives access to private ones."
        return not_found(
            f"{self.address.url} doesn't exist, or "
            + ("the connected account can't see it." if self.login else f"is private. {cure}")
        )


@dataclass(frozen=True)
class Sources:
    keyring: Keyring
    web: Web
    settings: Settings

    async def at(self, workspace_id: str, url: str) -> Source:
        """A forge gets the token of its own connection, or none."""
        if not url:
            raise not_found("It is on no forge that Crewline knows of.")
        try:
            access = await self.keyring.access(workspace_id, url)
        except CrewlineError as error:
            if error.reason != Reason.REASON_FORGE_AUTH:
                raise
            if address := on_forge(url, [*PUBLIC_FORGES, *self.settings.forges]):
                return Source(address, None)
            raise invalid(
                f"{origin(url)} isn't a connected forge. If you trust it, run "
                f"`crewline forge connect {origin(url)}`."
            ) from None
        return Source(access.address, Login(FORGES[access.provider].git_username, access.token))


def forge_url_of(written: str, parent: str = "") -> str:
    """The plain URL that git's URL stands for, or "" if it is no forge's, such as a folder's."""
    if written.startswith(("./", "../")):
        written = parent and urljoin(f"{parent}/", written)
    # A name before the host is for git's own login.
    written = re.sub(r"^(https?://)[^/]*@", r"\1", re.sub("^git://", "https://", written))
    try:
        return plain_url(written) if ":" in written else ""
    except CrewlineError:
        return ""
