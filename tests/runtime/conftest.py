"""Tests that take `spmd` run in the simulator, and again on real ranks: test_mpi.py starts them."""

import os

import numpy as np
import pytest
from mlir import ir

from mlir_mesh.runtime import Program


def _parse(text):
    with ir.Context():
        return ir.Module.parse(text)


@pytest.fixture
def parse():
    return _parse


@pytest.fixture
def comm():
    if "MLIR_MESH_TEST_MPI" not in os.environ:
        return None
    from mpi4py import MPI

    return MPI.COMM_WORLD


class Spmd:
    """A program on 2x3 devices. Arguments and results are lists with an array a device."""

    def __init__(self, comm, text, shape="2x3", **options):
        self.comm, self.options = comm, options
        self.module = _parse(f"mesh.mesh @m(shape = {shape}) {text}")
        self.program = Program(self.module, comm=comm, **options)

    def __call__(self, *arguments):
        if self.comm is None:
            return self.program.on_devices(*arguments)
        own = self.program.local(*[parts[self.comm.rank] for parts in arguments])
        results = [list(parts) for parts in zip(*self.comm.allgather(own))]
        if self.comm.rank == 0:
            simulated = Program(self.module, **self.options).on_devices(*arguments)
            for parts, others in zip(results, simulated, strict=True):
                for part, other in zip(parts, others, strict=True):
                    assert part.dtype == other.dtype
                    assert np.array_equal(part, other, equal_nan=part.dtype.kind in "fV")
        return results


@pytest.fixture
def spmd(comm):
    return lambda text, **options: Spmd(comm, text, **options)
