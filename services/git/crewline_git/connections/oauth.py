"""The authorization code flow, with PKCE. Its state is signed and nothing is stored."""

import base64
import hashlib
import hmac
import time
from dataclasses import dataclass
from urllib.parse import urlencode

from cryptography.fernet import Fernet, InvalidToken
from pydantic import BaseModel, Field

from crewline.common.v1.errors_pb2 import Reason
from crewline_common.errors import CrewlineError, invalid
from crewline_git.providers.api import Web, bad_credential, unreachable
from crewline_git.providers.table import FORGES
from crewline_git.settings import ForgeSettings, Settings

STATE_SECONDS = 600
RENEW_EARLY_SECONDS = 300


class Credential(BaseModel):
    token: str = Field(repr=False)
    refresh_token: str = Field("", repr=False)
    redirect_uri: str = ""
    expires_at: float | None = None

    @property
    def stale(self) -> bool:
        ending = self.expires_at is not None and time.time() > self.expires_at - RENEW_EARLY_SECONDS
        return ending and bool(self.refresh_token)


class State(BaseModel):
    user_id: str
    forge_url: str
    redirect_uri: str


@dataclass(frozen=True)
class OAuth:
    web: Web
    settings: Settings

    def authorize_url(self, state: State) -> str:
        app = self._application(state.forge_url)
        endpoints = FORGES[app.provider].oauth
        signed = self._signer().encrypt(state.model_dump_json().encode()).decode()
        query = {
            "client_id": app.oauth_client_id,
            "redirect_uri": state.redirect_uri,
            "response_type": "code",
            "scope": endpoints.scope,
            "state": signed,
            "code_challenge": _unpadded(hashlib.sha256(self._verifier(signed).encode()).digest()),
            "code_challenge_method": "S256",
        }
        return f"{state.forge_url}{endpoints.authorize}?{urlencode(query)}"

    async def redeem(self, user_id: str, code: str, signed: str) -> tuple[str, Credential]:
        """The forge that the user came back from, and the credential that it gave."""
        refusal = invalid("That sign-in has expired or isn't yours. Connect the forge again.")
        try:
            state = State.model_validate_json(
                self._signer().decrypt(signed.encode(), STATE_SECONDS)
            )
        except InvalidToken:
            raise refusal from None
        if state.user_id != user_id:
            raise refusal
        grant = {
            "grant_type": "authorization_code",
            "code": code,
            "code_verifier": self._verifier(signed),
        }
        return state.forge_url, await self._exchange(state.forge_url, state.redirect_uri, grant)

    async def renew(self, forge_url: str, old: Credential) -> Credential:
        grant = {"grant_type": "refresh_token", "refresh_token": old.refresh_token}
        return await self._exchange(forge_url, old.redirect_uri, grant)

    async def _exchange(
        self, forge_url: str, redirect_uri: str, grant: dict[str, str]
    ) -> Credential:
        app = self._application(forge_url)
        form = grant | {
            "client_id": app.oauth_client_id,
            "client_secret": app.oauth_client_secret.get_secret_value(),
            "redirect_uri": redirect_uri,
        }
        url = forge_url + FORGES[app.provider].oauth.token
        reply = await self.web.send(
            forge_url, "POST", url, data=form, headers={"Accept": "application/json"}
        )
        if reply.status >= 500:
            raise unreachable(forge_url, f"HTTP {reply.status}")
        # GitHub reports a failure with status 200.
        if not isinstance(given := reply.json, dict) or not given.get("access_token"):
            raise bad_credential(forge_url)
        return Credential(
            token=given["access_token"],
            refresh_token=given.get("refresh_token") or "",
            redirect_uri=redirect_uri,
            expires_at=time.time() + int(given["expires_in"]) if given.get("expires_in") else None,
        )

    def _application(self, forge_url: str) -> ForgeSettings:
        app = self.settings.forges.get(forge_url)
        if not (app and app.oauth_client_id):
            raise CrewlineError(
                Reason.REASON_MISCONFIGURED,
                f"This install has no OAuth application on {forge_url}. Connect with a personal "
                "token, or add the application to CREWLINE_FORGES.",
            )
        return app

    def _derived(self, purpose: str) -> bytes:
        secret = self.settings.oauth_state_secret.get_secret_value()
        return hmac.digest(secret.encode(), purpose.encode(), "sha256")

    def _signer(self) -> Fernet:
        return Fernet(base64.urlsafe_b64encode(self._derived("state")))

    def _verifier(self, signed_state: str) -> str:
        return _unpadded(self._derived(f"verifier {signed_state}"))


def _unpadded(digest: bytes) -> str:
    return base64.urlsafe_b64encode(digest).decode().rstrip("=")
