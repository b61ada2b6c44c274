"""Builds a random annotated program as text, with arrays to run it on.

Floats hold small integers for as long as the ops allow, so that order of summation changes nothing
and ties are common.
"""

import math
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np

DTYPES = {"f64": np.float64, "f32": np.float32, "i32": np.int32, "i64": np.int64}
SIZES = (1, 2, 2, 3, 4, 4, 4, 5, 6, 6, 7, 8, 8, 8, 12)
MESHES = ((2,), (3,), (4,), (4,), (6,), (2, 2), (2, 2), (2, 3), (2, 4), (4, 2), (1, 4), (2, 2, 2))


class Dynamic(int):
    """A size that the type does not give."""


def known(size):
    return not isinstance(size, Dynamic)


def type_of(shape, element):
    return f"tensor<{''.join(f'{n}x' if known(n) else '?x' for n in shape)}{element}>"


class Value(NamedTuple):
    name: str
    shape: tuple
    element: str
    exact: bool = True

    @property
    def type(self):
        return type_of(self.shape, self.element)

    @property
    def is_float(self):
        return self.element[0] == "f"

    @property
    def static(self):
        return all(map(known, self.shape))


class Unsuitable(Exception):
    """The op chosen cannot take the value chosen."""


def require(condition):
    if not condition:
        raise Unsuitable


