"""A program as the choice of layouts sees it, and the choice itself."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from .grid import Grid
from .kernel import Kernel, Strategy, Tensor
from .layout import Layout
from .routes import Route, route

FREE = -1
"""Stands for any operand that is made anew for each use, and so is there in every layout."""

Node = tuple[Kernel, tuple[int, ...], tuple[int, ...]]
"""An op's kernel, and the numbers of its operands and of its results."""


class Tie(NamedTuple):
    """Passing nodes that must share a layout, such as a loop's entry and its yield."""

    nodes: tuple[int, ...]
    loop: bool


@dataclass
class Graph:
    """Nodes in program order. Values are numbered; those that no node makes are arguments."""

    grid: Grid = field(init=False)
    permutes: bool = True
    values: int = 0
    nodes: list[Node] = field(default_factory=list)
    ties: list[Tie] = field(default_factory=list)
    arguments: dict[int, Tensor] = field(default_factory=dict)
    given: dict[int, Layout] = field(default_factory=dict)
    """The arguments whose layout is not ours to choose."""
    open_results: set[int] = field(default_factory=set)
    """Nodes that return a value in a layout of our choice."""
    repeats: dict[int, int] = field(default_factory=dict)
    """How often a value is made, where that is inside a loop."""


class Choice(NamedTuple):
    """A strategy for each node, and a layout for each argument."""

    strategies: list[Strategy]
    arguments: dict[int, Layout]


def cheapest(copies: tuple[Layout, ...] | list[Layout], target: Layout, permutes: bool) -> Layout:
    """The copy of a value from which a layout is cheapest to reach."""
    if len(copies) == 1:
        return copies[0]
    return min(copies, key=lambda copy: route(copy, target, permutes)[:2])


def reshardings(graph: Graph, choice: Choice) -> Iterator[tuple[int, int, Route]]:
    """Each value, the bytes of its element, and a route that it takes; each copy is made once."""
    copies = {value: [layout] for value, layout in choice.arguments.items()}
    for (kernel, inputs, outputs), strategy in zip(graph.nodes, choice.strategies):
        for value, tensor, layout in zip(inputs, kernel.operands, strategy.operands):
            if value != FREE and layout not in copies[value]:
                source = cheapest(copies[value], layout, graph.permutes)
                yield value, tensor.itemsize, route(source, layout, graph.permutes)
                copies[value].append(layout)
        for value, layout in zip(outputs, strategy.results):
            copies[value] = [layout]


def traffic(graph: Graph, choice: Choice) -> float:
    """The bytes that a device receives in the whole program."""
    total = 0.0
    for value, itemsize, path in reshardings(graph, choice):
        total += path.elements * itemsize * graph.repeats.get(value, 1)
    for (_, _, outputs), strategy in zip(graph.nodes, choice.strategies):
        total += strategy.traffic * (graph.repeats.get(outputs[0], 1) if outputs else 1)
    return total
