from dataclasses import dataclass

import sqlalchemy as sa

from crewline.backlog.v1 import tasks_pb2 as pb
from crewline.common.v1.identity_pb2 import Caller
from crewline_backlog import limits
from crewline_backlog.backlog import Backlog
from crewline_backlog.keys import STORY
from crewline_backlog.tasks import claims, planning
from crewline_backlog.tasks.tables import TASKS, of_stories, tasks
from crewline_common.database import Database, Transaction
from crewline_common.repeats import transactional


@dataclass
class Tasks:
    db: Database

    @transactional
    async def create_tasks(
        self, request: pb.CreateTasksRequest, caller: Caller, tx: Transaction
    ) -> pb.CreateTasksResponse:
        limits.check_count(request.tasks, "tasks", limits.TASKS)
        backlog = await Backlog.locked(tx, caller)
        return pb.CreateTasksResponse(tasks=await planning.create(backlog, request.tasks))

    @transactional
    async def get_task(
        self, request: pb.GetTaskRequest, caller: Caller, tx: Transaction
    ) -> pb.GetTaskResponse:
        return pb.GetTaskResponse(task=await TASKS.get(Backlog(tx, caller), request.key))

    @transactional
    async def list_tasks(
        self, request: pb.ListTasksRequest, caller: Caller, tx: Transaction
    ) -> pb.ListTasksResponse:
        backlog = Backlog(tx, caller)
        conditions: list[sa.ColumnElement[bool]] = []
        if request.delivery_id:
            conditions.append(tasks.c.delivery_id == request.delivery_id)
        if request.blocked:
            conditions.append(tasks.c.blocked)
        if request.story_keys:
            conditions.append(of_stories(await backlog.resolve(STORY, request.story_keys)))
        response = pb.ListTasksResponse()
        await TASKS.list_into(response.tasks, backlog, *conditions)
        return response

    @transactional
    async def update_task(
        self, request: pb.UpdateTaskRequest, caller: Caller, tx: Transaction
    ) -> pb.UpdateTaskResponse:
        backlog = await Backlog.locked(tx, caller)
        task = await planning.update(backlog, request.task, request.update_mask)
        return pb.UpdateTaskResponse(task=task)

    @transactional
    async def claim_task(
        self, request: pb.ClaimTaskRequest, caller: Caller, tx: Transaction
    ) -> pb.ClaimTaskResponse:
        backlog = await Backlog.locked(tx, caller)
        return pb.ClaimTaskResponse(task=await claims.claim(backlog, request.module))

    @transactional
    async def move_task(
        self, request: pb.MoveTaskRequest, caller: Caller, tx: Transaction
    ) -> pb.MoveTaskResponse:
        backlog = await Backlog.locked(tx, caller)
        return pb.MoveTaskResponse(task=await claims.move(backlog, request))

    @transactional
    async def block_task(
        self, request: pb.BlockTaskRequest, caller: Caller, tx: Transaction
    ) -> pb.BlockTaskResponse:
        backlog = await Backlog.locked(tx, caller)
        return pb.BlockTaskResponse(task=await claims.block(backlog, request.key, request.block))

    @transactional
    async def unblock_task(
        self, request: pb.UnblockTaskRequest, caller: Caller, tx: Transaction
    ) -> pb.UnblockTaskResponse:
        backlog = await Backlog.locked(tx, caller)
        return pb.UnblockTaskResponse(task=await claims.unblock(backlog, request))

    @transactional
    async def release_tasks(
        self, request: pb.ReleaseTasksRequest, caller: Caller, tx: Transaction
    ) -> pb.ReleaseTasksResponse:
        backlog = await Backlog.locked(tx, caller)
        released = await planning.release(backlog, request.keys, include_done=request.include_done)
        return pb.ReleaseTasksResponse(tasks=released)

    @transactional
    async def take_tasks(
        self, request: pb.TakeTasksRequest, caller: Caller, tx: Transaction
    ) -> pb.TakeTasksResponse:
        backlog = await Backlog.locked(tx, caller)
        return pb.TakeTasksResponse(tasks=await planning.take(backlog, request.keys))
