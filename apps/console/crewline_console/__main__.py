import uvloop
from aiohttp import web

from crewline_common.settings import load
from crewline_common.telemetry import start_telemetry
from crewline_console.app import make_app
from crewline_console.settings import ConsoleSettings

settings = load(ConsoleSettings)
start_telemetry("console", settings)
host, _, port = settings.http_listen.rpartition(":")
web.run_app(
    make_app(settings),
    host=host.strip("[]"),
    port=int(port),
    loop=uvloop.new_event_loop(),
    # A sign-in link would end up in the log.
    access_log=None,
    handler_cancellation=True,
    print=None,
    shutdown_timeout=5,
)
