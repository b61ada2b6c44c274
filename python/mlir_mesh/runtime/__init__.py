"""Runs programs: compiled by MLIR's ExecutionEngine, on simulated devices or on MPI ranks."""

from .program import Program, run

__all__ = ["Program", "run"]
