import numpy as np
import pytest

from .harness import check, generic, moved

MATMUL = "%out = linalg.matmul ins(%x, %w : !x, !w) outs(%c : !c) -> !out"


@pytest.mark.parametrize(("rows", "columns"), [(4, 6), (5, 7), (1, 2)])
def test_a_product_split_by_rows_and_columns_shares_its_work_and_moves_nothing(rows, columns):
    out = f"{rows}@0x{columns}@1xf32"
    cost = check(MATMUL, (2, 3), x=f"{rows}@0x8xf32", w=f"8x{columns}@1xf32", c=out, out=out)
    assert (moved(cost), cost.work) == ({}, -(-rows // 2) * -(-columns // 3) * 8)


@pytest.mark.parametrize("inner", [16, 13, 3, "?"])
@pytest.mark.parametrize("element", ["f32", "i32"])
def test_a_split_contraction_sums_once_and_counts_its_init_once(inner, element):
    x, w, out = f"2x{inner}@0x{element}", f"{inner}@0x2x{element}", f"2x2x{element}"
    assert moved(check(MATMUL, x=x, w=w, c=out, out=out)) == {"all_reduce": 24}


def test_a_sum_that_is_wanted_split_is_a_reduce_scatter():
    cost = check(MATMUL, x="4x64@0xf32", w="64@0x4xf32", c="4x4xf32", out="4@0x4xf32")
    assert moved(cost) == {"reduce_scatter": 48}


def test_two_pending_sums_are_added_and_scaled_before_one_all_reduce():
    body = """
        %p = linalg.matmul ins(%x, %w : !x, !w) outs(%c : !c) -> !out
        %q = linalg.matmul ins(%y, %w : !y, !w) outs(%c : !c) -> !out
        %s = arith.subf %p, %q : !out
        %out = arith.mulf %s, %c : !out"""
    x, out = "2x16@0xf32", "2x2xf32"
    assert moved(check(body, x=x, y=x, w="16@0x2xf32", c=out, out=out)) == {"all_reduce": 24}


@pytest.mark.parametrize("op", ["math.exp %p", "arith.mulf %p, %p", "arith.divf %c, %p"])
def test_a_pending_sum_is_resolved_before_an_op_that_is_not_linear(op):
    body = f"{MATMUL.replace('%out', '%p')}\n%out = {op} : !out"
    cost = check(body, x="2x16@0xf32", w="16@0x2xf32", c="2x2xf32", out="2x2xf32")
    assert moved(cost) == {"all_reduce": 24}


@pytest.mark.parametrize(
    ("op", "x", "w", "out"),
    [
        ("batch_matmul", "5@0x2x3", "5@0x3x2", "5@0x2x2"),
        ("batch_reduce_matmul", "2x5@0x3", "2x3x2", "5@0x2"),
        ("matvec", "5@0x3", "3", "5@0"),
        ("vecmat", "3", "3x5@0", "5@0"),
        ("mmt4d", "5@0x2x2x3", "2x2x2x3", "5@0x2x2x2"),
        ("add", "2x5@0", "2x5@0", "2x5@0"),
        ("elementwise kind=#linalg.elementwise_kind<mul>", "2x5@0", "2x5@0", "2x5@0"),
    ],
)
def test_named_ops_split_through_their_maps(op, x, w, out):
    body = f"%out = linalg.{op} ins(%x, %w : !x, !w) outs(%c : !c) -> !out"
    assert moved(check(body, x=f"{x}xf32", w=f"{w}xf32", c=f"{out}xf32", out=f"{out}xf32")) == {}


@pytest.mark.parametrize(
    ("op", "out"),
    [
        ("transpose ins(%x : !x) outs(%c : !c) permutation = [1, 0]", "3@1x5@0xf32"),
        ("broadcast ins(%x : !x) outs(%c : !c) dimensions = [1]", "5@0x2x3@1xf32"),
        ("map {math.exp} ins(%x : !x) outs(%c : !c)", "5@0x3@1xf32"),
    ],
)
def test_rearrangements_move_nothing(op, out):
    assert moved(check(f"%out = linalg.{op}", (2, 2), x="5@0x3@1xf32", c=out, out=out)) == {}


def reduction(body, element, size, **options):
    op = generic("i j; i j; i", {"x": element}, {"c": element}, body)
    return check(op, x=f"3x{size}@0x{element}", c=f"3x{element}", out=f"3x{element}", **options)


@pytest.mark.parametrize("size", [16, 9])
@pytest.mark.parametrize(
    "name",
    [
        *("addf", "mulf", "maximumf", "minimumf", "maxnumf", "minnumf"),
        *("addi", "muli", "maxsi", "minsi", "maxui", "minui", "andi", "ori", "xori"),
    ],
)
def test_an_associative_reduction_is_split_with_its_own_collective(name, size):
    element = "f32" if name.endswith("f") else "i32"
    cost = reduction(f"%r = arith.{name} %x_, %c_ : {element}", element, size)
    assert moved(cost) == {"all_reduce": 18}


@pytest.mark.parametrize("name", ["andi", "ori", "xori", "addi", "maxsi", "maxui", "minui"])
def test_booleans_reduce_too(name):
    arrays = {"x": [[0] * 21, [1] * 21, [0] * 20 + [1]], "c": [0, 1, 0]}
    cost = reduction(f"%r = arith.{name} %x_, %c_ : i1", "i1", 21, arrays=arrays)
    assert list(moved(cost)) == ["all_reduce"]


@pytest.mark.parametrize("name", ["maximumf", "minimumf", "maxnumf", "minnumf"])
def test_each_extreme_keeps_its_own_view_of_nan(name):
    arrays = {"x": [[np.nan] * 9, [-1, 2, 3, *[np.nan] * 6], range(9)], "c": [np.nan, 0, np.nan]}
    cost = reduction(f"%r = arith.{name} %x_, %c_ : f32", "f32", 9, arrays=arrays)
    assert list(moved(cost)) == ["all_reduce"]


@pytest.mark.parametrize(
    "body",
    [
        "%r = arith.subf %x_, %c_ : f32",
        "%m = arith.mulf %c_, %x_ : f32\n%r = arith.addf %m, %x_ : f32",
        "%d = arith.addf %c_, %c_ : f32\n%r = arith.addf %d, %x_ : f32",
        "%t = math.tanh %c_ : f32\n%r = arith.addf %t, %x_ : f32",
        "%r = arith.negf %x_ : f32",
    ],
)
def test_a_reduction_that_is_not_associative_stays_whole(body):
    assert "all_reduce" not in moved(reduction(body, "f32", 9))


def test_padding_does_not_enter_a_sum_of_terms_that_are_not_zero_at_zero():
    cost = reduction("%e = math.exp %x_ : f32\n%r = arith.addf %e, %c_ : f32", "f32", 9)
    assert moved(cost) == {"all_reduce": 18}


def test_padding_trips_no_assertion_and_no_division():
    body = """
        %limit = arith.constant 100 : i32
        %small = arith.cmpi slt, %x_, %limit : i32
        cf.assert %small, "too large"
        %r = arith.divsi %c_, %x_ : i32"""
    op, tensor = generic("i; i; i", {"x": "i32"}, {"c": "i32"}, body), "5@0xi32"
    assert moved(check(op, x=tensor, c=tensor, out=tensor)) == {}


def test_an_index_counts_through_the_whole_tensor():
    body = "%i = linalg.index 0 : index\n%r = arith.index_cast %i : index to i32"
    op = generic("i; i", {}, {"c": "i32"}, body)
    assert moved(check(op, (2, 3), c="13@10xi32", out="13@10xi32")) == {}


@pytest.mark.parametrize(
    ("access", "x"),
    [("i i j", "6x6x5@0"), ("5-i j", "6x5@0"), ("i*2+1 j", "12x5@0"), ("(i)mod(2) j", "2x5@0")],
)
def test_a_map_that_repeats_reverses_or_skips_leaves_other_loops_free(access, x):
    op = generic(f"i j; {access}; i j", {"x": "f32"}, {"c": "f32"}, "%r = arith.negf %x_ : f32")
    assert moved(check(op, x=f"{x}xf32", c="6x5@0xf32", out="6x5@0xf32")) == {}


@pytest.mark.parametrize(
    ("access", "x"),
    [("i i", "6@0x6"), ("5-i", "6@0"), ("i+j", "10@0"), ("i*5+j", "30@0"), ("i+j i", "10@0x6")],
)
def test_such_a_map_is_right_where_its_own_dimension_is_split(access, x):
    op = generic(f"i j; {access}; i j", {"x": "f32"}, {"c": "f32"}, "%r = arith.negf %x_ : f32")
    assert check(op, x=f"{x}xf32", c="6@0x5xf32", out="6@0x5xf32").bytes > 0
