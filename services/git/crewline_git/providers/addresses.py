"""URLs as people paste them, reduced to plain HTTP ones. No other kind reaches git."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from crewline_common.errors import CrewlineError, invalid

PUBLIC_FORGES = {
    "https://github.com": "github",
    "https://gitlab.com": "gitlab",
    "https://gitea.com": "gitea",
    "https://codeberg.org": "gitea",
}
MAX_URL_CHARS = 1000

_HOST = r"(?P<host>[a-z0-9][a-z0-9.-]*|\[[0-9a-f:]+\])"
_HTTP = re.compile(
    rf"(?:(?P<scheme>https?)://)?{_HOST}(?::(?P<port>\d{{1,5}}))?(?P<path>/[^?#]*)?([?#].*)?", re.I
)
_SSH = re.compile(rf"(?:ssh://)?[\w.-]+@{_HOST}(?::\d+/|[:/]/?)(?P<path>.+)", re.I)
_SEGMENT = re.compile(r"(?!\.+$)[A-Za-z0-9_.][A-Za-z0-9_.+-]*")
_DEFAULT_PORTS = {"http": "80", "https": "443"}


@dataclass(frozen=True)
class Address:
    forge_url: str
    path: str
    """The repository's owner or groups, and its name."""

    @property
    def url(self) -> str:
        return f"{self.forge_url}/{self.path}"

    @property
    def owner(self) -> str:
        return self.path.rpartition("/")[0]

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]


def plain_url(text: str) -> str:
    """The URL in its one spelling. An SSH address stands for the HTTPS one."""
    text = text.strip()
    if len(text) > MAX_URL_CHARS:
        raise _not_a_url()
    if re.match(r"https?://[^/]*@", text, re.I):
        raise invalid(
            "A repository's URL must not hold a user name or token. Leave them out, and give the "
            "token to `crewline forge connect`."
        )
    if not (found := _SSH.fullmatch(text) or _HTTP.fullmatch(text)):
        raise _not_a_url()
    parts = found.groupdict()
    scheme, port = (parts.get("scheme") or "https").lower(), parts.get("port")
    path = (parts["path"] or "").strip("/").removesuffix(".git")
    if path and not all(map(_SEGMENT.fullmatch, path.split("/"))):
        raise _not_a_url()
    host = parts["host"].lower() + (f":{port}" if port and port != _DEFAULT_PORTS[scheme] else "")
    return f"{scheme}://{host}/{path}".rstrip("/")


def origin(url: str) -> str:
    return "/".join(url.split("/")[:3])


def on_forge(url: str, forge_urls: Iterable[str]) -> Address | None:
    """The repository at a plain URL, if it is on one of these forges."""
    forge_url = max((each for each in forge_urls if url.startswith(f"{each}/")), default=None)
    if forge_url is None:
        return None
    address = Address(forge_url, url.removeprefix(f"{forge_url}/"))
    if not address.owner:
        raise invalid(f"{url} names no repository. One looks like {forge_url}/owner/name.")
    return address


def _not_a_url() -> CrewlineError:
    # The text isn't repeated, as it may hold a password.
    return invalid("That is not a forge's URL. One looks like https://github.com/owner/name.")
