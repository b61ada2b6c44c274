"""Random tensor, arith and control-flow ops."""

import math

from .linalg_ops import (
    arith,
    broadcasting,
    contraction,
    counter,
    indexed,
    loops_of,
    padded,
    reduction,
)
from .programs import Dynamic, Value, known, require, type_of


def elementwise(p, x):
    if p.rng.random() < 0.25:
        return p.make(
            f"math.abs{'f' if x.is_float else 'i'} {x.name} : TYPE", x.shape, x.element, x
        )
    if not x.is_float and p.rng.random() < 0.3:
        return p.make(
            f"arith.remsi {x.name}, {p.argument(x.shape, 'i32', 1, 5).name} : TYPE", x.shape, "i32"
        )
    other = p.operand(x.shape, x.element)
    name = p.rng.choice(
        [
            arith(x, "add"),
            arith(x, "sub"),
            arith(x, "mul"),
            "arith.maximumf" if x.is_float else "arith.maxsi",
        ]
    )
    return p.make(f"{name} {x.name}, {other.name} : TYPE", x.shape, x.element, x, other)


def product(sizes):
    return math.prod(sizes) if all(map(known, sizes)) else Dynamic(math.prod(sizes))


def collapse(p, x):
    require(len(x.shape) > 1)
    dim = p.rng.randrange(len(x.shape) - 1)
    groups = (
        [[d] for d in range(dim)] + [[dim, dim + 1]] + [[d] for d in range(dim + 2, len(x.shape))]
    )
    shape = [product([x.shape[d] for d in group]) for group in groups]
    return p.make(
        f"tensor.collapse_shape {x.name} {groups} : {x.type} into TYPE", shape, x.element, x
    )


