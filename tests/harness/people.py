"""Whoever holds a token: a user, a service or an agent."""

from dataclasses import dataclass, field
from uuid import uuid4

from crewline.common.v1.identity_pb2 import Role
from crewline.gates.v1.members_pb2 import SetMemberRequest
from crewline.gates.v1.members_pb2_grpc import MemberServiceStub
from crewline.gates.v1.tokens_pb2 import CreateUserTokenRequest
from crewline.gates.v1.tokens_pb2_grpc import TokenServiceStub
from crewline.gates.v1.users_pb2 import CreateUserRequest
from crewline.gates.v1.users_pb2_grpc import UserServiceStub


@dataclass(frozen=True)
class Identity:
    cluster: object = field(repr=False)
    token: str = field(repr=False)
    id: str = ""
    name: str = ""

    def client(self, stub, at=None):
        return self.cluster.client(stub, self.token, at)


def unique(prefix):
    return f"{prefix}-{uuid4().hex[:8]}"


def new_user(cluster):
    """Someone with a token and no role anywhere."""
    user = cluster.client(UserServiceStub).CreateUser(CreateUserRequest(name=unique("user"))).user
    request = CreateUserTokenRequest(name="tests", user_name=user.name)
    secret = cluster.client(TokenServiceStub).CreateUserToken(request).secret
    return Identity(cluster, secret, user.id, user.name)


def set_role(owner, workspace, user, role, project=None):
    owner.client(MemberServiceStub).SetMember(
        SetMemberRequest(
            workspace_id=workspace.id,
            user_name=user.name,
            role=Role.Value(f"ROLE_{role.upper()}"),
            in_project_id=project.id if project else "",
        )
    )
