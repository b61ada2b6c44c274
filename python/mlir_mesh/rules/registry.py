"""Which function describes which op."""

from __future__ import annotations

from collections.abc import Callable
from importlib import import_module

from mlir import ir

from ..sharding.rule import Rule

RuleFunction = Callable[[ir.Operation], Rule | None]

_FAMILIES = {
    "arith": ("elementwise", "creation"),
    "math": ("elementwise",),
    "linalg": ("linalg", "softmax"),
    "tensor": ("creation", "elementwise", "reshapes", "slices", "padding", "queries"),
    "tosa": ("creation", "tosa", "tosa_windows"),
}
"""The modules that hold our rules for each dialect. They load when one of its ops is first seen."""

_ours: dict[str, RuleFunction] = {}
_users: dict[str, RuleFunction] = {}


def _registrar(
    table: dict[str, RuleFunction], names: tuple[str, ...]
) -> Callable[[RuleFunction], RuleFunction]:
    if not names or not all(isinstance(name, str) and "." in name for name in names):
        raise TypeError('a rule is registered for op names, as in @rule("acme.attention")')

    def register(function: RuleFunction) -> RuleFunction:
        table.update(dict.fromkeys(names, function))
        return function

    return register


def rule(*names: str) -> Callable[[RuleFunction], RuleFunction]:
    """Registers a function that gives the `Rule` of the ops with these names, or None for no rule.

    `"acme.*"` names every op of a dialect. A rule replaces any that the op had. The function is
    asked once for all ops that agree in name, attributes, types and regions.
    """
    return _registrar(_users, names)


def builtin(*names: str) -> Callable[[RuleFunction], RuleFunction]:
    return _registrar(_ours, names)


def is_users(function: RuleFunction) -> bool:
    return function in _users.values()


def rule_function(name: str) -> RuleFunction | None:
    dialect = name.partition(".")[0]
    for family in _FAMILIES.get(dialect, ()):
        import_module(f"{__package__}.{family}")
    for table in (_users, _ours):
        if found := table.get(name) or table.get(dialect + ".*"):
            return found
    return None
