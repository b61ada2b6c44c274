"""The `mesh-print-rules` pass."""

from __future__ import annotations

import sys

from mlir import ir

from ..dialect import native
from ..dialect.diagnostics import where
from .registry import register_pass


@register_pass("mesh-print-rules")
def print_rules(op: ir.Operation) -> None:
    """Prints the sharding rule of each op that computes on tensors, and changes nothing."""
    from .callees import Callees, function_type, has_body
    from .kernels import Kernels, shape_if_tracked
    from .program import COMPUTES
    from .reader import Reader

    for function in filter(has_body, native.find_ops(op, "func.func")):
        type_ = function_type(function)
        arguments, results = (
            [None for each in types if shape_if_tracked(each) is not None]
            for types in (type_.inputs, type_.results)
        )
        program = Reader(function, Callees({}), Kernels()).read(arguments, results, whole=False)
        rules: dict[int, object] = {maker.op: maker.kernel.rule for maker in program.free.values()}
        rules |= {
            pad.op: pad.kernel.rule for pads in program.pads.values() for pad in pads.values()
        }
        ruleless = set(program.ruleless)
        for node, (role, index, _, _) in enumerate(program.steps):
            if role == COMPUTES:
                rules[index] = "no rule" if node in ruleless else program.graph.nodes[node][0].rule
        ops = {index: program.snapshot.op(index) for index in sorted(rules)}
        lines = [f"{where(op.location)}: {op.name}: {rules[index]}\n" for index, op in ops.items()]
        sys.stderr.write("".join(lines))
