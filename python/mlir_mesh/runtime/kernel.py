"""Compiles a device's program with MLIR's ExecutionEngine, and calls it."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence

import numpy as np
from mlir import ir
from mlir.execution_engine import ExecutionEngine

from ..dialect.diagnostics import located
from ..errors import RunError
from ..sharding.reductions import Array
from . import device, guards, interrupts, legalize
from .buffers import bufferize
from .editing import ops_by_name, run_passes, uses
from .entry import ENTRY
from .faults import Fault, Stopped
from .host import Frame, HostCalls, running
from .optimize import fuse, keep_loops_rolled
from .values import bytes_text

_TO_LOOPS = (
    "convert-linalg-to-loops",
    "memref-expand",
    "expand-strided-metadata",
    "affine-expand-index-ops",
    "lower-affine",
)
_VECTORS = ("convert-vector-to-scf", "lower-affine", "convert-vector-to-llvm")
_TO_LLVM = (
    "convert-complex-to-standard",
    "convert-math-to-funcs",
    "math-expand-ops{ops=clampf}",
    "arith-expand",
    "convert-scf-to-cf",
    "convert-math-to-llvm{approximate-log1p=false}",
    "convert-math-to-libm",
    "finalize-memref-to-llvm{use-generic-functions}",
    "convert-to-llvm",
    "reconcile-unrealized-casts",
)
# That a new buffer aliases nothing is what lets LLVM vectorize without checks.
_ALLOCATOR = "llvm.func @_mlir_memref_to_llvm_alloc(i64) -> (!llvm.ptr {llvm.noalias})"


def _engine(module: ir.Module, level: int) -> ExecutionEngine:
    module.operation.verify()
    try:
        return ExecutionEngine(module, level, [device.library_path()])
    except RuntimeError:
        # The engine blames the first cast that is left, not the op that it was made for.
        for name, (op, *_) in ops_by_name(module).items():
            if not name.startswith(("llvm.", "builtin.")):
                raise RunError(located(op, f"cannot run: {name} has no lowering to LLVM")) from None
        raise


class Kernel:
    """Machine code for a module that has an entry point and no mesh op. It consumes the module."""

    def __init__(self, module: ir.Module, host: HostCalls, optimize: bool) -> None:
        legalize.to_linalg(module, ops_by_name(module))
        ops = ops_by_name(module)
        guards.add_guards(ops)
        interrupts.poll_in_loops(ops)
        legalize.keep_expm1_precise(ops)
        legalize.keep_rank_in_slices(ops)
        legalize.reshape_dynamic_expansions(ops)
        if optimize:
            fuse(module, host)
            ops = ops_by_name(module)
            legalize.reshape_dynamic_expansions(ops)
        bufferize(module, ops, host)
        run_passes(module, *_TO_LOOPS)
        ops = ops_by_name(module)
        if optimize:
            keep_loops_rolled(ops)
        interrupts.poll_in_nests(ops)
        legalize.widen_booleans(ops)
        self._checks = interrupts.lower_assertions(module, ops)
        module.body.append(ir.Operation.parse(_ALLOCATOR))
        run_passes(module, *(_VECTORS if uses(ops, "vector.") else ()), *_TO_LLVM)
        self._engine = _engine(module, 3 if optimize else 0)
        self._callbacks = host.callbacks
        for name, callback in self._callbacks.items():
            self._engine.raw_register_runtime(name, ctypes.cast(callback, ctypes.c_void_p))
        self._entry = self._engine.raw_lookup(ENTRY)
        if not self._entry:
            raise RunError("the program needs a library function that this machine does not have")

    def run(self, frame: Frame, arguments: Sequence[Array]) -> None:
        """Runs on this thread, on contiguous arrays. The results are left in `frame`."""
        descriptors: list[int] = []
        for array in arguments:
            address, stride, strides = array.ctypes.data, 1, []
            for size in reversed(array.shape):
                strides.append(stride)
                stride *= size
            descriptors += (address, address, 0, *array.shape, *reversed(strides))
        words = np.array(descriptors, np.int64)
        pointers = words.ctypes.data + words.itemsize * np.arange(len(words), dtype=np.int64)
        running.frame = frame
        status = frame.device.run(self._entry, pointers.ctypes.data)
        if frame.error is not None:
            raise frame.error
        if status > 0:
            frame.where, message = self._checks[status - 1]
            raise Fault(f"an assertion failed: {message}")
        frame.where = ""
        if status == device.STOPPED:
            raise Stopped
        if status == device.OUT_OF_MEMORY:
            raise Fault(f"out of memory: the limit is {bytes_text(frame.device.budget)} a device")
        if status == device.OUT_OF_STACK:
            raise Fault("calls are nested too deeply for the stack")
