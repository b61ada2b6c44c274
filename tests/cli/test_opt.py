import subprocess

import pytest

SOURCE = b"""mesh.mesh @m(shape = 2)
func.func @f() -> index {
  %0 = mesh.mesh_shape @m : index
  return %0 : index
}
"""
INVALID = SOURCE.replace(b"@m :", b"@m axes = [4] :")
PLUGIN = """
import mlir_mesh
from mlir import ir

@mlir_mesh.register_pass(anchor="func.func")
def add_tag(op, *, times: int = 1):
    op.attributes["tag"] = ir.StringAttr.get("x" * times)
"""


@pytest.fixture
def opt(tmp_path):
    def run(*arguments, source=SOURCE, status=0):
        done = subprocess.run(
            ["mesh-opt", *arguments], input=source, capture_output=True, cwd=tmp_path, timeout=120
        )
        errors = done.stderr.decode()
        assert done.returncode == status and "Traceback" not in errors, errors
        return done.stdout.decode(), errors

    return run


@pytest.mark.parametrize(
    "flags",
    [
        ["--mesh-simplify"],
        ["-test-mesh-simplifications", "--canonicalize=max-iterations=2"],
        ["--pass-pipeline=builtin.module(func.func(test-single-fold, test-mesh-simplifications))"],
        ["-pass-pipeline", "builtin.module(test-mesh-simplifications)", "--verify-each=0"],
    ],
)
def test_passes_go_by_flag_or_pipeline_and_by_llvms_names(opt, flags):
    assert "arith.constant 2 : index" in opt(*flags)[0]


def test_a_file_named_like_an_alias_keeps_its_name(opt, tmp_path):
    (tmp_path / "sharding-propagation").write_bytes(SOURCE)
    output, _ = opt("sharding-propagation", "--mlir-print-debuginfo", source=b"")
    assert '"sharding-propagation":3:8' in output


def test_folding_keeps_unused_ops(opt):
    source = b"""func.func @f(%x: index) {
      %zero = arith.constant 0 : index
      %size = arith.addi %x, %zero : index
      %unused = tensor.empty(%size) : tensor<?xf32>
      return
    }"""
    output, _ = opt("--mesh-fold", source=source)
    assert "tensor.empty(%arg0)" in output and "arith" not in output


def test_reports_go_to_standard_error(opt):
    _, errors = opt("--mesh-simplify", "--mlir-print-ir-after-all", "--mlir-timing")
    assert "IR Dump After mesh-simplify" in errors and "Execution time report" in errors


def test_a_diagnostic_shows_the_line_and_spares_the_output_file(opt, tmp_path):
    (tmp_path / "out.mlir").write_text("precious")
    _, errors = opt("-o", "out.mlir", source=INVALID, status=1)
    assert "<stdin>:3:8: error:" in errors and "%0 = mesh.mesh_shape @m axes = [4]" in errors
    assert (tmp_path / "out.mlir").read_text() == "precious"


def test_text_too_deep_for_the_parser_is_refused(opt):
    _, errors = opt(source=b"module {\n" * 20_000, status=1)
    assert errors == "<stdin>:121:8: error: regions are nested deeper than the limit of 100\n"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_like_any_other(opt, tmp_path, encoding):
    (tmp_path / "in.mlir").write_text(SOURCE.decode(), encoding, newline="\r\n")
    opt("in.mlir", "-o", "in.mlir")
    assert (tmp_path / "in.mlir").read_text() == opt()[0]


def test_expected_diagnostics_must_match(opt):
    expecting = INVALID.replace(b"  %0 =", b"  // expected-error@+1 {{index 4}}\n  %0 =")
    opt("--verify-diagnostics", source=expecting)
    opt("--verify-diagnostics", source=expecting.replace(b"index 4", b"index 5"), status=1)


@pytest.mark.parametrize("plugin", [["--plugin", "tags.py"], ["-plugin=tags"]])
def test_a_plugin_adds_flags(opt, tmp_path, plugin):
    (tmp_path / "tags.py").write_text(PLUGIN)
    assert 'tag = "xxx"' in opt("--add-tag=times=3", *plugin)[0]


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["absent.mlir"], "absent.mlir: error: cannot read"),
        (["--no-such-pass"], "Unknown command line argument"),
        (["--plugin", "absent.py"], "cannot load the plugin"),
        (["-o", "absent/out.mlir"], "cannot write"),
    ],
)
def test_bad_arguments_give_a_message(opt, flags, message):
    assert message in opt(*flags, status=1)[1]


def test_listing_needs_no_input(opt):
    assert "mesh" in opt("--show-dialects", source=b"not IR")[0].split(",")


def test_the_parts_that_did_not_fail_are_printed(opt):
    flags = "--split-input-file", "--mlir-disable-threading", "--mesh-simplify"
    output, _ = opt(*flags, source=INVALID + b"// -----\n" + SOURCE, status=1)
    assert "arith.constant 2" in output


def test_the_hosts_propagation_has_a_name_of_its_own(opt):
    flags = "--pass-pipeline=builtin.module(func.func(shard-sharding-propagation))"
    _, errors = opt(flags, "--dump-pass-pipeline", source=b"")
    assert "sharding-propagation" in errors and "mesh-sharding" not in errors
