"""What the steps of compilation share: finding ops, replacing them, and running passes."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from mlir import ir
from mlir.dialects import arith, linalg, tensor
from mlir.passmanager import PassManager

from ..dialect.diagnostics import located
from ..errors import MeshError, RunError

Ops = defaultdict[str, list[ir.Operation]]


def ops_by_name(root: ir.Module | ir.Operation) -> Ops:
    """Every op under `root`, inner ones first."""
    found: Ops = defaultdict(list)

    def visit(op: ir.Operation) -> ir.WalkResult:
        found[op.name].append(op)
        return ir.WalkResult.ADVANCE

    root.operation.walk(visit)
    return found


def uses(ops: Ops, prefix: str) -> bool:
    return any(found and name.startswith(prefix) for name, found in ops.items())


def run_passes(module: ir.Module, *passes: str, verify: bool = False) -> None:
    """By default unverified: the host's passes make empty slices that its verifier rejects."""
    manager = PassManager.parse(f"builtin.module({','.join(passes)})")
    manager.enable_verifier(verify)
    manager.run(module.operation)


@contextmanager
def before(op: ir.Operation) -> Iterator[None]:
    """Builds in front of `op`, at its location."""
    with ir.InsertionPoint(op), op.location:
        yield


@contextmanager
def blaming(op: ir.Operation) -> Iterator[None]:
    """Gives the location of `op` to an error that has none."""
    try:
        yield
    except MeshError as error:
        text = str(error)
        raise RunError(text if ": error: " in text else located(op, text)) from None


def replace(op: ir.Operation, values: Sequence[ir.Value]) -> None:
    for result, value in zip(op.results, values, strict=True):
        result.replace_all_uses_with(value)
    op.erase()


def index(value: int) -> ir.Value:
    return arith.constant(ir.IndexType.get(), value)


def size_of(value: ir.Value, dim: int) -> ir.Value:
    type_ = value.type
    return tensor.dim(value, index(dim)) if type_.is_dynamic_dim(dim) else index(type_.shape[dim])


def dynamic_sizes(type_: ir.Type, size: Callable[[int], ir.Value]) -> list[ir.Value]:
    return [size(dim) for dim in range(type_.rank) if type_.is_dynamic_dim(dim)]


def mixed(static: Sequence[int], dynamic: Sequence[ir.Value]) -> list[ir.Value]:
    """A list that an op stores as constants, with operands for the gaps."""
    operands = iter(dynamic)
    gap = ir.ShapedType.get_dynamic_size()
    return [next(operands) if number == gap else index(number) for number in static]


def cast(value: ir.Value, type_: ir.Type) -> ir.Value:
    return value if value.type == type_ else tensor.cast(type_, value)


def elementwise(
    inputs: Sequence[ir.Value], type_: ir.Type, body: Callable[..., ir.Value]
) -> ir.Value:
    """A tensor of `type_`, whose elements `body` builds from those of `inputs`."""
    sizes = dynamic_sizes(type_, lambda dim: size_of(inputs[0], dim))
    empty = ir.Operation.create("tensor.empty", [type_], sizes).result
    identity = ir.AffineMapAttr.get(ir.AffineMap.get_identity(type_.rank))
    generic = linalg.GenericOp(
        [type_],
        inputs,
        [empty],
        ir.ArrayAttr.get([identity] * (len(inputs) + 1)),
        ir.ArrayAttr.get([ir.Attribute.parse("#linalg.iterator_type<parallel>")] * type_.rank),
    )
    block = generic.regions[0].blocks.append(*[v.type.element_type for v in (*inputs, empty)])
    with ir.InsertionPoint(block):
        linalg.YieldOp([body(*list(block.arguments)[:-1])])
    return generic.result
