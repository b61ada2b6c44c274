"""The search: a model for each grouping of the mesh's axes, solved in the time that there is."""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from ..graph import Choice, Graph
from ..layout import Axes, nominal
from .descent import Descent
from .model import Model
from .objective import Hardware, Objective
from .options import Options, groupings

_SECONDS_FOR_LEAST_MEMORY = 10.0
"""Granted even after the time limit, since an error must say how much memory is needed."""
_GAP_OF_LEAST_MEMORY = 0.02
_TIE_BREAK = 1e-3
"""What traffic weighs beside memory. With none, the solver wanders among equal solutions."""


class Outcome(NamedTuple):
    choice: Choice
    gap: float
    fits: bool = True
    """If not, the choice is the one found that needs least memory."""


class _OutOfTime(Exception):
    pass


class Search:
    def __init__(
        self,
        graph: Graph,
        start: Choice,
        hardware: Hardware | None,
        seconds: float,
        progress: Callable[[float], None],
    ) -> None:
        self._deadline, self._progress = time.monotonic() + seconds, progress
        self._graph, self._start, self._objective = graph, start, Objective(graph, hardware)
        self._groupings = groupings(graph)

    def run(self, budget: int | None, measure: Callable[[Choice], int]) -> Outcome:
        """`measure` gives the peak memory of a choice, which a model only estimates."""
        known = [self._start] if budget is None or measure(self._start) <= budget else []
        gaps = [1.0] * len(self._groupings)
        with suppress(_OutOfTime):
            for index, groups in enumerate(self._groupings):
                options, model = self._model(groups, known[0] if known else self._start)

                def excess(picks: list[int], options: Options = options) -> int:
                    return 0 if budget is None else measure(options.choice(picks)) - budget

                descent = Descent(model, np.array(model.milp.costs), self._deadline, self._progress)
                descent.begin(math.inf if budget is None else budget, excess)
                now = time.monotonic()
                descent.finish(now + (self._deadline - now) / (len(gaps) - index))
                gaps[index] = descent.gap
                if descent.best is not None:
                    known.append(options.choice(descent.best))
                    known.sort(key=self._objective.of_choice)
        if known:
            return Outcome(known[0], max(gaps))
        assert budget is not None
        lean = min([*self._leanest(), self._start], key=measure)
        fits = measure(lean) <= budget
        return Outcome(lean, 1.0 if fits else max(gaps), fits)

    def _model(self, groups: tuple[Axes, ...], start: Choice) -> tuple[Options, Model]:
        graph, objective = self._graph, self._objective
        options = Options(graph, start, groups, objective.flops is None, self._tick)
        sizes = [
            nominal(t.shape) * t.itemsize for kernel, _, _ in graph.nodes for t in kernel.operands
        ]
        smallest_worry = objective.transfer((), max(sizes, default=1) or 1, 1)
        reference = max(objective.of_choice(start)[1], smallest_worry)
        return options, Model(graph, options, objective, reference, self._tick)

    def _tick(self) -> None:
        self._progress(1.0)
        if time.monotonic() > self._deadline:
            raise _OutOfTime

    def _leanest(self) -> list[Choice]:
        """For each grouping that there is time for, about the least memory."""
        self._deadline = max(self._deadline, time.monotonic() + _SECONDS_FOR_LEAST_MEMORY)
        found = []
        with suppress(_OutOfTime):
            for groups in self._groupings:
                options, model = self._model(groups, self._start)
                costs = np.array(model.milp.costs) * _TIE_BREAK
                costs[model.peak] = 1000.0
                descent = Descent(model, costs, self._deadline, self._progress)
                descent.begin(math.inf, lambda _: 0)
                if descent.gap > _GAP_OF_LEAST_MEMORY:
                    descent.finish(self._deadline)
                if descent.best is not None:
                    found.append(options.choice(descent.best))
        return found
