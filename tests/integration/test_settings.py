"""Settings do what the manual says, however they are given."""

import pytest

from crewline_common.settings import load
from crewline_execution.app import Settings as Execution
from crewline_llm.app import Settings as Gateway


@pytest.fixture(autouse=True)
def required(monkeypatch):
    monkeypatch.setenv("CREWLINE_DATABASE_URL", "postgresql:///unused")
    for name in ("NATS_URL", "SERVICE_TOKEN", "MASTER_KEY", "DATA_DIR"):
        monkeypatch.setenv(f"CREWLINE_{name}", "a" * 16)


@pytest.mark.rule("CL-258")
def test_an_empty_url_for_prices_means_nowhere_and_not_the_default(monkeypatch):
    monkeypatch.delenv("CREWLINE_PRICES_URL", raising=False)
    assert load(Gateway).prices_url is None
    monkeypatch.setenv("CREWLINE_PRICES_URL", "")
    assert load(Gateway).prices_url == ""


@pytest.mark.rule("CL-258")
@pytest.mark.parametrize("name", ["MAX_RUNS", "LEASE_SECONDS", "FORGE_POLL_SECONDS"])
def test_a_zero_that_would_stall_or_spin_execution_is_named(monkeypatch, name):
    monkeypatch.setenv(f"CREWLINE_{name}", "0")
    with pytest.raises(SystemExit, match=f"CREWLINE_{name}: .* greater than 0"):
        load(Execution)
