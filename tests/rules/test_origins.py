import pytest

from .harness import check, generic, moved

SIZE = """
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %n = tensor.dim %x, %c0 : !x
    %wide = arith.index_cast %n : index to i64
    %again = arith.index_cast %wide : i64 to index
    %e = tensor.empty(%again) : !x
"""
MAKERS = {
    "elementwise": "%y = math.exp %x : !x",
    "linalg": "%y = linalg.exp ins(%x : !x) outs(%e : !x) -> !x",
    "slice": "%y = tensor.extract_slice %x[0, 0] [%n, 3] [1, 1] : !x to !x",
    "reshapes": """
        %u = tensor.expand_shape %x [[0, 1], [2]] output_shape [%n, 1, 3] : !x into tensor<?x1x3xf32>
        %y = tensor.collapse_shape %u [[0, 1], [2]] : tensor<?x1x3xf32> into !x""",
}
MEASURING = {"all_reduce": 12}
"""The devices add up their tiles' lengths, once."""


@pytest.mark.parametrize("maker", MAKERS)
def test_a_slice_of_all_rows_is_seen_to_be_one(maker):
    body = (
        f"{SIZE}{MAKERS[maker]}\n%out = tensor.extract_slice %y[0, 1] [%n, 2] [1, 1] : !x to !out"
    )
    assert moved(check(body, x="?@0x3xf32", out="?@0x2xf32")) == MEASURING


def test_a_slice_of_fewer_rows_is_not():
    body = f"""{SIZE}%fewer = arith.subi %n, %c1 : index
        %out = tensor.extract_slice %x[0, 1] [%fewer, 2] [1, 1] : !x to !out"""
    assert moved(check(body, x="?@0x3xf32", out="?@0x2xf32")) != MEASURING


@pytest.mark.parametrize(("size", "free"), [("%n", True), ("%c1", False)])
def test_a_dynamic_broadcast_to_the_same_size_reads_its_own_rows(size, free):
    read = f"""
        %i = linalg.index 0 : index
        %j = linalg.index 1 : index
        %single = arith.cmpi eq, {size}, %c1 : index
        %row = arith.select %single, %c0, %i : index
        %r = tensor.extract %x[%row, %j] : !x"""
    body = SIZE + generic("i j; i j", {}, {"e": "f32"}, read).replace("!e", "!x")
    assert (moved(check(body, x="?@0x3xf32", out="?@0x3xf32")) == MEASURING) == free
