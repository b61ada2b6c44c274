"""Optimized mode: contractions go to BLAS, and the rest becomes loops that LLVM vectorizes."""

from __future__ import annotations

from mlir import ir

from .approximations import approximate
from .contractions import call_blas
from .editing import Ops, ops_by_name, run_passes
from .host import HostCalls


def fuse(module: ir.Module, host: HostCalls) -> None:
    call_blas(ops_by_name(module), host)
    run_passes(
        module,
        "canonicalize",
        "cse",
        "linalg-generalize-named-ops",
        "linalg-fuse-elementwise-ops",
        "canonicalize",
        "cse",
    )
    ops = ops_by_name(module)
    approximate(ops)
    for op in ops["linalg.generic"]:
        if "reduction" in str(op.attributes["iterator_types"]):
            _allow_any_order(op.regions[0].blocks[0])


def _allow_any_order(body: ir.Block) -> None:
    """A sum can be vectorized only if its terms may be regrouped."""
    end = body.operations[len(body.operations) - 1]
    totals = list(body.arguments)[-len(end.operands) :]
    for total, value in zip(totals, end.operands):
        step = value.owner
        combines = not isinstance(step, ir.Block) and step.name in ("arith.addf", "arith.mulf")
        if combines and total in list(step.operands):
            step.attributes["fastmath"] = ir.Attribute.parse("#arith.fastmath<reassoc>")


def keep_loops_rolled(ops: Ops) -> None:
    """Unrolling short loops in full multiplies compile time, and keeps them from vectorizing."""
    rolled = ir.Attribute.parse("#llvm.loop_annotation<unroll = <disable = true>>")
    for op in ops["scf.for"]:
        op.attributes["loop_annotation"] = rolled
