"""Real ranks, started with mpiexec."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

HERE = Path(__file__).parent
LLAMA = HERE.parents[1] / "examples" / "llama"
BIN = Path(sys.executable).parent


def mpiexec(ranks, *command, **environment):
    launcher = shutil.which("mpiexec", path=f"{BIN}{os.pathsep}{os.environ['PATH']}")
    # Unlike subprocess's own timeout, this one lets mpiexec end its ranks.
    return subprocess.run(
        ["timeout", "600", launcher, "-n", str(ranks), *map(str, command)],
        env=os.environ | environment,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )


def test_ranks_run_every_op_and_report_every_fault_as_the_simulator_does():
    files = [HERE / "test_collectives.py", HERE / "test_faults.py"]
    # Under mpi4py's launcher, a rank that fails a test ends the others.
    python = [sys.executable, "-m", "mpi4py", "-m"]
    done = mpiexec(
        6, *python, "pytest", "-xq", "-p", "no:cacheprovider", *files, MLIR_MESH_TEST_MPI="1"
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(" passed") == 6


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    program = tmp_path_factory.mktemp("llama") / "spmd.mlir"
    plan = ["--plan", LLAMA / "plans.json", "--name", "dp_tp"]
    command = [BIN / "mlir-mesh", "partition", LLAMA / "model.mlir", *plan, "-o", program]
    subprocess.run(command, check=True, capture_output=True)
    return program


def run_on(ranks, program, inputs, output, *flags):
    command = [BIN / "mlir-mesh", "run", program, "--inputs", inputs, "-o", output, "--mpi"]
    return mpiexec(ranks, *command, *flags)


def as_folder(arrays, folder):
    for name, array in arrays.items():
        np.save(folder / f"{name}.npy", array)
    return folder


@pytest.mark.parametrize("optimize", [False, True])
def test_llama_matches_pytorch_on_eight_ranks(llama, tmp_path, optimize):
    data = np.load(LLAMA / "data.npz")
    inputs = as_folder(data, tmp_path) if optimize else LLAMA / "data.npz"
    done = run_on(8, llama, inputs, tmp_path / "out.npz", *["--optimize"] * optimize)
    assert done.returncode == 0, done.stderr
    np.testing.assert_allclose(np.load(tmp_path / "out.npz")["out0"], data["out0"], atol=1e-4)


def test_a_fault_on_one_rank_ends_the_job_with_one_message(tmp_path):
    program = tmp_path / "spmd.mlir"
    program.write_text("""mesh.mesh @m(shape = ?)
func.func @main(%fine: i1, %x: tensor<f32>) -> tensor<f32> {
  cf.assert %fine, "token out of range"
  %y = mesh.all_reduce %x on @m mesh_axes = [0] : tensor<f32> -> tensor<f32>
  return %y : tensor<f32>
}""")
    inputs = as_folder({"arg0": np.array([True, False]), "arg1": np.float32([1, 2])}, tmp_path)
    done = run_on(2, program, inputs, tmp_path / "out.npz")
    assert done.returncode == 1
    assert (
        done.stderr == f"{program}:3:3: error: device 1: an assertion failed: token out of range\n"
    )
    assert not (tmp_path / "out.npz").exists()


def test_a_wrong_number_of_ranks(llama, tmp_path):
    done = run_on(2, llama, LLAMA / "data.npz", tmp_path / "out.npz")
    assert done.returncode == 1
    assert done.stderr.count("runs on 8 devices, but MPI has 2 ranks") == 1
