"""Asks a model through the gateway, on a project's budget, and prints what the call cost.

GATEWAY=HOST:PORT TOKEN=… python examples/chat.py "What is a ledger?"
"""

import os
import sys

from crewline.llm.v1.chat_pb2 import MESSAGE_ROLE_USER, ChatRequest, Message
from crewline.llm.v1.chat_pb2_grpc import ChatServiceStub
from crewline_common.clients import connect
from crewline_common.errors import CrewlineError

chat = ChatServiceStub(connect("llm-gateway", os.environ["GATEWAY"], os.environ["TOKEN"]))
request = ChatRequest(messages=[Message(role=MESSAGE_ROLE_USER, content=sys.argv[1])])
try:
    for frame in chat.Chat(request):
        print(frame.text, end="", flush=True)
        if frame.HasField("reply"):
            print(f"\n{frame.reply.usage.cost_micros} micro-USD")
except CrewlineError as error:
    sys.exit(f"{error.reason_name}: {error.message}")
