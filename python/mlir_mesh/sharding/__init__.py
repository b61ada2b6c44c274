"""Meshes, layouts, plans and the cost of changing a layout. Nothing here imports MLIR."""
