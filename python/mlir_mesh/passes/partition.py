"""`partition` and `propagate`: the passes as functions that take a plan, and fail cleanly."""

from __future__ import annotations

import gc
from collections.abc import Iterator
from contextlib import contextmanager

from mlir import ir

from ..dialect import native
from ..errors import MeshError, PartitionError
from ..sharding import propagation
from ..sharding.plan import Plan
from .driver import Job, run


@contextmanager
def _transaction(module: ir.Operation) -> Iterator[None]:
    """Leaves the module as it was, unless the block succeeds and the result verifies."""
    collecting = gc.isenabled()
    gc.disable()  # We make many small objects and no cycles to speak of.
    saved = module.clone(False).operation
    try:
        yield
        module.verify()
    except BaseException as error:
        native.restore(module, saved)
        if isinstance(error, ir.MLIRError):
            raise PartitionError(f"the partitioned module is not valid: {error}") from None
        raise
    finally:
        saved.erase()
        if collecting:
            gc.enable()


def partition(module, plan=None, *, portable=False, strict=False, explain=False):
    op = module.operation
    with op.context, op.location, _transaction(op):
        run(op, Job(lambda program: propagation.propagate(program.graph), plan, False, True, portable, strict, explain))
