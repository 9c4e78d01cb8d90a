"""Wires the execution service."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Annotated, Literal

import structlog
from prometheus_client import Gauge
from pydantic import (
    BeforeValidator,
    ByteSize,
    DirectoryPath,
    HttpUrl,
    PositiveFloat,
    PositiveInt,
    SecretStr,
)
from pydantic_settings import NoDecode

from crewline.common.v1.events_pb2_grpc import EventServiceStub
from crewline.execution.v1 import (
    analyses_pb2,
    deliveries_pb2,
    inbox_pb2,
    mcp_pb2,
    notifications_pb2,
    previews_pb2,
    runs_pb2,
    sessions_pb2,
    timeline_pb2,
    triggers_pb2,
)
from crewline_common.retention import EVERY_SECONDS, Days
from crewline_common.service import Service
from crewline_common.settings import ServiceSettings
from crewline_common.vault import Vault
from crewline_execution import peers
from crewline_execution.agents import team
from crewline_execution.analysts import anamnesis, jobs, psychologist
from crewline_execution.api.analyses import Analyses
from crewline_execution.api.deliveries import Deliveries
from crewline_execution.api.inbox import Inbox
from crewline_execution.api.mcp import Mcp
from crewline_execution.api.notifications import Notifications
from crewline_execution.api.previews import Previews
from crewline_execution.api.runs import Runs
from crewline_execution.api.sessions import Sessions
from crewline_execution.api.timeline import Timeline
from crewline_execution.api.triggers import Triggers
from crewline_execution.loop.agent import Agent
from crewline_execution.loop.steps import Loop
from crewline_execution.loop.tools import Toolset
from crewline_execution.loop.turn import Turn
from crewline_execution.mcp import servers
from crewline_execution.mcp.sessions import Surroundings
from crewline_execution.mcp.tables import mcp_servers
from crewline_execution.mcp.toolset import McpToolset
from crewline_execution.notifications import outbox, sender
from crewline_execution.notifications.courier import Courier
from crewline_execution.notifications.tables import targets
from crewline_execution.outward import Outward
from crewline_execution.platform import Platform
from crewline_execution.runs import queue, worker
from crewline_execution.runs.run import Kind
from crewline_execution.sandbox import Sandbox, SandboxUnavailableError, toolchains
from crewline_execution.sandbox.containers.pulling import Registries
from crewline_execution.sandbox.git.transfer import GitCommits
from crewline_execution.sandbox.jails.bubblewrap import Bubblewrap
from crewline_execution.sandbox.jails.jail import Jail
from crewline_execution.sandbox.jails.unconfined import Unconfined
from crewline_execution.sandbox.local import LocalSandbox
from crewline_execution.sandbox.programs import Programs
from crewline_execution.sessions.lifecycle import close_abandoned
from crewline_execution.status.inbox import announce_new_item, gather
from crewline_execution.status.metrics import measure
from crewline_execution.timeline.consumer import Consumer
from crewline_execution.upkeep import pruning, retention
from crewline_execution.workers.driver import Workers
from crewline_execution.workers.forwarder import Gateway
from crewline_execution.workflows import replaying
from crewline_execution.workflows.changes import documents
from crewline_execution.workflows.delivering import closing, restored
from crewline_execution.workflows.labels import polling, switching
from crewline_execution.workflows.planning import handoffs
from crewline_execution.workflows.reactions import react

SANDBOX_READY = Gauge("crewline_sandbox_ready", "1 if this replica can run commands.")

log = structlog.get_logger()

_WITH_COMMAS = BeforeValidator(
    lambda given: [*filter(None, map(str.strip, given.split(",")))] if given else []
)


class Settings(ServiceSettings):
    data_dir: Path
    tools_dir: Path | None = None
    bwrap: str = "bwrap"
    sandbox: Literal["bubblewrap", "none"] = "bubblewrap"
    max_runs: PositiveInt = 100
    """How many runs one replica advances at once."""
    lease_seconds: PositiveFloat = 10
    heartbeat_timeout_seconds: PositiveFloat = 30
    conversation_idle_timeout_seconds: PositiveFloat = 8 * 3600
    anamnesis_seconds: PositiveFloat = 15 * 60
    forge_poll_seconds: PositiveFloat = 20
    preview_seconds: PositiveFloat = 3600
    transcript_days: Days | None = None
    record_days: Days | None = None
    master_key: SecretStr | None = None
    previous_master_key: SecretStr | None = None
    console_url: HttpUrl | None = None
    private_hosts: Annotated[Sequence[str], NoDecode, _WITH_COMMAS] = ()
    registry_auth_file: Path | None = None
    max_image_size: ByteSize = ByteSize(Registries.max_bytes)
    mcp_folders: Annotated[Sequence[DirectoryPath], NoDecode, _WITH_COMMAS] = ()
    worker_folders: Annotated[Sequence[DirectoryPath], NoDecode, _WITH_COMMAS] = ()
    llm_gateway_http_address: str = "llm-gateway:8080"


async def wire(service: Service[Settings]) -> None:
    settings, others = service.settings, peers.Peers(service.channel)
    folder = settings.data_dir / "sandbox"
    tools = settings.tools_dir or settings.data_dir / "tools"
    commits, jail = GitCommits(others.transfer), _jail(settings, folder)
    sandbox = LocalSandbox(folder, commits, jail, tools, _registries(settings))
    service.cleanup.push_async_callback(sandbox.close)
    platform = Platform(
        service.db, others, service.gates, sandbox, timedelta(seconds=settings.lease_seconds)
    )

    if (settings.data_dir / restored.MARK).exists():
        await switching.switch_all_off(platform)
    await restored.pause_if_restored(platform, settings.data_dir)

    service.serve(deliveries_pb2.DESCRIPTOR, Deliveries(platform, service.stopping))
    service.serve(inbox_pb2.DESCRIPTOR, Inbox(platform))
    service.serve(sessions_pb2.DESCRIPTOR, Sessions(platform))
    service.serve(analyses_pb2.DESCRIPTOR, Analyses(platform))
    service.serve(triggers_pb2.DESCRIPTOR, Triggers(platform))
    service.serve(runs_pb2.DESCRIPTOR, Runs(platform))
    service.serve(timeline_pb2.DESCRIPTOR, Timeline(platform, service.stopping))
    previews = Previews(platform, service.stopping, settings.preview_seconds)
    service.serve(previews_pb2.DESCRIPTOR, previews)
    outward = await _outward(service)
    _wire_notifications(service, platform, outward)
    mcp = _wire_mcp(service, platform, outward, sandbox.programs)
    gateway = Gateway(settings.llm_gateway_http_address, settings.tls_ca)
    workers = Workers(gateway, [folder.absolute() for folder in settings.worker_folders])
    service.cleanup.push_async_callback(workers.close)

    runner = worker.Worker(
        platform,
        {
            Kind.AGENT: partial(Loop, team=partial(_equipped, mcp, workers)),
            Kind.DELIVERY: replaying.delivery_flow,
            Kind.DOCUMENTS: documents.DocumentsFlow,
            Kind.JOB: jobs.JobFlow,
            Kind.HANDOFF: handoffs.HandoffFlow,
            Kind.TASK: replaying.task_flow,
        },
        settings.max_runs,
    )
    service.repeat(runner.claim, every=settings.lease_seconds / 5, topic=queue.TOPIC)
    service.repeat(runner.renew, every=settings.lease_seconds / 4)
    service.repeat(runner.renew_grants, every=60)
    # A little less than the gateway gives the model calls that they wait for.
    for_steps = 0.75 * settings.drain_seconds
    service.cleanup.push_async_callback(
        lambda: runner.drain(for_steps + service.extra_drain_seconds)
    )

    reactions = react, announce_new_item
    for name in peers.NAMES:
        consumer = Consumer(platform, service.broker, name, service.channel(name), reactions)
        service.repeat(consumer.follow, every=0)

    heartbeat = timedelta(seconds=settings.heartbeat_timeout_seconds)
    idle = timedelta(seconds=settings.conversation_idle_timeout_seconds)
    service.repeat(
        partial(close_abandoned, platform, heartbeat, idle), every=heartbeat.total_seconds() / 2
    )
    service.repeat(partial(psychologist.analyse_newly_closed, platform), every=5)
    service.repeat(partial(anamnesis.run_due_rounds, platform), every=settings.anamnesis_seconds)
    service.repeat(partial(measure, platform), every=15, topic=closing.TOPIC)
    _wire_upkeep(service, platform)
    labels = partial(polling.poll_while_switched_on, platform, settings.forge_poll_seconds)
    service.repeat(labels, every=3600, topic=polling.TOPIC)
    service.repeat(sandbox.stop_idle, every=60)
    await service.set_ready(False)
    service.repeat(partial(_probe, service, sandbox), every=300)


async def _outward(service: Service[Settings]) -> Outward:
    settings = service.settings
    key, previous = settings.master_key, settings.previous_master_key
    vault = Vault(key, previous) if key else None
    outward = Outward(vault, settings.production, settings.private_hosts)
    for table in (targets, mcp_servers) if key and previous else ():
        await outward.rewrap(service.db, table)
    return outward


def _wire_notifications(service: Service[Settings], platform: Platform, outward: Outward) -> None:
    courier = Courier(service.db, outward, str(service.settings.console_url or ""))
    service.serve(notifications_pb2.DESCRIPTOR, Notifications(service.db, courier))
    sending = sender.Sender(service.db, platform.peers, courier, partial(gather, platform))
    for _ in range(sender.SENDERS):
        service.repeat(sending.send_all, every=3600, topic=outbox.TOPIC)
    service.cleanup.push_async_callback(sending.drain)


def _wire_mcp(
    service: Service[Settings], platform: Platform, outward: Outward, programs: Programs
) -> Toolset:
    folders = [folder.absolute() for folder in service.settings.mcp_folders]
    stored = servers.Servers(service.db, platform.peers, Surroundings(outward, programs, folders))
    service.serve(mcp_pb2.DESCRIPTOR, Mcp(platform, stored, team.NAMES))
    service.repeat(stored.prune, every=24 * 3600, topic=servers.TOPIC)
    service.cleanup.push_async_callback(stored.close)
    return McpToolset(stored)


def _equipped(toolset: Toolset, workers: Workers, turn: Turn) -> Agent:
    if turn.state.worker:
        return workers.agent()
    agent = team.agent_named(turn.agent)
    return replace(agent, toolsets=[*agent.toolsets, toolset])


def _jail(settings: Settings, folder: Path) -> Jail:
    if settings.sandbox == "none":
        return Unconfined(toolchains.discover())
    return Bubblewrap(settings.bwrap, folder, toolchains.discover())


def _registries(settings: Settings) -> Registries:
    file = settings.registry_auth_file and settings.registry_auth_file.expanduser().absolute()
    listed = settings.private_hosts if settings.production else None
    return Registries(settings.max_image_size, file, listed)


def _wire_upkeep(service: Service[Settings], platform: Platform) -> None:
    settings, db = service.settings, service.db
    service.repeat(partial(pruning.prune_sandbox, platform), every=3600, topic=closing.TOPIC)
    service.repeat(partial(pruning.prune_projects, platform), every=24 * 3600)
    if days := settings.transcript_days:
        service.repeat(partial(retention.expire_transcripts, db, days), every=EVERY_SECONDS)
    if days := settings.record_days:
        logs = {name: EventServiceStub(service.channel(name)) for name in peers.NAMES}
        service.repeat(partial(retention.expire_record, db, logs, days), every=EVERY_SECONDS)


async def _probe(service: Service[Settings], sandbox: Sandbox) -> None:
    try:
        await sandbox.probe()
        ready = True
    except SandboxUnavailableError as error:
        log.warning("the sandbox doesn't work", error=str(error))
        ready = False
    SANDBOX_READY.set(ready)
    await service.set_ready(ready)
