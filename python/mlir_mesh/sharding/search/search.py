"""Solves the model, and holds its answers against the memory that they really need."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import NamedTuple

from ..graph import Choice, Graph
from ..layout import nominal
from .model import Model
from .objective import Hardware, Objective
from .options import Options

_MOMENTS_A_ROUND = 4


class Outcome(NamedTuple):
    choice: Choice
    gap: float
    fits: bool = True
    """If not, the choice is the one found that needs least memory."""


class Search:
    def __init__(
        self,
        graph: Graph,
        start: Choice,
        hardware: Hardware | None,
        seconds: float,
        progress: Callable[[float], None],
    ) -> None:
        self._deadline, self._progress, self._start = time.monotonic() + seconds, progress, start
        self._objective = objective = Objective(graph, hardware)
        self._options = Options(graph, start, least_work=objective.flops is None)
        sizes = [
            nominal(t.shape) * t.itemsize for kernel, _, _ in graph.nodes for t in kernel.operands
        ]
        smallest_worry = objective.transfer((), max(sizes, default=1) or 1, 1)
        reference = max(objective.of_choice(start)[1], smallest_worry)
        self._model = Model(graph, self._options, objective, reference)
        self._picks = [0] * len(self._options.sizes)

    def run(self, budget: int | None, measure: Callable[[Choice], int]) -> Outcome:
        """`measure` gives the peak memory of a choice, which the model only estimates."""
        known = [self._start] if budget is None or measure(self._start) <= budget else []
        limit, gap = math.inf if budget is None else float(budget), 1.0
        while (solved := self._solve(self._model.milp.costs, limit)) is not None:
            choice = self._options.choice(self._picks)
            excess = 0 if budget is None else measure(choice) - budget
            if excess <= 0:
                known.append(choice)
                gap = solved
                break
            limit = min(limit, max(self._model.timeline(self._picks))) - excess
        if not known:
            assert budget is not None
            costs = [0.0] * len(self._model.milp.costs)
            costs[self._model.peak] = 1000.0
            self._deadline = max(self._deadline, time.monotonic() + 5)
            self._solve(costs, math.inf, minimising=True)
            lean = min(self._options.choice(self._picks), self._start, key=measure)
            return Outcome(lean, gap, measure(lean) <= budget)
        return Outcome(min(known, key=self._objective.of_choice), gap)

    def _solve(self, costs: list[float], limit: float, minimising: bool = False) -> float | None:
        """Moves the picks to a solution within a limit of memory, and gives its gap, or None."""
        model = self._model
        model.milp.limit(model.peak, limit / model.unit)
        if minimising or limit < math.inf:
            self._hold_memory(0)
        while limit >= 0 and (seconds := self._deadline - time.monotonic()) > 0:
            start = {
                variable: float(option == pick)
                for variables, pick in zip(model.picks, self._picks)
                for option, variable in enumerate(variables)
            }
            values, gap, _ = model.milp.solve(costs, start, seconds, self._progress)
            if values is None:
                return None
            self._picks = [max(range(len(v)), key=lambda o: values[v[o]]) for v in model.picks]
            if not self._hold_memory(values[model.peak] * model.unit if minimising else limit):
                return gap
        return None

    def _hold_memory(self, limit: float) -> bool:
        """Constrains the worst moments at which the picks pass a limit. False if there are none."""
        if limit == math.inf:
            return False
        moments = {size: moment for moment, size in enumerate(self._model.timeline(self._picks))}
        worst = [size for size in sorted(moments, reverse=True) if size > limit][:_MOMENTS_A_ROUND]
        return any([self._model.hold_memory(moments[size]) for size in worst])  # noqa: C419
