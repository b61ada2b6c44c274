"""Solves the model, and holds its answers against the memory that they really need.

1. The relaxation gives a bound. It also shows cheaply at which moments memory binds.
2. The program over the few options that the relaxation uses gives a good answer at once.
3. If that leaves a gap, the whole program closes it, less the variables whose penalty in the
   relaxation is more than the gap.
"""

from __future__ import annotations

import math
import time
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..graph import Choice, Graph
from ..layout import nominal
from .milp import TOLERANCE, Relaxed, Vector
from .model import Model
from .objective import Hardware, Objective
from .options import Options

_MOMENTS_A_ROUND = 4
_SECONDS_FOR_LEAST_MEMORY = 10.0
"""Granted even after the time limit, since an error must say how much memory is needed."""
_TIE_BREAK = 1e-3
"""What traffic weighs beside memory. With none, the solver wanders among equal solutions."""


class Outcome(NamedTuple):
    choice: Choice
    gap: float
    fits: bool = True
    """If not, the choice is the one found that needs least memory."""
    timed_out: bool = False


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

    def run(self, budget: int | None, measure: Callable[[Choice], int]) -> Outcome:
        """`measure` gives the peak memory of a choice, which the model only estimates."""
        model, choice = self._model, self._options.choice

        def excess(picks: list[int]) -> int:
            return 0 if budget is None else measure(choice(picks)) - budget

        limit = math.inf if budget is None else float(budget)
        descent = _Descent(model, np.array(model.milp.costs), self._deadline, self._progress)
        descent.run(limit, excess)
        known = [choice(descent.best)] if descent.best is not None else []
        if budget is None or measure(self._start) <= budget:
            known.insert(0, self._start)
        if known:
            return Outcome(min(known, key=self._objective.of_choice), descent.gap)

        assert budget is not None
        timed_out = time.monotonic() > self._deadline
        costs = np.array(model.milp.costs) * _TIE_BREAK
        costs[model.peak] = 1000.0
        deadline = max(self._deadline, time.monotonic() + _SECONDS_FOR_LEAST_MEMORY)
        descent = _Descent(model, costs, deadline, self._progress)
        descent.run(math.inf, lambda _: 0, enough=0.02)
        found = [choice(descent.best)] if descent.best is not None else []
        lean = min([*found, self._start], key=measure)
        return Outcome(lean, 1.0, measure(lean) <= budget, timed_out)


class _Descent:
    """Minimises one cost: it brings down the best that is known, and raises the bound."""

    def __init__(
        self, model: Model, costs: Vector, deadline: float, progress: Callable[[float], None]
    ) -> None:
        self._model, self._costs, self._deadline, self._progress = model, costs, deadline, progress
        self.best: list[int] | None = None
        self._cost, self._bound, self._limit = math.inf, 0.0, math.inf

    @property
    def gap(self) -> float:
        if self.best is None:
            return 1.0
        above = self._cost - self._bound
        return 0.0 if above <= max(TOLERANCE * self._cost, 0.5) else above / self._cost

    def run(self, limit: float, excess: Callable[[list[int]], int], enough: float = 0.0) -> None:
        """`excess` says by how many bytes some picks really pass the limit of memory.

        A first answer whose gap is within `enough` is kept.
        """
        self._limit = limit
        if limit < math.inf or self._costs[self._model.peak]:
            self._hold_worst(self._model.start(), 0)
        relaxed = self._relax()
        if relaxed is None:
            return
        self._bound = relaxed.cost
        barred = np.zeros(len(self._costs), bool)
        for variables in self._model.picks:
            barred[variables[1:]] = relaxed.values[variables[1:]] < 1e-6
        self._improve(barred, excess, proves=False)
        if self.gap > enough:
            barred = relaxed.penalties > self._cost - relaxed.cost + 1
            barred[self._model.peak] = False
            self._improve(barred, excess, proves=True)

    def _seconds(self) -> float:
        """The time that is left. Also tells the model of the limit as it now stands."""
        self._model.milp.limit(self._model.peak, max(self._limit, 0) / self._model.unit)
        return self._deadline - time.monotonic()

    def _relax(self) -> Relaxed | None:
        relaxed = None
        while (seconds := self._seconds()) > 0:
            relaxed = self._model.milp.relax(self._costs, seconds, lambda: self._progress(1.0))
            if relaxed is None or not self._hold_memory(relaxed.values):
                break
        return relaxed

    def _improve(
        self, barred: NDArray[np.bool_], excess: Callable[[list[int]], int], proves: bool
    ) -> None:
        model = self._model

        def tick(bound: float) -> None:
            if proves:
                self._bound = max(self._bound, min(bound, self._cost))
            self._progress(self.gap)

        while self.gap and (seconds := self._seconds()) > 0:
            start = {
                variable: float(option == pick)
                for variables, pick in zip(model.picks, self.best or [0] * len(model.picks))
                for option, variable in enumerate(variables)
            }
            values, bound, _ = model.milp.solve(self._costs, barred, start, seconds, tick)
            tick(bound)
            if values is None or (cost := float(values @ self._costs)) > self._cost - 0.5:
                return
            if self._hold_memory(values):
                continue
            picks = [int(values[variables].argmax()) for variables in model.picks]
            if (over := excess(picks)) <= 0:
                self.best, self._cost = picks, cost
                return
            self._limit = min(self._limit, max(model.timeline(values))) - over

    def _hold_memory(self, values: Vector) -> bool:
        """Constrains moments at which a solution needs too much. False if none is new."""
        model = self._model
        limit = values[model.peak] * model.unit if self._costs[model.peak] else self._limit
        return limit < math.inf and self._hold_worst(values, limit)

    def _hold_worst(self, values: Vector, limit: float) -> bool:
        model = self._model
        moments = {round(size): moment for moment, size in enumerate(model.timeline(values))}
        worst = [size for size in sorted(moments, reverse=True) if size > limit][:_MOMENTS_A_ROUND]
        return any([model.hold_memory(moments[size]) for size in worst])  # noqa: C419
