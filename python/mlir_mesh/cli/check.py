"""`mlir-mesh check`: runs a model whole and partitioned, and compares."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np
from mlir import ir

from ..errors import MeshError, RunError
from ..report.cost import cost
from ..report.text import spell_bytes
from ..runtime import Program
from ..runtime.device import memory_limit
from ..sharding.layout import DYNAMIC
from ..sharding.reductions import Array
from . import inputs
from .arrays import arguments_in, read_arrays, results_in
from .compare import compare, default_tolerance, is_exact
from .files import display_name
from .job import Job
from .locate import first_difference
from .quantities import quantity
from .run import launch_options, naming_file
from .summary import summarize


def check(job: Job) -> int:
    flags = job.flags
    stored = None if flags.inputs is None else read_arrays(flags.inputs)
    whole, module = job.parse(), job.parse()
    job.partition(module)
    spent = cost(module, flags.entry)
    _require_room(job, whole)
    if DYNAMIC in spent.mesh and flags.mesh_sizes is None:
        raise MeshError("the mesh is dynamic, so give its shape at launch with --mesh-sizes")
    options = launch_options(flags)
    program = Program(module, **options)
    reference = Program(whole, entry=flags.entry, optimize=flags.optimize)

    if stored is None:
        arrays, expected = _run_on_seeded_inputs(job, whole, reference)
        golden = {}
    else:
        arrays = arguments_in(stored, job.argument_names(whole), flags.inputs)
        with naming_file(flags.inputs):
            expected = reference(*arrays)
        golden = results_in(stored, expected, flags.inputs)
    tolerance = default_tolerance([*arrays, *expected])
    if flags.tolerance is not None:
        tolerance = quantity("--tolerance", flags.tolerance)

    rows, failure = [], None
    try:
        got = program(*arrays)
    except RunError as error:
        got, failure = [], str(error)
    for index, array in enumerate(got):
        against = {"the whole program": expected[index]}
        if index in golden:
            against[display_name(flags.inputs)] = golden[index]
        for name, wanted in against.items():
            difference = compare(array, wanted, tolerance)._asdict()
            rows.append({"result": index, "against": name, **difference})
    diverged = failure or any(compare(a, b, tolerance).fault for a, b in zip(got, expected))
    outcome = {
        "ok": not failure and not any(row["fault"] for row in rows),
        "tolerance": tolerance,
        "comparisons": rows,
        "failure": failure,
        "first_difference": first_difference(job, arrays, tolerance) if diverged else None,
    }
    job.commit()
    summarize(job, spent, sys.stdout, {"check": outcome})
    if not flags.json:
        print("", *_verdict(outcome, program.devices), sep="\n")
    if _is_vacuous(expected):
        print(f"{job.name}: warning: no result is finite, so little was checked", file=sys.stderr)
    return 0 if outcome["ok"] else 1


def _verdict(outcome: dict[str, Any], devices: int) -> list[str]:
    rows, lines = outcome["comparisons"], []
    for name in dict.fromkeys(row["against"] for row in rows):
        errors = [row["error"] for row in rows if row["against"] == name]
        largest = "not finite" if None in errors else f"{max(errors):.3g}"
        lines.append(f"largest error against {name}: {largest}")
    if outcome["ok"]:
        return [*lines, f"ok: the results match on {devices:,} device{'s' * (devices != 1)}"]
    for row in rows:
        if row["fault"]:
            lines.append(
                f"MISMATCH in result {row['result']} against {row['against']}: {row['fault']}"
            )
    if outcome["failure"]:
        lines.append(f"MISMATCH: only the partitioned program fails: {outcome['failure']}")
    agree = "the whole program differs from the file too, so partitioning is not the cause"
    return [*lines, outcome["first_difference"] or agree]


def _require_room(job: Job, whole: ir.Module) -> None:
    """Refuses before any input is made, which for a large model would itself fill the memory."""
    needed, limit = cost(whole, job.flags.entry).peak_memory, memory_limit()
    if needed is not None and needed > limit:
        raise MeshError(
            f"{job.name}: error: the whole program needs {spell_bytes(needed)}, and the limit for "
            f"checking is {spell_bytes(limit)}, half of this machine's memory; `partition` and "
            "`report` do not run it"
        )


def _run_on_seeded_inputs(
    job: Job, whole: ir.Module, reference: Program
) -> tuple[list[Array], list[Array]]:
    """The first inputs that give finite results, or else the first that give some."""
    fallback, reason = None, "none of its results is finite"
    for arrays in inputs.candidates(job.entry(whole), job.flags.seed):
        try:
            results = reference(*arrays)
        except RunError as error:
            reason = str(error)
            continue
        if all(is_exact(result) or np.isfinite(result).all() for result in results):
            return arrays, results
        if fallback is None and not _is_vacuous(results):
            fallback = arrays, results
    if fallback is None:
        raise MeshError(
            f"{job.name}: error: random inputs do not suit this program, so give it real ones "
            f"with --inputs. On the last try: {reason}"
        )
    return fallback


def _is_vacuous(results: Sequence[Array]) -> bool:
    filled = [result for result in results if result.size]
    return bool(filled) and not any(is_exact(each) or np.isfinite(each).any() for each in filled)
