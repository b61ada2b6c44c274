import json

import numpy as np
import pytest
from mlir import ir

import mlir_mesh
from mlir_mesh.report.cost import Total, cost
from mlir_mesh.report.text import spell_bytes

T = "tensor<8x4xf32>"  # 128 bytes
ON = "on @m mesh_axes = [1]"
REDUCE = f"mesh.all_reduce %x {ON} : {T} -> {T}"  # 192 bytes


def cost_of(body, arguments=f"%x: {T}", before=""):
    with ir.Context():
        mesh = 'mesh.mesh @m(shape = 2x4) {mesh.axis_names = ["data", "model"]}'
        return cost(
            ir.Module.parse(f"{mesh}\n{before}\nfunc.func @main({arguments}) {{\n{body}\nreturn }}")
        )


@pytest.mark.parametrize(
    ("op", "received"),
    [
        (f"all_gather %x {ON} gather_axis = 0 : {T} -> tensor<32x4xf32>", 384),
        (f"all_reduce %x {ON} : {T} -> {T}", 192),
        (f"all_reduce %x on @m mesh_axes = [1, 0] : {T} -> {T}", 224),
        (f"reduce_scatter %x {ON} scatter_axis = 0 : {T} -> tensor<2x4xf32>", 96),
        (f"all_to_all %x {ON} split_axis = 0 concat_axis = 1 : {T} -> tensor<2x16xf32>", 96),
        (f"all_slice %x {ON} slice_axis = 0 : {T} -> tensor<2x4xf32>", 0),
        (f"collective_permute %x {ON} offset = 1 : {T} -> {T}", 128),
        (f"shift %x {ON} shift_axis = 1 offset = 1 : {T} -> {T}", 128),
        (f"broadcast %x {ON} root = [0] : ({T}) -> {T}", 128),
        (f"scatter %x {ON} scatter_axis = 0 root = [0] : ({T}) -> tensor<2x4xf32>", 32),
        (f"update_halo %x on @m split_axes = [[1]] halo_sizes = [1, 2] : {T}", 48),
    ],
)
def test_a_collective_costs_what_a_ring_receives(op, received):
    assert cost_of(f"%y = mesh.{op}").bytes == received


def test_totals_go_by_kind_and_by_axis_of_the_base_mesh():
    spent = cost_of(
        f"""%a = {REDUCE}
        %b = mesh.all_reduce %x on @fine mesh_axes = [2] : {T} -> {T}
        %c = mesh.all_gather %x on @fine mesh_axes = [1, 0] gather_axis = 0 : {T} -> tensor<32x4xf32>""",
        before="mesh.mesh @fine(shape = 2x2x2)",
    )
    assert spent.by_kind == {"all_gather": Total(1, 384), "all_reduce": Total(2, 320)}
    assert spent.by_axes == {(0, 1): Total(1, 384), (1,): Total(2, 320)}
    assert "all_reduce  model            2  320 B" in str(spent)
    assert json.loads(json.dumps(spent.to_dict()))["by_kind"]["all_gather"]["bytes"] == 384


def test_loops_and_calls_multiply():
    call = f"func.call @f(%x) : ({T}) -> ()"
    spent = cost_of(
        f"""%c1 = arith.constant 1 : index
        %c2 = arith.constant 2 : index
        %c8 = arith.constant 8 : index
        {call}
        scf.for %i = %c1 to %c8 step %c2 {{ affine.for %j = 0 to 3 {{ {call} }} }}
        scf.for %i = %c8 to %c1 step %c2 {{ {call} }}""",
        before=f"""func.func private @f(%x: {T}) {{ %y = {REDUCE}\n return }}
        func.func private @unused(%x: {T}) {{ %y = {REDUCE}\n return }}""",
    )
    assert spent.by_kind == {"all_reduce": Total(13, 13 * 192)}
    assert spent.upper_bounds == ()


def test_a_long_chain_of_calls_needs_no_deep_stack():
    bodies = [f"func.call @f{n}(%x) : ({T}) -> ()" for n in range(1501)] + [f"%y = {REDUCE}"]
    chain = [
        f"func.func private @f{n}(%x: {T}) {{ {b}\n return }}" for n, b in enumerate(bodies[1:])
    ]
    spent = cost_of(bodies[0], before="\n".join(chain))
    assert (spent.bytes, spent.peak_memory) == (192, 256)


