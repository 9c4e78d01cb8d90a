import json

import pytest

from crewline_llm.providers import PROVIDERS, BadRequestError, ProviderError
from crewline_standin import Fault
from crewline_standin.catalog import embed

each_dialect = pytest.mark.parametrize("provider", ["ollama", "openai-compatible"])


def answer(model, vectors, order=None):
    rows = [{"index": index, "embedding": vectors[index]} for index in order or range(len(vectors))]
    model.fail(Fault(body=json.dumps({"embeddings": vectors, "data": rows}).encode()))


@pytest.mark.rule("RN-189")
@each_dialect
async def test_one_vector_for_each_input_in_order(upstream, model, provider):
    result = await upstream.embed(provider, ["red fish", "blue sky"])
    assert result.vectors == [embed("red fish"), embed("blue sky")]
    assert (result.dimensions, result.model, result.usage.input_tokens) == (256, "standin", 4)

    answer(model, [[1.0], [2.0]], order=[1, 0])
    result = await upstream.embed(provider, ["a", "b"])
    assert (result.vectors, result.usage.input_tokens) == ([[1.0], [2.0]], None)


@pytest.mark.rule("RN-189")
@each_dialect
@pytest.mark.parametrize(
    "vectors",
    [[[1.0]], [[], []], [[1.0], [1.0, 2.0]], [["a"], [None]], [None, None]],
    ids=["short", "empty", "mixed", "not numbers", "null"],
)
async def test_a_faulty_batch_is_an_error(upstream, model, provider, vectors):
    answer(model, vectors)
    with pytest.raises(ProviderError) as caught:
        await upstream.embed(provider, ["a", "b"])
    assert caught.value.code == "upstream"


@pytest.mark.rule("RN-189", "RN-191")
async def test_what_cannot_work_is_refused_before_the_network(upstream, model):
    for inputs in ([], [""], [[1, 2]], ["a"] * 2049):
        with pytest.raises(BadRequestError, match="input"):
            await upstream.embed("ollama", inputs)
    for name in PROVIDERS.keys() - {"ollama", "openai-compatible", "fastembed"}:
        with pytest.raises(BadRequestError, match=f"{name} doesn't offer embeddings"):
            await upstream.embed(name, ["a"])
    with pytest.raises(BadRequestError, match="only makes embeddings"):
        await upstream.chat("fastembed")
    assert model.requests == model.other_requests == []


@pytest.mark.rule("RN-190")
async def test_fastembed_lists_free_embedding_models_and_knows_no_others(upstream):
    listed = (await upstream.models("fastembed"))["Xenova/all-MiniLM-L6-v2"]
    assert (listed.supports_embeddings, listed.tariff.prices.input) == (True, 0)
    with pytest.raises(ProviderError) as caught:
        await upstream.embed("fastembed", ["a"])
    assert caught.value.code == "model_not_found"
    assert not upstream.attempt.billable
