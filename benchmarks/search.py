"""Measure the search under a memory budget, beside a written plan that needs that much memory.

The search gets only the plan's mesh and its peak memory. A model's data, if it has any, checks it.
"""

from __future__ import annotations

import argparse
from pathlib import Path

import numpy as np
from mlir import ir

import mlir_mesh


def row(folder: Path, name: str) -> str:
    plan = mlir_mesh.Plan.load(folder / "plans.json", name)
    written, searched = (ir.Module.parseFile(str(folder / "model.mlir")) for _ in range(2))
    mlir_mesh.partition(written, plan)
    peer = mlir_mesh.cost(written)
    free = mlir_mesh.Plan(plan.mesh, {"*": None})
    found = mlir_mesh.partition(searched, free, search=True, memory=peer.peak_memory)
    cost = mlir_mesh.cost(searched)
    if (folder / "data.npz").exists():
        data = np.load(folder / "data.npz")
        arrays = [data[f"arg{index}"] for index in range(len(plan.arg_names))]
        for index, result in enumerate(mlir_mesh.run(searched, *arrays)):
            np.testing.assert_allclose(result, data[f"out{index}"], rtol=1e-4, atol=1e-4)
    return (
        f"| `{folder.name}` | {peer.bytes:,.0f} | {cost.bytes:,.0f} | {cost.bytes / peer.bytes:.2f}"
        f" | {cost.peak_memory / peer.peak_memory:.3f} | {found.gap:.1%} | {found.seconds:.0f} s |"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", type=Path, help="folders like examples/llama")
    parser.add_argument("--plan", default="dp_tp")
    options = parser.parse_args()
    print("| Model | Written, bytes | Found, bytes | Ratio | Of the budget | Gap | Time |")
    print("|---|--:|--:|--:|--:|--:|--:|")
    with ir.Context():
        for folder in options.models:
            print(row(folder, options.plan), flush=True)


if __name__ == "__main__":
    main()
