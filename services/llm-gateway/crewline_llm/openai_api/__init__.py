"""OpenAI's HTTP API for a project token, through the same bindings, holds and ledger as gRPC."""

from crewline_llm.openai_api.server import serve

__all__ = ["serve"]
