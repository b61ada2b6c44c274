"""Random tosa ops, on static shapes."""

from .linalg_ops import loops_of, picked
from .programs import SIZES, require
from .tensor_ops import concat, regrouped


def tosa(p, name, operands, shape, attributes="", extras=()):
    """`extras` are further operands, each a name and a type."""
    require(all(value.static for value in operands) and operands[0].shape)
    pairs = [*((value.name, value.type) for value in operands), *extras]
    text = f"tosa.{name} {', '.join(n for n, _ in pairs)} {attributes} : ({', '.join(t for _, t in pairs)}) -> TYPE"
    return p.make(text, shape, operands[0].element, *operands)


def zero(p, element):
    type_ = f"tensor<1x{element}>"
    return p.emit(
        f'"tosa.const"() <{{values = dense<{0.0 if element[0] == "f" else 0}> : {type_}}}> : () -> {type_}'
    ), type_


def shape_constant(p, sizes):
    type_ = f"!tosa.shape<{len(sizes)}>"
    return p.emit(
        f"tosa.const_shape {{values = dense<{list(sizes)}> : tensor<{len(sizes)}xindex>}} : () -> {type_}"
    ), type_


def binary(p, x):
    other = p.operand([p.rng.choice([size, size, 1]) for size in x.shape], x.element)
    name = p.rng.choice(["add", "sub", "mul", "maximum"])
    return tosa(
        p, name, p.rng.sample([x, other], 2), x.shape, extras=[zero(p, "i8")] * (name == "mul")
    )


def unary(p, x):
    name = p.rng.choice(["abs", "negate"])
    return tosa(p, name, [x], x.shape, extras=[zero(p, x.element)] * 2 * (name == "negate"))


def matmul(p, x):
    require(len(x.shape) == 3 and x.is_float)
    other = p.operand((x.shape[0], x.shape[2], p.rng.choice(SIZES)), x.element)
    return tosa(
        p, "matmul", [x, other], (*x.shape[:2], other.shape[2]), extras=[zero(p, x.element)] * 2
    )


def reduce(p, x):
    require(x.shape)
    axis = p.rng.choice(loops_of(x))
    name = p.rng.choice(["sum", "max", "min"] + ["product"] * (not x.is_float))
    return tosa(
        p,
        f"reduce_{name}",
        [x],
        (*x.shape[:axis], 1, *x.shape[axis + 1 :]),
        f"{{axis = {axis} : i32}}",
    )


def transpose(p, x):
    order = p.rng.sample(loops_of(x), len(x.shape))
    return tosa(
        p, "transpose", [x], picked(x, order), f"{{perms = array<i32: {str(order)[1:-1]}>}}"
    )


def reshape(p, x):
    shape = regrouped(p, x)
    return tosa(p, "reshape", [x], shape, extras=[shape_constant(p, shape)])


def slice_(p, x):
    starts = [p.rng.choice([0, p.rng.randrange(size)]) for size in x.shape]
    sizes = [
        p.rng.choice([n - start, p.rng.randint(1, n - start)]) for n, start in zip(x.shape, starts)
    ]
    return tosa(
        p, "slice", [x], sizes, extras=[shape_constant(p, starts), shape_constant(p, sizes)]
    )


def concatenation(p, x):
    value = concat(p, x, "tosa.concat {operands} {{axis = {dim} : i32}}")
    require(value.static)
    return value


def window(p, x):
    rng = p.rng
    require(x.exact)
    kernel, strides = ([rng.randint(1, most) for _ in range(2)] for most in (3, 2))
    name = rng.choice(["conv2d", "depthwise_conv2d", "max_pool2d"])
    dilations = [1, 1] if name == "max_pool2d" else [rng.randint(1, 2) for _ in range(2)]
    pad, out = (
        [rng.randrange(k) for k in kernel for _ in range(2)],
        [rng.randint(1, 7) for _ in range(2)],
    )
    image = [
        (o - 1) * s + d * (k - 1) + 1 - sum(pad[2 * i : 2 * i + 2])
        for i, (o, s, d, k) in enumerate(zip(out, strides, dilations, kernel))
    ]
    require(min(image) > 0)
    batch, channels, filters = (rng.randint(1, 4) for _ in range(3))
    x = p.argument((batch, *image, channels), "f32")

    def array(key, numbers):
        return f"{key} = array<i64: {str(numbers)[1:-1]}>"

    attributes = f"{array('pad', pad)}, {array('stride', strides)}"
    if name == "max_pool2d":
        result = tosa(
            p, name, [x], (batch, *out, channels), f"{{{attributes}, {array('kernel', kernel)}}}"
        )
    else:
        weights = (filters, *kernel, channels) if name == "conv2d" else (*kernel, channels, filters)
        count = filters if name == "conv2d" else channels * filters
        operands = [
            x,
            p.argument(weights, "f32"),
            p.argument([rng.choice([1, count, count])], "f32"),
        ]
        attributes = f"{{{attributes}, {array('dilation', dilations)}, acc_type = f32}}"
        result = tosa(p, name, operands, (batch, *out, count), attributes, [zero(p, "f32")] * 2)
    return p.make(f"arith.extf {result.name} : {result.type} to TYPE", result.shape, "f64")


TOSA = [
    binary,
    binary,
    unary,
    matmul,
    matmul,
    reduce,
    transpose,
    reshape,
    slice_,
    concatenation,
    window,
]
