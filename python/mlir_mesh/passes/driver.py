"""Which functions are partitioned, in what order, and with what at their boundaries."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from mlir import ir

from ..dialect import native
from ..dialect.diagnostics import located
from ..dialect.layouts import declare_mesh, entry_function, read_signature, record_signature
from ..dialect.names import given_names, name_arguments, name_axes
from ..errors import PartitionError
from ..sharding.graph import Choice
from ..sharding.layout import Layout, Mesh, Shape
from ..sharding.plan import Plan, signature_layouts
from ..sharding.propagation import propagate
from .annotations import free_name
from .callees import Callees, function_type, has_body, symbol, update_type
from .footprint import Footprint, footprint
from .kernels import Kernels, shape_if_tracked
from .program import Program
from .reader import Reader
from .rewriter import Rewriter
from .upgrade import upgrade
from .writer import write_annotations

Layouts = list[Layout | None]
Trial = Callable[[Choice], Footprint]
"""Partitions a copy of the function by a choice, to measure it."""


@dataclass(frozen=True)
class Job:
    choose: Callable[[Program, Trial], Choice]
    plan: Plan | None = None
    entry: str | None = None
    annotate: bool = False
    """Write the choice as annotations, and leave the program whole."""
    record: bool = False
    portable: bool = False
    strict: bool = False
    explain: bool = False
    quiet: bool = False


def by_propagation(program: Program, trial: Trial) -> Choice:
    return propagate(program.graph)


def run(op: ir.Operation, job: Job) -> None:
    """Does a job on a function, or on all the functions of a module."""
    upgrade(op)
    with native.exclusive(op):
        if op.name == "func.func":
            _run_function(op, job)
            return
        tables = [f.parent.operation for f in native.find_ops(op, "func.func") if has_body(f)]
        for table in dict.fromkeys([*tables, op] if job.plan else tables):
            _run_module(table, job, job.plan if table == op else None)
        if not job.annotate and native.holds(op, "mesh.shard"):
            left = next(f for f in native.find_ops(op, "mesh.shard") if f.name == "mesh.shard")
            raise PartitionError(located(left, "cannot honour an annotation outside a func.func"))


def _run_function(function: ir.Operation, job: Job) -> None:
    """MLIR visits functions in any order, so one that is called is left to its callers.

    It keeps its annotations for them to copy, and the last of them rewrites it. It cannot be
    erased, since MLIR may have yet to visit it.
    """
    callees, kernels = Callees(), Kernels()
    if not has_body(function) or not callees.annotated(function):
        return
    table = function.parent.operation
    named = bool(native.references(table, function, 1))
    if named and _has_root(function, table):
        return
    done: set[ir.Operation] = set()
    needed: set[str] = set()  # What the functions done so far, and their copies, still name.
    pending = [function]
    while pending:
        current = pending.pop()
        if current in done or not has_body(current) or not callees.annotated(current):
            continue
        if done and symbol(current) not in needed and native.references(table, current, 1):
            continue
        names = dict.fromkeys(name for _, name in native.references(current))
        called = not job.annotate and (named or bool(done))
        _Function(current, job, callees, kernels).run(None, called)
        if job.annotate:
            return
        done.add(current)
        needed.update(name for op in (current, *callees.kept) for _, name in native.references(op))
        pending += filter(None, [native.lookup(current, name) for name in reversed(names)])


def _has_root(function: ir.Operation, table: ir.Operation) -> bool:
    """Whether calls lead to a function from another, which nothing names."""
    seen, pending = {function}, [function]
    while pending:
        for op, _ in native.references(table, pending.pop()):
            caller = op
            while caller != table and caller.parent != table:
                caller = caller.parent.operation
            if op.name == "func.call" and has_body(caller) and caller not in seen:
                if not native.references(table, caller, 1):
                    return True
                seen.add(caller)
                pending.append(caller)
    return False


def _is_public(function: ir.Operation) -> bool:
    return bool(native.fields(function).get("sym_visibility", "public") == "public")


def _run_module(module: ir.Operation, job: Job, plan: Plan | None) -> None:
    ops = [op.operation for op in module.regions[0].blocks[0].operations]
    symbols = {symbol(op): op for op in ops if "sym_name" in op.attributes}
    functions = [op for op in symbols.values() if has_body(op)]
    called = {name for _, name in native.references(module)}
    entry = entry_function(module, job.entry) if plan else None
    if entry and symbol(entry) in called:
        message = f"@{symbol(entry)} is called, so a plan cannot change its arguments"
        raise PartitionError(located(entry, message))
    callees, kernels = Callees(symbols), Kernels()
    for function in functions:
        planned = entry is not None and function == entry
        if planned or (symbol(function) not in called and callees.annotated(function)):
            _Function(function, job, callees, kernels).run(plan if planned else None, False)
    if not called or job.annotate:
        return
    for name in sorted(called - _drop_replaced(module, callees)):
        function = symbols.get(name)
        if function is not None and has_body(function) and callees.annotated(function):
            _Function(function, job, callees, kernels).run(None, True)


def _drop_replaced(module: ir.Operation, callees: Callees) -> set[str]:
    """Erases the private functions that only copies now stand for. Copies inherit these names."""
    replaced = {
        symbol(f): f for f, copies in callees.variants.items() if copies and not _is_public(f)
    }
    needed, stack = set[str](), [op.operation for op in module.regions[0].blocks[0].operations]
    stack = [op for op in stack if not (has_body(op) and symbol(op) in replaced)]
    users = []
    while stack:
        op = stack.pop()
        for user, name in native.references(op) if op.name != "builtin.module" else ():
            users.append((user, name))
            if name in replaced and name not in needed:
                needed.add(name)
                stack.append(replaced[name])
    renamed = {}
    for name in [name for name in replaced if name not in needed]:
        heir = callees.inherit(replaced[name])
        renamed[symbol(heir)] = name
        heir.attributes["sym_name"] = ir.StringAttr.get(name)
    for op, name in users:
        if name in renamed and op.name == "func.call":
            op.attributes["callee"] = ir.FlatSymbolRefAttr.get(renamed[name])
    return set(renamed.values())


class _Function:
    def __init__(
        self, function: ir.Operation, job: Job, callees: Callees, kernels: Kernels
    ) -> None:
        self.function, self.job, self.callees = function, job, callees
        self.reader = Reader(function, callees, kernels)
        type_ = function_type(function)
        self.shapes = (
            list(map(shape_if_tracked, type_.inputs)),
            list(map(shape_if_tracked, type_.results)),
        )
        self._declared: set[Mesh] = set()
        self._names: dict[Mesh, tuple[str, ...]] = {}

    def run(self, plan: Plan | None, called: bool) -> None:
        """A function that is `called` keeps its signature, and takes and returns whole values."""
        function, job = self.function, self.job
        if read_signature(function):
            raise PartitionError(located(function, f"@{symbol(function)} is partitioned already"))
        with self._copying():
            program = self.reader.read(*self._boundary(plan), whole=called)
            program.graph.permutes = not job.portable
            self._report_ruleless(program)
            choice = job.choose(program, lambda choice: self._try(choice, plan, called))
        if plan:
            self._adopt(plan)
        if job.annotate:
            write_annotations(program, choice, self._declare)
            self.callees.discard()
            return
        Rewriter(program, choice, self._declare, job.explain).run()
        self.callees.commit(program)
        update_type(function)
        if job.record and (not called or _is_public(function)):
            self._record(program, choice)

    def _try(self, choice: Choice, plan: Plan | None, called: bool) -> Footprint:
        module = self.function.parent.clone(False).operation
        try:
            function = native.lookup(module, symbol(self.function))
            assert function is not None
            job = Job(lambda *_: choice, portable=self.job.portable, quiet=True)
            _Function(function, job, Callees(), Kernels()).run(plan, called)
            return footprint(function)
        finally:
            module.erase()

    @contextmanager
    def _copying(self) -> Iterator[None]:
        self.callees.start(self.function)
        try:
            yield
        except BaseException:
            self.callees.discard()
            raise

    def _mesh(self, plan: Plan) -> Mesh:
        mesh = Mesh("mesh", tuple(plan.mesh))
        return mesh._replace(name=free_name(self.function, mesh))

    def _boundary(self, plan: Plan | None) -> tuple[Layouts, Layouts]:
        """The layouts of the tensors among the arguments and among the results."""
        sides: tuple[Layouts, Layouts] = [None] * len(self.shapes[0]), [None] * len(self.shapes[1])
        if plan:
            mesh = self._mesh(plan)
            self.reader.annotations.use_mesh(mesh, self.function)
            sides = signature_layouts(plan, mesh, given_names(self.function), *self.shapes)
        arguments, results = (
            [layout for layout, shape in zip(layouts, shapes) if shape is not None]
            for layouts, shapes in zip(sides, self.shapes)
        )
        return arguments, results

    def _adopt(self, plan: Plan) -> None:
        """Puts the plan's mesh and names in the module."""
        mesh = self._mesh(plan)
        self._declare(mesh)
        if plan.axis_names and (declared := native.lookup(self.function, mesh.name)):
            name_axes(declared, plan.axis_names)
        if plan.arg_names:
            name_arguments(self.function, plan.arg_names)

    def _declare(self, mesh: Mesh) -> None:
        if mesh not in self._declared:
            self._declared.add(mesh)
            if native.lookup(self.function, mesh.name) is None:
                first = self.function.parent.regions[0].blocks[0].operations[0].operation
                meshes = (op for op in _following(first) if op.name != "mesh.mesh")
                with ir.InsertionPoint(next(meshes)), self.function.location:
                    declare_mesh(mesh)

    def _report_ruleless(self, program: Program) -> None:
        for node in () if self.job.quiet else program.ruleless:
            op = program.snapshot.op(program.steps[node][1])
            message = f"{op.name} has no sharding rule here, so it runs on whole, replicated values"
            if self.job.strict:
                raise PartitionError(located(op, message))
            native.emit(op.location, "remark", message)

    def _record(self, program: Program, choice: Choice) -> None:
        results = [choice.strategies[node].operands[0] for node in program.returned]
        if not program.returned:  # Either there are no tensor results, or it never returns.
            shapes = [shape for shape in self.shapes[1] if shape is not None]
            results = [Layout.of(program.graph.grid.main, shape) for shape in shapes]
        found = list(choice.arguments.values()), results
        declared = {layout: program.graph.grid.coarsen(layout) for layout in {*found[0], *found[1]}}
        for layout in declared.values():
            self._declare(layout.mesh)

        def spread(layouts: list[Layout], shapes: list[Shape | None]) -> Layouts:
            each = iter(layouts)
            return [None if shape is None else declared[next(each)] for shape in shapes]

        record_signature(self.function, *map(spread, found, self.shapes))


def _following(op: ir.Operation) -> Iterator[ir.Operation]:
    return (other.operation for other in op.block.operations)
