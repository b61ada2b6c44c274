"""Runs a few ops whole and partitioned, and says what the partitioned run moved."""

import re

import numpy as np
from mlir import ir

import mlir_mesh

DYNAMIC_SIZE = 7


def _parse(spec):
    """`8@01x6xf32` is an 8x6 tensor whose rows are split over the mesh axes 0 and 1."""
    *dims, element = re.split(r"(?<=[\d?])x", spec)
    sizes = [dim.partition("@")[0] for dim in dims]
    sharding = [[int(axis) for axis in dim.partition("@")[2]] for dim in dims]
    return f"tensor<{'x'.join([*sizes, element])}>", sizes, element, sharding


def _random(random, sizes, element):
    shape = [DYNAMIC_SIZE if size == "?" else int(size) for size in sizes]
    if element == "i1":
        return np.asarray(random.random(shape) < 0.5)
    if element[0] == "f":
        return np.asarray(random.standard_normal(shape), f"float{element[1:]}")
    signs = random.choice([-1, 1], shape)
    return np.asarray(random.integers(1, 100, shape) * signs, f"int{element[1:]}")


def check(body, mesh=4, *, arrays=None, **tensors):
    """Requires equal results, and returns the partitioned program's cost.

    Each keyword `x` gives the type `!x` and its sharding. Those that begin with `out` are results,
    which the body defines, and the rest arguments, random unless they are in `arrays`.
    """
    specs = {name: _parse(spec) for name, spec in tensors.items()}
    results = [name for name in specs if name.startswith("out")]
    arguments = [name for name in specs if name not in results]
    types = ", ".join(f"!{name}" for name in results)
    aliases = "\n".join(f"!{name} = {spec[0]}" for name, spec in specs.items())
    text = f"""{aliases}
        func.func @main({", ".join(f"%{name}: !{name}" for name in arguments)}) -> ({types}) {{
          {body}
          return {", ".join(f"%{name}" for name in results)} : {types}
        }}"""
    random = np.random.default_rng(0)
    inputs = {name: _random(random, *specs[name][1:3]) for name in arguments}
    inputs |= {name: np.asarray(each, inputs[name].dtype) for name, each in (arrays or {}).items()}
    sides = [dict(enumerate(specs[name][3] for name in side)) for side in (arguments, results)]

    module = ir.Module.parse(text, ir.Context())
    expected = mlir_mesh.run(module, *inputs.values())
    mlir_mesh.partition(module, mlir_mesh.Plan(mesh, *sides), strict=True)
    # Printing and parsing would lose an edit to the body of a named op.
    module = ir.Module.parse(str(module), module.context)
    for got, wanted in zip(mlir_mesh.run(module, *inputs.values()), expected, strict=True):
        if got.dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=1e-4, atol=1e-5, strict=True)
        else:
            np.testing.assert_array_equal(got, wanted, strict=True)
    return mlir_mesh.cost(module)


def moved(cost):
    """The bytes that a device receives, by kind of collective."""
    return {kind: total.bytes for kind, total in cost.by_kind.items()}


def generic(maps, inputs, init, body, result="%out"):
    """A linalg.generic of named tensors. `maps` is as `i j; i j; i`: the loops, then each access.

    In `body`, the element of `%x` is `%x_`, and the value to yield is `%r`.
    """
    loops, *accesses = (part.split() for part in maps.split(";"))
    written = re.findall(r"[a-z]", " ".join(accesses[-1]))
    kinds = ", ".join('"parallel"' if loop in written else '"reduction"' for loop in loops)
    affine = [f"affine_map<({', '.join(loops)}) -> ({', '.join(each)})>" for each in accesses]
    names = [*inputs, *init]
    operands = f"{', '.join(f'%{name}' for name in inputs)} : {', '.join(f'!{n}' for n in inputs)}"
    ((name, element),) = init.items()
    return f"""
        {result} = linalg.generic {{indexing_maps = [{", ".join(affine)}], iterator_types = [{kinds}]}}
            {f"ins({operands})" if inputs else ""} outs(%{name} : !{name}) {{
        ^bb0({", ".join(f"%{each}_: {(inputs | init)[each]}" for each in names)}):
          {body}
          linalg.yield %r : {element}
        }} -> !{name}"""
