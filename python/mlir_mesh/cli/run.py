"""`mlir-mesh run`: runs a program on arrays in files."""

from __future__ import annotations

import argparse
import re
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from ..dialect.diagnostics import parse_module
from ..dialect.names import argument_names
from ..dialect.signatures import entry_function
from ..errors import MeshError, PlanError, RunError
from ..runtime import Program
from ..sharding.plan_syntax import read_mesh
from .arrays import arguments_in, read_arrays, write_results
from .files import display_name, read_ir


def run(flags: argparse.Namespace) -> int:
    module = parse_module(read_ir(flags.model), display_name(flags.model))
    names = argument_names(entry_function(module, flags.entry))
    if names and flags.inputs is None:
        raise MeshError("the program takes arguments, so give their arrays with --inputs")
    arrays = arguments_in(read_arrays(flags.inputs), names, flags.inputs) if flags.inputs else []
    options = launch_options(flags)
    # MPI starts only now: a rank that failed above then ends the job, and does not hang it.
    comm = _world() if flags.mpi else None
    try:
        with naming_file(flags.inputs):
            results = Program(module, comm=comm, **options)(*arrays)
    except RunError:
        if comm is not None and comm.rank:  # Every rank has the same error, and the first says it.
            return 1
        raise
    except BaseException as error:
        # This may have struck one rank alone, and ending MPI in order would wait for the others.
        if comm is not None:
            interrupted = isinstance(error, KeyboardInterrupt)
            if not interrupted:
                traceback.print_exc()
            comm.Abort(130 if interrupted else 1)
        raise
    if comm is None or comm.rank == 0:
        write_results(flags.output, results)
    return 0


def launch_options(flags: argparse.Namespace) -> dict[str, Any]:
    """The options of `Program` that the flags give."""
    try:
        sizes = None if flags.mesh_sizes is None else read_mesh(flags.mesh_sizes)[0]
    except PlanError as error:
        raise PlanError(f"the mesh's sizes: {error}") from None
    return {"entry": flags.entry, "mesh": sizes, "optimize": flags.optimize}


@contextmanager
def naming_file(path: str | None) -> Iterator[None]:
    """Blames the file for an array that does not fit its argument."""
    try:
        yield
    except RunError as error:
        if re.match(r"argument \d+", str(error)):
            raise RunError(f"{path}: error: {error}") from None
        raise


def _world() -> Any:
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError) as error:
        raise MeshError(
            f"--mpi needs the extra `mpi` and an MPI library, such as the mpich wheel: {error}"
        ) from None
    return MPI.COMM_WORLD
