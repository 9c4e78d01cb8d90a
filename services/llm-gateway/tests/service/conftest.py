import json
import urllib.error
import urllib.request
from functools import cached_property

import pytest
from prometheus_client.parser import text_string_to_metric_families

from crewline.common.v1.events_pb2 import Event
from crewline.llm.v1 import (
    bindings_pb2,
    catalog_pb2,
    chat_pb2,
    limits_pb2,
    providers_pb2,
    reports_pb2,
)
from crewline.llm.v1.bindings_pb2_grpc import BindingServiceStub
from crewline.llm.v1.catalog_pb2_grpc import CatalogServiceStub
from crewline.llm.v1.chat_pb2_grpc import ChatServiceStub
from crewline.llm.v1.limits_pb2_grpc import LimitServiceStub
from crewline.llm.v1.providers_pb2_grpc import ProviderServiceStub
from crewline.llm.v1.reports_pb2_grpc import ReportServiceStub
from crewline_common.errors import CrewlineError
from crewline_common.payloads import unpack
from crewline_standin import Fault
from harness.model import KEY, bind, project_token
from harness.people import unique

STUBS = {
    bindings_pb2: BindingServiceStub,
    catalog_pb2: CatalogServiceStub,
    chat_pb2: ChatServiceStub,
    limits_pb2: LimitServiceStub,
    providers_pb2: ProviderServiceStub,
    reports_pb2: ReportServiceStub,
}


class Gateway:
    """The gateway as one project's people use it."""

    def __init__(self, cluster, model, owner, workspace, project):
        self.cluster, self.model = cluster, model
        self.owner, self.workspace, self.project = owner, workspace, project

    def rpc(self, name, by=None, at=None, **fields):
        """Calls an RPC by name. A request that names no place gets the project, if it takes one."""
        module = next(module for module in STUBS if hasattr(module, f"{name}Request"))
        kind = getattr(module, f"{name}Request")
        if not {"project_id", "workspace_id"} & set(fields):
            if "project_id" in kind.DESCRIPTOR.fields_by_name:
                fields["project_id"] = self.project.id
            elif "workspace_id" in kind.DESCRIPTOR.fields_by_name:
                fields["workspace_id"] = self.workspace.id
        return getattr((by or self.owner).client(STUBS[module], at=at), name)(kind(**fields))

    def bind(self, provider="openai-compatible", **options):
        return bind(self.model, self.owner, self.workspace, provider, **options)

    def add(self, provider="openai-compatible", name=None, tools=True, **fields):
        fields.setdefault("prices", {"input": 3_000_000, "output": 15_000_000})
        model = f"{provider}/{name or unique('model')}"
        return self.rpc("AddModel", model=model, supports_tool_calling=tools, **fields).model.id

    def stream(self, text="Hello", **fields):
        fields.setdefault("messages", [{"role": "MESSAGE_ROLE_USER", "content": text}])
        return self.rpc("Chat", **fields)

    def chat(self, text="Hello", **fields):
        return list(self.stream(text, **fields))[-1].reply

    def attempt(self, **fields):
        """The reply, or the error in its place."""
        try:
            return self.chat(**fields)
        except CrewlineError as error:
            return error

    @cached_property
    def token(self):
        return project_token(self.owner, self.project, unique("program"))

    def post(self, content="Hello", **body):
        """The status and the JSON of a whole reply from the OpenAI endpoint."""
        url = f"{self.cluster.http_url('llm-gateway')}/v1/chat/completions"
        data = json.dumps({"messages": [{"role": "user", "content": content}], **body}).encode()
        request = urllib.request.Request(url, data, {"Authorization": f"Bearer {self.token}"})
        try:
            response = urllib.request.urlopen(request)
        except urllib.error.HTTPError as refusal:
            response = refusal
        with response:
            return response.status, json.load(response)

    def sync(self, provider, *listed):
        """Has the provider list these rows, and makes the first the workspace's model."""
        self.rpc("SetProvider", provider=provider, key=KEY, base_url=self.model.url)
        self.model.fail(Fault(body=json.dumps({"data": listed}).encode()))
        self.rpc("SyncModels", providers=[provider])
        model_id = f"{provider}/{listed[0]['id']}"
        self.rpc("SetModelsActive", models=[model_id], active=True)
        level = {"workspace_id": self.workspace.id, "level": "BINDING_LEVEL_WORKSPACE"}
        self.rpc("SetBinding", model=model_id, **level)
        return model_id

    def limit(self, usd, kind="project", subject="", **fields):
        kind, micros = f"LIMIT_KIND_{kind.upper()}", round(usd * 10**6)
        return self.rpc("SetLimit", kind=kind, subject_id=subject, limit_micros=micros, **fields)

    def budget(self):
        return self.rpc("GetLimit", kind="LIMIT_KIND_PROJECT").limit

    @cached_property
    def delivery(self):
        self.limit(100, "delivery", "dlv_1")
        return "dlv_1"

    def agent(self, name, **scope):
        scope = scope if "delivery_id" in scope else {"delivery_id": self.delivery, **scope}
        return self.cluster.agent(self.project, name, **scope)

    def rows(self, **fields):
        return [row for page in self.rpc("ListUsage", **fields) for row in page.rows]

    def events(self, event_type):
        rows = self.cluster.sql(
            "llm-gateway",
            "SELECT event FROM events WHERE project_id = %s AND type = %s ORDER BY position",
            [self.project.id, event_type],
        )
        return [unpack(Event.FromString(row["event"]).payload) for row in rows]

    def metric(self, name, at="llm-gateway", **labels):
        """The sum of the samples that have these labels."""
        with urllib.request.urlopen(self.cluster.metrics_url(at)) as page:
            families = list(text_string_to_metric_families(page.read().decode()))
        return sum(
            sample.value
            for family in families
            for sample in family.samples
            if sample.name == name and labels.items() <= sample.labels.items()
        )


@pytest.fixture
def gateway(cluster, model, owner, workspace, project):
    model.script("Hello there.", repeat=True)
    return Gateway(cluster, model, owner, workspace, project)


@pytest.fixture
def refused():
    """`refused("NOT_FOUND", call, ...)` checks why the call fails, and gives the error."""

    def check(reason, call, *arguments, **fields):
        with pytest.raises(CrewlineError) as caught:
            call(*arguments, **fields)
        assert caught.value.reason_name == reason, caught.value.message
        return caught.value

    return check
