import pytest

from .harness import check, moved

ROW = 3 * 4


def pad(low, high, x, out):
    body = f"""
        %two = arith.constant 2 : index
        %fill = arith.constant 1.5 : f32
        %out = tensor.pad %x low[{low}] high[{high}] {{
        ^bb0(%i: index, %j: index):
          tensor.yield %fill : f32
        }} : !x to !out"""
    return check(body, x=f"{x}xf32", out=f"{out}xf32")


@pytest.mark.parametrize(
    ("low", "x", "out"),
    [("0, 2", "5@0x3", "5@0x6"), ("0, %two", "5@0x3", "5@0x?"), ("0, 2", "?@0x3", "?@0x6")],
)
def test_padding_a_whole_dimension_moves_nothing(low, x, out):
    assert moved(pad(low, "0, 1", x, out)) == {}


@pytest.mark.parametrize(
    ("size", "low", "high", "rows"),
    [(29, 0, 3, 0), (30, 1, 1, 1), (32, 2, 2, 2), (32, -1, 1, 1), (32, 1, -1, 1)],
)
def test_padding_split_rows_moves_only_those_that_change_device(size, low, high, rows):
    cost = pad(f"{low}, 0", f"{high}, 0", f"{size}@0x3", f"{size + low + high}@0x3")
    assert moved(cost) == ({"shift": rows * ROW} if rows else {})


def concat(dim, x, y, out):
    body = f"%out = tensor.concat dim({dim}) %x, %y : (!x, !y) -> !out"
    return check(body, x=f"{x}xf32", y=f"{y}xf32", out=f"{out}xf32")


@pytest.mark.parametrize(("y", "out"), [("5@0x2", "5@0x5"), ("5@0x?", "5@0x?")])
def test_concatenation_along_a_whole_dimension_moves_nothing(y, out):
    assert moved(concat(1, "5@0x3", y, out)) == {}


def test_appending_to_split_rows_does_not_gather_them():
    cost = concat(0, "61@0x3", "2@0x3", "63@0x3")
    assert cost.bytes <= 3 * ROW


def test_concatenation_of_operands_that_all_devices_have_moves_nothing():
    assert moved(concat(0, "5x3", "6x3", "11@0x3")) == {}


@pytest.mark.parametrize(
    ("user", "y", "out"),
    [
        ("tensor.concat dim(0) %p, %y : (!p, !y) -> !out", "5@0x3", "14@0x3"),
        ("tensor.concat dim(0) %y, %p, %y : (!y, !p, !y) -> !out", "5@0x3", "19@0x3"),
        ("tensor.extract_slice %p[1, 0] [4, 3] [2, 1] : !p to !out", "1", "4@0x3"),
        ("tensor.insert_slice %p into %y[0, 2, 0] [1, 9, 3] [1, 1, 1] : !p into !y", "2x12@0x3", "2x12@0x3"),
    ],
)  # fmt: skip
@pytest.mark.parametrize("rows", [1, 4])
def test_an_op_that_reads_through_a_pad_sees_the_padded_shape(user, y, out, rows):
    body = f"""
        %fill = arith.constant 1.5 : f32
        %p = tensor.pad %x low[3, 0] high[{6 - rows}, 0] {{
        ^bb0(%i: index, %j: index):
          tensor.yield %fill : f32
        }} : !x to !p
        %out = {user}""".replace("!p", "tensor<9x3xf32>")
    cost = check(body, x=f"{rows}@0x3xf32", y=f"{y}xf32", out=f"{out}xf32")
    assert cost.results["out0"].axes
