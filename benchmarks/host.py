"""Measure what the package adds to the host: to parsing, to importing, and to modules without it.

Each figure is the best of several fresh processes, and the two contenders of a row take turns.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from pathlib import Path

PARSE = """
import sys, time
from mlir import ir
{setup}
text = open(sys.argv[1]).read()
with ir.Context():
    start = time.perf_counter()
    module = ir.Module.parse(text)
    print(time.perf_counter() - start)
"""
COMPILE = """
import sys, time
from mlir import ir
from mlir.passmanager import PassManager
{setup}
text = open(sys.argv[1]).read()
start = time.perf_counter()
with ir.Context():
    module = ir.Module.parse(text)
    PassManager.parse("builtin.module(func.func(canonicalize, cse))").run(module.operation)
    str(module)
    print(time.perf_counter() - start)
"""
IMPORT = """
import time
{setup}
start = time.perf_counter()
import {name}
print(time.perf_counter() - start)
"""
OURS = "import mlir_mesh"


def collectives(count: int, functions: int, distinct: bool) -> str:
    """Collectives of four kinds. Among many functions the mesh comes last, the hardest to find."""
    lines = []
    for function in range(functions):
        lines.append(f"func.func @f{function}(%x: tensor<8x8xf32>) {{")
        for at in range(count // functions // 4):
            rows = 8 * (1 + distinct * (function * count + at))
            whole, tile = f"tensor<{rows}x8xf32>", f"tensor<{rows // 4}x8xf32>"
            on = "on @m mesh_axes = [1]"
            lines += [
                f"%e{at} = tensor.empty() : {whole}",
                f"%a{at} = mesh.all_reduce %e{at} {on} : {whole} -> {whole}",
                f"%b{at} = mesh.all_slice %a{at} {on} slice_axis = 0 : {whole} -> {tile}",
                f"%c{at} = mesh.all_gather %b{at} {on} gather_axis = 0 : {tile} -> {whole}",
                f"%d{at} = mesh.reduce_scatter %c{at} {on} scatter_axis = 0 : {whole} -> {tile}",
            ]
        lines.append("return }")
    lines.insert(len(lines) if functions > 1 else 0, "mesh.mesh @m(shape = 2x4)")
    return "\n".join(lines)


def as_shard(text: str) -> str:
    text = text.replace("mesh.mesh", "shard.grid").replace("mesh_axes", "grid_axes")
    return text.replace("mesh.", "shard.")


def arithmetic(count: int, functions: int) -> str:
    steps = count // functions
    body = "".join(f"%v{at + 1} = arith.mulf %v{at}, %v0 : f32\n" for at in range(steps))
    return "".join(
        f"func.func @f{function}(%v0: f32) -> f32 {{\n{body}return %v{steps} : f32 }}\n"
        for function in range(functions)
    )


def race(contenders: list[tuple[str, str]], rounds: int) -> list[float]:
    """The best time of each script on its input, in seconds."""
    with tempfile.TemporaryDirectory() as folder:
        commands = []
        for index, (script, text) in enumerate(contenders):
            Path(folder, str(index)).write_text(text)
            commands.append([sys.executable, "-c", script, str(Path(folder, str(index)))])
        times = [[float(subprocess.check_output(each)) for each in commands] for _ in range(rounds)]
    return [min(column) for column in zip(*times)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--ops", type=int, default=10_000)
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    rows = {}
    for label, functions, distinct in [
        ("repeated", 1, False),
        ("in 500 functions", 500, False),
        ("all different", 1, True),
    ]:
        text = collectives(options.ops, functions, distinct)
        rows[f"parse and verify {options.ops:,} collectives, {label}; peer: `shard`"] = [
            (PARSE.format(setup=OURS), text),
            (PARSE.format(setup=""), as_shard(text)),
        ]
    text = arithmetic(10 * options.ops, 100)
    rows[f"parse, optimize and print {10 * options.ops:,} arith ops; peer: no import"] = [
        (COMPILE.format(setup=setup), text) for setup in (OURS, "")
    ]
    rows["`import mlir_mesh` after `mlir.ir`; peer: `import mlir.ir`"] = [
        (IMPORT.format(setup="import mlir.ir", name="mlir_mesh"), ""),
        (IMPORT.format(setup="", name="mlir.ir"), ""),
    ]
    print("| Task | Ours | Peer | Ratio |\n|---|---|---|---|")
    for label, contenders in rows.items():
        ours, peer = race(contenders, options.rounds)
        print(f"| {label} | {ours * 1e3:.0f} ms | {peer * 1e3:.0f} ms | {ours / peer:.2f} |")


if __name__ == "__main__":
    main()
