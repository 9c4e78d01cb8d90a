"""Tickets, cookies and CSRF tokens. Any replica with the same secret reads those of another."""

import base64
import hmac
import secrets

from cryptography.fernet import Fernet, InvalidToken

COOKIE = "crewline_session"
TICKET_SECONDS = 300
SESSION_SECONDS = 14 * 24 * 3600


class Signer:
    def __init__(self, secret: str) -> None:
        self._secret = secret.encode()
        self._tickets = Fernet(base64.urlsafe_b64encode(self._derive("ticket")))
        self._cookies = Fernet(base64.urlsafe_b64encode(self._derive("session")))

    def ticket(self, token: str) -> str:
        return self._tickets.encrypt(f"{secrets.token_hex(16)} {token}".encode()).decode()

    def in_ticket(self, ticket: str) -> tuple[str, str]:
        """Its id and its token. Both are empty for one that is old or forged."""
        ticket_id, _, token = _opened(self._tickets, ticket, TICKET_SECONDS).partition(" ")
        return ticket_id, token

    def cookie(self, token: str) -> str:
        return self._cookies.encrypt(token.encode()).decode()

    def token_in(self, cookie: str) -> str:
        return _opened(self._cookies, cookie, SESSION_SECONDS)

    def root(self, token: str) -> str:
        """The path that a session's pages are under, and to which its cookie is confined.

        A browser sends a host's cookies to all of its ports, but only for their path. No other
        server on this host can guess this one.
        """
        return f"/s/{self._derive(f'root {token}').hex()[:32]}"

    def csrf(self, token: str) -> str:
        return self._derive(f"csrf {token}").hex()

    def _derive(self, purpose: str) -> bytes:
        return hmac.digest(self._secret, purpose.encode(), "sha256")


def _opened(seal: Fernet, sealed: str, seconds: int) -> str:
    try:
        return seal.decrypt(sealed, ttl=seconds).decode()
    except (InvalidToken, ValueError):
        return ""
