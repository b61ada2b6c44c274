"""A mixed-integer linear program over variables between 0 and a bound, solved by HiGHS."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import highspy
import numpy as np

Terms = Mapping[int, float]
"""A linear expression: a coefficient for each of some variables."""


class Solution(NamedTuple):
    values: list[float] | None
    """None if there is no solution, or none was found in time."""
    gap: float
    finished: bool


class Milp:
    def __init__(self) -> None:
        self.costs: list[float] = []
        self._bounds: list[float] = []
        self._integers: list[bool] = []
        self._rows: list[tuple[Terms, float, float]] = []

    def variable(self, cost: float = 0.0, *, integer: bool = False, bound: float = 1.0) -> int:
        self.costs.append(cost)
        self._bounds.append(bound)
        self._integers.append(integer)
        return len(self.costs) - 1

    def equal(self, terms: Terms, value: float = 0.0) -> None:
        self._rows.append((terms, value, value))

    def at_most(self, terms: Terms, value: float = 0.0) -> None:
        self._rows.append((terms, -math.inf, value))

    def limit(self, variable: int, bound: float) -> None:
        self._bounds[variable] = bound

    def solve(
        self, costs: list[float], start: Terms, seconds: float, progress: Callable[[float], None]
    ) -> Solution:
        """`start` suggests values for the integers. `progress` is told the gap now and then."""
        program = highspy.HighsLp()
        program.num_col_, program.num_row_ = len(costs), len(self._rows)
        program.col_cost_, program.col_upper_ = np.array(costs), np.array(self._bounds)
        program.col_lower_ = np.zeros(len(costs))
        kinds = highspy.HighsVarType.kContinuous, highspy.HighsVarType.kInteger
        program.integrality_ = [kinds[integer] for integer in self._integers]
        program.row_lower_ = np.array([low for _, low, _ in self._rows])
        program.row_upper_ = np.array([high for _, _, high in self._rows])
        matrix = program.a_matrix_
        matrix.format_ = highspy.MatrixFormat.kRowwise
        matrix.start_ = np.cumsum([0, *(len(terms) for terms, _, _ in self._rows)])
        matrix.index_ = np.array([index for terms, _, _ in self._rows for index in terms])
        matrix.value_ = np.array([value for terms, _, _ in self._rows for value in terms.values()])

        solver: Any = highspy.Highs()  # type: ignore[no-untyped-call]
        # One thread and a fixed seed make a search that finishes give the same answer each time.
        options = {"output_flag": False, "threads": 1, "random_seed": 0, "time_limit": seconds}
        for name, value in {**options, "mip_rel_gap": 1e-5, "mip_abs_gap": 0.5}.items():
            solver.setOptionValue(name, value)
        solver.passModel(program)
        solver.setSolution(len(start), np.array(list(start), np.int32), np.array([*start.values()]))
        solver.cbMipInterrupt.subscribe(lambda event: progress(event.data_out.mip_gap))
        solver.run()
        info, status = solver.getInfo(), solver.getModelStatus()
        found = info.primal_solution_status == highspy.kSolutionStatusFeasible
        finished = status in (
            highspy.HighsModelStatus.kOptimal,
            highspy.HighsModelStatus.kInfeasible,
        )
        values = list(solver.getSolution().col_value) if found else None
        return Solution(values, 0.0 if finished else min(info.mip_gap, 1.0), finished)