def test_a_dynamic_slice_bounds_only_the_figures_that_it_reaches():
    sliced = f"%s = tensor.extract_slice %x[0, 0] [%n, 4] [1, 1] : {T} to tensor<?x4xf32>\n%y = "
    whole = cost_of(sliced + REDUCE, f"%x: {T}, %n: index")
    part = cost_of(sliced + REDUCE.replace("8x", "?x").replace("%x", "%s"), f"%x: {T}, %n: index")
    assert (whole.bytes, whole.upper_bounds) == (192, ("peak_memory",))
    assert (part.bytes, part.upper_bounds) == (192, ("bytes", "peak_memory"))


def test_a_branch_gives_an_upper_bound():
    spent = cost_of(f"scf.if %c {{ %y = {REDUCE} }}", f"%x: {T}, %c: i1")
    assert (spent.bytes, spent.upper_bounds) == (192, ("bytes",))
    assert "at most 192 B" in str(spent)


@pytest.mark.parametrize(
    ("body", "arguments", "before"),
    [
        (f"scf.for %i = %n to %n step %n {{ %y = {REDUCE} }}", f"%x: {T}, %n: index", ""),
        (f"%y = {REDUCE}\nfunc.call @main(%x) : ({T}) -> ()", f"%x: {T}", ""),
        ("%y = " + REDUCE.replace("8x", "?x"), "%x: tensor<?x4xf32>", ""),
        ("%y = " + REDUCE.replace("@m", "@d"), f"%x: {T}", "mesh.mesh @d(shape = 2x?)"),
    ],
)
def test_what_only_a_run_decides_is_unknown(body, arguments, before):
    spent = cost_of(body, arguments, before)
    assert spent.bytes is None
    assert "unknown" in str(spent)


@pytest.mark.parametrize(
    ("op", "a", "b", "c", "work"),
    [
        ("linalg.matmul", "2x3", "3x5", "2x5", 30),
        ("linalg.matmul", "?x3", "3x5", "2x5", 30),
        ("linalg.matmul", "?x3", "3x5", "?x5", None),
        ("linalg.conv_2d_nchw_fchw", "1x2x6x6", "3x2x3x3", "1x3x4x4", 48 * 18),
        ("linalg.add", "2x3", "2x3", "2x3", 0),
        ("tosa.matmul", "1x2x3", "1x3x5", "1x2x5", 30),
        ("tosa.conv2d", "1x6x6x2", "3x3x3x2", "1x4x4x3", 48 * 18),
        ("tosa.depthwise_conv2d", "1x6x6x2", "3x3x2x1", "1x4x4x2", 32 * 9),
    ],
)
def test_work_is_the_multiply_adds_of_contractions_and_convolutions(op, a, b, c, work):
    a, b, c, one = (f"tensor<{shape}xf32>" for shape in (a, b, c, "1"))
    window = "pad = array<i64: 0, 0, 0, 0>, stride = array<i64: 1, 1>, dilation = array<i64: 1, 1>"
    if op.startswith("linalg"):
        body = f"{op} ins(%a, %b : {a}, {b}) outs(%c : {c}) -> {c}"
    elif op == "tosa.matmul":
        body = f"{op} %a, %b, %z, %z : ({a}, {b}, {one}, {one}) -> {c}"
    else:
        body = f"{op} %a, %b, %z, %z, %z {{{window}, acc_type = f32}} : ({a}, {b}, {one}, {one}, {one}) -> {c}"
    assert cost_of(f"%y = {body}", f"%a: {a}, %b: {b}, %c: {c}, %z: {one}").work == work


@pytest.mark.parametrize("name", ["tp", "dp_tp", "fsdp"])
def test_the_bytes_are_those_that_the_simulator_counts(name, pytestconfig):
    folder = pytestconfig.rootpath / "examples/llama"
    with ir.Context():
        module = ir.Module.parse((folder / "model.mlir").read_text())
        mlir_mesh.partition(module, mlir_mesh.Plan.load(folder / "plans.json", name))
    data = np.load(folder / "data.npz")
    program = mlir_mesh.Program(module)
    program(*[data[f"arg{index}"] for index in range(24)])
    assert cost(module).bytes == pytest.approx(program.received)
    assert program.received > 0


def test_bytes_are_spelt_in_binary_units():
    sizes = [0, 1.5, 1023, 1024, 1536, 5 * 2**30, None]
    spelt = ["0 B", "1.5 B", "1023 B", "1 KiB", "1.5 KiB", "5 GiB", "unknown"]
    assert list(map(spell_bytes, sizes)) == spelt
