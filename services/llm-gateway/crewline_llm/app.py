"""Wires the gateway's features together."""

import gc
import os
from functools import partial

from prometheus_client import REGISTRY
from pydantic import Field, SecretStr

from crewline.gates.v1.workspaces_pb2_grpc import WorkspaceServiceStub
from crewline.llm.v1 import (
    bindings_pb2,
    catalog_pb2,
    chat_pb2,
    limits_pb2,
    providers_pb2,
    reports_pb2,
)
from crewline_common import retention
from crewline_common.service import Service
from crewline_common.settings import Listener, ServiceSettings
from crewline_common.tables import events
from crewline_common.vault import Vault
from crewline_llm import http_api
from crewline_llm.bindings.rpcs import Bindings
from crewline_llm.budgets.rpcs import Limits
from crewline_llm.catalog.rpcs import Catalog
from crewline_llm.credentials.keyring import Keyring
from crewline_llm.credentials.rpcs import Credentials
from crewline_llm.metering import margins
from crewline_llm.metering.bounds import Bounds
from crewline_llm.metering.calls import Calls
from crewline_llm.metering.ledger import Ledger
from crewline_llm.metering.routes import TOPIC, Routes
from crewline_llm.metering.rpcs import Chat
from crewline_llm.providers import Providers
from crewline_llm.reports import totals
from crewline_llm.reports.gauges import LedgerGauges
from crewline_llm.reports.retention import expire_ledger
from crewline_llm.reports.rpcs import Reports


class Settings(ServiceSettings):
    master_key: SecretStr
    previous_master_key: SecretStr | None = None
    http_listen: Listener = "127.0.0.1:8080"
    hold_seconds: float = Field(default=20, ge=1, le=45)
    """How long a hold outlives a gateway that has stopped renewing it."""
    stall_seconds: float = Field(default=300, gt=0, le=1000)
    """How long a stream may bring only keep-alives."""
    wait_seconds: float = Field(default=120, gt=0, le=600)
    """How long a call may wait for other calls' holds."""
    prices_url: str | None = Field(default_factory=lambda: os.environ.get("CREWLINE_PRICES_URL"))
    """Where newer prices are published. Empty for nowhere, so empty mustn't count as unset."""
    ledger_days: retention.Days | None = None


async def wire(service: Service[Settings]) -> None:
    settings, db = service.settings, service.db
    # A call's objects die with it. Collecting every 700 would walk those of all calls under way.
    gc.set_threshold(20_000)
    vault = Vault(settings.master_key, settings.previous_master_key)
    keyring = Keyring(db, vault, WorkspaceServiceStub(service.channel("gates")))
    if settings.previous_master_key:
        await keyring.rewrap()

    providers = Providers(stall_seconds=settings.stall_seconds, prices_url=settings.prices_url)
    routes, learned = Routes(db, keyring), margins.Margins(db)
    ledger = Ledger(db, settings.hold_seconds, settings.wait_seconds)
    calls = Calls(db, routes, Bounds(learned), ledger, providers)
    await learned.load()
    service.cleanup.push_async_callback(providers.close)
    service.cleanup.push_async_callback(calls.drain)

    service.serve(providers_pb2.DESCRIPTOR, Credentials(keyring, routes))
    service.serve(catalog_pb2.DESCRIPTOR, Catalog(db, routes, providers))
    service.serve(bindings_pb2.DESCRIPTOR, Bindings(db, routes))
    service.serve(limits_pb2.DESCRIPTOR, Limits(db))
    service.serve(chat_pb2.DESCRIPTOR, Chat(db, calls))
    service.serve(reports_pb2.DESCRIPTOR, Reports(db))
    await http_api.serve(service, calls, settings.http_listen)

    service.repeat(routes.forget, every=3600, topic=TOPIC)
    service.repeat(learned.load, every=3600, topic=margins.TOPIC)
    service.repeat(ledger.tend, every=settings.hold_seconds / 4)
    service.repeat(partial(totals.catch_up, db), every=3)
    service.event_log.expirable = [events]
    if days := settings.ledger_days:
        service.repeat(partial(expire_ledger, db, days), every=retention.EVERY_SECONDS)
    REGISTRY.register(LedgerGauges(db))
