"""The names that people give to mesh axes and to arguments, as IR holds them."""

from __future__ import annotations

from collections.abc import Sequence

from mlir import ir

_AXES = "mesh.axis_names"
_ARGUMENT = "mesh.name"


def axis_names(mesh_op: ir.Operation) -> tuple[str, ...] | None:
    if _AXES not in mesh_op.attributes:
        return None
    return tuple([name.value for name in mesh_op.attributes[_AXES]])


def name_axes(mesh_op: ir.Operation, names: Sequence[str]) -> None:
    mesh_op.attributes[_AXES] = ir.ArrayAttr.get([ir.StringAttr.get(name) for name in names])


def given_names(function: ir.Operation) -> list[str | None]:
    """Each argument's name, if it has one."""
    if "arg_attrs" not in function.attributes:
        return [None] * len(function.regions[0].blocks[0].arguments)
    return [
        own[_ARGUMENT].value if _ARGUMENT in own else None
        for own in function.attributes["arg_attrs"]
    ]


def argument_names(function: ir.Operation) -> list[str]:
    """A distinct name for each argument: its own, or else `arg0`, `arg1` and so on."""
    given = given_names(function)
    names = [f"arg{index}" for index in range(len(given))]
    taken = set(names)
    for index, name in enumerate(given):
        if name is not None and name not in taken:
            names[index] = name
            taken.add(name)
    return names


def name_arguments(function: ir.Operation, names: Sequence[str]) -> None:
    """An argument that has a name keeps it."""
    attributes = function.attributes
    old = attributes["arg_attrs"] if "arg_attrs" in attributes else [()] * len(names)
    attributes["arg_attrs"] = ir.ArrayAttr.get(
        [
            ir.DictAttr.get({_ARGUMENT: ir.StringAttr.get(name), **{e.name: e.attr for e in own}})
            for name, own in zip(names, old)
        ]
    )
