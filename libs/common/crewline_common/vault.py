"""Envelope encryption: each credential has its own key, which the master key wraps."""

import base64
import hashlib

from cryptography.fernet import Fernet, InvalidToken, MultiFernet
from pydantic import SecretStr

from crewline.common.v1.errors_pb2 import REASON_MISCONFIGURED
from crewline_common.errors import CrewlineError


class Vault:
    def __init__(self, master_key: SecretStr, previous_key: SecretStr | None = None) -> None:
        digests = (
            hashlib.sha256(key.get_secret_value().encode()).digest()
            for key in (master_key, previous_key)
            if key
        )
        self._master = MultiFernet([Fernet(base64.urlsafe_b64encode(each)) for each in digests])

    def seal(self, secret: str) -> bytes:
        key = Fernet.generate_key()
        return self._master.encrypt(key) + b"." + Fernet(key).encrypt(secret.encode())

    def open(self, sealed: bytes) -> str:
        key, body = self._unwrap(sealed)
        return Fernet(key).decrypt(body).decode()

    def rewrap(self, sealed: bytes) -> bytes:
        """The same credential, readable by the current master key alone."""
        key, body = self._unwrap(sealed)
        return self._master.encrypt(key) + b"." + body

    def _unwrap(self, sealed: bytes) -> tuple[bytes, bytes]:
        wrapped, _, body = sealed.partition(b".")
        try:
            return self._master.decrypt(wrapped), body
        except InvalidToken:
            raise CrewlineError(
                REASON_MISCONFIGURED,
                "A stored credential was sealed with another master key. Set "
                "CREWLINE_PREVIOUS_MASTER_KEY to that key, or enter the credential again.",
            ) from None
