"""Why each collective is there: the layouts on its two sides, and where each came from."""

from __future__ import annotations

from collections import defaultdict

from mlir import ir

from ..dialect.diagnostics import where
from ..sharding.graph import FREE, Choice
from ..sharding.layout import Layout
from ..sharding.routes import route
from .program import ANNOTATES, RETURNS, Program

_CHOSEN = "the partitioner's choice"


class Explanation:
    """Must be made before the function is rewritten, since it reads the annotations' places."""

    def __init__(self, program: Program, choice: Choice) -> None:
        self._program, self._choice = program, choice
        self._values: dict[int, str] = {}
        self._nodes: list[str | None] = []
        self._moved: dict[int, float] = defaultdict(float)
        self._trace_forward()
        self._trace_backward()

    def _argument(self, value: int) -> str:
        number = ir.BlockArgument(self._program.snapshot.value(value)).arg_number
        attributes = self._program.function.attributes
        own = attributes["arg_attrs"][number] if "arg_attrs" in attributes else {}
        return f"argument {number}" + (f" ({own['mesh.name'].value})" if "mesh.name" in own else "")

    def _trace_forward(self) -> None:
        """An op's layouts come from the operand that it took as it was, the most split first."""
        program, graph = self._program, self._program.graph
        homes = dict(self._choice.arguments)
        self._values = {value: self._argument(value) for value in graph.given}
        for (kernel, inputs, outputs), (role, op, slot, _), strategy in zip(
            graph.nodes, program.steps, self._choice.strategies
        ):
            if role == ANNOTATES:
                origin = f"the annotation at {where(program.snapshot.op(op).location)}"
            elif role == RETURNS and kernel.fixed:
                origin = f"the layout asked of result {slot}"
            elif not kernel.factors and any(tensor.shape for tensor in kernel.operands):
                origin = f"{program.snapshot.op(op).name}, which takes whole values"
            else:
                followed = [
                    (homes[value].dims == layout.dims, len(layout.axes), self._values[value])
                    for value, layout in zip(inputs, strategy.operands)
                    if value in self._values
                ]
                kept, _, origin = max(followed, default=(False, 0, ""))
                origin = origin if kept else ""
            self._nodes.append(origin or None)
            homes.update(zip(outputs, strategy.results))
            if origin:
                self._values.update(dict.fromkeys(outputs, origin))

    def _trace_backward(self) -> None:
        """What followed no operand followed a user."""
        nodes, wanted = self._program.graph.nodes, dict[int, str]()
        for index in reversed(range(len(nodes))):
            _, inputs, outputs = nodes[index]
            origin = self._nodes[index] or next((wanted[v] for v in outputs if v in wanted), None)
            self._nodes[index] = origin
            if origin:
                wanted.update({value: origin for value in inputs if value != FREE})
        self._values = wanted | self._values

    def _notes(
        self, before: Layout, after: Layout, source: str, node: int
    ) -> dict[str, ir.Attribute]:
        coarsen = self._program.graph.grid.coarsen

        def text(layout: Layout) -> str:
            named = coarsen(layout)
            base = coarsen(Layout(layout.mesh, ())).mesh
            return f"{named}" + (f" on @{named.mesh.name}" if named.mesh != base else "")

        why = {
            "before": text(before),
            "after": text(after),
            "before_from": source,
            "after_from": self._nodes[node] or _CHOSEN,
        }
        return {"mesh.why": ir.DictAttr.get({k: ir.StringAttr.get(v) for k, v in why.items()})}

    def of_resharding(
        self, node: int, value: int, before: Layout, after: Layout
    ) -> dict[str, ir.Attribute]:
        kernel, inputs, _ = self._program.graph.nodes[node]
        itemsize = kernel.operands[inputs.index(value)].itemsize
        self._moved[node] += route(before, after, self._program.graph.permutes).elements * itemsize
        return self._notes(before, after, self._values.get(value, _CHOSEN), node)

    def within(self, node: int) -> dict[str, ir.Attribute]:
        """For the collectives of an op's own local form."""
        strategy = self._choice.strategies[node]
        layouts = strategy.operands + strategy.results
        source = (
            self._values.get(self._program.graph.nodes[node][1][0]) if strategy.operands else None
        )
        return self._notes(layouts[0], layouts[-1], source or _CHOSEN, node)

    def mark_ruleless(self) -> None:
        for node in self._program.ruleless:
            size = ir.IntegerAttr.get(ir.IntegerType.get_signless(64), round(self._moved[node]))
            op = self._program.snapshot.op(self._program.steps[node][1])
            op.attributes["mesh.replicated"] = ir.DictAttr.get({"bytes": size})
