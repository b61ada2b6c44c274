import pytest
from mlir import ir
from mlir.dialects import func

from mlir_mesh.dialect import ops
from mlir_mesh.errors import MeshError

pytestmark = pytest.mark.usefixtures("context")


def build(body):
    """The verified ops that `body(x, i, n)` builds on a 2x3x? mesh, as text."""
    module = ir.Module.create()
    types = map(ir.Type.parse, ("tensor<6x12xf32>", "index", "i64"))
    with ir.InsertionPoint(module.body):
        ops.mesh("m", [2, 3, None])

        @func.FuncOp.from_py_func(*types)
        def main(x, i, n):
            body(x, i, n)

    assert module.operation.verify()
    return str(module)


BUILT = [
    (lambda x, i, n: ops.mesh_shape("m"), "mesh.mesh_shape @m : index, index, index"),
    (lambda x, i, n: ops.process_multi_index("m", [2]), "on @m axes = [2] : index\n"),
    (lambda x, i, n: ops.process_linear_index("m"), "mesh.process_linear_index on @m"),
    (lambda x, i, n: ops.neighbors_linear_indices("m", [i] * 3, [1]), "split_axes = [1] : index, index"),
    (lambda x, i, n: ops.get_sharding(x), "tensor<6x12xf32> -> !mesh.sharding"),
    (lambda x, i, n: ops.sharding("m", [[0]], partial_axes=[1], partial_type="max", halo_sizes=[1, n]), "[[0]] partial = max [1] halo_sizes = [1, %arg2]"),
    (lambda x, i, n: ops.sharding("m", [[0]], sharded_dims_offsets=[0, n, 6]), "sharded_dims_offsets = [0, %arg2, 6]"),
    (lambda x, i, n: ops.sharding("m", [[0, 1]], factors=[[(2, [0]), (3, [1])]]), "factors = [[2[0], 3[1]]]"),
    (lambda x, i, n: ops.shard(x, ops.sharding("m", [[1]]), annotate_for_users=True), "to %sharding annotate_for_users"),
    (lambda x, i, n: ops.shard_shape([6, i], ops.sharding("m", [[1]]), [i]), "dims = [6, %arg1] sharding = %sharding device = [%arg1] : index, index"),
    (lambda x, i, n: ops.update_halo(x, "m", [[0]], [n, 1]), "halo_sizes = [%arg2, 1] : tensor<6x12xf32>"),
    (lambda x, i, n: ops.all_gather(x, "m", [1, 0], 1), "-> tensor<6x72xf32>"),
    (lambda x, i, n: ops.all_gather(x, "m", [2], 0), "-> tensor<?x12xf32>"),
    (lambda x, i, n: ops.all_reduce(x, "m", [0], "min", result=ir.Type.parse("tensor<6x12xf64>")), "reduction = min : tensor<6x12xf32> -> tensor<6x12xf64>"),
    (lambda x, i, n: ops.all_slice(x, "m", [1], 0), "-> tensor<2x12xf32>"),
    (lambda x, i, n: ops.all_to_all(x, "m", [1], 1, 0), "-> tensor<18x4xf32>"),
    (lambda x, i, n: ops.broadcast(x, "m", [0, 1], [1, i]), "root = [1, %arg1]"),
    (lambda x, i, n: ops.collective_permute(x, "m", [0, 1], [1, 0], 2), "source_axes = [1, 0] offset = 2"),
    (lambda x, i, n: ops.gather(x, "m", [0], 0, [i]), "index) -> tensor<12x12xf32>"),
    (lambda x, i, n: ops.recv(x, "m", [0]), "mesh.recv %arg0 on @m mesh_axes = [0] : ("),
    (lambda x, i, n: ops.recv(x, "m", [0], [i]), "source = [%arg1]"),
    (lambda x, i, n: ops.reduce(x, "m", [1], [2], "product"), "reduction = product root = [2]"),
    (lambda x, i, n: ops.reduce_scatter(x, "m", [0, 1], 1), "-> tensor<6x2xf32>"),
    (lambda x, i, n: ops.scatter(x, "m", [0], 0, [0]), "-> tensor<3x12xf32>"),
    (lambda x, i, n: ops.send(x, "m", [2], [i]), "destination = [%arg1]"),
    (lambda x, i, n: ops.shift(x, "m", [1], 1, -1, rotate=True), "offset = -1 rotate"),
    (lambda x, i, n: ops.AllReduceOp(x.type, "m", x, mesh_axes=[1], reduction="max"), "mesh_axes = [1] reduction = max"),
]  # fmt: skip


@pytest.mark.parametrize(("body", "text"), BUILT, ids=[text for _, text in BUILT])
def test_builders_take_plain_lists_and_infer_types(body, text):
    assert text in build(body)


@pytest.mark.parametrize(
    ("mesh", "axis", "dim", "message"),
    [("absent", 0, 0, "no mesh named @absent"), ("m", 3, 0, "axes"), ("m", 0, 2, "dimensions")],
)
def test_a_type_that_cannot_be_inferred_is_an_error(mesh, axis, dim, message):
    with pytest.raises(MeshError, match=message):
        build(lambda x, i, n: ops.all_gather(x, mesh, [axis], dim))


def test_the_builders_stand_beside_the_hosts():
    from mlir.dialects import mesh

    assert mesh is ops


def test_parsed_ops_have_their_classes():
    (mesh,) = ir.Module.parse("mesh.mesh @m(shape = 2x3)").body.operations
    assert isinstance(mesh, ops.MeshOp)
    assert list(mesh.shape) == [2, 3]
