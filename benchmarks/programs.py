"""The programs that partition_speed.py times, as text."""

from __future__ import annotations

LAYER = """
  %v{i} = {d}.shard %w{i} to %s{side} : {w}
  %e{i} = tensor.empty() : {y}
  %z{i} = linalg.fill ins(%zero : f32) outs(%e{i} : {y}) -> {y}
  %p{i} = linalg.matmul ins(%h{i}, %v{i} : {x}, {w}) outs(%z{i} : {y}) -> {y}
  %o{i} = tensor.empty() : {y}
  %h{next} = linalg.generic {{indexing_maps = [#same, #same],
                             iterator_types = ["parallel", "parallel"]}}
      ins(%p{i} : {y}) outs(%o{i} : {y}) {{
  ^bb0(%in: f32, %out: f32):
    %tanh = math.tanh %in : f32
    linalg.yield %tanh : f32
  }} -> {y}"""


def function(name: str, ops: int, dialect: str, distinct: bool) -> str:
    """Layers of five ops, a product and a tanh, with weights split by column and by row in turn."""
    layers = ops // 10 * 2
    widths = [64 * (1 + i * distinct) for i in range(layers + 1)]
    hidden = [f"tensor<64x{width}xf32>" for width in widths]
    weights = [f"tensor<{a}x{b}xf32>" for a, b in zip(widths, widths[1:])]  # noqa: RUF007
    arguments = "".join(f", %w{i}: {weight}" for i, weight in enumerate(weights))
    lines = [
        f"func.func @{name}(%x: {hidden[0]}{arguments}) -> {hidden[-1]} {{",
        "  %zero = arith.constant 0.0 : f32",
        *(
            f"  %{label} = {dialect}.sharding @m split_axes = {axes} : !{dialect}.sharding"
            for label, axes in (("rows", [[0]]), ("s0", [[], [1]]), ("s1", [[1]]))
        ),
        f"  %h0 = {dialect}.shard %x to %rows : {hidden[0]}",
        *(
            LAYER.format(i=i, next=i + 1, side=i % 2, d=dialect, x=hidden[i], y=hidden[i + 1], w=w)
            for i, w in enumerate(weights)
        ),
        f"  %y = {dialect}.shard %h{layers} to %rows annotate_for_users : {hidden[-1]}",
        f"  return %y : {hidden[-1]}",
        "}",
    ]
    return "\n".join(lines)


def chain(
    ops: int, dialect: str = "mesh", mesh: str = "2x4", functions: int = 1, distinct: bool = False
) -> str:
    """A module of `functions` chains of `ops` ops. With `distinct`, no two layers share a shape."""
    declaration = f"{dialect}.{'mesh' if dialect == 'mesh' else 'grid'} @m(shape = {mesh})"
    bodies = [function(f"f{i}", ops, dialect, distinct) for i in range(functions)]
    return "\n".join(["#same = affine_map<(i, j) -> (i, j)>", declaration, *bodies])