class Program:
    def __init__(self, rng):
        self.rng = rng
        self.mesh = rng.choice(MESHES)
        self.dynamic_mesh = rng.random() < 0.1
        self.dynamic_sizes = rng.random() < 0.2
        self.element = rng.choice(["f64", "f64", "i32"])
        self.meshes = {"m": self.mesh}
        if not self.dynamic_mesh and rng.random() < 0.15:
            devices = math.prod(self.mesh)
            self.meshes["n"] = rng.choice(
                [m for m in (*MESHES, (3, 2), (8,)) if math.prod(m) == devices]
            )
        self.arguments, self.arrays, self.lines, self.functions = [], [], [], []
        self.entry, self.pool, self.count, self.closed = [], [], 0, False

    def name(self):
        self.count += 1
        return f"%v{self.count}"

    def emit(self, text):
        self.lines.append(f"{(name := self.name())} = {text}")
        return name

    def make(self, text, shape, element, *sources):
        """Emits an op whose text has TYPE for its result's type."""
        name = self.emit(text.replace("TYPE", type_of(shape, element)))
        return Value(name, tuple(shape), element, all(source.exact for source in sources))

    def size(self):
        size = self.rng.choice(SIZES)
        return Dynamic(size) if self.dynamic_sizes and self.rng.random() < 0.3 else size

    def shape(self, least=1, most=3):
        return tuple(self.size() for _ in range(self.rng.randint(least, most)))

    def index(self, number):
        return self.emit(f"arith.constant {int(number)} : index")

    def scalar(self, number, element):
        return self.emit(
            f"arith.constant {float(number) if element[0] == 'f' else number} : {element}"
        )

    def sizes(self, shape):
        """The dynamic sizes of a shape, read off a tensor that has them where there is one."""
        names = []
        for size in (size for size in shape if not known(size)):
            holders = [
                (v, d)
                for v in self.pool
                for d, n in enumerate(v.shape)
                if not known(n) and n == size
            ]
            if holders and self.rng.random() < 0.8:
                value, dim = self.rng.choice(holders)
                names.append(
                    self.emit(f"tensor.dim {value.name}, {self.index(dim)} : {value.type}")
                )
            else:
                names.append(self.index(size))
        return names

    def empty(self, shape, element):
        return self.make(f"tensor.empty({', '.join(self.sizes(shape))}) : TYPE", shape, element)

    def filled(self, shape, element, number):
        empty = self.empty(shape, element)
        text = f"linalg.fill ins({self.scalar(number, element)} : {element}) outs({empty.name} : TYPE) -> TYPE"
        return self.make(text, shape, element)

    def argument(self, shape, element, low=-4, high=5, nans=False):
        require(not self.closed and math.prod(shape) <= 4096)
        value = Value(self.name(), tuple(shape), element)
        numbers = [self.rng.randrange(low, high) for _ in range(math.prod(shape))]
        array = np.array(numbers, DTYPES[element]).reshape(tuple(map(int, shape)))
        if nans:
            array[array == low] = np.nan
        self.arguments.append(value)
        self.arrays.append(array)
        if self.rng.random() < 0.75:
            lines, self.lines = self.lines, self.entry
            value = self.annotated(value, for_users=False)
            self.lines = lines
        return value

    def operand(self, shape, element):
        """A value of this type: an earlier one, a constant or a new argument."""
        alike = [
            v for v in self.pool if v.shape == tuple(shape) and v.type == type_of(shape, element)
        ]
        chance = self.rng.random()
        if alike and chance < 0.5:
            return self.rng.choice(alike)
        if self.closed or chance > 0.85:
            return self.filled(shape, element, self.rng.choice([0, 0, 1, -2]))
        return self.argument(shape, element)

    def bounds(self, size, tiles):
        """Offsets, often equal ones: they make the tile of a dynamic dimension static."""
        if size % tiles == 0 and self.rng.random() < 0.5:
            return list(range(0, size + 1, size // tiles))
        return [0, *sorted(self.rng.randint(0, size) for _ in range(tiles - 1)), size]

    def sharding(self, shape, element):
        rng = self.rng
        name = rng.choice(list(self.meshes))
        mesh, dims, partial = self.meshes[name], [[] for _ in shape], []
        for axis in rng.sample(range(len(mesh)), len(mesh)):
            chance = rng.random()
            if chance < 0.75 and shape:
                rng.choice(dims).append(axis)
            elif chance > 0.92:
                partial.append(axis)
        text = f"@{name} split_axes = {dims or [[]]}"
        if partial:
            kinds = ["sum", "sum", "max", "min", "product"] + (
                [] if element[0] == "f" else ["bitwise_xor"]
            )
            text += f" partial = {rng.choice(kinds)} {partial}"
        split = [
            (size, math.prod(mesh[a] for a in axes)) for size, axes in zip(shape, dims) if axes
        ]
        chance = rng.random()
        if split and chance < 0.1:
            text += f" halo_sizes = {[rng.choice([0, 1, 1, 2, 5]) for _ in range(2 * len(split))]}"
        elif split and chance < 0.2 and not self.dynamic_mesh:
            cuts = [self.bounds(int(n), k) for n, k in split]
            text += f" sharded_dims_offsets = {[cut for dim in cuts for cut in dim]}"
        return self.emit(f"mesh.sharding {text} : !mesh.sharding")

    def annotated(self, value, for_users):
        sharding = self.sharding(value.shape, value.element)
        flag = "annotate_for_users" if for_users else ""
        return value._replace(
            name=self.emit(f"mesh.shard {value.name} to {sharding} {flag} : {value.type}")
        )

    def step(self, families):
        """Applies a random op to a recent value."""
        for _ in range(50):
            lines = len(self.lines)
            try:
                source = self.rng.choice(self.pool[-2:] if self.rng.random() < 0.8 else self.pool)
                value = self.rng.choice(families)(self, source)
                require(math.prod(value.shape) <= 4096 and len(value.shape) <= 5)
            except Unsuitable:
                del self.lines[lines:]
                continue
            if self.rng.random() < 0.25:
                if self.rng.random() < 0.3:
                    self.pool.append(value)
                value = self.annotated(value, self.rng.random() < 0.5)
            self.pool.append(value)
            return value
        return self.pool[-1]

    @contextmanager
    def region(self, *values, closed=False):
        """Collects the lines of a region that sees `values`, and all else unless it is `closed`."""
        outer = self.lines, self.pool, self.closed
        self.lines, self.pool = [], [*([] if closed else self.pool), *values]
        self.closed |= closed
        try:
            yield self.lines
        finally:
            self.lines, self.pool, self.closed = outer

    def text(self, results):
        def spell(name, mesh):
            sizes = [
                "?" if self.dynamic_mesh and axis == 0 else str(n) for axis, n in enumerate(mesh)
            ]
            return f"mesh.mesh @{name}(shape = {'x'.join(sizes)})"

        arguments = ", ".join(f"{value.name}: {value.type}" for value in self.arguments)
        types = ", ".join(value.type for value in results)
        return "\n".join(
            [
                *(spell(*each) for each in self.meshes.items()),
                *self.functions,
                f"func.func @main({arguments}) -> ({types}) {{",
                *self.entry,
                *self.lines,
                f"return {', '.join(value.name for value in results)} : {types}",
                "}",
            ]
        )


def generate(rng, families):
    if rng.random() < 0.5:  # With few kinds of op, each meets the others often.
        families = rng.sample(families, rng.randint(2, 3))
    program = Program(rng)
    first = program.argument(program.shape(), program.element)
    program.pool.append(program.annotated(first, for_users=False))
    for _ in range(rng.randint(1, 5)):
        program.step(families)
    results = [
        program.pool[-1],
        *rng.sample(program.pool, min(rng.randint(0, 2), len(program.pool))),
    ]
    results = [program.annotated(v, True) if rng.random() < 0.5 else v for v in results]
    return program, program.text(results)
