"""The variables that a command gets. A test sees no more of them than it would in CI."""

from collections.abc import Iterable

from ..environment import Environment
from .destinations import mirror_address

_INSTALLING = {
    "UV_COMPILE_BYTECODE": "1",
    "UV_LINK_MODE": "copy",
    "PIP_DISABLE_PIP_VERSION_CHECK": "1",
    "NPM_CONFIG_UPDATE_NOTIFIER": "false",
    "NPM_CONFIG_FUND": "false",
    "NPM_CONFIG_AUDIT": "false",
}
_CERTIFICATES = (
    *("SSL_CERT_FILE", "PIP_CERT", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS"),
    *("CURL_CA_BUNDLE", "GIT_SSL_CAINFO", "CARGO_HTTP_CAINFO", "NPM_CONFIG_CAFILE"),
)
_LOOPBACK = ("localhost", "127.0.0.1", "::1")


def always(folders: Iterable[str], tmp: str, path: str) -> dict[str, str]:
    """What is installed in `folders` comes first on the PATH, in their order."""
    installed = [
        f"{each}/{part}" for each in folders for part in (".venv/bin", "node_modules/.bin")
    ]
    return {
        "PATH": ":".join(dict.fromkeys([*installed, f"{tmp}/home/.local/bin", path])),
        "HOME": f"{tmp}/home",
        "TMPDIR": tmp,
        "LANG": "C.UTF-8",
        # Without it, several test runners watch for changes and never end.
        "CI": "true",
    }


def with_network(certificates: str) -> dict[str, str]:
    return _INSTALLING | dict.fromkeys(_CERTIFICATES, certificates)


def through_proxy(env: Environment, port: int) -> dict[str, str]:
    # The sandbox has a loopback of its own, and the machine's is only reached through the proxy.
    mirrors = {mirror_address(mirror)[0] for mirror in env.mirrors}
    own = (*_LOOPBACK, *(service.name for service in env.services))
    variables = {
        "http_proxy": f"http://127.0.0.1:{port}",
        "https_proxy": f"http://127.0.0.1:{port}",
        "no_proxy": ",".join(host for host in own if host not in mirrors),
    }
    return {
        **variables,
        **{name.upper(): value for name, value in variables.items()},
        "NODE_USE_ENV_PROXY": "1",
        # Yarn 2 and later read no others.
        "YARN_HTTP_PROXY": variables["http_proxy"],
        "YARN_HTTPS_PROXY": variables["https_proxy"],
        "JAVA_TOOL_OPTIONS": " ".join(
            f"-D{scheme}.proxyHost=127.0.0.1 -D{scheme}.proxyPort={port}"
            for scheme in ("http", "https")
        ),
        # The system's Python is read-only in a sandbox, so pip falls back to the private home.
        "PIP_BREAK_SYSTEM_PACKAGES": "1",
    }
