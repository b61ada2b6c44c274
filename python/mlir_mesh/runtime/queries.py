"""The ops that ask about the mesh, as handlers of `host.py`."""

from __future__ import annotations

from collections.abc import Callable

from ..sharding.layout import Axes, Layout, Shape, Split
from ..sharding.reductions import Array
from ..sharding.tiles import count, position, tile_shape
from .collectives import group_of
from .faults import Fault
from .host import Frame


def _device(at: Shape, mesh: Shape) -> int:
    """The number of the device with the coordinates `at`. A single one may be that number."""
    everything = tuple(range(len(mesh)))
    bounds = mesh if len(at) == len(mesh) else (count(everything, mesh),)
    if not all(0 <= index < bound for index, bound in zip(at, bounds, strict=True)):
        raise Fault(f"there is no device {list(at)} in a mesh of shape {list(mesh)}")
    return position(at, everything, mesh) if len(at) == len(mesh) else at[0]


def neighbors(mesh: Shape, axes: Axes, frame: Frame, result: Array, *at: int) -> None:
    device = _device(at, mesh)
    line = (-1, *group_of(device, axes, mesh), -1)
    here = line.index(device)
    result[:] = line[here - 1], line[here + 1]


def shard_shape(
    mesh: Shape,
    layout_of: Callable[[Shape], Layout],
    counts: tuple[int, int],
    frame: Frame,
    result: Array,
    *numbers: int,
) -> None:
    """`numbers` are the whole shape and the device, as `counts` says, then those of the layout."""
    rank, end = counts[0], sum(counts)
    shape, device = numbers[:rank], _device(numbers[rank:end], mesh)
    if min(shape, default=0) < 0:
        raise Fault(f"the shape {list(shape)} has a negative size")
    result[:] = tile_shape(shape, layout_of(numbers[end:]), device, mesh)


def with_bounds(plain: Layout, mesh: Shape, halos: int, numbers: Shape) -> Layout:
    """`plain` with halos, which are the first `halos` of `numbers`, and offsets, the rest."""
    widths, offsets = list(numbers[:halos]), list(numbers[halos:])
    if min(numbers) < 0:
        raise Fault(f"a halo or an offset is negative: {list(numbers)}")
    for dim, split in enumerate(plain.dims):
        if split.axes:
            bounds = count(split.axes, mesh) + 1
            halo = (widths[0], widths[1]) if widths else (0, 0)
            plain = plain.with_dim(dim, Split(split.factors, halo, tuple(offsets[:bounds])))
            del widths[:2], offsets[:bounds]
    return plain
