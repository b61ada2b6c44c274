import json
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pytest

from mlir_mesh.cli.main import main

MATMUL = """func.func @main(%x: tensor<8x16xf32> {mesh.name = "x"},
                %w: tensor<16x4xf32> {mesh.name = "fc.weight"}) -> tensor<8x4xf32> {
  %zero = arith.constant dense<0.0> : tensor<8x4xf32>
  %y = linalg.matmul ins(%x, %w : tensor<8x16xf32>, tensor<16x4xf32>) outs(%zero : tensor<8x4xf32>) -> tensor<8x4xf32>
  return %y : tensor<8x4xf32>
}
"""


class Outcome(NamedTuple):
    status: int
    out: str
    err: str


@pytest.fixture
def command(tmp_path, monkeypatch, capfd):
    """Runs `mlir-mesh` in a folder with model.mlir, a plan.json that splits its k, and data.npz."""
    monkeypatch.chdir(tmp_path)
    Path("model.mlir").write_text(MATMUL)
    plan = {
        "mesh": {"data": 2, "model": 4},
        "args": {"x": ["data", "model"], "*.weight": ["model"]},
        "results": {"0": ["data"]},
    }
    Path("plan.json").write_text(json.dumps(plan))
    random = np.random.default_rng(0)
    x, w = (random.standard_normal(shape, np.float32) for shape in ((8, 16), (16, 4)))
    np.savez("data.npz", arg0=x, arg1=w, out0=x @ w)

    def run(line):
        return Outcome(main(line.split()), *capfd.readouterr())

    return run
