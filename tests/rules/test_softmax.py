import numpy as np
import pytest

from .harness import check, moved

SOFTMAX = """
    %e = tensor.empty() : !out
    %out = linalg.softmax dimension(1) ins(%x : !x) outs(%e : !out) -> !out"""


def test_rows_of_a_softmax_split_with_no_traffic():
    assert moved(check(SOFTMAX, x="5@0x6xf32", out="5@0x6xf32")) == {}


@pytest.mark.parametrize(("size", "mesh"), [(64, 4), (61, 4), (49, 8)])
def test_a_split_row_shares_only_its_maximum_and_its_sum(size, mesh):
    x = np.linspace(-300, 300, size)[None]
    x[0, :20] = -np.inf
    cost = check(SOFTMAX, mesh, x=f"1x{size}@0xf32", out=f"1x{size}@0xf32", arrays={"x": x})
    assert moved(cost) == {"all_reduce": 2 * 4 * 2 * (mesh - 1) / mesh}
