"""The points at which compiled code can end early: polls, and assertions."""

from __future__ import annotations

from mlir import ir
from mlir.dialects import arith, func, scf

from ..dialect.diagnostics import where
from .editing import Ops, before
from .host import POLL, declare

_FAIL = "mesh_fail"


def poll_in_loops(ops: Ops) -> None:
    """Lets a stop request, or the end of the stack, interrupt the program's own control flow."""
    for name in ("func.func", "scf.for", "scf.while"):
        for op in ops[name]:
            for block in op.regions[0].blocks:
                _poll(block)


def poll_in_nests(ops: Ops) -> None:
    """Lets a stop request interrupt a large op. Inner loops stay free of calls."""
    for op in ops["scf.for"]:
        outer = op.parent
        if outer.name == "scf.for":
            if outer.parent.name == "scf.for":
                outer = outer.parent
            block = outer.regions[0].blocks[0]
            if block.operations[0].operation.name != "func.call":
                _poll(block)


def _poll(block: ir.Block) -> None:
    with before(block.operations[0]):
        func.CallOp([], POLL, [])


def lower_assertions(module: ir.Module, ops: Ops) -> list[tuple[str, str]]:
    """Makes a failed assertion end its device. Returns the location and text of each, from 1."""
    checks: list[tuple[str, str]] = []
    declare(module, _FAIL, [ir.IndexType.get()], [])
    for op in ops["cf.assert"]:
        checks.append((where(op.location), op.attributes["msg"].value))
        with before(op):
            branch = scf.IfOp(op.operands[0], has_else=True)
            with ir.InsertionPoint(branch.then_block):
                scf.YieldOp([])
            with ir.InsertionPoint(branch.else_block):
                func.CallOp([], _FAIL, [arith.constant(ir.IndexType.get(), len(checks))])
                scf.YieldOp([])
        op.erase()
    return checks
