"""The `mesh-sharding-search` pass."""

from __future__ import annotations

from mlir import ir

from ..errors import PlanError
from .registry import register_pass


@register_pass("mesh-sharding-search")
def sharding_search(
    op: ir.Operation,
    *,
    mesh: str | None = None,
    memory: int | None = None,
    time_limit: float | None = None,
    portable: bool = False,
) -> None:
    """Annotates every tensor with the layouts that move the fewest bytes."""
    from ..sharding.plan import Plan
    from .driver import run
    from .function import Job
    from .searching import Searcher

    if mesh and op.name != "builtin.module":
        raise PlanError("mesh-sharding-search takes a mesh only when it runs on a module")
    plan = Plan(mesh=mesh, args={"*": None}) if mesh else None
    searcher = Searcher(memory, time_limit, None)
    run(op, Job(searcher, plan, annotate=True, portable=portable))
