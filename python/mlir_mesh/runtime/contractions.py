"""Hands matrix products and convolutions to NumPy's BLAS.

An operand whose indices are linear in the loops is a strided array over those loops, so a transpose
or a convolution's window costs only strides. The result's dimensions then decide the product:

    result[n, f, y, x] += image[n, c, y + i, x + j] * filter[f, c, i, j]

    columns  (y, x)     the last dimensions that only one operand has
    rows     (f)        those before them that only the other has
    batch    (n)        the rest, which an operand may lack
    inner    (c, i, j)  the loops that the result lacks

The result is thus written in place, and an operand is copied only if its strides do not merge.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from functools import partial
from itertools import takewhile
from typing import NamedTuple

import numpy as np
from mlir import ir
from mlir.dialects import arith, linalg
from numpy.lib.stride_tricks import as_strided

from ..dialect.attributes import defining_op, read_shape
from ..sharding.layout import nominal
from ..sharding.reductions import Array
from .editing import Ops, before, dynamic_sizes, elementwise, replace, size_of
from .host import Frame, HostCalls

_WORTH_A_CALL = 2**13
"""The multiply-adds that plain loops do in the time of a call into Python."""

Loops = list[int]
View = Callable[[Array], Array]


class _Operand(NamedTuple):
    number: int
    views: list[View]
    """The transposes and reshapes between the array that is passed and the op's operand."""
    indices: list[Counter[int]]
    """For each dimension, the coefficient of each loop in its index."""

    def has(self, loop: int) -> bool:
        return any(loop in index for index in self.indices)

    def matrices(self, array: Array, size: dict[int, int], batch: Loops, *sides: Loops) -> Array:
        loops = [loop for part in (batch, *sides) for loop in part]
        shape = [size[loop] if self.has(loop) else 1 for loop in loops]
        strides = [
            sum([index[loop] * step for index, step in zip(self.indices, array.strides)])
            for loop in loops
        ]
        merged = [math.prod([size[loop] for loop in side]) for side in sides]
        return as_strided(array, shape, strides).reshape(*shape[: len(batch)], *merged)


class _Product(NamedTuple):
    left: _Operand
    right: _Operand
    batch: Loops
    rows: Loops
    columns: Loops
    inner: Loops
    extents: dict[int, tuple[int, int]]
    """For each loop, an operand or result that has its size, and in which dimension."""

    def compute(self, frame: Frame, first: Array, second: Array, result: Array) -> None:
        arrays = [first, second, result]
        for operand in (self.left, self.right):
            for view in operand.views:
                arrays[operand.number] = view(arrays[operand.number])
        size = {loop: arrays[number].shape[dim] for loop, (number, dim) in self.extents.items()}
        if 0 in size.values():
            result[...] = 0
            return
        # BLAS has no 16-bit floats.
        dtype = np.promote_types(result.dtype, np.float32)
        left, right = [
            operand.matrices(arrays[operand.number].astype(dtype, copy=False), size, *parts)
            for operand, parts in (
                (self.left, (self.batch, self.rows, self.inner)),
                (self.right, (self.batch, self.inner, self.columns)),
            )
        ]
        out = result.reshape(*result.shape[: len(self.batch)], left.shape[-2], right.shape[-1])
        with np.errstate(all="ignore"):
            if out.dtype == dtype:
                np.matmul(left, right, out=out)
            else:
                out[...] = left @ right


def call_blas(ops: Ops, host: HostCalls) -> None:
    structured = [op for name, found in ops.items() if name.startswith("linalg.") for op in found]
    for op in list(filter(_multiplies_and_adds, structured)):
        with before(op):
            _replace(op, host)


def _multiplies_and_adds(op: ir.Operation) -> bool:
    if len(op.operands) != 3 or len(op.results) != 1 or not len(op.regions):
        return False
    if not all(isinstance(value.type, ir.RankedTensorType) for value in op.operands):
        return False
    block = op.regions[0].blocks[0]
    body = [inner.operation for inner in block.operations]
    casts = [inner for inner in body if inner.name == "arith.extf"]
    rest = [inner for inner in body if inner.name != "arith.extf"]
    if [inner.name for inner in rest] != ["arith.mulf", "arith.addf", "linalg.yield"]:
        return False
    multiply, add, end = rest
    widened = {inner.result: inner.operands[0] for inner in casts}
    arguments = list(block.arguments)
    return (
        len(arguments) == 3
        and {widened.get(value, value) for value in multiply.operands} == set(arguments[:2])
        and set(add.operands) == {multiply.result, arguments[2]}
        and end.operands[0] == add.result
    )


