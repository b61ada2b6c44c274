import numpy as np
import pytest
from mlir import ir

import mlir_mesh

from .harness import check, generic, moved

READ = """
    %zero = arith.constant 0 : i64
    %size = arith.constant 5 : i64
    %negative = arith.cmpi slt, %ids_, %zero : i64
    %wrapped = arith.addi %ids_, %size : i64
    %id = arith.select %negative, %wrapped, %ids_ : i64
    %row = arith.index_cast %id : i64 to index
    %column = linalg.index 1 : index
    %r = tensor.extract %x[%row, %column] : !x"""
GATHER = generic("i j; i 0; i j", {"ids": "i64"}, {"c": "f32"}, READ).replace(
    "!ids", "tensor<5x1xi64>"
)
TENSORS = dict.fromkeys(["x", "c", "out"], "5@0x3xf32")


def counted(last):
    body = f"""
        %i = linalg.index 0 : index
        %n = arith.index_cast %i : index to i64
        %none = arith.constant 0 : i64
        %four = arith.constant 4 : i64
        %r = {last} : i64"""
    iota = generic("i; i", {}, {"e": "i64"}, body, "%iota").replace("!e", "tensor<5xi64>")
    return f"""
        %e = tensor.empty() : tensor<5xi64>
        {iota}
        %ids = tensor.expand_shape %iota [[0, 1]] output_shape [5, 1] : tensor<5xi64> into tensor<5x1xi64>"""


def constant(numbers):
    return f"%ids = arith.constant dense<{[[n] for n in numbers]}> : tensor<5x1xi64>"


@pytest.mark.parametrize(
    "ids", [counted("arith.addi %n, %none"), constant(range(5))], ids=["loop", "constant"]
)
def test_a_gather_at_an_iota_moves_nothing(ids):
    assert moved(check(ids + GATHER, **TENSORS)) == {}


@pytest.mark.parametrize(
    "ids",
    [counted("arith.subi %four, %n"), constant([0, 1, 2, 4, 3]), constant([0] * 5)],
    ids=["reversed", "permuted", "splat"],
)
def test_an_index_that_only_resembles_an_iota_is_a_lookup(ids):
    assert check(ids + GATHER, **TENSORS).bytes > 0


@pytest.mark.parametrize(("numbers", "free"), [(range(5), True), ([0, 1, 2, 4, 3], False)])
def test_an_iota_is_recognised_in_a_resource(context, numbers, free):
    blob = "08000000" + np.array(numbers, "<i8").tobytes().hex()
    module = ir.Module.parse(f"""
        !x = tensor<5x3xf32>
        !c = !x
        func.func @main(%x: !x, %c: !c) -> !x {{
          %ids = arith.constant dense_resource<ids> : tensor<5x1xi64>
          {GATHER}
          return %out : !x
        }}
        {{-# dialect_resources: {{builtin: {{ids: "0x{blob}"}}}} #-}}""")
    mlir_mesh.partition(module, mlir_mesh.Plan(4, {"*": [0]}, {0: [0]}))
    x = np.arange(15, dtype=np.float32).reshape(5, 3)
    np.testing.assert_array_equal(mlir_mesh.run(module, x, x)[0], x[list(numbers)])
    assert (mlir_mesh.cost(module).bytes == 0) == free
