"""Ids that people can read aloud and type, such as `prj_k3v7q2xw5a4m`."""

import base64
import secrets


def new_id(prefix: str) -> str:
    return f"{prefix}_{base64.b32encode(secrets.token_bytes(8)).decode().lower()[:12]}"
