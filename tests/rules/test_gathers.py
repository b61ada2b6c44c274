import numpy as np
import pytest

from .harness import check, generic, moved


def lookup(element, then="%r = arith.select %true, %v, %v"):
    body = f"""
        %true = arith.constant true
        %row = arith.index_cast %ids_ : i64 to index
        %column = linalg.index 1 : index
        %v = tensor.extract %table[%row, %column] : !table
        {then} : {element}"""
    return generic("i j; i; i j", {"ids": "i64"}, {"c": element}, body)


@pytest.mark.parametrize("rows", [64, 61])
@pytest.mark.parametrize(("element", "size"), [("f32", 4), ("i64", 8), ("i1", 1)])
def test_a_split_table_is_not_gathered(rows, element, size):
    out, arrays = f"4x3x{element}", {"ids": [0, rows - 1, 16, 15]}
    table = f"{rows}@0x3x{element}"
    cost = check(lookup(element), table=table, ids="4xi64", c=out, out=out, arrays=arrays)
    assert moved(cost) == {"all_reduce": 12 * size * 1.5}


def test_what_follows_a_lookup_is_computed_only_where_the_row_is():
    op, arrays = lookup("f32", "%r = math.exp %v"), {"ids": [0, 60, 16, 15]}
    cost = check(op, table="61@0x3xf32", ids="4xi64", c="4x3xf32", out="4x3xf32", arrays=arrays)
    assert moved(cost) == {"all_reduce": 72}


def test_columns_of_a_table_and_rows_of_its_indices_split_with_no_traffic():
    out, arrays = "5@0x7@1xf32", {"ids": [0, 8, 3, 3, 1]}
    cost = check(
        lookup("f32"), (2, 3), table="9x7@1xf32", ids="5@0xi64", c=out, out=out, arrays=arrays
    )
    assert moved(cost) == {}


def test_each_row_reads_at_its_own_index_with_no_traffic():
    body = """
        %row = linalg.index 0 : index
        %column = arith.index_cast %ids_ : i64 to index
        %r = tensor.extract %x[%row, %column] : !x"""
    op, arrays = generic("i; i; i", {"ids": "i64"}, {"c": "f32"}, body), {"ids": np.arange(5)[::-1]}
    cost = check(op, x="5@0x6xf32", ids="5@0xi64", c="5@0xf32", out="5@0xf32", arrays=arrays)
    assert moved(cost) == {}


def test_a_table_that_gives_the_index_into_another_is_read_whole():
    body = """
        %row = arith.index_cast %ids_ : i64 to index
        %next = tensor.extract %links[%row] : !links
        %at = arith.index_cast %next : i64 to index
        %r = tensor.extract %table[%at] : !table"""
    op = generic("i; i; i", {"ids": "i64"}, {"c": "f32"}, body)
    arrays = {"ids": [4, 0], "links": [60, 1, 2, 3, 17]}
    tensors = {"links": "5@0xi64", "table": "61@0xf32", "ids": "2xi64", "c": "2xf32"}
    assert moved(check(op, out="2xf32", arrays=arrays, **tensors)) == {
        "all_gather": 48,
        "all_reduce": 12,
    }
