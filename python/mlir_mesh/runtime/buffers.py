"""From tensors to buffers, each freed after its last use."""

from __future__ import annotations

from mlir import ir
from mlir.dialects.bufferization import alloc_tensor

from .editing import Ops, before, run_passes
from .host import HostCalls

# With identity layouts between functions, the host would take a view of dynamic strides for dense.
_BUFFERIZE = (
    "one-shot-bufferize{allow-return-allocs-from-loops bufferize-function-boundaries "
    "function-boundary-type-conversion=fully-dynamic-layout-map buffer-alignment=0}"
)
_FREE = ("buffer-deallocation-pipeline", "func.func(optimize-allocation-liveness)")
_LONGEST_CHAIN = 32


def bufferize(module: ir.Module, ops: Ops, host: HostCalls) -> None:
    # The host cannot follow the ownership of buffers around a loop made of branches.
    frees = all(len(op.regions[0].blocks) <= 1 for op in ops["func.func"])
    _separate_empties(ops)
    _cut_chains(module)
    host.bufferize()
    run_passes(module, _BUFFERIZE, *(_FREE if frees else ()), "convert-bufferization-to-memref")


def _separate_empties(ops: Ops) -> None:
    """Gives each use of a `tensor.empty` its own, so that none sees what another op wrote there."""
    for op in ops["tensor.empty"]:
        for use in [(use.owner, use.operand_number) for use in op.result.uses]:
            user, number = use
            user.operands[number] = op.clone(ir.InsertionPoint(user)).result
        op.erase()


def _cut_chains(module: ir.Module) -> None:
    """Copies now and then, since analysing ops that each update the last one's result is cubic."""
    lengths: dict[ir.Value, int] = {}

    def visit(op: ir.Operation) -> ir.WalkResult:
        if op.name in ("tensor.insert", "tensor.insert_slice"):
            first = 1
        elif op.name.startswith("linalg.") and len(op.regions):
            first = len(op.operands) - len(op.results)
        else:
            return ir.WalkResult.ADVANCE
        for number, result in enumerate(op.results, first):
            destination = op.operands[number]
            lengths[result] = lengths.get(destination, 0) + 1
            if lengths[result] > _LONGEST_CHAIN:
                with before(op):
                    op.operands[number] = alloc_tensor(destination.type, [], copy=destination)
                lengths[result] = 0
        return ir.WalkResult.ADVANCE

    module.operation.walk(visit)
