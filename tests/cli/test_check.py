import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from mlir import ir

from mlir_mesh.cli.compare import compare
from mlir_mesh.cli.inputs import candidates
from mlir_mesh.dialect.signatures import entry_function

CHECK = "check model.mlir --plan plan.json"
LLAMA = Path(__file__).parents[2] / "examples/llama"


@pytest.mark.parametrize("inputs", ["", "--inputs llama/data.npz"])
def test_the_example_checks(command, inputs):
    Path("llama").symlink_to(LLAMA)
    status, out, err = command(
        f"check llama/model.mlir --plan llama/plans.json --name dp_tp {inputs}"
    )
    assert (status, err) == (0, "")
    assert out.endswith("ok: the results match on 8 devices\n")
    assert ("against llama/data.npz" in out) == bool(inputs)


def test_results_that_differ_from_the_file_are_a_mismatch(command):
    data = dict(np.load("data.npz"))
    data["out0"][2, 3] += 0.01
    np.savez("data.npz", **data)
    status, out, _ = command(f"{CHECK} --inputs data.npz")
    assert status == 1
    assert "MISMATCH in result 0 against data.npz: 1 of 32 elements differ; at [2, 3]" in out
    assert "partitioning is not the cause" in out
    status, out, _ = command(f"{CHECK} --inputs data.npz --tolerance 0.1 --json")
    assert (status, json.loads(out)["check"]["ok"]) == (0, True)


def test_a_wrong_rule_is_traced_to_its_op(command):
    rule = "a b, a b -> a b"  # It forgets that the normalized dimension must stay whole.
    Path(
        "model.mlir"
    ).write_text("""func.func private @soft(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
      %e = tensor.empty() : tensor<4x8xf32>
      %s = linalg.softmax dimension(1) ins(%x : tensor<4x8xf32>) outs(%e : tensor<4x8xf32>) -> tensor<4x8xf32>
      return %s : tensor<4x8xf32>
    }
    func.func @main(%x: tensor<4x8xf32>) -> tensor<4x8xf32> {
      %a = math.tanh %x : tensor<4x8xf32>
      %s = func.call @soft(%a) : (tensor<4x8xf32>) -> tensor<4x8xf32>
      %y = math.exp %s : tensor<4x8xf32>
      return %y : tensor<4x8xf32>
    }""")
    Path("plan.json").write_text(
        '{"mesh": 4, "args": {"0": [null, 0]}, "results": {"*": [null, 0]}}'
    )
    Path("rules.py").write_text(
        f"import mlir_mesh\nmlir_mesh.rule('linalg.softmax')(lambda op: mlir_mesh.Rule.parse({rule!r}))"
    )
    assert command(CHECK).status == 0
    # In a process of its own, since a rule stays registered.
    line = [Path(sys.executable).with_name("mlir-mesh"), *CHECK.split(), "--plugin", "rules.py"]
    done = subprocess.run(line, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1
    assert "model.mlir:3:12: linalg.softmax is the first op whose value differs" in done.stdout


def test_random_token_ids_span_the_vocabulary():
    with ir.Context():
        module = ir.Module.parse((LLAMA / "model.mlir").read_text())
        tokens, mask, *_ = next(candidates(entry_function(module), seed=0))
    assert tokens.min() >= 0 and 192 <= tokens.max() < 256
    assert mask.any() and not mask.all()


def test_random_inputs_turn_positive_where_they_must(command):
    Path("model.mlir").write_text("""func.func @main(%x: tensor<?x8xf32>) -> tensor<?x8xf32> {
      %y = math.rsqrt %x : tensor<?x8xf32>
      return %y : tensor<?x8xf32>
    }""")
    Path("plan.json").write_text('{"mesh": 5, "args": {"0": [0]}}')
    status, _, err = command(CHECK)
    assert (status, err) == (0, "")


def test_a_program_that_no_random_input_suits_asks_for_real_ones(command):
    Path("model.mlir").write_text("""func.func @main(%x: tensor<8xf32>, %n: i32) -> tensor<8xf32> {
      %c = arith.constant 1000 : i32
      %ok = arith.cmpi eq, %n, %c : i32
      cf.assert %ok, "n must be 1000"
      return %x : tensor<8xf32>
    }""")
    status, _, err = command("check model.mlir --mesh 2")
    assert status == 1
    assert "--inputs" in err and "n must be 1000" in err


def test_a_model_too_large_to_run_is_refused_at_once(command):
    huge = "tensor<1000000x1000000xf32>"
    Path("model.mlir").write_text(f"func.func @main(%x: {huge}) -> {huge} {{ return %x : {huge} }}")
    status, _, err = command("check model.mlir --mesh 2")
    assert status == 1
    assert "needs 3.638 TiB, and the limit" in err


@pytest.mark.parametrize(
    ("got", "expected", "same"),
    [
        ([1.00001, np.nan, -np.inf], [1, np.nan, -np.inf], True),
        ([np.nan], [1.0], False),
        ([1.0], [np.inf], False),
        ([2e-5], [1e-5], False),
        ([1e-9], [-1e-9], True),
        ([0.6, -3e38, -3e38, 1, 1], [0.5, -3e38, -3e38, 1, 1], False),
        ([2**60 + 1], [2**60], False),
        ([1.0], [[1.0]], False),
    ],
)
def test_only_rounding_is_forgiven(got, expected, same):
    assert (compare(np.array(got), np.array(expected), 1e-4).fault is None) == same
