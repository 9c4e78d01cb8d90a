from pydantic import HttpUrl, SecretStr

from crewline_common.settings import Listener, Settings


class ConsoleSettings(Settings):
    cookie_secret: SecretStr
    http_listen: Listener = "127.0.0.1:8080"
    console_url: HttpUrl | None = None
    """Where people reach it. Without this it answers only to this machine's own names."""
