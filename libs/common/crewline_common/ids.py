"""Ids that people can read aloud and type, such as `prj_k3v7q2xw5a4m`."""

import base64
import hashlib
import secrets


def new_id(prefix: str) -> str:
    return derived_id(prefix, secrets.token_hex())


def derived_id(prefix: str, seed: str) -> str:
    """The same for the same seed, so that a repeated request names the same thing."""
    digest = hashlib.sha256(seed.encode()).digest()
    return f"{prefix}_{base64.b32encode(digest).decode().lower()[:12]}"
