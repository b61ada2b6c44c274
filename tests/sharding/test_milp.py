import signal

import numpy as np
import pytest

from mlir_mesh.sharding.search.milp import Milp


def test_ctrl_c_ends_a_solve():
    """Halving several sums with one subset is too hard for the solver to finish first."""
    milp = Milp()
    items = [milp.variable(1.0, integer=True) for _ in range(60)]
    for weights in np.random.default_rng(0).integers(100, size=(7, len(items))):
        milp.equal(dict(zip(items, map(float, weights))), float(weights.sum() // 2))

    def press_ctrl_c(bound):
        signal.raise_signal(signal.SIGINT)

    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            milp.solve(np.array(milp.costs), np.zeros(len(items), bool), {}, 600, press_ctrl_c)
    finally:
        signal.signal(signal.SIGINT, before)
