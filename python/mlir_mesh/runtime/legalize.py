"""Rewrites for the ops that the host's passes do not lower, or lower into an abort."""

from __future__ import annotations

from mlir import ir
from mlir.dialects import arith, builtin, math, memref, tensor
from mlir.dialects.transform import interpreter

from ..rules.reading import resource_bytes
from .editing import Ops, before, elementwise, mixed, replace, run_passes, uses

_LARGE = 4096
_TOSA = (
    "func.func(tosa-to-scf,tosa-to-linalg-named,tosa-to-linalg,"
    "tosa-to-arith{include-apply-rescale},tosa-to-tensor)"
)
_DECOMPOSITIONS = {
    "linalg.softmax": "transform.structured.decompose_interface %op : (!op) -> !op",
    "linalg.pack": """%pack = transform.cast %op : !op to !transform.op<"linalg.pack">
        transform.structured.lower_pack %pack : (!transform.op<"linalg.pack">)
          -> (!transform.op<"tensor.pad">, !transform.op<"tensor.expand_shape">,
              !transform.op<"linalg.transpose">)""",
    "linalg.unpack": """%unpack = transform.cast %op : !op to !transform.op<"linalg.unpack">
        transform.structured.lower_unpack %unpack : (!transform.op<"linalg.unpack">)
          -> (!transform.op<"tensor.empty">, !transform.op<"linalg.transpose">,
              !transform.op<"tensor.collapse_shape">, !transform.op<"tensor.extract_slice">)""",
}


def transform(module: ir.Module, body: str) -> None:
    """Applies a script of the transform dialect, in which `%root` is the module."""
    script = ir.Module.parse(f"""
        !op = !transform.any_op
        module attributes {{transform.with_named_sequence}} {{
          transform.named_sequence @script(%root: !op {{transform.readonly}}) {{
            {body}
            transform.yield
          }}
        }}""")
    interpreter.apply_named_sequence(module, script.body.operations[0], script)


def to_linalg(module: ir.Module, ops: Ops) -> None:
    """Leaves all arithmetic on tensors in structured ops."""
    for op in ops["tensor.bitcast"]:
        with before(op):
            replace(op, [_bitcast(op.operands[0], op.result.type)])
    for op in ops["tensor.pad"]:
        _crop_if_negative(op)
    for op in ops["tosa.negate"]:
        if str(op.result.type.element_type) == "i64":  # The host would widen it to 16 bits.
            with before(op):
                replace(op, [elementwise([op.operands[0]], op.result.type, _negate)])
    for op in ops["arith.constant"]:
        _inline_boolean_resource(op)
        _fill_if_large(op)
    for name, steps in _DECOMPOSITIONS.items():
        if ops[name]:
            match = f'%op = transform.structured.match ops{{["{name}"]}} in %root : (!op) -> !op'
            transform(module, f"{match}\n{steps}")
    if uses(ops, "tosa."):
        rare = ["func.func(tosa-optional-decompositions)"] if ops["tosa.transpose_conv2d"] else []
        run_passes(module, *rare, _TOSA, verify=True)
    run_passes(module, "lower-affine", "convert-elementwise-to-linalg")


def _crop_if_negative(pad: ir.Operation) -> None:
    """PyTorch crops by padding a negative amount, where the host would write out of bounds."""
    low, high = (list(pad.attributes[f"static_{side}"]) for side in ("low", "high"))
    source, padded, type_ = pad.operands[0], pad.result, pad.result.type
    static = len(pad.operands) == 1 and source.type.has_static_shape and type_.has_static_shape
    counts = any(list(index.uses) for index in pad.regions[0].blocks[0].arguments)
    if not static or counts or min(low + high, default=0) >= 0:
        return
    sides = [[max(amount, 0) for amount in side] for side in (low, high)]
    pad.attributes["static_low"], pad.attributes["static_high"] = map(
        ir.DenseI64ArrayAttr.get, sides
    )
    shape = [sum(parts) for parts in zip(source.type.shape, *sides)]
    padded.set_type(ir.RankedTensorType.get(shape, type_.element_type))
    starts = [max(-amount, 0) for amount in low]
    with ir.InsertionPoint.after(pad), pad.location:
        part = tensor.ExtractSliceOp(type_, padded, [], [], [], starts, type_.shape, [1] * len(low))
    padded.replace_all_uses_except(part.result, part.operation)


def _negate(value: ir.Value) -> ir.Value:
    return arith.subi(arith.constant(value.type, 0), value)


def _fill_if_large(constant: ir.Operation) -> None:
    """LLVM would spell out every element of a splat."""
    value, type_ = constant.attributes["value"], constant.result.type
    splat = isinstance(value, ir.DenseElementsAttr) and value.is_splat
    if splat and isinstance(type_, ir.RankedTensorType) and len(value) > _LARGE:
        element = type_.element_type
        if isinstance(element, ir.FloatType) or getattr(element, "is_signless", False):
            with before(constant):
                scalar = arith.ConstantOp(element, value.get_splat_value()).result
                replace(constant, [tensor.splat(type_, scalar, [])])


