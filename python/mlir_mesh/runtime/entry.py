"""Cuts a module down to one entry point that Python can call."""

from __future__ import annotations

import numpy as np
from mlir import ir
from mlir.dialects import func, tensor

from ..dialect.diagnostics import located
from ..errors import RunError
from ..sharding.reductions import Array
from .editing import Ops, before, ops_by_name, run_passes
from .host import Frame, HostCalls

ENTRY = "mesh_entry"


def isolate(module: ir.Module, function: ir.Operation) -> tuple[ir.Operation, Ops]:
    """Leaves a copy of `function`, which nothing calls, and what it needs. Returns it and all ops.

    Every other function is renamed, so that none can stand in for `expf` or `memcpy`.
    """
    entry = function.clone(ir.InsertionPoint(module.body)).operation
    for op in list(module.body.operations):
        if "sym_name" not in op.attributes:
            op.erase()
        elif op.operation.name != "mesh.mesh":
            op.attributes["sym_visibility"] = ir.StringAttr.get("private")
    ops = ops_by_name(module)
    for op in ops["func.func"]:
        op.attributes["sym_name"] = ir.StringAttr.get(_renamed(op.attributes["sym_name"]))
        for name in ("arg_attrs", "res_attrs", "llvm.emit_c_interface"):
            if name in op.attributes:
                del op.attributes[name]
    for kind, name in (("func.call", "callee"), ("func.constant", "value")):
        for op in ops[kind]:
            op.attributes[name] = ir.FlatSymbolRefAttr.get(_renamed(op.attributes[name]))
    entry.attributes["sym_name"] = ir.StringAttr.get(ENTRY)
    del entry.attributes["sym_visibility"]
    run_passes(module, "symbol-dce")
    ops = ops_by_name(module)
    for op in ops["func.func"]:
        if not len(op.regions[0].blocks):
            name = op.attributes["sym_name"].value.partition(".")[2]
            raise RunError(located(op, f"@{name} is called, but has no body to run"))
    return entry, ops


def _renamed(symbol: ir.Attribute) -> str:
    return f"user.{symbol.value}"


def wrap(entry: ir.Operation, host: HostCalls) -> None:
    """Makes `entry` take only arrays, leave them unchanged, and hand its results to Python."""
    block = entry.regions[0].blocks[0]
    with ir.InsertionPoint.at_block_begin(block), entry.location:
        for argument in block.arguments:
            if not isinstance(argument.type, ir.ShapedType):
                _unbox(argument)
    types = [argument.type for argument in block.arguments]
    entry.attributes["arg_attrs"] = ir.ArrayAttr.get([_dense_and_constant(t) for t in types])
    entry.attributes["function_type"] = ir.TypeAttr.get(ir.FunctionType.get(types, []))
    for op in ops_by_name(entry)["func.return"]:
        with before(op):
            # A call a result, because a callback takes a limited number of words.
            for value in op.operands:
                if not isinstance(value.type, ir.ShapedType):
                    value = tensor.from_elements(ir.RankedTensorType.get([], value.type), [value])
                host.call(_keep, [value])
            func.ReturnOp([])
        op.erase()


def _dense_and_constant(type_: ir.Type) -> ir.Attribute:
    layout = ir.AffineMapAttr.get(ir.AffineMap.get_identity(type_.rank))
    return ir.DictAttr.get(
        {"bufferization.buffer_layout": layout, "bufferization.writable": ir.BoolAttr.get(False)}
    )


def _unbox(argument: ir.Value) -> None:
    argument.set_type(ir.RankedTensorType.get([], argument.type))
    scalar = tensor.extract(argument, [])
    argument.replace_all_uses_except(scalar, scalar.owner.operation)


def _keep(frame: Frame, result: Array) -> None:
    # Memory that was never written is not a valid boolean.
    copy = result.view(np.uint8) != 0 if result.dtype == np.bool_ else result
    frame.results.append(np.array(copy, order="C"))
