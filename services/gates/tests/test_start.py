"""What the service needs in order to start, and how its first owner gets in."""

import json
import subprocess
import sys

import pytest

from crewline.gates.v1.users_pb2 import GetCurrentUserRequest
from crewline.gates.v1.users_pb2_grpc import UserServiceStub
from crewline_common.settings import load
from crewline_gates.app import Settings

SOUND = {
    "CREWLINE_DATABASE_URL": "postgresql:///unused",
    "CREWLINE_NATS_URL": "nats://127.0.0.1:1",
    "CREWLINE_SERVICE_TOKEN": "a" * 16,
    "CREWLINE_SIGNING_SECRET": "b" * 16,
    "CREWLINE_SERVICE_TOKENS": json.dumps({"git": "c" * 16}),
}


@pytest.mark.rule("RN-114")
@pytest.mark.parametrize(
    ("name", "value", "fault"),
    [
        ("SIGNING_SECRET", "", "CREWLINE_SIGNING_SECRET is missing"),
        ("SIGNING_SECRET", " " * 20, "CREWLINE_SIGNING_SECRET is missing"),
        ("SIGNING_SECRET", "change-me-before-production", "is an example value"),
        ("SERVICE_TOKEN", "z" * 15, "CREWLINE_SERVICE_TOKEN is shorter than 16"),
        ("OWNER_TOKEN", "z" * 15, "CREWLINE_OWNER_TOKEN is shorter than 16"),
        ("OWNER_TOKEN", "c" * 16, "a token of its own"),
        ("SERVICE_TOKENS", '{"git": "zzz"}', "git in CREWLINE_SERVICE_TOKENS is shorter"),
        ("SERVICE_TOKENS", "git=zzz", "CREWLINE_SERVICE_TOKENS"),
        ("DATABASE_URL", "mysql://me:zzz@db", "CREWLINE_DATABASE_URL: It must look like"),
        ("METRICS_LISTEN", "zzz", "CREWLINE_METRICS_LISTEN: It must look like"),
        ("TLS_CA", "zzz", "CREWLINE_TLS_CA: Path does not point to a file"),
    ],
)
def test_a_weak_secret_or_a_wrong_setting_is_named_and_never_shown(monkeypatch, name, value, fault):
    for variable, sound in SOUND.items():
        monkeypatch.setenv(variable, sound)
    assert load(Settings).production
    monkeypatch.setenv(f"CREWLINE_{name}", value)
    with pytest.raises(SystemExit, match=fault) as ending:
        load(Settings)
    assert "zzz" not in str(ending.value)


@pytest.mark.rule("RN-093", "RN-114")
@pytest.mark.parametrize(
    ("package", "secret"),
    [
        ("crewline_gates", "CREWLINE_SIGNING_SECRET"),
        ("crewline_git", "CREWLINE_OAUTH_STATE_SECRET"),
    ],
)
def test_a_service_does_not_start_with_one(package, secret, tmp_path):
    env = SOUND | {"CREWLINE_MASTER_KEY": "e" * 16, "CREWLINE_DATA_DIR": tmp_path, secret: "short"}
    ended = subprocess.run([sys.executable, "-m", package], env=env, capture_output=True, text=True)
    assert ended.returncode == 1
    assert ended.stderr.startswith(f"{secret} is shorter")


@pytest.mark.rule("CL-20")
def test_the_first_owners_token_follows_its_setting(new_cluster, refused):
    def name_of(token):
        return (
            cluster.client(UserServiceStub, token).GetCurrentUser(GetCurrentUserRequest()).user.name
        )

    cluster, replacement = new_cluster(), "d" * 32
    assert name_of(cluster.owner_token) == "owner"
    cluster.restart("gates", env={"CREWLINE_OWNER_TOKEN": replacement})
    assert name_of(replacement) == "owner"
    with refused("UNAUTHENTICATED"):
        name_of(cluster.owner_token)
    cluster.restart("gates", env={"CREWLINE_OWNER_TOKEN": ""})
    with refused("UNAUTHENTICATED"):
        name_of(replacement)
