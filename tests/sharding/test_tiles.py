import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mlir_mesh import RunError
from mlir_mesh.sharding.layout import DYNAMIC, Layout, Mesh, Split
from mlir_mesh.sharding.tiles import assemble, cut

LINE, GRID = Mesh("m", (3,)), Mesh("m", (2, 3))
NAN = float("nan")


def tiles_of(whole, layout, sizes):
    return [cut(whole, layout, device, sizes) for device in range(np.prod(sizes))]


@pytest.mark.parametrize(
    ("mesh", "split", "expected"),
    [
        (LINE, Split.of(4, (0,)), [[0, 1], [2, 3], [NAN, NAN]]),
        (LINE, Split.of(DYNAMIC, (0,)), [[0, 1, 2], [3, 4, 5], [6]]),
        (Mesh("m", (DYNAMIC,)), Split.of(4, (0,)), [[0, 1], [2, 3], []]),
        (LINE, Split(((5, (0,)),), (1, 1)), [[NAN, 0, 1, 2], [1, 2, 3, 4], [3, 4, NAN, NAN]]),
        (LINE, Split(((5, (0,)),), offsets=(0, 1, 1, 5)), [[0], [], [1, 2, 3, 4]]),
        (LINE, Split(((2, ()), (3, (0,)))), [[0, 3], [1, 4], [2, 5]]),
        (GRID, Split.of(6, (1, 0)), [[0], [2], [4], [1], [3], [5]]),
        (GRID, Split(((3, (0,)), (3, (1,)))), [[0, 3], [1, 4], [2, 5], [6, NAN], [7, NAN], [8, NAN]]),
    ],
    ids=["padded", "ragged", "dynamic mesh", "halo", "offsets", "factors", "order", "padded factor"],
)  # fmt: skip
def test_tiles_follow_the_split(mesh, split, expected):
    whole = np.arange(7 if split.size == DYNAMIC else split.size, dtype=np.float32)
    layout, sizes = Layout(mesh, (split,)), (2, 3) if mesh == GRID else (3,)
    tiles = tiles_of(whole, layout, sizes)
    np.testing.assert_equal([tile.tolist() for tile in tiles], expected)
    np.testing.assert_array_equal(assemble(tiles, layout, sizes), whole)


@st.composite
def laid_out(draw):
    sizes = tuple(draw(st.lists(st.integers(1, 3), min_size=1, max_size=3)))
    mesh = Mesh("m", tuple(draw(st.sampled_from([n, n, DYNAMIC])) for n in sizes))
    free = list(draw(st.permutations(range(len(sizes)))))

    def some_axes():
        return tuple(free.pop() for _ in range(draw(st.integers(0, len(free)))))

    dims, shape = [], []
    for _ in range(draw(st.integers(0, 3))):
        size, axes = draw(st.integers(0, 7)), some_axes()
        declared = draw(st.sampled_from([size, DYNAMIC]))
        if draw(st.booleans()):
            minor = some_axes()
            inner = draw(st.integers(1, 2)) * Mesh("m", sizes).count(minor)
            dims.append(Split(((declared, axes), (inner, minor))))
            size *= inner
        else:
            halo = (draw(st.integers(0, 3)), draw(st.integers(0, 3))) if axes else (0, 0)
            dims.append(Split(((declared, axes),), halo))
        shape.append(size)
    dtype = draw(st.sampled_from([np.float16, np.int32, np.uint8, np.bool_]))
    kinds = ["sum", "product", "max", "min"]
    kinds += ["average"] if dtype == np.float16 else ["bitwise_and", "bitwise_or", "bitwise_xor"]
    whole = np.random.default_rng(0).integers(-3, 4, shape).astype(dtype)
    return whole, Layout(mesh, tuple(dims), some_axes(), draw(st.sampled_from(kinds))), sizes


@settings(max_examples=300, derandomize=True, deadline=None)
@given(laid_out())
def test_assembly_undoes_cutting(case):
    whole, layout, sizes = case
    tiles = tiles_of(whole, layout, sizes)
    for tile in tiles:
        assert all(size in (DYNAMIC, found) for size, found in zip(layout.tile, tile.shape))
    np.testing.assert_array_equal(assemble(tiles, layout, sizes), whole, strict=True)


def test_partial_tiles_are_reduced():
    layout = Layout(GRID, (Split.of(2, (0,)),), (1,), "max")
    tiles = [np.array([value]) for value in (1, 5, 2, -7, -3, -4)]
    assert assemble(tiles, layout, (2, 3)).tolist() == [5, -3]


def test_replicas_must_agree_outside_padding():
    layout = Layout.of(Mesh("m", (2, 2)), (3,), [[0]])
    tiles = [np.array(tile) for tile in ([NAN, 1], [NAN, 1], [2.0, 8], [2.0, 9])]
    np.testing.assert_array_equal(assemble(tiles, layout, (2, 2)), [NAN, 1, 2])
    tiles[3][0] = NAN
    with pytest.raises(RunError, match="replicas on devices 2 and 3 disagree in 1 of 1 elements"):
        assemble(tiles, layout, (2, 2))


def test_a_tile_of_the_wrong_size_is_refused():
    tiles = [np.zeros(size) for size in (1, 3, 2)]
    with pytest.raises(RunError, match=r"device 0 holds a tile of shape \(1,\)"):
        assemble(tiles, Layout.of(LINE, (DYNAMIC,), [[0]]), (3,))


def test_cutting_never_copies_the_whole():
    endless = np.broadcast_to(np.float32(1), (2**22 + 1, 2**22))
    layout = Layout.of(Mesh("m", (2**21, 2**20)), endless.shape, [[0], [1]])
    assert cut(endless, layout, 0, layout.mesh.shape).tolist() == [[1] * 4] * 3
