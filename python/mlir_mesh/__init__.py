"""MLIR's `mesh` dialect and an SPMD partitioner. Importing this registers them with MLIR."""

from importlib import import_module
from typing import TYPE_CHECKING

from . import dialect, passes
from .dialect.native import register
from .errors import MeshError, PartitionError, PlanError, RunError
from .passes import propagation, spmdization
from .passes.registry import register_pass

_LAZY = {
    "Plan": "sharding.plan",
    "Rule": "sharding.rule",
    "rule": "rules.registry",
    "partition": "passes.partition",
    "run": "runtime",
    "cost": "report.cost",
    "annotate": "dialect.annotate",
}


def __getattr__(name: str) -> object:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_LAZY[name]}"), name)
