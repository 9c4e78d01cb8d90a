"""Embeddings computed in the gateway's own process, with the `embeddings` extra."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from typing import Any, TypeVar

from crewline_llm.catalog.prices import Prices, Tariff
from crewline_llm.providers.dialect import Fetch
from crewline_llm.providers.errors import BadRequestError, Code, ProviderError
from crewline_llm.providers.table import Provider
from crewline_llm.providers.types import Embeddings, Json, ListedModel, Target, Usage

SMALL_MODEL = "Xenova/all-MiniLM-L6-v2"
BATCH_SIZE = 16

T = TypeVar("T")

# One thread: a model loads once, and the runtime spreads each batch over the cores by itself.
_worker = ThreadPoolExecutor(1, thread_name_prefix="fastembed")


async def list_models(provider: Provider, fetch: Fetch) -> list[ListedModel]:
    return [
        ListedModel(name, tariff=Tariff(Prices(0, 0)), supports_embeddings=True)
        for name in await _off_the_loop(_names)
    ]


async def embed(
    provider: Provider, target: Target, inputs: list[str], options: Json, fetch: Fetch
) -> Embeddings:
    if options.get("dimensions"):
        raise BadRequestError("fastembed can't shorten vectors. Leave it out.", "dimensions")

    def compute() -> Embeddings:
        model = _model(target.model)
        vectors = [vector.tolist() for vector in model.embed(inputs, batch_size=BATCH_SIZE)]
        usage = Usage(model.token_count(inputs), 0, resolved_model=target.model)
        return Embeddings(vectors, target.model, usage)

    return await _off_the_loop(compute)


async def _off_the_loop(work: Callable[[], T]) -> T:
    try:
        return await asyncio.get_running_loop().run_in_executor(_worker, work)
    except ProviderError:
        raise
    except ImportError:
        message = 'fastembed isn\'t installed. Install Crewline with `pip install ".[embeddings]"`.'
        raise ProviderError(Code.CONNECTION, message) from None
    except Exception as error:  # Its runtime and its downloader share no base class.
        raise ProviderError(Code.UPSTREAM, f"fastembed failed: {error}") from error


@cache
def _library() -> Any:
    from fastembed import TextEmbedding
    from fastembed.common.model_description import ModelSource, PoolingType

    source = ModelSource(hf=SMALL_MODEL)
    TextEmbedding.add_custom_model(SMALL_MODEL, PoolingType.MEAN, True, source, dim=384)
    return TextEmbedding


def _names() -> list[str]:
    return [row["model"] for row in _library().list_supported_models()]


@lru_cache(maxsize=2)
def _model(name: str) -> Any:
    if name not in _names():
        raise ProviderError(Code.MODEL_NOT_FOUND, f"fastembed has no model {name}.")
    return _library()(name)
