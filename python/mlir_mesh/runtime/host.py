"""Calls from compiled code into Python.

A call starts as a `func.call` on tensors, which every pass understands. It is given buffers just
before bufferization, because a fold or a CSE of `to_buffer` would hide a read from the analysis.
"""

from __future__ import annotations

import ctypes
import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from mlir import ir
from mlir.dialects import arith, bufferization, func, memref

from ..dialect.diagnostics import where
from ..sharding.reductions import Array, DType
from .device import Device
from .editing import before, ops_by_name, replace
from .values import DTYPES

if TYPE_CHECKING:
    from .communicator import Communicator

POLL = "mesh_poll"
_PREFIX = "mesh_host_"

# One buffer over the whole address space makes a view of any memref a single call into NumPy.
_ORIGIN = 8
_MEMORY = (ctypes.c_char * 2**62).from_address(_ORIGIN)


@dataclass
class Frame:
    """One call of a program on one device."""

    device: Device
    link: Communicator
    where: str = ""
    """The location of the op that Python is serving, or served last."""
    received: float = 0
    results: list[Array] = field(default_factory=list)
    error: BaseException | None = None


class _Running(threading.local):
    frame: Frame


running = _Running()

Handler = Callable[..., None]
"""Takes the frame, the operands that are arrays, an array to fill a result, then the integers."""


class _Site(NamedTuple):
    handler: Handler
    where: str
    operands: int


class HostCalls:
    """The places where one module calls Python."""

    def __init__(self, module: ir.Module) -> None:
        self._module = module
        self._sites: dict[str, _Site] = {}
        self.callbacks: dict[str, Any] = {}
        declare(module, POLL, [], [])

    def call(
        self,
        handler: Handler,
        operands: Sequence[ir.Value],
        results: Sequence[ir.Type] = (),
        sizes: Sequence[ir.Value] = (),
    ) -> list[ir.Value]:
        """Builds a call of `handler`. `sizes` are the dynamic sizes of the tensors `results`."""
        name = f"{_PREFIX}{len(self._sites)}"
        self._sites[name] = _Site(handler, where(ir.Location.current), len(operands))
        values = [*operands, *sizes]
        declare(self._module, name, [value.type for value in values], results)
        return list(func.CallOp(list(results), name, values).results)

    def bufferize(self) -> None:
        ops = ops_by_name(self._module)
        for declaration in ops["func.func"]:
            if declaration.attributes["sym_name"].value in self._sites:
                declaration.erase()
        for op in ops["func.call"]:
            name = op.attributes["callee"].value
            if name in self._sites:
                with before(op):
                    replace(op, self._call_on_buffers(op, name))

    def _call_on_buffers(self, op: ir.Operation, name: str) -> list[ir.Value]:
        site, values = self._sites[name], list(op.operands)
        arguments = [_argument(value) for value in values[: site.operands]]
        sizes, outputs = iter(values[site.operands :]), []
        for result in op.results:
            type_ = result.type
            own = [next(sizes) for dim in range(type_.rank) if type_.is_dynamic_dim(dim)]
            outputs.append(
                memref.alloc(ir.MemRefType.get(type_.shape, type_.element_type), own, [])
            )
        arguments = sorted(arguments + outputs, key=lambda v: isinstance(v.type, ir.IndexType))
        types = [value.type for value in arguments]
        # A pass may have copied the call.
        if name not in self.callbacks:
            declare(self._module, name, types, [])
            self.callbacks[name] = _callback(site, types)
        func.CallOp([], name, arguments)
        func.CallOp([], POLL, [])
        return [
            bufferization.to_tensor(result.type, output, restrict=True, writable=True)
            for result, output in zip(op.results, outputs)
        ]


def declare(
    module: ir.Module, name: str, inputs: Sequence[ir.Type], results: Sequence[ir.Type]
) -> None:
    with ir.InsertionPoint(module.body):
        func.FuncOp(name, (list(inputs), list(results)), visibility="private")


def _argument(value: ir.Value) -> ir.Value:
    type_ = value.type
    if isinstance(type_, ir.RankedTensorType):
        gap = ir.ShapedType.get_dynamic_stride_or_offset()
        layout = ir.StridedLayoutAttr.get(gap, [gap] * type_.rank)
        strided = ir.MemRefType.get(type_.shape, type_.element_type, layout)
        return bufferization.to_buffer(strided, value, read_only=True)
    if isinstance(type_, ir.IntegerType):
        return arith.index_cast(ir.IndexType.get(), value)
    return value


def _callback(site: _Site, types: Sequence[ir.Type]) -> Any:
    """A memref arrives as words: two pointers, an offset, its sizes and its strides."""
    fields: list[tuple[int, int, DType | None]] = []
    words = 0
    for type_ in types:
        if isinstance(type_, ir.MemRefType):
            fields.append((words, type_.rank, DTYPES[str(type_.element_type)]))
            words += 3 + 2 * type_.rank
        else:
            fields.append((words, 0, None))
            words += 1

    def serve(*given: int) -> None:
        frame = running.frame
        frame.where = site.where
        try:
            site.handler(frame, *[_read(given, *entry) for entry in fields])
        except BaseException as error:
            # No exception may cross compiled code. The poll after the call unwinds it instead.
            frame.error = error
            frame.device.set_stop(True)

    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * words)(serve)


def _read(words: Sequence[int], at: int, rank: int, dtype: DType | None) -> Array | int:
    if dtype is None:
        return words[at]
    shape, width = words[at + 3 : at + 3 + rank], dtype.itemsize
    if 0 in shape:
        return np.empty(shape, dtype)
    strides = [stride * width for stride in words[at + 3 + rank : at + 3 + 2 * rank]]
    address = words[at + 1] + words[at + 2] * width
    return np.ndarray(shape, dtype, memoryview(_MEMORY), address - _ORIGIN, strides)
