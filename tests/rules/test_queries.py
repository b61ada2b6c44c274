import pytest

from .harness import check, moved


@pytest.mark.parametrize("query", ["dim %x, %c0", "rank %x"])
def test_a_query_of_shape_answers_for_the_whole_tensor(query):
    body = f"""
        %c0 = arith.constant 0 : index
        %n = tensor.{query} : !x
        %m = arith.index_cast %n : index to i64
        %out = tensor.from_elements %m : !out"""
    assert moved(check(body, x="5@0x3xf32", out="i64")) == {}


@pytest.mark.parametrize("place", [0, 16, 60])
def test_extract_sends_one_element(place):
    body = f"""
        %at = arith.constant {place} : index
        %v = tensor.extract %x[%at] : !x
        %out = tensor.from_elements %v : !out"""
    assert moved(check(body, x="61@0xf32", out="f32")) == {"all_reduce": 6}


@pytest.mark.parametrize("place", [0, 16, 60])
def test_insert_writes_only_on_the_device_that_has_the_place(place):
    body = f"""
        %at = arith.constant {place} : index
        %v = arith.constant 9.0 : f32
        %out = tensor.insert %v into %x[%at] : !x"""
    assert moved(check(body, x="61@0xf32", out="61@0xf32")) == {}
