"""Random linalg ops. Each takes a program and a value, and returns a new value."""

from .programs import Value, known, require, type_of

FLOAT_COMBINERS = ["addf", "addf", "maximumf", "minimumf", "maxnumf", "minnumf"]
INTEGER_COMBINERS = ["addi", "muli", "maxsi", "minsi", "maxui", "minui", "andi", "ori", "xori"]


def arith(value, name):
    return f"arith.{name}{'f' if value.is_float else 'i'}"


def generic(p, loops, inputs, outputs, body):
    """Operands are pairs of a value and its indices. The body's arguments are %a, %b and so on."""
    dims = ", ".join(f"d{loop}" for loop in range(loops))
    operands = inputs + outputs
    spelt = [", ".join(f"d{i}" if isinstance(i, int) else i for i in at) for _, at in operands]
    maps = ", ".join(f"affine_map<({dims}) -> ({indices})>" for indices in spelt)
    kinds = ", ".join(
        '"parallel"' if loop in outputs[0][1] else '"reduction"' for loop in range(loops)
    )

    def listed(pairs):
        return f"({', '.join(v.name for v, _ in pairs)} : {', '.join(v.type for v, _ in pairs)})"

    arguments = ", ".join(f"%{name}: {v.element}" for name, (v, _) in zip("abcdef", operands))
    name = p.name()
    p.lines.append(
        f"{name}:{len(outputs)} = linalg.generic {{indexing_maps = [{maps}], iterator_types = [{kinds}]}}"
        f" {'ins' + listed(inputs) if inputs else ''} outs{listed(outputs)} {{\n^bb0({arguments}):\n{body}\n}}"
        f" -> ({', '.join(v.type for v, _ in outputs)})"
    )
    exact = all(value.exact for value, _ in operands)
    return [Value(f"{name}#{i}", v.shape, v.element, exact) for i, (v, _) in enumerate(outputs)]


def loops_of(x):
    return list(range(len(x.shape)))


def picked(x, loops):
    return tuple(x.shape[loop] for loop in loops)


def counter(name, loop, element):
    cast = (
        f"arith.sitofp {name}i : i32 to {element}"
        if element[0] == "f"
        else f"arith.addi {name}i, {name}i : i32"
    )
    return f"{name}x = linalg.index {loop} : index\n{name}i = arith.index_cast {name}x : index to i32\n{name} = {cast}\n"


def broadcasting(p, x):
    loops, e = loops_of(x), x.element
    some = p.rng.sample(loops, p.rng.randint(0, len(loops)))
    indices = [*some, "0"] if p.rng.random() < 0.3 else some
    other = p.operand([x.shape[i] if i != "0" else 1 for i in indices], e)
    order = p.rng.sample(loops, len(loops))
    init = p.empty(picked(x, order), e) if p.rng.random() < 0.8 else p.operand(picked(x, order), e)
    body = (
        f"%r = {arith(x, p.rng.choice(['add', 'sub', 'mul']))} %a, %b : {e}\nlinalg.yield %r : {e}"
    )
    return generic(p, len(loops), [(x, loops), (other, indices)], [(init, order)], body)[0]


def indexed(p, x):
    loops, e = loops_of(x), x.element
    require(loops)
    body = (
        counter("%n", p.rng.choice(loops), e)
        + f"%r = {arith(x, 'add')} %a, %n : {e}\nlinalg.yield %r : {e}"
    )
    return generic(p, len(loops), [], [(x, loops)], body)[0]


def trapping(p, x):
    """Divides by, and asserts on, numbers that are safe only where they are real."""
    require(not x.is_float)
    loops, divisor = loops_of(x), p.argument(x.shape, "i32", 1, 5)
    body = f"""%ok = arith.cmpi ult, %b, {p.scalar(5, "i32")} : i32
        cf.assert %ok, "too large"
        %r = arith.divsi %a, %b : i32
        linalg.yield %r : i32"""
    return generic(
        p, len(loops), [(x, loops), (divisor, loops)], [(p.empty(x.shape, "i32"), loops)], body
    )[0]


