"""The largest inputs that the package takes. docs/limits.md explains them."""

MESH_AXES = 24
DEVICES = 2**24
TENSOR_RANK = 32
ELEMENTS = 2**62
"""Leaves room in an index for padding."""
REGION_DEPTH = 100
PLAN_BYTES = 16 * 2**20
SHIFTS = 512
