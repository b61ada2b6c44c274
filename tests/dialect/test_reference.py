import re
import subprocess
import sys
from pathlib import Path

import pytest
from mlir import ir

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/dialect.md").read_text()


def test_the_reference_is_current():
    generate = [sys.executable, ROOT / "td/reference.py"]
    assert subprocess.check_output(generate, text=True) == PAGE, "run `make docs`"


@pytest.mark.parametrize("example", re.findall(r"```mlir\n(.*?)```", PAGE, re.DOTALL))
def test_each_example_verifies(example, context):
    if example.startswith("%"):
        function = f"func.func @f(%x: tensor<8x8xf32>, %i: index) {{ {example} return }}"
        example = f"mesh.mesh @m(shape = 2x4) {function}"
    assert ir.Module.parse(example).operation.verify()
