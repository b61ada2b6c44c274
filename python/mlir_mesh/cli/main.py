"""`mlir-mesh`. A command imports what it needs when it runs, so that `--help` is quick."""

from __future__ import annotations

import argparse
import io
import os
import re
import sys
from collections.abc import Sequence
from contextlib import ExitStack
from typing import TYPE_CHECKING

from mlir import ir

from ..dialect import native
from ..dialect.diagnostics import where
from ..dialect.signatures import read_signature
from ..errors import MeshError
from .files import writing
from .flags import parser
from .plugins import load_plugin

if TYPE_CHECKING:
    from .job import Job

_MOST_REMARKS = 10


def main(arguments: Sequence[str] | None = None) -> int:
    flags = parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        context = ir.Context()
        with context, ir.Location.unknown(), context.attach_diagnostic_handler(_Remarks()):
            status = _dispatch(flags, context)
        sys.stdout.flush()
        return status
    except MeshError as error:
        said = str(error)
        print(said if re.search(r"\berror: ", said) else f"error: {said}", file=sys.stderr)
    except RecursionError:
        print("error: the program's regions are nested too deeply", file=sys.stderr)
    except MemoryError:
        print("error: this machine ran out of memory", file=sys.stderr)
    except BrokenPipeError:
        # The reader has seen enough. The interpreter would flush the stream again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        print(f"error: {error}", file=sys.stderr)
    except KeyboardInterrupt:
        return 130
    return 1


def _dispatch(flags: argparse.Namespace, context: ir.Context) -> int:
    if flags.command == "run":
        from .run import run

        return run(flags)
    from .job import Job

    context.allow_unregistered_dialects = flags.allow_unregistered_dialect
    for plugin in flags.plugin or ():
        load_plugin(plugin)
    with ExitStack() as outputs:
        command = {"partition": _partition, "check": _check, "report": _report}[flags.command]
        return command(Job(flags, outputs))


def _partition(job: Job) -> int:
    from ..report.cost import cost
    from .summary import summarize

    flags, module = job.flags, job.parse()
    job.partition(module)
    spent = cost(module, flags.entry)
    if not flags.explain:
        for op in native.find_ops(module, ""):
            for name in ("mesh.why", "mesh.replicated"):
                if name in op.attributes:
                    del op.attributes[name]
    path = flags.output or (None if flags.json else "-")
    if path:
        job.write_module(module, path)
    job.commit()
    summarize(job, spent, sys.stderr if path == "-" else sys.stdout)
    return 0


def _check(job: Job) -> int:
    from .check import check

    return check(job)


def _report(job: Job) -> int:
    from ..report.cost import Analysis
    from ..report.page import page
    from .summary import summarize

    flags, module = job.flags, job.parse()
    if job.plan or job.search_options or read_signature(job.entry(module)) is None:
        job.partition(module)
    elif flags.save_plan or flags.save_annotated:
        raise MeshError(f"{job.name}: error: this is partitioned already, so no choice is made")
    analysis = Analysis(module, flags.entry)
    title = job.name + (f", plan {flags.name}" if flags.name else "")
    job.outputs.enter_context(writing(flags.output)).write(page(module, analysis, title).encode())
    job.commit()
    summarize(job, analysis.cost, sys.stderr if flags.output == "-" else sys.stdout)
    return 0


class _Remarks:
    """Prints the first few remarks and warnings, once each. Errors arrive as exceptions."""

    def __init__(self) -> None:
        self._seen: set[str] = set()

    def __call__(self, diagnostic: ir.Diagnostic) -> bool:
        severity: str = diagnostic.severity.name.lower()
        line = f"{where(diagnostic.location)}: {severity}: {diagnostic.message}"
        if severity != "error" and line not in self._seen and len(self._seen) < _MOST_REMARKS:
            self._seen.add(line)
            print(line, file=sys.stderr)
        return severity != "error"