def _replace(op: ir.Operation, host: HostCalls) -> None:
    maps = [list(map_.value.results) for map_ in linalg.get_indexing_maps(op)]
    try:
        indices = [[_coefficients(expr) for expr in exprs] for exprs in maps]
    except _NotLinear:
        return
    extents = {
        expr.position: (number, dim)
        for number, exprs in enumerate(maps)
        for dim, expr in enumerate(exprs)
        if isinstance(expr, ir.AffineDimExpr)
    }
    kept = [expr.position for expr in maps[2] if isinstance(expr, ir.AffineDimExpr)]
    work = nominal([read_shape(op.operands[number].type)[dim] for number, dim in extents.values()])
    if len(set(kept)) != len(maps[2]) or not kept or work < _WORTH_A_CALL:
        return
    sources, views = zip(*[_through_views(value) for value in list(op.operands)[:2]])
    left, right = [_Operand(number, views[number], indices[number]) for number in range(2)]
    if left.has(kept[-1]):
        left, right = right, left
    columns = _last_run(kept, right, left)
    rows = _last_run(kept[: len(kept) - len(columns)], left, right)
    batch = kept[: len(kept) - len(columns) - len(rows)]
    inner = sorted(set(extents) - set(kept))
    if not columns or not inner or not all(left.has(loop) and right.has(loop) for loop in inner):
        return
    if not all(left.has(loop) or right.has(loop) for loop in batch):
        return
    product = _Product(left, right, batch, rows, columns, inner, extents)
    init = op.operands[2]
    sizes = dynamic_sizes(init.type, partial(size_of, init))
    (result,) = host.call(product.compute, sources, [init.type], sizes)
    replace(op, [result if _is_zero(init) else elementwise([result, init], init.type, arith.addf)])


def _last_run(loops: Loops, owner: _Operand, other: _Operand) -> Loops:
    return list(takewhile(lambda loop: owner.has(loop) and not other.has(loop), loops[::-1]))[::-1]


class _NotLinear(Exception):
    pass


def _coefficients(expr: ir.AffineExpr) -> Counter[int]:
    if isinstance(expr, ir.AffineDimExpr):
        return Counter({expr.position: 1})
    if isinstance(expr, ir.AffineConstantExpr) and expr.value == 0:
        return Counter()
    if isinstance(expr, ir.AffineAddExpr):
        return _coefficients(expr.lhs) + _coefficients(expr.rhs)
    scaled = isinstance(expr, ir.AffineMulExpr) and isinstance(expr.rhs, ir.AffineConstantExpr)
    if scaled and expr.rhs.value > 0:
        return Counter({loop: n * expr.rhs.value for loop, n in _coefficients(expr.lhs).items()})
    raise _NotLinear


def _through_views(value: ir.Value) -> tuple[ir.Value, list[View]]:
    """The tensor of which `value` is a transpose, perhaps reshaped, and the way from it."""
    if op := defining_op(value, "linalg.transpose"):
        source, views = _through_views(op.operands[0])
        return source, [*views, partial(np.transpose, axes=tuple(op.attributes["permutation"]))]
    op = defining_op(value, "tensor.collapse_shape") or defining_op(value, "tensor.expand_shape")
    if op and value.type.has_static_shape:
        source, views = _through_views(op.operands[0])
        shape = read_shape(value.type)
        if views:
            return source, [*views, lambda array: array.reshape(shape)]
    return value, []


def _is_zero(value: ir.Value) -> bool:
    if op := defining_op(value, "linalg.fill") or defining_op(value, "tensor.splat"):
        return _is_zero(op.operands[0])
    op = defining_op(value, "arith.constant")
    number = op.attributes["value"] if op else None
    if isinstance(number, ir.DenseElementsAttr) and number.is_splat:
        number = number.get_splat_value()
    return isinstance(number, ir.FloatAttr) and number.value == 0
