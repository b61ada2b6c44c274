"""Annotated IR, in each era's spelling, computes the same after the two textual passes."""

import numpy as np
import pytest
from mlir import ir
from mlir.passmanager import PassManager

import mlir_mesh
from mlir_mesh.dialect import native, signatures

pytestmark = pytest.mark.usefixtures("context")
T = "tensor<12x18xf32>"
TRAVERSALS = ["forward", "backward", "forward-backward", "backward-forward"]
rng = np.random.default_rng(0)
X, Y = rng.integers(-4, 5, (2, 12, 18)).astype(np.float32)
W = rng.integers(-4, 5, (18, 18)).astype(np.float32)


def shard(result, value, sharding, type_=T, users=False):
    return f"""
    %s_{result} = mesh.sharding @m split_axes = {sharding} : !mesh.sharding
    %{result} = mesh.shard %{value} to %s_{result} {"annotate_for_users" * users} : {type_}"""


def partition(text, traversal="backward-forward", mesh="mesh.mesh @m(shape = 2x3)"):
    module = ir.Module.parse(mesh + text)
    passes = f"mesh-sharding-propagation{{traversal={traversal}}}, cse, mesh-spmdization{{record}}"
    PassManager.parse(f"builtin.module(func.func({passes}))").run(module.operation)
    return ir.Module.parse(str(module))


def collectives(module):
    found = [op for op in native.find_ops(module, "mesh.") if "mesh_axes" in op.attributes]
    return [op.name.removeprefix("mesh.") for op in found if op.name != "mesh.all_slice"]


def tiles(module):
    arguments, results = signatures.read_signature(signatures.entry_function(module))
    return [layout.tile for layout in arguments + results]


def check(module, arguments, expected, **options):
    for got, wanted in zip(mlir_mesh.run(module, *arguments, **options), expected, strict=True):
        np.testing.assert_array_equal(got, wanted)


@pytest.mark.parametrize(
    ("annotated", "traversal"),
    [("x", "forward"), ("negated", "backward")]
    + [(value, order) for value in ("x", "sum", "negated") for order in TRAVERSALS[2:]],
)
def test_one_annotation_reaches_a_whole_elementwise_chain(annotated, traversal):
    def use(name):
        return shard(f"{name}_", name, "[[1], [0]]") if name == annotated else ""

    x, total, negated = (name + "_" * (name == annotated) for name in ("x", "sum", "negated"))
    module = partition(
        f"""func.func @main(%x: {T}) -> {T} {{ {use("x")}
          %three = arith.constant dense<3.0> : {T}
          %sum = arith.addf %{x}, %three : {T} {use("sum")}
          %negated = arith.negf %{total} : {T} {use("negated")}
          return %{negated} : {T}
        }}""",
        traversal,
    )
    check(module, [X], [-(X + 3)])
    assert (tiles(module), collectives(module)) == ([(4, 9)] * 2, [])


@pytest.mark.parametrize("traversal", TRAVERSALS)
def test_conflicting_annotations_are_both_honoured(traversal):
    module = partition(
        f"""func.func @main(%x: {T}) -> ({T}, {T}) {{
          %two = arith.constant 2.0 : f32
          %empty = tensor.empty() : {T} {shard("rows", "empty", "[[0]]")}
          %twos = linalg.fill ins(%two : f32) outs(%rows : {T}) -> {T}
          %product = linalg.mul ins(%x, %twos : {T}, {T}) outs(%empty : {T}) -> {T}
          {shard("a", "product", "[[], [1]]", users=True)}
          {shard("b", "product", "[[1, 0]]", users=True)}
          return %a, %b : {T}, {T}
        }}""",
        traversal,
    )
    check(module, [X], [2 * X] * 2)
    assert tiles(module)[1:] == [(12, 6), (2, 18)]


def test_one_constant_annotated_two_ways():
    module = partition(f"""func.func @main() -> ({T}, {T}) {{
      %values = arith.constant dense<{X.tolist()}> : {T}
      {shard("a", "values", "[[0]]")} {shard("b", "values", "[[0, 1]]")}
      return %a, %b : {T}, {T}
    }}""")
    check(module, [], [X, X])
    assert tiles(module) == [(6, 18), (2, 18)]


