"""Connections are only ever tried to servers made here. Other addresses are judged as text."""

import asyncio
from contextlib import asynccontextmanager

import pytest

from crewline_execution.sandbox import Network
from crewline_execution.sandbox.shells.destinations import is_private, mirror_address

pytestmark = pytest.mark.rule("CL-33")

ASK = """
ask() { exec 3<>/dev/tcp/127.0.0.1/${http_proxy##*:}; printf "$1\\r\\n\\r\\n" >&3; cat <&3; }
"""


@asynccontextmanager
async def server(answer=b"HTTP/1.1 200 OK\r\n\r\nserved"):
    requests = []

    async def serve(reader, writer):
        requests.append((await reader.readuntil(b"\r\n\r\n")).decode())
        writer.write(answer)
        writer.close()

    async with await asyncio.start_server(serve, "127.0.0.1", 0) as listening:
        yield listening.sockets[0].getsockname()[1], requests


async def test_loopback_is_refused_by_any_name_but_for_a_mirrors_own_port(new_worktree):
    async with server() as (mirror, served), server() as (other, reached):
        worktree = await new_worktree(mirrors=[f"http://localhost:{mirror}/simple"])
        names = ("localhost", "127.0.0.1", "127.1", "2130706433", "[::ffff:127.0.0.1]")
        asks = [f"CONNECT {name}:{other} HTTP/1.1" for name in names]
        asks += f"GET http://localhost:{mirror}@localhost:{other}/ HTTP/1.1", "nonsense"
        asks += [f"GET http://localhost:{mirror}/a?b HTTP/1.1\\r\\nProxy-Connection: keep-alive"]

        outcome = await worktree.run(
            ASK + "".join(f"ask '{ask}'\n" for ask in asks), network=Network.ANY_HOST
        )

    assert outcome.output.count("403 Forbidden") == 6
    assert f"[The proxy refused a connection: localhost:{other} is a local" in outcome.output
    assert reached == []
    assert served == ["GET /a?b HTTP/1.1\r\nConnection: close\r\n\r\n"]


async def test_the_machines_own_proxy_is_used_and_its_password_stays_outside(
    new_worktree, monkeypatch
):
    async with server() as (mirror, _), server() as (upstream, requests):
        monkeypatch.setenv("https_proxy", f"http://me:s%40me@127.0.0.1:{upstream}")
        worktree = await new_worktree(mirrors=[f"localhost:{mirror}"])

        outcome = await worktree.run(
            f"{ASK}env; ask 'CONNECT localhost:{mirror} HTTP/1.1'", network=Network.ANY_HOST
        )

    assert outcome.output.endswith("served")
    assert "s%40me" not in outcome.output
    assert requests[0].startswith(f"CONNECT localhost:{mirror} ")
    assert "Proxy-Authorization: Basic bWU6c0BtZQ==" in requests[0]


@pytest.mark.parametrize(
    "address",
    [
        *("0.0.0.0", "127.9.9.9", "10.1.2.3", "172.31.0.1", "192.168.1.1", "169.254.1.1"),
        *("100.64.0.1", "255.255.255.255", "::", "::1", "fd00::1", "fe80::1%eth0"),
        *("::ffff:10.0.0.1", "64:ff9b::10.0.0.1", "2002:a00:1::"),
    ],
)
def test_private_addresses_are_known_in_every_form(address):
    assert is_private(address)


@pytest.mark.parametrize(
    "address", ["172.32.0.1", "198.18.0.7", "2001:db8::1", "64:ff9b::c000:201"]
)
def test_other_addresses_are_public(address):
    assert not is_private(address)


@pytest.mark.parametrize(
    ("mirror", "address"),
    [
        (" Mirror.Example ", ("mirror.example", {80, 443})),
        ("mirror.example:8081", ("mirror.example", {8081})),
        ("https://me:word@mirror.example:8443/simple/", ("mirror.example", {8443})),
        ("mirror.example:port", ("", set())),
    ],
)
def test_a_mirror_is_a_host_or_a_url(mirror, address):
    assert mirror_address(mirror) == address
