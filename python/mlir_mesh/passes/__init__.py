"""Passes over IR. Importing this registers those that do not partition."""

from mlir_mesh.passes import lower, shard, simplify, upgrade  # noqa: F401
