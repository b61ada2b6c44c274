"""Reshapes, which regroup factors and move nothing."""

from __future__ import annotations

import math

from mlir import ir

from ..sharding.layout import DYNAMIC, Shape
from ..sharding.rule import ANY_REDUCTION, Dims, Factor, Linear, Rule, identity
from .emit.indices import Index
from .emit.tensors import mixed, shape_of
from .reading import untied
from .registry import builtin
from .site import Site

_LINEAR = (Linear(ANY_REDUCTION, (0,)),)


def _groups(op: ir.Operation) -> tuple[tuple[int, ...], ...]:
    groups = ir.ArrayAttr(op.attributes["reassociation"])
    return tuple(tuple(ir.IntegerAttr(dim).value for dim in group) for group in groups)


def _factors(expanded: Shape) -> tuple[Factor, ...]:
    return tuple(Factor(size, "whole" if size == 1 else "parallel") for size in expanded)


@builtin("tensor.collapse_shape")
def collapse(op: ir.Operation) -> Rule:
    shape = shape_of(op.operands[0])
    return Rule(_factors(shape), (identity(len(shape)),), (_groups(op),), linear=_LINEAR)


def _output_size(op: ir.Operation, dim: int) -> Index:
    return mixed(op.attributes["static_output_shape"], list(op.operands)[1:])[dim]


def _local_expand(site: Site) -> list[ir.Value] | None:
    build, tile = site.build, site.strategy.results[0].tile
    if DYNAMIC not in tile and len(site.op.operands) == 1:
        site.op.attributes["static_output_shape"] = ir.DenseI64ArrayAttr.get(tile)
        return None
    groups = _groups(site.op)
    sizes: list[Index] = list(tile)
    for dim, group in enumerate(groups):
        unknown = [factor for factor in group if tile[factor] == DYNAMIC]
        if len(unknown) == 1 and (rest := abs(math.prod(tile[factor] for factor in group))):
            sizes[unknown[0]] = build.div(build.dim(site.operands[0], dim), rest)
        else:
            for factor in unknown:
                sizes[factor] = site.extent(factor)
    return [build.expand(site.operands[0], [len(group) for group in groups], sizes)]


@builtin("tensor.expand_shape")
def expand(op: ir.Operation) -> Rule:
    shape = shape_of(op.result)
    return Rule(
        _factors(shape),
        (_groups(op),),
        (identity(len(shape)),),
        linear=_LINEAR,
        local=_local_expand,
        extent=_output_size,
    )


def regrouping(before: Shape, after: Shape) -> tuple[tuple[Factor, ...], Dims, Dims]:
    """The factors that two static shapes of one size share, and the dimensions of each in them.

    12 x 8 as 16 x 6   ->   (4 3) 8 as (4 4) 6, of which only the first 4 is shared
    """
    factors: list[Factor] = []
    left = [list(before), list(after)]
    dims: list[list[list[int]]] = [[[] for _ in shape] for shape in left]
    done = [1, 1]

    def take(sides: tuple[int, ...], size: int) -> None:
        for side in sides:
            dim = next(dim for dim, rest in enumerate(left[side]) if rest > 1)
            dims[side][dim].append(len(factors))
            left[side][dim] //= size
            done[side] *= size
        factors.append(Factor(size, "parallel" if len(sides) == 2 else "whole", static=True))

    while done != [math.prod(before)] * 2:
        heads = [next((rest for rest in side if rest > 1), 1) for side in left]
        if done[0] == done[1] and math.gcd(*heads) > 1:
            take((0, 1), math.gcd(*heads))
        else:
            side = int(done[1] < done[0])
            take((side,), heads[side])
    return tuple(factors), tuple(map(tuple, dims[0])), tuple(map(tuple, dims[1]))


def _local_reshape(site: Site) -> list[ir.Value]:
    build, source, tile = site.build, site.operands[0], site.strategy.results[0].tile
    return [build.expand(build.collapse(source, [len(shape_of(source))]), [len(tile)], tile)]


@builtin("tensor.reshape")
def reshape(op: ir.Operation) -> Rule | None:
    before, after = shape_of(op.operands[0]), shape_of(op.result)
    if min(before + after, default=0) < 1:
        return None
    factors, source, result = regrouping(before, after)
    operands = (source, untied(op.operands[1]))
    return Rule(factors, operands, (result,), linear=_LINEAR, local=_local_reshape)
