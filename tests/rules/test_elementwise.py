import pytest

from .harness import check, moved


@pytest.mark.parametrize("rows", [8, 5, "?"])
@pytest.mark.parametrize(
    ("body", "operand", "result"),
    [
        ("%out = math.fma %x, %y, %x : !x", "f32", "f32"),
        ("%out = arith.cmpf olt, %x, %y : !x", "f32", "i1"),
        ("%out = arith.sitofp %x : !x to !out", "i32", "f64"),
        ("%out = tensor.bitcast %x : !x to !out", "f32", "i32"),
        ("%t = arith.constant false\n%out = arith.select %t, %x, %y : !x", "f32", "f32"),
        ("%low, %out = arith.mulsi_extended %x, %y : !x", "i8", "i8"),
    ],
)
def test_elementwise_ops_move_nothing(body, operand, result, rows):
    x = f"{rows}@0x3@1x{operand}"
    assert moved(check(body, (4, 2), x=x, y=x, out=f"{rows}@0x3@1x{result}")) == {}


@pytest.mark.parametrize("name", ["divsi", "remui", "ceildivsi", "floordivsi"])
def test_nothing_is_divided_by_padding(name):
    # Both operands hold the same poison, so the divisor is zero just where there is padding.
    body = f"%d = arith.subi %x, %y : !x\n%out = arith.{name} %x, %d : !x"
    arrays = {"x": [5, -7, 9, 4, 8], "y": [2, 2, 11, 1, -3]}
    assert moved(check(body, x="5@0xi32", y="5@0xi32", out="5@0xi32", arrays=arrays)) == {}


def test_operands_in_two_layouts_meet_by_one_all_to_all():
    cost = check("%out = arith.addf %x, %y : !x", x="8@0x8xf32", y="8x8@0xf32", out="8@0x8xf32")
    assert moved(cost) == {"all_to_all": 48}


@pytest.mark.parametrize(("x", "out"), [("7@0x?", "7@0x7"), ("8@0x3", "?@0x3")])
def test_a_cast_keeps_the_tiles(x, out):
    assert moved(check("%out = tensor.cast %x : !x to !out", x=f"{x}xf32", out=f"{out}xf32")) == {}


@pytest.mark.parametrize(("x", "out"), [("7@0", "?@0"), ("?@0", "7@0")])
def test_a_cast_between_padded_and_ragged_tiles_goes_through_the_whole_dimension(x, out):
    cost = check("%out = tensor.cast %x : !x to !out", x=f"{x}xf32", out=f"{out}xf32")
    assert "all_gather" in moved(cost)
