"""A random program gives the same results partitioned as whole.

MESH_EXAMPLES sets the number of programs for each test.
"""

import os
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mlir import ir
from mlir.passmanager import PassManager

import mlir_mesh

from .linalg_ops import LINALG
from .programs import generate
from .tensor_ops import CONTROL, TENSOR
from .tosa_ops import TOSA

FAMILIES = {
    "linalg": LINALG,
    "tensor": TENSOR,
    "tosa": TOSA,
    "control": CONTROL,
    "mixed": LINALG + TENSOR + TOSA + CONTROL,
}
PASSES = "builtin.module(func.func(mesh-sharding-propagation{traversal=%s},mesh-spmdization{record strict}))"
TRAVERSALS = ["forward", "backward", "forward-backward", "backward-forward"]


def check(family, seed):
    rng = random.Random(seed)
    program, text = generate(rng, FAMILIES[family])
    with ir.Context():
        module = ir.Module.parse(text)
        expected = mlir_mesh.run(module, *program.arrays)
        way = rng.random()
        if way < 0.25:
            PassManager.parse(PASSES % rng.choice(TRAVERSALS)).run(module.operation)
        elif way < 0.35 and len(program.mesh) < 3:
            mlir_mesh.partition(module, strict=True, search=True, time_limit=2)
        else:
            mlir_mesh.partition(module, strict=True, portable=way > 0.9, explain=way > 0.8)
        shape = program.mesh if program.dynamic_mesh else None
        results = mlir_mesh.run(ir.Module.parse(str(module)), *program.arrays, mesh=shape)
    for got, want in zip(results, expected, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-9, strict=True, err_msg=text)


@pytest.mark.parametrize("family", FAMILIES)
@settings(
    max_examples=int(os.environ.get("MESH_EXAMPLES", 40)),
    deadline=None,
    derandomize=True,
    database=None,
)
@given(seed=st.integers(0, 2**32))
def test_partitioning_keeps_the_results(family, seed):
    check(family, seed)
