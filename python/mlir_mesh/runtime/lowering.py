"""Replaces every mesh op: by arithmetic where it is local, and otherwise by a call into Python."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from functools import partial

from mlir import ir
from mlir.dialects import arith, func, memref, tensor

from ..dialect.attributes import defining_op, read_axes, read_reduction, read_shape, tensor_type
from ..dialect.layouts import find_mesh, read_sharding
from ..errors import RunError
from ..sharding import reductions
from ..sharding.layout import DYNAMIC, Axes, Layout, Shape
from ..sharding.reductions import Array
from ..sharding.tiles import count, stride
from . import collectives, queries
from .collectives import Collective
from .editing import Ops, before, blaming, cast, dynamic_sizes, index, mixed, replace, size_of
from .guards import require_equal
from .host import Frame, HostCalls, declare
from .values import ArrayType

Values = Sequence[ir.Value]

SAME_EVERYWHERE = {
    f"mesh.{name}" for name in ("mesh", "shard", "sharding", "get_sharding", "shard_shape")
} | {"mesh.mesh_shape", "mesh.neighbors_linear_indices"}
"""The ops whose result does not depend on the device that runs them."""

_DEVICE_INDEX = "mesh_device_index"
_GROWS = ("gather_axis", "concat_axis")
_SHRINKS = ("scatter_axis", "split_axis", "slice_axis")


def lower_mesh_ops(
    module: ir.Module, ops: Ops, shapes: Mapping[str, Shape], host: HostCalls
) -> None:
    lowering = _Lowering(shapes, host)
    declare(module, _DEVICE_INDEX, [], [ir.IndexType.get()])
    # `shard_shape` looks through annotations, which therefore go last, users first.
    annotations = ("mesh.shard", "mesh.get_sharding", "mesh.sharding", "mesh.mesh")
    for name, found in ops.items():
        if name.startswith("mesh.") and name not in annotations:
            lower = getattr(lowering, name.removeprefix("mesh."), lowering.collective)
            for op in found:
                with before(op), blaming(op):
                    replace(op, lower(op))
    for op in ops["mesh.shard"]:
        replace(op, [op.operands[0]])
    for name in annotations[1:]:
        for op in ops[name]:
            with blaming(op):
                if any(True for result in op.results for _ in result.uses):
                    raise RunError("a sharding cannot be passed around at run time")
            op.erase()


def _axes(op: ir.Operation, name: str) -> Axes:
    return tuple(op.attributes[name]) if name in op.attributes else ()


def _number(op: ir.Operation, name: str) -> int:
    return int(op.attributes[name].value) if name in op.attributes else 0


class _Lowering:
    """A method for each op, which builds the values that replace its results."""

    def __init__(self, shapes: Mapping[str, Shape], host: HostCalls) -> None:
        self._shapes = shapes
        self._host = host

    def _mesh(self, op: ir.Operation) -> Shape:
        return self._shapes[op.attributes["mesh"].value]

    def _device(self, op: ir.Operation) -> ir.Value:
        # A call in the body of a structured op would keep it from being vectorized.
        while op.name != "func.func":
            op = op.parent
        with ir.InsertionPoint.at_block_begin(op.regions[0].blocks[0]):
            return func.CallOp([ir.IndexType.get()], _DEVICE_INDEX, []).result

    def _coordinates(self, op: ir.Operation, axes: Axes) -> list[ir.Value]:
        mesh, device = self._mesh(op), self._device(op)
        return [
            arith.remui(arith.divui(device, index(stride(axis, mesh))), index(mesh[axis]))
            for axis in axes
        ]

    def _ask(self, handler: Callable[..., None], numbers: Values, answers: int) -> Values:
        (found,) = self._host.call(handler, numbers, [tensor_type((answers,), ir.IndexType.get())])
        return [tensor.extract(found, [index(at)]) for at in range(answers)]

    def mesh_shape(self, op: ir.Operation) -> Values:
        mesh = self._mesh(op)
        return [index(mesh[axis]) for axis in _axes(op, "axes") or range(len(mesh))]

    def process_linear_index(self, op: ir.Operation) -> Values:
        return [self._device(op)]

    def process_multi_index(self, op: ir.Operation) -> Values:
        return self._coordinates(op, _axes(op, "axes") or tuple(range(len(self._mesh(op)))))

    def neighbors_linear_indices(self, op: ir.Operation) -> Values:
        handler = partial(queries.neighbors, self._mesh(op), _axes(op, "split_axes"))
        return self._ask(handler, list(op.operands), 2)

    def shard_shape(self, op: ir.Operation) -> Values:
        operands = list(op.operands)
        at = op.attributes["operandSegmentSizes"][0]
        sharding = _sharding_of(operands[at])
        dims = mixed(list(op.attributes["dims"]), operands[:at])
        device = mixed(list(op.attributes["device"]), operands[at + 1 :])
        shape = tuple([max(size, DYNAMIC) for size in op.attributes["dims"]])
        mesh = self._mesh(sharding)
        layout_of, numbers = _layout_at_run_time(sharding, shape, mesh)
        handler = partial(queries.shard_shape, mesh, layout_of, (len(dims), len(device)))
        return self._ask(handler, [*dims, *device, *numbers], len(dims))

    def all_slice(self, op: ir.Operation) -> Values:
        source, axes, mesh = op.operands[0], _axes(op, "mesh_axes"), self._mesh(op)
        dim, devices = _number(op, "slice_axis"), count(axes, mesh)
        place = index(0)
        for axis, coordinate in zip(axes, self._coordinates(op, axes)):
            place = arith.addi(arith.muli(place, index(mesh[axis])), coordinate)
        length = arith.divui(size_of(source, dim), index(devices))
        message = f"{devices} devices do not divide dimension {dim} of the operand"
        require_equal(arith.muli(length, index(devices)), size_of(source, dim), message)
        type_, sizes = _resized(op, devices)
        gap = ir.ShapedType.get_dynamic_size()
        offsets = [gap if d == dim else 0 for d in range(type_.rank)]
        part = tensor.ExtractSliceOp(
            *(type_, source, [arith.muli(place, length)], sizes, []),
            *(offsets, type_.shape, [1] * type_.rank),
        )
        return [cast(part.result, op.result.type)]

    def update_halo(self, op: ir.Operation) -> Values:
        tile, *dynamic = op.operands
        widths = mixed(list(op.attributes["static_halo_sizes"]), dynamic)
        steps = [
            Collective(op.name, self._mesh(op), tuple(axes), {"dimension": dim, "ragged": ragged})
            for dim, axes in enumerate(read_axes(op.attributes["split_axes"]))
            for ragged in [tile.type.is_dynamic_dim(dim)]
            if axes and widths
        ]

        def in_place(frame: Frame, array: Array, *halos: int) -> None:
            for step, low, high in zip(steps, halos[::2], halos[1::2]):
                collectives.update_halo(step, frame, array, low, high)

        def on_copy(frame: Frame, source: Array, result: Array, *halos: int) -> None:
            result[...] = source
            in_place(frame, result, *halos)

        if isinstance(tile.type, ir.MemRefType):
            self._host.call(in_place, [tile, *widths])
            return [tile]
        sizes = dynamic_sizes(tile.type, partial(size_of, tile))
        return self._host.call(on_copy, [tile, *widths], [tile.type], sizes)

    def collective(self, op: ir.Operation) -> Values:
        name, (source, *dynamic) = op.name.removeprefix("mesh."), op.operands
        described = self._describe(op)
        if name in ("send", "recv") and not described.axes:
            return [cast(source, op.result.type)]
        function = getattr(collectives, name)
        if name == "collective_permute":
            function = partial(function, _axes(op, "source_axes") or described.axes)
        handler = partial(function, described)
        roles = [role for role in ("root", "source", "destination") if role in op.attributes]
        operands = [source, *(mixed(list(op.attributes[roles[0]]), dynamic) if roles else [])]
        if name == "send":
            self._host.call(handler, operands)
            return [cast(source, op.result.type)]
        if isinstance(source.type, ir.MemRefType):
            sizes = dynamic_sizes(op.result.type, lambda dim: memref.dim(source, index(dim)))
            result = memref.alloc(op.result.type, sizes, [])
            self._host.call(handler, [source, result])
            return [result]
        type_, unknown = _resized(op, described.size)
        return [cast(self._host.call(handler, operands, [type_], unknown)[0], op.result.type)]

    def _describe(self, op: ir.Operation) -> Collective:
        axes = _axes(op, "mesh_axes")
        options: dict[str, int | str] = {
            name: _number(op, name) for name in _GROWS + _SHRINKS if name in op.attributes
        }
        if "reduce" in op.name:
            options["reduction"] = kind = read_reduction(op)
            reductions.combiner(kind, ArrayType.of(op.result.type).dtype)
        if op.name in ("mesh.shift", "mesh.collective_permute"):
            options["offset"] = _number(op, "offset")
        if op.name == "mesh.shift":
            options["rotate"] = "rotate" in op.attributes
            axes = (_number(op, "shift_axis"),)
        return Collective(op.name, self._mesh(op), axes, options)


def _resized(op: ir.Operation, devices: int) -> tuple[ir.Type, Values]:
    """The type and the dynamic sizes of the result of a collective among so many devices."""
    source, declared = op.operands[0], op.result.type
    grown, shrunk = [
        [_number(op, name) for name in names if name in op.attributes]
        for names in (_GROWS, _SHRINKS)
    ]
    shape, sizes = [], []
    for dim, size in enumerate(read_shape(source.type)):
        up, down = devices if dim in grown else 1, devices if dim in shrunk else 1
        shape.append(size if size == DYNAMIC else size * up // down)
        if size == DYNAMIC:
            sizes.append(arith.divui(arith.muli(size_of(source, dim), index(up)), index(down)))
        elif declared.is_static_dim(dim) and declared.shape[dim] != shape[-1]:
            raise RunError(f"on this mesh, dimension {dim} of the result has size {shape[-1]}")
    return tensor_type(tuple(shape), declared.element_type), sizes


def _sharding_of(value: ir.Value) -> ir.Operation:
    if query := defining_op(value, "mesh.get_sharding"):
        annotation = defining_op(query.operands[0], "mesh.shard")
        if not annotation:
            raise RunError("mesh.get_sharding can run only on the result of a mesh.shard")
        return _sharding_of(annotation.operands[1])
    sharding = defining_op(value, "mesh.sharding")
    if not sharding:
        raise RunError("a sharding cannot be passed around at run time")
    return sharding


def _layout_at_run_time(
    sharding: ir.Operation, shape: Shape, mesh: Shape
) -> tuple[Callable[[Shape], Layout], Values]:
    """A function that makes the layout, and the values that it takes."""
    operands = list(sharding.operands)
    if not operands:
        layout = read_sharding(sharding, shape)
        return lambda _: layout, []
    at = sharding.attributes["operandSegmentSizes"][0]
    offsets, halos = [
        mixed(list(sharding.attributes[name]), dynamic) if name in sharding.attributes else []
        for name, dynamic in (
            ("static_sharded_dims_offsets", operands[:at]),
            ("static_halo_sizes", operands[at:]),
        )
    ]
    declared = find_mesh(sharding, sharding.attributes["mesh"].value)
    plain = Layout.of(declared, shape, read_axes(sharding.attributes["split_axes"]))
    return partial(queries.with_bounds, plain, mesh, len(halos)), [*halos, *offsets]
