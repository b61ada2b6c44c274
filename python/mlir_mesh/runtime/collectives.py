"""What each op that communicates does on a device, in terms of a communicator.

Each function is a handler of `host.py`, once its `Collective` is bound. It adds to the frame the
bytes received under ring algorithms, which is the measure that the partitioner minimises.
"""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import lru_cache

import numpy as np

from ..sharding import reductions
from ..sharding.layout import Axes, Shape
from ..sharding.reductions import Array
from ..sharding.tiles import coordinates, count, position, stride
from .communicator import Letter, Meeting
from .faults import Fault
from .host import Frame


@dataclass(frozen=True)
class Collective:
    """An op's name, its mesh's shape, its `mesh_axes` and its other attributes."""

    name: str
    mesh: Shape
    axes: Axes
    options: dict[str, int | str] = field(default_factory=dict)

    @property
    def size(self) -> int:
        return count(self.axes, self.mesh)

    @property
    def kind(self) -> str:
        return str(self.options["reduction"])

    def number(self, name: str) -> int:
        return int(self.options[name])

    def group(self, frame: Frame) -> tuple[int, ...]:
        return group_of(frame.device.index, self.axes, self.mesh)

    def meeting(self, frame: Frame, source: Array, **more: object) -> Meeting:
        options = ", ".join(f"{name} = {value}" for name, value in (self.options | more).items())
        what = f"{self.name} of {_describe(source)}" + (f" with {options}" if options else "")
        return Meeting(self.group(frame), what, frame.where)

    def member(self, role: str, at: tuple[int, ...]) -> int:
        """The position in a group of the device with the coordinates `at` over the op's axes."""
        sizes = tuple([self.mesh[axis] for axis in self.axes])
        if not all(0 <= coordinate < size for coordinate, size in zip(at, sizes, strict=True)):
            raise Fault(f"the {role} {list(at)} is outside a group of shape {list(sizes)}")
        return position(at, tuple(range(len(at))), sizes)


@lru_cache(maxsize=8192)
def group_of(device: int, axes: Axes, mesh: Shape) -> tuple[int, ...]:
    """The devices that differ from `device` only along `axes`, in row-major order over those."""
    at = coordinates(device, mesh)
    first = device - sum([at[axis] * stride(axis, mesh) for axis in axes])
    if first != device:  # All the members share one tuple.
        return group_of(first, axes, mesh)
    members = [first]
    for axis in axes:
        steps = range(0, mesh[axis] * stride(axis, mesh), stride(axis, mesh))
        members = [member + step for member in members for step in steps]
    return tuple(members)


def all_gather(op: Collective, frame: Frame, source: Array, result: Array) -> None:
    _gather(op, frame, source, result, None)


def gather(op: Collective, frame: Frame, source: Array, result: Array, *root: int) -> None:
    result[...] = 0
    _gather(op, frame, source, result, op.member("root", root))


def _gather(op: Collective, frame: Frame, source: Array, result: Array, root: int | None) -> None:
    pieces = _stack(op, result, op.number("gather_axis"))
    stacked = np.ascontiguousarray(pieces)
    frame.link.gather(op.meeting(frame, source, **_rooted(root)), _dense(source), stacked, root)
    _store(pieces, stacked)
    frame.received += source.nbytes * (op.size - 1)


def scatter(op: Collective, frame: Frame, source: Array, result: Array, *root: int) -> None:
    member = op.member("root", root)
    stacked = _dense(_stack(op, source, op.number("scatter_axis")))
    frame.link.scatter(op.meeting(frame, source, root=member), stacked, result, member)
    frame.received += result.nbytes


def all_to_all(op: Collective, frame: Frame, source: Array, result: Array) -> None:
    outgoing = _dense(_stack(op, source, op.number("split_axis")))
    pieces = _stack(op, result, op.number("concat_axis"))
    incoming = np.ascontiguousarray(pieces)
    frame.link.all_to_all(op.meeting(frame, source), outgoing, incoming)
    _store(pieces, incoming)
    frame.received += source.nbytes * (op.size - 1) / op.size


def broadcast(op: Collective, frame: Frame, source: Array, result: Array, *root: int) -> None:
    member = op.member("root", root)
    frame.link.broadcast(op.meeting(frame, source, root=member), _dense(source), result, member)
    frame.received += source.nbytes


def all_reduce(op: Collective, frame: Frame, source: Array, result: Array) -> None:
    _reduce(op, frame, source, result, None)
    frame.received += 2 * source.nbytes * (op.size - 1) / op.size


def reduce(op: Collective, frame: Frame, source: Array, result: Array, *root: int) -> None:
    result[...] = 0
    _reduce(op, frame, source, result, op.member("root", root))
    frame.received += source.nbytes


