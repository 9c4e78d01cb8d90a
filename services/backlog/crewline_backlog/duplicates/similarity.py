"""Which earlier title a new one resembles."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from crewline_backlog.duplicates.titles import folded

WINDOW = 100
# Each model has its own scale. `benchmarks/duplicates.py` calibrates one.
STARTING_THRESHOLD = 0.80
CALIBRATED_THRESHOLDS = {"all-MiniLM-L6-v2": 0.71}

Vector = Sequence[float]


class Titled(NamedTuple):
    key: str
    title: str


def threshold_for(model: str) -> float:
    return CALIBRATED_THRESHOLDS.get(model.rpartition("/")[2], STARTING_THRESHOLD)


def candidates(new: Titled, earlier: Sequence[Titled]) -> list[Titled]:
    return [other for other in earlier[-WINDOW:] if folded(other.title) != folded(new.title)]


def unit(vector: Vector) -> Vector:
    length = math.hypot(*vector)
    return tuple(value / length for value in vector)


def cosine(one: Vector, other: Vector) -> float:
    """Of unit vectors. Rounded to what an embedding's single precision can tell."""
    return round(1 - math.dist(one, other) ** 2 / 2, 6)


def nearest(
    new: Titled, others: Sequence[Titled], vectors: Mapping[str, Vector]
) -> tuple[float, Titled]:
    return max((cosine(vectors[new.title], vectors[other.title]), other) for other in others)
