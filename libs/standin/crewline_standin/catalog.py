"""The models that the stand-in lists, and its embeddings."""

import math
import re
import zlib
from dataclasses import dataclass

DIMENSIONS = 256


@dataclass(frozen=True)
class Model:
    """Prices are in USD per million tokens. None is unlisted."""

    name: str
    input_price: float | None = None
    output_price: float | None = None
    cache_read_price: float | None = None
    context: int = 200_000
    tools: bool = True
    vision: bool = False
    embeddings: bool = False


CHAT_MODEL = Model("standin", 3, 15, 0.3, vision=True)
EMBEDDING_MODEL = Model("standin-embed", 0.02, 0, context=8192, tools=False, embeddings=True)


def embed(text: str) -> list[float]:
    """A hashed bag of words, so that texts which share words are close."""
    vector = [0.0] * DIMENSIONS
    for word in re.findall(r"\w+", text.casefold()) or [text]:
        vector[zlib.crc32(word.encode()) % DIMENSIONS] += 1
    length = math.hypot(*vector)
    return [value / length for value in vector]
