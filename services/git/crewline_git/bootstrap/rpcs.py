"""BootstrapService."""

from dataclasses import dataclass

from crewline.common.v1.identity_pb2 import Caller
from crewline.git.v1 import bootstrap_pb2 as pb
from crewline_git.bootstrap.runner import Runner
from crewline_git.repositories.registry import Registry


@dataclass
class Bootstraps:
    registry: Registry
    runner: Runner

    async def get_bootstrap(
        self, _: pb.GetBootstrapRequest, caller: Caller
    ) -> pb.GetBootstrapResponse:
        record = await self.registry.record(caller.scope.project_id)
        return pb.GetBootstrapResponse(bootstrap=await self.runner.load(record.project_id))

    async def plan_bootstrap(
        self, _: pb.PlanBootstrapRequest, caller: Caller
    ) -> pb.PlanBootstrapResponse:
        async with self.registry.locked(caller.scope.project_id) as repo:
            return pb.PlanBootstrapResponse(bootstrap=await self.runner.plan(repo, caller))

    async def decide_plan(
        self, request: pb.DecidePlanRequest, caller: Caller
    ) -> pb.DecidePlanResponse:
        async with self.registry.locked(caller.scope.project_id) as repo:
            bootstrap = await self.runner.decide(repo, request.plan_id, request.decision, caller)
            return pb.DecidePlanResponse(bootstrap=bootstrap)

    async def resume_bootstrap(
        self, _: pb.ResumeBootstrapRequest, caller: Caller
    ) -> pb.ResumeBootstrapResponse:
        async with self.registry.locked(caller.scope.project_id) as repo:
            bootstrap = await self.runner.run(repo, caller.actor, caller.scope)
            return pb.ResumeBootstrapResponse(bootstrap=bootstrap)

    async def acknowledge_failure(
        self, _: pb.AcknowledgeFailureRequest, caller: Caller
    ) -> pb.AcknowledgeFailureResponse:
        async with self.registry.locked(caller.scope.project_id) as repo:
            bootstrap = await self.runner.acknowledge(repo, caller)
            return pb.AcknowledgeFailureResponse(bootstrap=bootstrap)
