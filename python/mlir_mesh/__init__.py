"""MLIR's `mesh` dialect and an SPMD partitioner. Importing this registers them with MLIR."""

import mlir_mesh.dialect  # noqa: F401
from mlir_mesh.dialect.native import register
from mlir_mesh.errors import MeshError, PartitionError, PlanError, RunError
from mlir_mesh.passes.registry import register_pass

__all__ = ["MeshError", "PartitionError", "PlanError", "RunError", "register", "register_pass"]