def reduction(p, x):
    loops, e = loops_of(x), x.element
    require(loops)
    kept = p.rng.sample(loops, p.rng.randrange(len(loops)))
    combiner = "arith." + p.rng.choice(FLOAT_COMBINERS if x.is_float else INTEGER_COMBINERS)
    if x.is_float and p.rng.random() < 0.3:
        x = p.argument(x.shape, e, nans=True)
    body = p.rng.choice(
        [
            f"%r = {combiner} %a, %b : {e}",
            f"%r = {combiner} %b, %a : {e}",
            f"%r = {arith(x, 'sub')} %b, %a : {e}",
            f"%r = {arith(x, 'sub')} %a, %b : {e}",
            f"%t = {arith(x, 'add')} %a, {p.scalar(3, e)} : {e}\n%r = {combiner} %t, %b : {e}",
            counter("%n", p.rng.choice(loops), e)
            + f"%t = {combiner} %b, %n : {e}\n%r = {combiner} %a, %t : {e}",
        ]
    )
    init = p.operand(picked(x, kept), e)
    return generic(p, len(loops), [(x, loops)], [(init, kept)], f"{body}\nlinalg.yield %r : {e}")[0]


def argmax(p, x):
    loops, e = loops_of(x), x.element
    require(loops and x.exact)
    loop = p.rng.choice(loops)
    kept = [other for other in loops if other != loop]
    if x.is_float and p.rng.random() < 0.4:
        x = p.argument(x.shape, e, nans=True)
    test = p.rng.choice(
        ["f ogt", "f oge", "f olt", "f ugt"] if x.is_float else ["i sgt", "i sle", "i ugt"]
    )
    best = p.rng.choice(
        [
            f"arith.select %w, %a, %b : {e}",
            f"arith.{'maximumf' if x.is_float else 'maxsi'} %a, %b : {e}",
        ]
    )
    body = f"""%j = linalg.index {loop} : index
        %n = arith.index_cast %j : index to i32
        %w = arith.cmp{test}, %a, %b : {e}
        %m = {best}
        %s = arith.select %w, %n, %c : i32
        linalg.yield %m, %s : {e}, i32"""
    inits = [(p.operand(picked(x, kept), element), kept) for element in (e, "i32")]
    require(all(init.exact for init, _ in inits))
    return p.rng.choice(generic(p, len(loops), [(x, loops)], inits, body))


def named(p, name, inputs, init, attributes=""):
    types = ", ".join(value.type for value in inputs)
    text = f"linalg.{name} {attributes} ins({', '.join(v.name for v in inputs)} : {types}) outs({init.name} : TYPE) -> TYPE"
    return p.make(text, init.shape, init.element, *inputs, init)


def contraction(p, x):
    require(1 <= len(x.shape) <= 3)
    *rows, inner = x.shape
    columns = [p.size()] if rows else []
    other = p.operand([*rows[:-1], inner, *columns], x.element)
    init = p.operand([*rows, *columns], x.element)
    return named(p, ["dot", "matmul", "batch_matmul"][len(rows)], [x, other], init)


def transpose(p, x):
    require(x.shape)
    order = p.rng.sample(loops_of(x), len(x.shape))
    init = p.empty(picked(x, order), x.element)
    text = (
        f"linalg.transpose ins({x.name} : {x.type}) outs({init.name} : TYPE) permutation = {order}"
    )
    return p.make(text, init.shape, x.element, x)


def broadcast(p, x):
    dim = p.rng.randint(0, len(x.shape))
    init = p.empty((*x.shape[:dim], p.size(), *x.shape[dim:]), x.element)
    text = (
        f"linalg.broadcast ins({x.name} : {x.type}) outs({init.name} : TYPE) dimensions = [{dim}]"
    )
    return p.make(text, init.shape, x.element, x)


