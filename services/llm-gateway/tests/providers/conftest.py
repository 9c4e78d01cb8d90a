import json
from contextlib import aclosing

import pytest

from crewline_llm.providers import Providers, Target, check_request


class Upstream:
    """Attempts at the stand-in, as one provider or another."""

    key = "sk-test-0123456789"

    def __init__(self, providers, url):
        self.providers = providers
        self.url = url
        self.attempt = None
        self.chunks = []

    def target(self, provider, model="standin", **fields):
        return Target(provider, model, self.key, **{"base_url": self.url} | fields)

    async def chat(self, provider, messages=None, *, target=None, max_output=None, **request):
        """The assistant's message. `attempt` and `chunks` are kept, even after an error."""
        request["messages"] = messages or [{"role": "user", "content": "Hello"}]
        check_request(request)
        self.attempt = self.providers.chat(
            self.target(provider, **target or {}), request, max_output
        )
        self.chunks = []
        if not request.get("stream"):
            return (await self.attempt.whole())["choices"][0]["message"]
        async with aclosing(self.attempt.stream()) as batches:
            async for batch in batches:
                self.chunks += map(json.loads, batch.chunks)
        return self.attempt.message()

    async def embed(self, provider, inputs, **options):
        self.attempt = self.providers.embed(self.target(provider), inputs, options)
        return await self.attempt.whole()

    async def models(self, provider):
        listed = await self.providers.list_models(self.target(provider))
        return {model.name: model for model in listed}


@pytest.fixture
async def upstream(model):
    providers = Providers()
    yield Upstream(providers, model.url)
    await providers.close()
