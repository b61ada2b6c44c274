import numpy as np
import pytest

from .harness import check, moved

SIZE = 65
KEEP = {
    "combiner": "arith.maximumf %new, %best : f32",
    "comparison": "arith.select %wins, %new, %best : f32",
}


def rows():
    """Ties across devices, the last place, NaNs, and a row in which nothing beats the init."""
    x = np.random.default_rng(0).standard_normal((5, SIZE))
    x[0, [20, 21, 60]] = x[1, -1] = x[2, 50] = 9
    x[2, 30] = x[3, 0] = np.nan
    x[4] = -9
    return x


@pytest.mark.parametrize("keep", KEEP)
@pytest.mark.parametrize("predicate", ["ogt", "oge"])
def test_argmax_gives_the_global_index_without_gathering_its_operand(keep, predicate):
    body = f"""
        %out0, %out1 = linalg.generic {{
            indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i)>],
            iterator_types = ["parallel", "reduction"]}} ins(%x : !x) outs(%v, %p : !v, !p) {{
        ^bb0(%new: f32, %best: f32, %place: i64):
          %j = linalg.index 1 : index
          %here = arith.index_cast %j : index to i64
          %wins = arith.cmpf {predicate}, %new, %best : f32
          %kept = {KEEP[keep]}
          %at = arith.select %wins, %here, %place : i64
          linalg.yield %kept, %at : f32, i64
        }} -> (!v, !p)"""
    tensors = {"v": "5xf32", "p": "5xi64", "out0": "5xf32", "out1": "5xi64"}
    cost = check(body, x=f"5x{SIZE}@0xf32", arrays={"x": rows()}, **tensors)
    assert moved(cost) == {"all_gather": 5 * 4 * 3, "all_reduce": 5 * 8 * 1.5}