@pytest.mark.parametrize(
    ("result", "moves"),
    [
        ("[[0]]", ["all_reduce"]),
        ("[[0], [1]]", ["reduce_scatter"]),
        ("[[0]] partial = sum [1]", []),
    ],
)
def test_a_split_contraction_counts_its_init_once(result, moves):
    weights = "tensor<18x18xf32>"
    module = partition(f"""func.func @main(%x: {T}, %w: {weights}, %y: {T}) -> {T} {{
      {shard("a", "x", "[[0], [1]]")} {shard("b", "w", "[[1]]", weights)} {shard("c", "y", "[[0]]")}
      %product = linalg.matmul ins(%a, %b : {T}, {weights}) outs(%c : {T}) -> {T}
      {shard("r", "product", result, users=True)}
      return %r : {T}
    }}""")
    check(module, [X, W, Y], [X @ W + Y])
    assert collectives(module) == moves


def test_two_tosa_layers_reduce_once():
    x, w, zero = "tensor<1x12x18xf32>", "tensor<1x18x18xf32>", "tensor<1xf32>"
    types = f"({x}, {w}, {zero}, {zero}) -> {x}"
    module = partition(f"""func.func @main(%x: {x}, %v: {w}, %w: {w}) -> {x} {{
      %zero = "tosa.const"() {{values = dense<0.0> : {zero}}} : () -> {zero}
      {shard("a", "x", "[[]]", x)} {shard("b", "v", "[[], [], [0, 1]]", w)}
      %0 = tosa.matmul %a, %b, %zero, %zero : {types}
      %1 = tosa.abs %0 : ({x}) -> {x}
      %2 = tosa.matmul %1, %w, %zero, %zero : {types}
      {shard("p", "2", "[[]] partial = sum [0, 1]", x)} {shard("r", "p", "[[]]", x, users=True)}
      return %r : {x}
    }}""")
    check(module, [X[None], W[None], W.T[None]], [(abs(X @ W) @ W.T)[None]])
    assert (tiles(module)[2], collectives(module)) == ((1, 3, 18), ["all_reduce"])


@pytest.mark.parametrize("mesh", ["2x3", "2x?"])
@pytest.mark.parametrize("type_", [T, "tensor<?x18xf32>"])
@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("[[1]]", "[[1]]"),
        ("[[]]", "[[], [1]]"),
        ("[[1]]", "[[], [1]]"),
        ("[[1], [0]]", "[[]]"),
        ("[[0]] partial = sum [1]", "[[0]]"),
    ],
)
def test_resharding_on_static_and_dynamic_sizes(source, target, type_, mesh):
    text = f"""func.func @main(%x: {type_}) -> {type_} {{
      {shard("a", "x", source, type_)} {shard("b", "a", target, type_, users=True)}
      return %b : {type_}
    }}"""
    module = partition(text, mesh=f"mesh.mesh @m(shape = {mesh})")
    check(module, [X], [X], mesh=(2, 3))
    assert bool(collectives(module)) == (source not in (target, "[[]]"))


def test_the_oldest_spelling_partitions():
    rows = "tensor<12x18xf32, #mesh.shard<@m, [[1]]>>"
    text = f"""
    func.func @main(%x: {rows}, %y: {T}) -> ({rows}, {T}) {{
      %0 = func.call @square(%x) : ({rows}) -> {rows}
      %1 = mesh.shard %y to <@m, [[], [0]]> : {T}
      %2 = arith.negf %1 : {T}
      return %0, %2 : {rows}, {T}
    }}
    func.func private @square(%x: {rows}) -> {rows} {{
      %0 = arith.mulf %x, %x : {rows}
      return %0 : {rows}
    }}"""
    module = partition(text, mesh="mesh.cluster @m(rank = 2, dim_sizes = [2, 3])")
    check(module, [X, Y], [X * X, -Y])
    assert tiles(module) == [(4, 18), (12, 9)] * 2


def test_a_portable_partition_survives_the_shard_dialect():
    module = ir.Module.parse(f"func.func @main(%x: {T}) -> {T} {{ return %x : {T} }}")
    plan = mlir_mesh.Plan(mesh=(2, 3), args={0: [[0, 1], []]}, results={0: [[1, 0], []]})
    mlir_mesh.partition(module, plan, portable=True)
    PassManager.parse("builtin.module(mesh-to-shard)").run(module.operation)
    assert not native.find_ops(module, "mesh.") and "#mesh" not in str(module)
    PassManager.parse("builtin.module(shard-to-mesh)").run(module.operation)
    check(module, [X], [X])
