"""The `mesh` dialect: its ops, verifiers and patterns, and layouts to and from IR."""

# Each registers the hooks through which the shim reaches it.
from mlir_mesh.dialect import canonicalize, verify  # noqa: F401
