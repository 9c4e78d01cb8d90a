from crewline.common.v1.identity_pb2 import Caller
from crewline_common.errors import invalid


def project_id_of(caller: Caller) -> str:
    """A service is admitted without naming a project, and a user isn't."""
    if not caller.scope.project_id:
        raise invalid("The request names no project.")
    return caller.scope.project_id