def _reduce(op: Collective, frame: Frame, source: Array, result: Array, root: int | None) -> None:
    converted = _converted(source, result)
    meeting = op.meeting(frame, converted, **_rooted(root))
    frame.link.reduce(meeting, op.kind, converted, result, root)
    reductions.finish(op.kind, result, op.size)


def reduce_scatter(op: Collective, frame: Frame, source: Array, result: Array) -> None:
    converted = _converted(source, result)
    stacked = _dense(_stack(op, converted, op.number("scatter_axis")))
    frame.link.reduce_scatter(op.meeting(frame, converted), op.kind, stacked, result)
    reductions.finish(op.kind, result, op.size)
    frame.received += source.nbytes * (op.size - 1) / op.size


def shift(op: Collective, frame: Frame, source: Array, result: Array) -> None:
    result[...] = 0
    _shift(op, frame, source, result, op.number("offset"), bool(op.options["rotate"]))
    frame.received += source.nbytes


def _shift(
    op: Collective, frame: Frame, source: Array, target: Array, offset: int, rotate: bool
) -> None:
    meeting = op.meeting(frame, source)
    here = meeting.group.index(frame.device.index)
    take, give = [
        there % op.size if rotate or 0 <= there < op.size else None
        for there in (here - offset, here + offset)
    ]
    frame.link.permute(meeting, _dense(source), target, take, give)


def collective_permute(
    source_axes: Axes, op: Collective, frame: Frame, source: Array, result: Array
) -> None:
    device, offset = frame.device.index, op.number("offset")
    meeting = op.meeting(frame, source, source_axes=list(source_axes))
    senders = group_of(device, source_axes, op.mesh)
    take = meeting.group.index(senders[(meeting.group.index(device) - offset) % op.size])
    give = (senders.index(device) + offset) % op.size
    frame.link.permute(meeting, _dense(source), result, take, give)
    frame.received += source.nbytes


def send(op: Collective, frame: Frame, source: Array, *destination: int) -> None:
    receiver = op.group(frame)[op.member("destination", destination)]
    letter = Letter(frame.device.index, frame.where, _describe(source), source.tobytes())
    frame.link.send(receiver, letter)


def recv(op: Collective, frame: Frame, like: Array, result: Array, *source: int) -> None:
    senders = op.group(frame)
    if source:
        senders = (senders[op.member("source", source)],)
    letter = frame.link.receive(senders, frame.where)
    if letter.what != _describe(result):
        raise Fault(
            f"mesh.recv expects {_describe(result)}, but device {letter.sender} "
            f"sent {letter.what} at {letter.where}"
        )
    result[...] = np.frombuffer(letter.data, result.dtype).reshape(result.shape)
    frame.received += result.nbytes


def update_halo(op: Collective, frame: Frame, tile: Array, before: int, after: int) -> None:
    """Fills, in place, the halos of one dimension from the neighbours' tiles."""
    rows = np.moveaxis(tile, op.number("dimension"), 0)
    own = len(rows) - before - after
    if min(before, after, own) < 0:
        raise Fault(f"halos of {before} and {after} do not fit in a dimension of {len(rows)}")
    least = np.array(own)
    if op.options["ragged"]:
        mine = least.copy()
        frame.link.reduce(op.meeting(frame, mine), "min", mine, least, None)
    for halo, edge, offset in (
        (rows[:before], rows[own : own + before], 1),
        (rows[before + own :], rows[before : before + after], -1),
    ):
        # A halo that is wider than a tile is relayed, a tile further in each round.
        rounds = min(-(-len(halo) // max(int(least), 1)) if least else op.size, op.size - 1)
        for _ in range(rounds if len(halo) else 0):
            incoming = halo.copy()
            _shift(op, frame, edge, incoming, offset, rotate=False)
            halo[...] = incoming
        frame.received += halo.nbytes


def _describe(array: Array) -> str:
    return "x".join([*map(str, array.shape), array.dtype.name])


def _rooted(root: int | None) -> dict[str, int]:
    return {} if root is None else {"root": root}


def _dense(array: Array) -> Array:
    return np.asarray(array, order="C")


def _converted(source: Array, like: Array) -> Array:
    with np.errstate(all="ignore"):
        return source.astype(like.dtype, order="C", copy=False)


def _stack(op: Collective, array: Array, dim: int) -> Array:
    """A view of `array` as a piece for each member, cut along `dim`."""
    shape = array.shape
    size, left = divmod(shape[dim], op.size)
    if left:
        raise Fault(f"{op.size} devices do not divide dimension {dim} of {_describe(array)}")
    return np.moveaxis(array.reshape(*shape[:dim], op.size, size, *shape[dim + 1 :]), dim, 0)


def _store(view: Array, contents: Array) -> None:
    if contents is not view:
        view[...] = contents
