import re

import pytest

from .harness import check, moved


def collapse(x, out, mesh=4):
    body = "%out = tensor.collapse_shape %x [[0, 1]] : !x into !out"
    return check(body, mesh, x=f"{x}xf32", out=f"{out}xf32")


def expand(x, out, mesh=4):
    shape = re.sub(r"@\d+", "", out).replace("x", ", ")
    body = f"%out = tensor.expand_shape %x [[0, 1]] output_shape [{shape}] : !x into !out"
    return check(body, mesh, x=f"{x}xf32", out=f"{out}xf32")


@pytest.mark.parametrize(
    ("wide", "flat", "mesh"),
    [("8@0x3", "24@0", 4), ("1x7@0", "7@0", 4), ("2@0x6@1", "12@01", (2, 3)), ("7@0x2", "14@0", 4)],
)
def test_a_reshape_whose_tiles_line_up_moves_nothing(wide, flat, mesh):
    assert moved(collapse(wide, flat, mesh)) == moved(expand(flat, wide, mesh)) == {}


@pytest.mark.parametrize(
    ("wide", "flat"), [("5@0x8", "40@0"), ("3x8@0", "24@0"), ("3x7@0", "21@0")]
)
def test_a_reshape_whose_tiles_do_not_line_up_reshards(wide, flat):
    assert collapse(wide, flat).bytes > 0
    assert expand(flat, wide).bytes > 0


def test_merged_dimensions_keep_a_mesh_axis_each():
    body = """
        %flat = tensor.collapse_shape %x [[0, 1]] : !x into tensor<24xf32>
        %e = math.exp %flat : tensor<24xf32>
        %out = tensor.expand_shape %e [[0, 1]] output_shape [4, 6] : tensor<24xf32> into !out"""
    assert moved(check(body, (2, 3), x="4@0x6@1xf32", out="4@0x6@1xf32")) == {}


def test_a_dynamic_batch_stays_split_through_a_merge():
    body = """
        %c0 = arith.constant 0 : index
        %n = tensor.dim %x, %c0 : !x
        %flat = tensor.collapse_shape %x [[0, 1]] : !x into tensor<?xf32>
        %out = tensor.expand_shape %flat [[0, 1]] output_shape [%n, 3] : tensor<?xf32> into !out"""
    assert check(body, x="?@0x3xf32", out="?@0x3xf32").bytes <= 12


def test_a_general_reshape_splits_the_factor_that_both_shapes_share():
    body = """
        %shape = arith.constant dense<[16, 6]> : tensor<2xi64>
        %out = tensor.reshape %x(%shape) : (!x, tensor<2xi64>) -> !out"""
    assert moved(check(body, x="12@0x8xf32", out="16@0x6xf32")) == {}


@pytest.mark.parametrize(
    ("x", "sizes", "out", "free"),
    [
        ("?@0x12@1", [7, 4, 3], "?@0x4@1x3", True),
        ("2@1x?@0x2x3", [2, 7, 6], "2@1x?@0x6", True),
        ("?@0x4x6@1", [28, 6], "?@0x6@1", False),
        ("?x6@1", [1, 7, 6], "?x7x6@1", True),
        ("?@0x6@1", [1, 7, 6], "?@0x7x6@1", False),
    ],
)
def test_a_general_reshape_relates_one_dynamic_size_to_the_other(x, sizes, out, free):
    body = "%out = tensor.reshape %x(%shape) : (!x, !shape) -> !out"
    tensors = {"x": f"{x}xf32", "shape": f"{len(sizes)}xi64", "out": f"{out}xf32"}
    assert (check(body, (3, 2), arrays={"shape": sizes}, **tensors).bytes == 0) == free


def test_the_first_op_of_a_function_may_be_followed_by_a_measurement_of_its_result():
    body = "%out = tensor.reshape %x(%shape) : (!x, !shape) -> !out"
    cost = check(body, x="?@0x8xf32", shape="1xi64", out="?xf32", arrays={"shape": [56]})
    assert "all_gather" in moved(cost)
