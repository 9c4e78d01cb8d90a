"""A grant as a bearer token: signed by gates, and verified by whoever receives it."""

import base64
import hashlib
import time
from functools import lru_cache

from cryptography.exceptions import InvalidSignature
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey

from crewline.common.v1.errors_pb2 import REASON_UNAUTHENTICATED
from crewline.common.v1.identity_pb2 import Caller
from crewline.gates.v1.identity_pb2 import Grant
from crewline_common.errors import CrewlineError

PREFIX = "grant."
LIFE_SECONDS = 15 * 60
_SIGNATURE_BYTES = 64


class GrantSigner:
    def __init__(self, secret: str) -> None:
        self._key = Ed25519PrivateKey.from_private_bytes(hashlib.sha256(secret.encode()).digest())
        self.public_key = self._key.public_key().public_bytes_raw()

    def sign(self, caller: Caller) -> str:
        grant = Grant(caller=caller)
        grant.expire_time.FromSeconds(int(time.time()) + LIFE_SECONDS)
        body = grant.SerializeToString()
        return PREFIX + base64.urlsafe_b64encode(self._key.sign(body) + body).decode()


def verify_grant(token: str, public_key: bytes) -> Caller:
    grant = Grant.FromString(_signed_body(token, public_key))
    if grant.expire_time.seconds < time.time():
        raise CrewlineError(REASON_UNAUTHENTICATED, "The grant has expired.")
    return grant.caller


@lru_cache(maxsize=1024)
def _signed_body(token: str, public_key: bytes) -> bytes:
    try:
        raw = base64.urlsafe_b64decode(token.removeprefix(PREFIX))
        signature, body = raw[:_SIGNATURE_BYTES], raw[_SIGNATURE_BYTES:]
        Ed25519PublicKey.from_public_bytes(public_key).verify(signature, body)
    except (ValueError, InvalidSignature):
        raise CrewlineError(REASON_UNAUTHENTICATED, "Gates didn't sign this grant.") from None
    return body
