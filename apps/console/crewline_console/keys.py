"""What the application holds for its handlers."""

import asyncio

from aiohttp import web

from crewline_console.peers import Peers
from crewline_console.seals import Seals
from crewline_console.settings import ConsoleSettings

SETTINGS = web.AppKey("settings", ConsoleSettings)
PEERS = web.AppKey("peers", Peers)
SEALS = web.AppKey("seals", Seals)
STREAMS = web.AppKey("streams", set[asyncio.Task[object]])
"""The handlers that would never end by themselves."""
