"""The stored servers, and the connections that this replica holds to them."""

import asyncio
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import sqlalchemy as sa
from google.protobuf import json_format

from crewline.execution.v1.mcp_pb2 import McpConnection, McpServer, McpTool
from crewline.gates.v1.projects_pb2 import GetProjectRequest
from crewline_common.database import Database, Row
from crewline_common.errors import CrewlineError
from crewline_execution.mcp import catalogue
from crewline_execution.mcp.answers import Answer, ServerError, SessionLostError
from crewline_execution.mcp.sessions import Route, Session, Surroundings
from crewline_execution.mcp.tables import mcp_servers
from crewline_execution.peers import Peers
from crewline_execution.runs import queue

TOPIC = "mcp servers"
MAX_SESSIONS = 50
MAX_TRIALS = 4

_OF_PROJECT = (
    sa.select(mcp_servers)
    .filter_by(project_id=sa.bindparam("project_id"))
    .order_by(mcp_servers.c.name)
)


@dataclass
class Servers:
    db: Database
    peers: Peers
    surroundings: Surroundings
    _sessions: dict[tuple[str, str], Session] = field(default_factory=dict)
    _on_trial: set[str] = field(default_factory=set)
    _trials: asyncio.Semaphore = field(default_factory=lambda: asyncio.Semaphore(MAX_TRIALS))

    async def of_project(self, project_id: str) -> dict[str, Row]:
        return {row.name: row for row in await self.db.run(_OF_PROJECT, {"project_id": project_id})}

    def seal(self, connection: McpConnection) -> bytes:
        return self.surroundings.outward.vault.seal(json_format.MessageToJson(connection))

    async def list_tools(self, project_id: str, server: McpServer, sealed: bytes) -> list[McpTool]:
        """On a connection of its own. Raises `ServerError`."""
        async with self._trials:
            session = Session(await self._route(project_id, server, sealed), self.surroundings)
            self._on_trial.add(server.id)
            try:
                return await session.tools()
            finally:
                self._on_trial.discard(server.id)
                await session.close()

    async def call(self, run_id: str, row: Row, tool: str, arguments: dict[str, Any]) -> Answer:
        """On the run's connection, which its first call opens. Raises `ServerError`."""
        try:
            try:
                return await (await self._session(run_id, row)).call(tool, arguments)
            except SessionLostError:
                return await (await self._session(run_id, row)).call(tool, arguments)
        except ServerError as error:
            await self.note(row.id, problem=str(error))
            raise

    async def note(
        self, server_id: str, *, tools: list[McpTool] | None = None, problem: str = ""
    ) -> None:
        """Stores what came of connecting. A server that fails keeps the tools that it had."""
        async with self.db.transaction() as tx:
            stored = sa.select(mcp_servers.c.server).filter_by(id=server_id).with_for_update()
            if server := await tx.scalar(stored):
                if tools is not None:
                    catalogue.set_tools(server, tools)
                server.problem = problem
                server.check_time.GetCurrentTime()
                await tx.execute(mcp_servers.update().filter_by(id=server_id).values(server=server))

    async def prune(self) -> None:
        """A server that is gone loses its whole home, in which it may have kept a token."""
        programs = self.surroundings.programs
        if homes := set(programs.names()):
            stored = {row.id for row in await self.db.run(sa.select(mcp_servers.c.id))}
            await programs.forget(homes - stored - self._on_trial)
            await programs.prune_downloads()

    async def close(self) -> None:
        await asyncio.gather(*(session.close() for session in self._sessions.values()))

    async def _session(self, run_id: str, row: Row) -> Session:
        route = await self._route(row.project_id, row.server, row.sealed)
        self._sessions = {key: it for key, it in self._sessions.items() if not it.task.done()}
        if session := self._sessions.get((run_id, row.id)):
            session.route = route
            return session
        idle = [each for each in self._sessions.values() if not each.busy]
        if len(idle) >= MAX_SESSIONS:
            await min(idle, key=lambda each: each.used).close()
        session = Session(route, self.surroundings, partial(self._wanted, run_id, row.id))
        self._sessions[run_id, row.id] = session
        await self.note(row.id, tools=await session.tools())
        return session

    async def _wanted(self, run_id: str, server_id: str) -> bool:
        """Until the agent's turn ends, or the server is removed."""
        runs = await queue.find(self.db, id=run_id, finished=False)
        stored = await self.db.run(sa.select(mcp_servers.c.id).filter_by(id=server_id))
        return bool(stored and runs and not runs[0].ending)

    async def _route(self, project_id: str, server: McpServer, sealed: bytes) -> Route:
        try:
            opened = self.surroundings.outward.vault.open(sealed)
        except CrewlineError as error:
            raise ServerError(error.message) from None
        found = await self.peers.projects.GetProject(GetProjectRequest(project_id=project_id))
        connection = json_format.Parse(opened, McpConnection())
        return Route(server.id, connection, found.project.settings, server.options.timeout_seconds)