def odd_map(p, x):
    """Reverses, strides, folds or repeats a dimension."""
    loops, e = loops_of(x), x.element
    require(loops and x.static)
    dim = p.rng.choice(loops)
    size = x.shape[dim]
    index, count = p.rng.choice(
        [
            (f"{size - 1} - d{dim}", size),
            (f"d{dim} * 2", (size + 1) // 2),
            (f"d{dim} + 1", size - 1),
            (f"d{dim} floordiv 2", 2 * size),
        ]
    )
    require(count)
    shape = (*x.shape[:dim], count, *x.shape[dim + 1 :])
    indices = [index if loop == dim else loop for loop in loops]
    square = p.operand((count, count), e)
    body = f"%r = {arith(x, 'add')} %a, %b : {e}\nlinalg.yield %r : {e}"
    inputs = [(x, indices), *([(square, [dim, dim])] if p.rng.random() < 0.3 else [])]
    return generic(p, len(loops), inputs, [(p.operand(shape, e), loops)], body)[0]


def padded(p, x, low, high):
    shape = [n + a + b if known(n) else type(n)(n + a + b) for n, a, b in zip(x.shape, low, high)]
    value, indices = (
        p.scalar(p.rng.choice([0, -3]), x.element),
        ", ".join(f"%i{d}: index" for d in loops_of(x)),
    )
    region = f"{{\n^bb0({indices}):\ntensor.yield {value} : {x.element}\n}}"
    return p.make(
        f"tensor.pad {x.name} low{low} high{high} {region} : {x.type} to TYPE", shape, x.element, x
    )


def convolution(p, x):
    rng, e = p.rng, x.element
    if len(x.shape) not in (3, 4) or rng.random() < 0.3:
        x = p.argument(
            (p.size(), p.size(), *(rng.randint(3, 13) for _ in range(rng.randint(1, 2)))), e
        )
    batch, channels, *image = x.shape
    require(all(map(known, image)))
    if rng.random() < 0.7:
        x = padded(p, x, *([0, 0, *(rng.randint(0, 3) for _ in image)] for _ in range(2)))
    kernel, strides, dilations = ([rng.randint(1, most) for _ in image] for most in (4, 3, 2))
    out = [
        (n - d * (k - 1) - 1) // s + 1
        for n, k, s, d in zip(x.shape[2:], kernel, strides, dilations)
    ]
    require(min(out) > 0)
    vector = f"vector<{len(image)}xi64>"
    attributes = (
        f"{{strides = dense<{strides}> : {vector}, dilations = dense<{dilations}> : {vector}}}"
    )
    layout = "ncw" if len(image) == 1 else "nchw"
    if rng.random() < 0.35:
        init = p.operand((batch, channels, *out), e)
        return named(
            p,
            f"pooling_{layout}_{rng.choice(['max', 'sum'])}",
            [x, p.empty(kernel, e)],
            init,
            attributes,
        )
    filters = p.size()
    weights, init = p.operand((filters, channels, *kernel), e), p.operand((batch, filters, *out), e)
    return named(p, f"conv_{len(image)}d_{layout}_f{layout[1:]}", [x, weights], init, attributes)


def softmax(p, x):
    require(x.is_float and x.shape)
    init, dim = p.empty(x.shape, x.element), p.rng.choice(loops_of(x))
    text = f"linalg.softmax dimension({dim}) ins({x.name} : TYPE) outs({init.name} : TYPE) -> TYPE"
    require(x.exact)
    return p.make(text, x.shape, x.element)._replace(exact=False)


def gather(p, x):
    """Reads a table at looked-up places, at a loop's counter, and at an iota's elements."""
    require(x.shape)
    e, shape, inputs, lines = x.element, [p.size()], [], []
    for dim, size in enumerate(x.shape):
        kind = p.rng.choice(["lookup", "counter", "iota"])
        if kind != "lookup":
            shape.append(size)
        if kind == "counter":
            lines.append(f"%x{dim} = linalg.index {len(shape) - 1} : index")
            continue
        lines.append(f"%x{dim} = arith.index_cast %{'abcde'[len(inputs)]} : i64 to index")
        if kind == "lookup":
            inputs.append((p.argument(shape[:1], "i64", 0, size), [0]))
        else:
            body = "%i = linalg.index 0 : index\n%r = arith.index_cast %i : index to i64\nlinalg.yield %r : i64"
            inputs.append(
                (generic(p, 1, [], [(p.empty([size], "i64"), [0])], body)[0], [len(shape) - 1])
            )
    lines.append(
        f"%t = tensor.extract {x.name}[{', '.join(f'%x{dim}' for dim in loops_of(x))}] : {x.type}"
    )
    lines.append(f"%r = {arith(x, 'add')} %t, {p.scalar(1, e)} : {e}\nlinalg.yield %r : {e}")
    init = p.empty(shape, e)
    require(type_of(shape, e) == init.type)
    return generic(p, len(shape), inputs, [(init, loops_of(init))], "\n".join(lines))[0]._replace(
        exact=x.exact
    )


LINALG = [broadcasting, indexed, trapping, reduction, reduction, argmax, contraction, contraction]
LINALG += [transpose, broadcast, odd_map, convolution, softmax, gather]
