"""What the commands say about a partitioned model."""

from __future__ import annotations

import json
import math
import sys
from typing import Any, TextIO

from ..report import text
from ..report.cost import Cost
from .job import Job


def summarize(job: Job, cost: Cost, stream: TextIO, check: dict[str, Any] | None = None) -> None:
    """Prints the cost as a table, or as JSON together with the outcome of a check."""
    found, limit = job.found, job.plan.max_bytes if job.plan else None
    if limit is not None and cost.bytes is not None and cost.bytes > limit:
        over = f"a device receives {cost.bytes:,} bytes, but the plan's max_bytes is {limit:,}"
        hint = "" if found else "; --search may move fewer"
        print(f"{job.name}: warning: {over}{hint}", file=sys.stderr)
    layouts = [*cost.arguments.values(), *cost.results.values()]
    if not cost.collectives and all(layout.replicated for layout in layouts):
        if found and found.gap:
            print(f"{job.name}: warning: nothing is split; raise --time-limit", file=sys.stderr)
        elif job.flags.mesh and not found:
            print(f"{job.name}: warning: nothing is split; --search finds a plan", file=sys.stderr)
    if job.flags.json:
        document = cost.to_dict()
        if found:
            figures = {name: getattr(found, name) for name in ("gap", "bytes", "seconds")}
            document["search"] = {
                name: figure if figure is not None and math.isfinite(figure) else None
                for name, figure in figures.items()
            }
        print(json.dumps({**document, **(check or {})}, indent=2), file=stream)
        return
    if job.flags.explain and cost.collectives:
        print(text.explanation(cost), end="\n\n", file=stream)
    print(cost, file=stream)
    if found:
        quality = "optimal" if found.gap == 0 else f"not proved optimal (gap {found.gap:.1%})"
        print(f"\nsearch: {quality}, in {found.seconds:.1f} s", file=stream)
