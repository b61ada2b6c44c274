import pytest

from .harness import check, moved

MAKERS = {
    "splat": "%s = arith.constant 2.5 : f32\n%made = tensor.splat %s : !x",
    "uniform": "%made = arith.constant dense<2.5> : !x",
    "dense": f"%made = arith.constant dense<{[[3.0 * i + j for j in range(3)] for i in range(5)]}> : !x",
    "tosa": '%made = "tosa.const"() {values = dense<2.5> : !x} : () -> !x',
    "fill": """
        %s = arith.constant 2.5 : f32
        %e = tensor.empty() : !x
        %made = linalg.fill ins(%s : f32) outs(%e : !x) -> !x""",
}


@pytest.mark.parametrize("maker", MAKERS)
def test_one_made_tensor_serves_two_layouts_and_is_never_sent(maker):
    body = f"{MAKERS[maker]}\n%out0 = arith.addf %x, %made : !x\n%out1 = arith.mulf %y, %made : !y"
    rows, columns = "5@0x3xf32", "5x3@0xf32"
    assert moved(check(body, x=rows, y=columns, out0=rows, out1=columns)) == {}


@pytest.mark.parametrize("maker", ["splat", "uniform", "fill"])
def test_a_device_makes_only_its_tile(maker):
    body = f"{MAKERS[maker]}\n%out = arith.addf %x, %made : !x"
    assert check(body, 8, x="64@0xf32", out="64@0xf32").peak_memory < 64 * 4


def test_a_dynamic_size_is_that_of_the_whole_tensor():
    body = """
        %c0 = arith.constant 0 : index
        %n = tensor.dim %x, %c0 : !x
        %count = arith.index_cast %n : index to i32
        %e = tensor.empty(%n) : !x
        %filled = linalg.fill ins(%count : i32) outs(%e : !x) -> !x
        %splat = tensor.splat %count[%n] : !x
        %sum = arith.addi %filled, %splat : !x
        %out = arith.addi %sum, %x : !x"""
    assert moved(check(body, x="?@0x3xi32", out="?@0x3xi32")) == {"all_reduce": 12}


def test_generate_sees_global_indices():
    body = """
        %out = tensor.generate {
        ^bb0(%i: index, %j: index):
          %square = arith.muli %i, %i : index
          %sum = arith.addi %square, %j : index
          %r = arith.index_cast %sum : index to i32
          tensor.yield %r : i32
        } : !out"""
    assert moved(check(body, (4, 2), out="5@0x3@1xi32")) == {}
