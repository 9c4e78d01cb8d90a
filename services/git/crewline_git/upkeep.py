"""UpkeepService: execution, which knows what is unfinished, says when a project may be pruned."""

import asyncio
import time
from dataclasses import dataclass, field

import sqlalchemy as sa

from crewline.common.v1.identity_pb2 import Caller
from crewline.git.v1 import upkeep_pb2 as pb
from crewline_common.database import Database
from crewline_git.pull_requests.tables import pull_requests
from crewline_git.store import pruning
from crewline_git.store.names import is_commit
from crewline_git.store.storage import Storage


@dataclass
class Upkeep:
    db: Database
    storage: Storage
    # Every replica of execution asks, and each round needs room on the disk.
    _one_at_a_time: asyncio.Lock = field(default_factory=asyncio.Lock)

    async def prune(self, request: pb.PruneRequest, caller: Caller) -> pb.PruneResponse:
        project_id = caller.scope.project_id
        bare = await self.storage.open(project_id)
        busy_since = request.busy_since.seconds if request.HasField("busy_since") else time.time()
        async with self._one_at_a_time:
            if pruning.is_due(bare, busy_since):
                recorded = await self._of_pull_requests(project_id)
                await pruning.prune(self.storage, project_id, recorded)
        return pb.PruneResponse()

    async def _of_pull_requests(self, project_id: str) -> list[str]:
        """Their diffs can be read after a forge has deleted their branches."""
        theirs = sa.select(pull_requests.c.pull_request).filter_by(project_id=project_id)
        return [
            commit
            for (pull,) in await self.db.run(theirs)
            for commit in (pull.base_commit, pull.source_commit, pull.merge_commit)
            if is_commit(commit)
        ]
