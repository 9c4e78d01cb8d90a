"""Embeddings computed in the gateway's own process, with the `embeddings` extra."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, lru_cache
from itertools import chain, islice
from math import hypot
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
        cut = [_pieces(model, text) for text in inputs]
        pieces = list(chain.from_iterable(cut))
        embedded = iter(model.embed(pieces, batch_size=BATCH_SIZE))
        vectors = [_mean(list(islice(embedded, len(each)))) for each in cut]
        usage = Usage(model.token_count(pieces), 0, resolved_model=target.model)
        return Embeddings(vectors, target.model, usage)

    return await _off_the_loop(compute)


def _pieces(model: Any, text: str) -> list[str]:
    """Each fits the model's window, past which the library neither reads nor counts."""
    if model.token_count(f"{text} a a") > model.token_count(text):
        return [text]
    middle = len(text) // 2
    cut = text.rfind(" ", middle // 2, middle) + 1 or middle
    return _pieces(model, text[:cut]) + _pieces(model, text[cut:])


def _mean(vectors: list[Any]) -> list[float]:
    """As long as the model's own, which are of unit length in most."""
    total = sum(vectors[1:], vectors[0])
    return list(map(float, total * (hypot(*vectors[0]) / (hypot(*total) or 1))))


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
