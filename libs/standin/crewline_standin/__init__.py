"""A scripted model server over real HTTP, for tests, benchmarks and the demo.

with StandIn() as model:
    model.script(
        call("write_file", path="a.py", content="print(1)"),
        ["All done.", call("report_done", summary="Added a.py")],
        agent="dev-*",
        task="T-3",
    )
    ...  # Point any client at model.url.

It keeps no place in a conversation: the reply is chosen by how many assistant messages the request
holds, so a caller that crashes and asks again gets the same one.
"""

from crewline_standin.catalog import CHAT_MODEL, EMBEDDING_MODEL, Model
from crewline_standin.replies import Call, Fault, Reply, Usage, call
from crewline_standin.request import Request
from crewline_standin.script import Hold
from crewline_standin.server import StandIn

__all__ = [
    "CHAT_MODEL",
    "EMBEDDING_MODEL",
    "Call",
    "Fault",
    "Hold",
    "Model",
    "Reply",
    "Request",
    "StandIn",
    "Usage",
    "call",
]