def _inline_boolean_resource(constant: ir.Operation) -> None:
    """LLVM cannot take a resource of i1."""
    type_ = constant.result.type
    booleans = isinstance(type_, ir.RankedTensorType) and str(type_.element_type) == "i1"
    if booleans and (data := resource_bytes(constant)):
        bits = [ir.BoolAttr.get(bool(byte)) for byte in data]
        constant.attributes["value"] = ir.DenseElementsAttr.get(bits, type=type_)


def keep_rank_in_slices(ops: Ops) -> None:
    """The host aborts on canonicalizing a view that drops one of several unit dimensions."""
    for op in ops["tensor.extract_slice"]:
        part = op.result
        if groups := _kept_rank(op, part.type):
            type_ = part.type
            part.set_type(groups[0])
            with ir.InsertionPoint.after(op), op.location:
                reduced = tensor.collapse_shape(type_, part, groups[1])
            part.replace_all_uses_except(reduced, reduced.owner.operation)
    for op in ops["tensor.insert_slice"]:
        part = op.operands[0]
        if groups := _kept_rank(op, part.type):
            type_, sizes = groups[0], list(op.opview.sizes)
            with before(op):
                op.operands[0] = tensor.expand_shape(type_, part, groups[1], sizes, type_.shape)
            ops["tensor.expand_shape"].append(op.operands[0].owner.operation)


def _kept_rank(slice_: ir.Operation, part: ir.Type) -> tuple[ir.Type, ir.Attribute] | None:
    """The type of a slice had it dropped no dimension, and how that collapses into `part`."""
    sizes = list(slice_.attributes["static_sizes"])
    if len(sizes) == part.rank:
        return None
    groups: list[list[int]] = [[] for _ in part.shape]
    kept = 0
    for dim, size in enumerate(sizes if groups else ()):
        kept += kept < part.rank and size == part.shape[kept]
        groups[max(kept - 1, 0)].append(dim)
    return ir.RankedTensorType.get(sizes, part.element_type), ir.Attribute.parse(str(groups))


def reshape_dynamic_expansions(ops: Ops) -> None:
    """The host works out an expansion's sizes by division, and aborts where two are dynamic."""
    for op in ops.pop("tensor.expand_shape", ()):
        source, *dynamic = op.operands
        if dynamic:
            with before(op):
                sizes = mixed(list(op.attributes["static_output_shape"]), dynamic)
                type_ = ir.RankedTensorType.get([len(sizes)], ir.IndexType.get())
                shape = tensor.from_elements(type_, sizes)
                replace(op, [tensor.reshape(op.result.type, source, shape)])


def keep_expm1_precise(ops: Ops) -> None:
    """The host would subtract 1 from exp(x), which leaves nothing of a small x."""
    for op in ops.pop("math.expm1", ()):
        (x,) = op.operands
        if isinstance(x.type, ir.FloatType):
            with before(op):
                half = math.tanh(arith.mulf(x, arith.constant(x.type, 0.5)))
                replace(
                    op, [arith.mulf(half, arith.addf(math.exp(x), arith.constant(x.type, 1.0)))]
                )


def _bitcast(source: ir.Value, type_: ir.Type) -> ir.Value:
    def signless(element: ir.Type) -> ir.Type:
        integer = isinstance(element, ir.IntegerType)
        return ir.IntegerType.get_signless(element.width) if integer else element

    def body(value: ir.Value) -> ir.Value:
        value = arith.bitcast(signless(type_.element_type), _retype(value, signless(value.type)))
        return _retype(value, type_.element_type)

    return elementwise([source], type_, body)


def _retype(value: ir.Value, type_: ir.Type) -> ir.Value:
    """`value` as a type that is the same in LLVM."""
    return value if value.type == type_ else builtin.unrealized_conversion_cast([type_], [value])


def widen_booleans(ops: Ops) -> None:
    """Loads and stores i1 as i8. The host aborts on the alignment of anything narrower."""
    bit, byte = ir.IntegerType.get_signless(1), ir.IntegerType.get_signless(8)

    def as_bytes(buffer: ir.Value) -> ir.Value:
        return _retype(buffer, ir.MemRefType.get(buffer.type.shape, byte, buffer.type.layout))

    for op in ops["memref.load"]:
        if op.result.type == bit:
            buffer, *indices = op.operands
            with before(op):
                replace(op, [arith.trunci(bit, memref.load(as_bytes(buffer), indices))])
    for op in ops["memref.store"]:
        if op.operands[0].type == bit:
            with before(op):
                op.operands[0] = arith.extui(byte, op.operands[0])
                op.operands[1] = as_bytes(op.operands[1])
