"""The largest inputs that the package takes. docs/limits.md explains them."""

MESH_AXES = 24
DEVICES = 2**24
TENSOR_RANK = 32
REGION_DEPTH = 100
PLAN_BYTES = 16 * 2**20
SHIFTS = 512
