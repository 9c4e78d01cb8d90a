"""Lays out the module map: each module in a row above all that it depends on."""

from collections.abc import Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter

from crewline.backlog.v1.artifacts_pb2 import Module

BOX_WIDTH, BOX_HEIGHT = 168, 52
GAP_X, GAP_Y = 20, 44


@dataclass(frozen=True)
class Box:
    module: Module
    x: int
    y: int


@dataclass(frozen=True)
class Diagram:
    width: int
    height: int
    boxes: list[Box]
    arrows: list[str]
    """SVG paths."""
    box_width: int = BOX_WIDTH
    box_height: int = BOX_HEIGHT


def lay_out(modules: Sequence[Module]) -> Diagram:
    named = {module.name: module for module in modules}
    needs = {name: [d for d in module.depends_on if d in named] for name, module in named.items()}
    depth: dict[str, int] = {}
    for name in TopologicalSorter(needs).static_order():
        depth[name] = max((depth[each] + 1 for each in needs[name]), default=0)
    rows = [
        [name for name in named if depth[name] == level]
        for level in sorted(set(depth.values()), reverse=True)
    ]
    step_x, step_y = BOX_WIDTH + GAP_X, BOX_HEIGHT + GAP_Y
    widest = max(map(len, rows), default=0)
    boxes = {
        name: Box(named[name], (widest - len(row) + 2 * column) * step_x // 2, index * step_y)
        for index, row in enumerate(rows)
        for column, name in enumerate(row)
    }
    arrows = [_arrow(boxes[name], boxes[each]) for name in named for each in needs[name]]
    return Diagram(
        widest * step_x - GAP_X, len(rows) * step_y - GAP_Y, list(boxes.values()), arrows
    )


def _arrow(source: Box, target: Box) -> str:
    x1, y1 = source.x + BOX_WIDTH // 2, source.y + BOX_HEIGHT
    x2, y2 = target.x + BOX_WIDTH // 2, target.y - 2
    # One that passes a row bows out, so as not to hide behind the box between.
    bow = BOX_WIDTH * 3 // 4 if y2 - y1 > GAP_Y and x1 == x2 else 0
    return f"M{x1} {y1} C{x1 + bow} {y1 + GAP_Y // 2} {x2 + bow} {y2 - GAP_Y // 2} {x2} {y2}"
