"""What the application holds for its handlers."""

import asyncio

from aiohttp import web

from crewline_console.peers import Peers
from crewline_console.settings import ConsoleSettings
from crewline_console.signing import Signer

SETTINGS = web.AppKey("settings", ConsoleSettings)
PEERS = web.AppKey("peers", Peers)
SIGNER = web.AppKey("signer", Signer)
STREAMS = web.AppKey("streams", set[asyncio.Task[object]])
"""The handlers that would never end by themselves."""
