"""The backlog's RPCs, as one user or agent makes them in one project."""

from google.protobuf.json_format import ParseDict
from google.protobuf.message_factory import GetMessageClass
from google.protobuf.struct_pb2 import Value

from crewline.backlog.v1 import artifacts_pb2, stories_pb2, tasks_pb2
from crewline.backlog.v1.artifacts_pb2_grpc import ArtifactServiceStub
from crewline.backlog.v1.stories_pb2_grpc import StoryServiceStub
from crewline.backlog.v1.tasks_pb2_grpc import TaskServiceStub

_STUBS = {
    artifacts_pb2: ArtifactServiceStub,
    stories_pb2: StoryServiceStub,
    tasks_pb2: TaskServiceStub,
}
_RPCS = {
    method.name: (stub, GetMessageClass(method.input_type))
    for module, stub in _STUBS.items()
    for service in module.DESCRIPTOR.services_by_name.values()
    for method in service.methods
}
COMPLETE = {
    "functional_requirements": ["It works"],
    "definition_of_ready": ["The rule is agreed"],
    "definition_of_done": ["A test shows it"],
    "rule_keys": ["R-1"],
}


def artifact(kind, payload):
    return artifacts_pb2.NewArtifact(type=kind, payload=ParseDict(payload, Value()))


def rule(title):
    return artifact("business_rule", {"title": title, "description": f"{title}.", "origin": [2]})


class Planner:
    """Any RPC by its name, as in `planner.GetTask(key="T-1")`, and the usual ones in short."""

    def __init__(self, identity, project):
        self.identity = identity
        self.project = project
        self._clients = {stub: identity.client(stub) for stub in _STUBS.values()}

    def __getattr__(self, name):
        if name not in _RPCS:
            raise AttributeError(name)
        stub, request = _RPCS[name]
        call = getattr(self._clients[stub], name)
        return lambda **fields: call(request(project_id=self.project.id, **fields))

    def emit(self, kind, payload):
        return self.EmitArtifacts(artifacts=[artifact(kind, payload)]).outcomes[0]

    def rules(self, *titles):
        return self.EmitArtifacts(artifacts=map(rule, titles)).outcomes

    def modules(self, *names):
        return self.emit("module_map", {"modules": [{"name": name} for name in names]})

    def story(self, title, **fields):
        """A complete one, but for what `fields` empties."""
        return self.CreateStories(stories=[{"title": title, **COMPLETE, **fields}]).stories[0]

    def edit(self, key, **fields):
        mask = {"paths": list(fields)}
        return self.UpdateStory(story={"key": key, **fields}, update_mask=mask).story

    def task(self, title="A task", **fields):
        return self.CreateTasks(tasks=[{"title": title, **fields}]).tasks[0]

    def claim(self, module=""):
        return self.ClaimTask(module=module).task

    def move(self, key, status, **fields):
        return self.MoveTask(key=key, status=f"TASK_STATUS_{status.upper()}", **fields).task

    def block(self, key, reason="The tests fail", **fields):
        block = {"reason": reason, "origin": "ORIGIN_MODEL", **fields}
        return self.BlockTask(key=key, block=block).task