def expand(p, x):
    require(x.shape)
    dim = p.rng.choice(loops_of(x))
    size = x.shape[dim]
    factor = p.rng.choice([n for n in range(1, size + 1) if size % n == 0])
    parts = p.rng.sample([type(size)(size // factor), factor], 2)
    shape = (*x.shape[:dim], *parts, *x.shape[dim + 1 :])
    groups = (
        [[d] for d in range(dim)]
        + [[dim, dim + 1]]
        + [[d + 1] for d in range(dim + 1, len(x.shape))]
    )
    dynamic = iter(p.sizes(shape))
    sizes = ", ".join(str(n) if known(n) else next(dynamic) for n in shape)
    text = f"tensor.expand_shape {x.name} {groups} output_shape [{sizes}] : {x.type} into TYPE"
    return p.make(text, shape, x.element, x)


def box(p, x):
    """A slice's text, and its shape with some dimensions of size 1 dropped."""
    rng, lists, shape = p.rng, [[], [], []], []
    for dim, size in enumerate(x.shape):
        offset, count, stride = 0, size, 1
        if rng.random() < 0.6:
            offset, stride = rng.randrange(size), rng.choice([1, 1, 1, 2, 3])
            count = rng.randint(1, (size - 1 - offset) // stride + 1)
            count = Dynamic(count) if p.dynamic_sizes and rng.random() < 0.3 else count
        if count is size and not known(size):
            lists[1].append(p.emit(f"tensor.dim {x.name}, {p.index(dim)} : {x.type}"))
        else:
            lists[1].append(str(count) if known(count) else p.index(count))
        lists[0].append(p.index(offset) if rng.random() < 0.25 else str(offset))
        lists[2].append(str(stride))
        if not (known(count) and count == 1 and rng.random() < 0.5):
            shape.append(count)
    return " ".join(f"[{', '.join(items)}]" for items in lists), shape


def extract_slice(p, x):
    text, shape = box(p, x)
    return p.make(f"tensor.extract_slice {x.name}{text} : {x.type} to TYPE", shape, x.element, x)


def insert_slice(p, x):
    text, shape = box(p, x)
    piece = p.operand(shape, x.element)
    return p.make(
        f"tensor.insert_slice {piece.name} into {x.name}{text} : {piece.type} into TYPE",
        x.shape,
        x.element,
        x,
        piece,
    )


def pad(p, x):
    require(x.shape)
    return padded(p, x, *([p.rng.choice([0, 0, 1, 2, 5]) for _ in x.shape] for _ in range(2)))


def concat(p, x, name="tensor.concat dim({dim}) {operands}"):
    require(x.shape)
    dim = p.rng.choice(loops_of(x))
    others = [
        p.operand((*x.shape[:dim], p.size(), *x.shape[dim + 1 :]), x.element)
        for _ in range(p.rng.randint(0, 2))
    ]
    parts = p.rng.sample([x, *others], len(others) + 1)
    sizes = [part.shape[dim] for part in parts]
    shape = (
        *x.shape[:dim],
        sum(sizes) if all(map(known, sizes)) else Dynamic(sum(sizes)),
        *x.shape[dim + 1 :],
    )
    text = name.format(dim=dim, operands=", ".join(part.name for part in parts))
    return p.make(
        f"{text} : ({', '.join(part.type for part in parts)}) -> TYPE", shape, x.element, *parts
    )


def cast(p, x):
    shape = [p.rng.choice([int, Dynamic])(size) for size in x.shape]
    return p.make(f"tensor.cast {x.name} : {x.type} to TYPE", shape, x.element, x)


def place(p, x):
    return ", ".join(p.index(p.rng.randrange(size)) for size in x.shape)


def element(p, x):
    """Reads one element, and writes or splats it."""
    scalar = p.emit(f"tensor.extract {x.name}[{place(p, x)}] : {x.type}")
    if p.rng.random() < 0.5:
        return p.make(
            f"tensor.insert {scalar} into {x.name}[{place(p, x)}] : TYPE", x.shape, x.element, x
        )
    sizes = p.sizes(x.shape)
    return p.make(
        f"tensor.splat {scalar}{f'[{chr(44).join(sizes)}]' if sizes else ''} : TYPE",
        x.shape,
        x.element,
        x,
    )


def created(p, x):
    """Adds a generated tensor or a constant."""
    require(x.shape)
    if x.static and p.rng.random() < 0.6:
        count = p.rng.choice([1, math.prod(x.shape)])
        numbers = [p.rng.randint(-3, 3) for _ in range(count)]
        for size in reversed(x.shape if count > 1 else ()):
            numbers = [numbers[i : i + size] for i in range(0, len(numbers), size)]
        dense = str(numbers[0])
        dense = "".join(c + ".0" * (c.isdigit() and x.is_float) for c in dense)
        other = p.make(f"arith.constant dense<{dense}> : TYPE", x.shape, x.element)
    else:
        body = (
            counter("%n", 0, x.element)
            .split("\n", 1)[1]
            .replace("%nx", f"%g{p.rng.choice(loops_of(x))}")
        )
        indices = ", ".join(f"%g{dim}: index" for dim in loops_of(x))
        text = f"tensor.generate {', '.join(p.sizes(x.shape))} {{\n^bb0({indices}):\n{body}tensor.yield %n : {x.element}\n}} : TYPE"
        other = p.make(text, x.shape, x.element)
    return p.make(f"{arith(x, 'add')} {x.name}, {other.name} : TYPE", x.shape, x.element, x)


def body_like(p, x):
    """Some steps from `x`, and the last value that has its type."""
    for _ in range(p.rng.randint(0, 3)):
        p.step(
            [
                elementwise,
                elementwise,
                broadcasting,
                indexed,
                insert_slice,
                contraction,
                reduction,
                branch,
            ]
        )
    return next(v for v in reversed(p.pool) if v.shape == x.shape and v.type == x.type)


def resized(p, x):
    """At times, in place of `x`, a value of its type whose dynamic sizes differ."""
    if x.static or p.rng.random() < 0.5:
        return x
    return p.operand([n if known(n) else Dynamic(p.size()) for n in x.shape], x.element)


def loop(p, x):
    carried, count = x._replace(name=p.name()), p.name()
    times = p.rng.randint(0, 2)
    zero, one, trips = p.index(0), p.index(1), p.index(times)
    with p.region(carried) as lines:
        last = body_like(p, carried)
        last = resized(p, last) if times < 2 else last
    shape = last.shape if times else x.shape
    body = "\n".join(lines)
    if p.rng.random() < 0.6:
        text = f"scf.for {count} = {zero} to {trips} step {one} iter_args({carried.name} = {x.name}) -> TYPE {{\n{body}\nscf.yield {last.name} : TYPE\n}}"
        return p.make(text, shape, x.element, x, last)
    name, inner = p.name(), p.name()
    p.lines.append(
        f"""{name}:2 = scf.while ({inner} = {x.name}, {count} = {zero}) : ({x.type}, index) -> ({x.type}, index) {{
        {count}c = arith.cmpi slt, {count}, {trips} : index
        scf.condition({count}c) {inner}, {count} : {x.type}, index
        }} do {{
        ^bb0({carried.name}: {x.type}, {count}: index):
        {body}
        {count}n = arith.addi {count}, {one} : index
        scf.yield {last.name}, {count}n : {x.type}, index
        }}"""
    )
    return Value(f"{name}#0", shape, x.element, x.exact and last.exact)


def branch(p, x):
    taken = p.rng.randrange(2)
    condition, arms, lasts = p.emit(f"arith.constant {['true', 'false'][taken]}"), [], []
    for _ in range(2):
        with p.region(x) as lines:
            lasts.append(resized(p, body_like(p, x)))
        arms.append("{\n" + "\n".join(lines) + f"\nscf.yield {lasts[-1].name} : TYPE\n}}")
    text = f"scf.if {condition} -> TYPE {' else '.join(arms)}"
    return p.make(text, lasts[taken].shape, x.element, *lasts)


def call(p, x):
    parameter, name = x._replace(name=p.name()), "@f" + p.name()[1:]
    with p.region(parameter, closed=True) as lines:
        last = body_like(p, parameter)
    header = f"func.func {p.rng.choice(['private', 'private', ''])} {name}({parameter.name}: {x.type}) -> {x.type}"
    p.functions.append("\n".join([header + " {", *lines, f"return {last.name} : {x.type}", "}"]))
    for _ in range(p.rng.randint(1, 2)):
        x = p.make(f"func.call {name}({x.name}) : (TYPE) -> TYPE", x.shape, x.element, x, last)
        x = p.annotated(x, True) if p.rng.random() < 0.3 else x
    return x


def reshape(p, x):
    require(x.static and x.shape)
    shape = regrouped(p, x)
    sizes = p.make(f"arith.constant dense<{shape}> : TYPE", [len(shape)], "i64")
    text = f"tensor.reshape {x.name}({sizes.name}) : ({x.type}, {sizes.type}) -> {type_of(shape, x.element)}"
    return p.make(text, shape, x.element, x)


def regrouped(p, x):
    shape = [math.prod(x.shape)]
    for _ in range(p.rng.randint(0, 2)):
        factor = p.rng.choice([n for n in range(1, shape[-1] + 1) if shape[-1] % n == 0])
        shape[-1:] = [factor, shape[-1] // factor]
    return shape


TENSOR = [elementwise, collapse, collapse, expand, expand, reshape, extract_slice, extract_slice]
TENSOR += [insert_slice, pad, concat, cast, element, created]
CONTROL = [loop, branch, call]
