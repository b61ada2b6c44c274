"""The commands `mlir-mesh` and `mesh-opt`."""
