"""The kinds of step. Each takes a `Draft`, and gives the place of its result."""

import contextlib
import math

import numpy as np

from tensorkiln import ops

from .draft import ANY, BITS, FLOATS, INTEGERS, NUMBERS, Draft, Unfit, is_float

KINDS = []
SOME_AXES = range(1, 5)


def kind(weight):
    def register(function):
        KINDS.extend([function] * weight)
        return function

    return register


def named(names):
    return [getattr(ops, name) for name in names.split()]


CURVES = named(
    "sqrt exp expm1 log log1p erf sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh rsqrt sigmoid "
    "softplus softsign mish hard_swish hard_sigmoid gelu gelu_tanh elu exp tanh sigmoid floor ceil round"
)
UNARY = [(CURVES, FLOATS), (CURVES, FLOATS), (named("neg abs sign relu relu"), NUMBERS), ([ops.not_], BITS)]
BINARY = [
    *[(named("add sub mul div"), NUMBERS)] * 5,
    *[(named("min max rem floor_mod floor_div pow prelu"), NUMBERS)] * 2,
    (named("equal not_equal less less_equal greater greater_equal min max"), ANY),
    (named("and_ or_ xor"), BITS),
    (named("shift_left shift_right"), INTEGERS),
]


@kind(8)
def unary(g):
    functions, dtypes = g.pick(*UNARY, *UNARY, (named("is_nan is_inf"), FLOATS))
    return g.op(g.pick(*functions), g.operand(dtypes))


@kind(14)
def binary(g):
    functions, dtypes = g.pick(*BINARY)
    x = g.operand(dtypes)
    return g.op(g.pick(*functions), *g.random.sample([x, g.partner(x)], 2))


@kind(2)
def select(g):
    x = g.operand()
    return g.op(ops.select, g.partner(x, "bool"), x, g.partner(x))


@kind(5)
def cast(g):
    x = g.operand()
    there = g.op(ops.cast, x, dtype=g.pick(*ANY))
    return g.cast(there, g.dtype(x)) if g.chance(0.3) else there


@kind(1)
def bitcast(g):
    x = g.operand(NUMBERS)
    dtype = g.pick(*[name for name in NUMBERS if np.dtype(name).itemsize == np.dtype(g.dtype(x)).itemsize])
    # Which NaN an operator gives is not defined.
    return g.step(lambda _, x: ops.bitcast(ops.select(ops.is_nan(x), 1, x), dtype), x)


@kind(1)
def quantize(g):
    scale, zero, dtype = g.pick(0.125, 0.03), g.pick(0, 3), g.pick("int8", "uint8", "int16")
    steps = g.op(ops.quantize, g.operand(["float32"]), scale=scale, zero=zero, dtype=dtype)
    return g.op(ops.dequantize, steps, scale=scale, zero=zero) if g.chance() else steps


@kind(3)
def transpose(g):
    x = g.operand(ranks=range(2, 5))
    return g.op(ops.transpose, x, permutation=g.random.sample(range(g.rank(x)), g.rank(x)))


@kind(4)
def reshape(g):
    x = g.operand()
    first = g.between(0, g.rank(x))
    last = g.between(first, g.rank(x))
    if g.chance(0.3):
        return g.step(lambda _, x: ops.reshape(x, x.shape[::-1]), x)
    fixed = math.prod(size for size in g.shape(x)[first:last] if isinstance(size, int))
    factor = g.pick(*[n for n in range(1, 9) if fixed % n == 0])
    step, parts = g.pick(1, -1), 2 if factor > 1 else 1

    def regroup(_, x):
        group = [math.prod(x.shape[first:last]) // factor, factor][:parts][::step]
        return ops.reshape(x, [*x.shape[:first], *group, *x.shape[last:]])

    return g.step(regroup, x)


@kind(5)
def index(g):
    x = g.operand(ranks=SOME_AXES)

    def entry(axis):
        if g.least(x, axis) > 0 and g.chance(0.15):
            return g.between(-g.least(x, axis), g.least(x, axis) - 1)
        step, start, stop = g.pick(1, 1, 1, 2, 3, -1, -2), g.pick(None, None, 1, 2, -3), g.pick(None, -1, 5)
        start, stop = (start, stop) if step > 0 else (stop, start)
        return slice(start, stop, step) if g.least(x, axis) > 2 or g.chance(0.1) else slice(None, None, step)

    return g.op(ops.index, x, key=tuple(map(entry, range(g.rank(x)))))


@kind(2)
def broadcast(g):
    x, lead, times = g.operand(), g.pick((), (1,), (2,), (3,)), g.pick(1, 2, 5)
    ones = [size == 1 for size in g.shape(x)]

    def widen(_, x):
        return ops.broadcast_to(
            x, [*lead, *(times if one else n for n, one in zip(x.shape, ones, strict=True))]
        )

    return g.step(widen, x)


@kind(3)
def concat(g):
    x = g.operand(ranks=SOME_AXES)
    axis, parts = g.axis(x), [x]
    for _ in range(g.between(1, 3)):
        shape = [g.dimension() if i == axis else size for i, size in enumerate(g.shape(x))]
        again = g.op(ops.flip if g.dtype(x) == "bool" else ops.neg, x)
        parts.append(g.pick(x, again) if None in shape or g.chance() else g.leaf(shape, g.dtype(x)))
    g.random.shuffle(parts)
    return g.step(lambda _, *values: ops.concat(values, axis), *parts)


@kind(2)
def pad(g):
    x, mode = g.operand(ranks=SOME_AXES), g.pick("constant", "constant", "reflect", "edge", "wrap")
    padding = [(g.pick(0, 0, 1, 2, -1), g.pick(0, 0, 1, 3)) for _ in range(g.rank(x))]
    if any(g.least(x, axis) < 2 for axis in range(g.rank(x))):
        padding = [(max(before, 0), after) for before, after in padding]
        mode = mode if all(g.least(x, axis) for axis in range(g.rank(x))) else "constant"
    return g.op(ops.pad, x, padding=padding, value=g.pick(0, 1), mode=mode)


@kind(3)
def view(g):
    x = g.operand(ranks=SOME_AXES)
    axis = g.axis(x)
    function, options = g.pick(
        (ops.tile, {"times": [g.pick(1, 2) for _ in range(g.rank(x))]}),
        (ops.repeat_each, {"times": g.pick(2, 3), "axis": axis}),
        (ops.frames, {"axis": axis, "length": min(g.least(x, axis), 2), "step": g.pick(1, 2)}),
        (g.pick(ops.tril, ops.triu), {"k": g.between(-1, 1)}),
        (ops.diagonal, {}),
    )
    if function is ops.frames and not g.least(x, axis):
        raise Unfit
    if function is ops.diagonal and (g.rank(x) < 2 or g.depends_on_data(x)):
        raise Unfit
    return g.op(function, x, **options)


@kind(1)
def positions(g):
    x = g.operand(NUMBERS, SOME_AXES)
    return g.step(lambda b, x: x + ops.cast(b.iota(x.shape[-1]) - x.shape[0], x.dtype), x)


@kind(3)
def gather_or_scatter(g):
    x = g.operand(ranks=SOME_AXES)
    axis, way, shift = g.axis(x), g.between(0, 3), g.pick(0, 1)
    if not g.least(x, axis):
        raise Unfit
    shape = [g.dimension() if i == axis else size for i, size in enumerate(g.shape(x))]
    free = g.leaf(g.new_shape(g.between(0, 1)) if way < 2 else shape, g.pick("int32", "int64"))
    indices = g.step(lambda _, i, x: i % x.shape[axis] - shift * x.shape[axis], free, x)
    if way < 3:
        return g.op(ops.gather if way < 2 else ops.gather_elements, x, indices, axis=axis)
    reduction = "none" if g.dtype(x) == "bool" else g.pick("none", "add", "min", "max")
    return g.op(ops.scatter_elements, x, indices, g.leaf(shape, g.dtype(x)), axis=axis, reduction=reduction)


@kind(1)
def compact(g):
    x = g.operand(ranks=range(1, 3))
    return g.op(ops.nonzero, x) if g.chance(0.3) else g.step(lambda _, x: x[x > 0], x)


def tamed(g, x):
    """In a long product, whether it overflows before it meets a 0 depends on the order."""
    return g.op(ops.clip, x, lowest=-1.125, highest=1.125) if is_float(g.dtype(x)) else x


@kind(8)
def reduce(g):
    function = g.pick(*named("reduce_sum reduce_sum reduce_mean reduce_min reduce_max reduce_prod"))
    x = g.operand()
    if g.dtype(x) == "bool":
        function = g.pick(ops.reduce_any, ops.reduce_all, ops.reduce_max)
    is_kept = g.chance()
    operand = tamed(g, x) if function is ops.reduce_prod else x
    result = g.op(function, operand, axes=g.some(g.rank(x)), keep_dims=is_kept)
    if is_kept and g.dtype(x) != "bool" and g.chance():
        return g.op(g.pick(ops.sub, ops.div, ops.mul), x, result)
    return result


@kind(3)
def order(g):
    x = g.operand(NUMBERS, SOME_AXES)
    axis, part, flags = g.axis(x), g.pick(0, 1), [g.chance(), g.chance()]
    if g.least(x, axis) and g.chance(0.6):
        return g.op(g.pick(ops.arg_min, ops.arg_max), x, axis=axis, keep_dims=flags[0], last=flags[1])
    count = g.between(0 if g.has_empties else min(g.least(x, axis), 1), g.least(x, axis))
    return g.step(lambda _, x: ops.top_k(x, count, axis, largest=flags[0])[part], x)


@kind(1)
def scan(g):
    x, function = g.operand(NUMBERS, SOME_AXES), g.pick(ops.cum_sum, ops.cum_sum, ops.cum_prod)
    x = tamed(g, x) if function is ops.cum_prod else x
    return g.op(function, x, axis=g.axis(x), exclusive=g.chance(), reverse=g.chance())


@kind(3)
def normalize(g):
    x = g.operand(FLOATS, SOME_AXES)
    axes, way = g.pick([-1], [-1], g.some(g.rank(x))), g.between(0, 5)
    if way < 3:
        return g.op(ops.log_softmax if way == 2 else ops.softmax, x, axes=axes)
    if way < 5:
        scale = g.leaf([g.shape(x)[-1] or 1], g.dtype(x), constant=0.7)
        return g.op(ops.layer_norm if way == 3 else ops.rms_norm, x, scale, axes=axes)
    scale, bias, mean, spread = (g.leaf(g.shape(x)[1:2], g.dtype(x), constant=0.9) for _ in range(4))
    return g.op(ops.batch_norm, x, scale, bias, mean, g.op(ops.abs, spread))


def product_dtypes(g):
    return NUMBERS if g.chance(0.3) else FLOATS


def epilogue(g, y, channel_shape):
    """A scale or a bias for each channel, which passes like to fold."""
    if g.chance(0.6):
        return y
    return g.op(g.pick(ops.mul, ops.add, ops.div), y, g.leaf(channel_shape, g.dtype(y), constant=0.9))


def branches(g, make):
    """Now and then three alike, which opt_level 4 merges."""
    results = [make() for _ in range(3 if g.chance(0.15) else 1)]
    g.results += results[1:]
    return results[0]


@kind(5)
def matmul(g):
    x, columns = g.operand(product_dtypes(g), SOME_AXES), g.dimension()
    if g.rank(x) > 1 and g.chance(0.2):
        return g.step(lambda _, x: x @ ops.transpose(x, [*range(x.ndim - 2), -1, -2]), x)
    batch = [size if size and g.chance() else 1 for size in g.shape(x)[:-2]] if g.chance(0.3) else []
    shape = [*batch, g.shape(x)[-1], columns]
    if g.chance(0.1):
        return g.op(ops.matmul, x, g.leaf(shape[-2:-1], g.dtype(x)))
    return branches(g, lambda: epilogue(g, g.op(ops.matmul, x, g.leaf(shape, g.dtype(x), 0.7)), [columns]))


def window(g, x):
    """A kernel, and options under which it fits."""
    if g.depends_on_data(x):
        raise Unfit
    kernel, options = [], {"strides": [], "dilations": [], "padding": []}
    for axis in range(2, g.rank(x)):
        kernel.append(g.pick(1, 2, 3, 3) if g.least(x, axis) > 1 else g.pick(1, 3))
        options["strides"].append(g.pick(1, 1, 2))
        options["dilations"].append(g.pick(1, 1, 2) if g.least(x, axis) > 4 else 1)
        options["padding"].append(tuple(g.pick(kernel[-1] // 2, kernel[-1] // 2, 0) for _ in range(2)))
    return kernel, options


@kind(4)
def convolve(g):
    x = g.operand(product_dtypes(g), (3, 4))
    channels, dtype, (kernel, options) = g.shape(x)[1], g.dtype(x), window(g, x)
    if not isinstance(channels, int) or not all(g.least(x, axis) for axis in range(1, g.rank(x))):
        raise Unfit
    groups, is_transposed = g.pick(1, 1, channels, 2 - channels % 2), g.chance(0.2)
    outputs = groups * g.pick(1, 1, 2, 3, 8 if groups == 1 else 1)
    if g.chance(0.2):
        x = g.op(ops.pad, x, padding=[0, 0, *[1] * len(kernel)])
    shape = [channels, outputs // groups] if is_transposed else [outputs, channels // groups]
    function = ops.conv_transpose if is_transposed else ops.conv

    def make():
        weights = [g.leaf([*shape, *kernel], dtype, 0.8), g.leaf([outputs], dtype, 0.8)][: g.between(1, 2)]
        y = g.op(function, x, *weights, groups=groups, **options)
        return epilogue(g, y, [outputs, *[1] * len(kernel)])

    return branches(g, make)


@kind(2)
def quantized_product(g):
    """On integers, or between quantize and dequantize, which opt_level 3 turns into that."""
    is_convolution, bytes_ = g.chance(), ["uint8", "int8"]
    x = g.operand(bytes_, (3, 4) if is_convolution else range(2, 5))
    kernel, options = window(g, x) if is_convolution else ([], {})
    depth, columns = g.shape(x)[1 if is_convolution else -1], g.pick(1, 3, 8, 17)
    if not isinstance(depth, int) or not all(g.least(x, axis) for axis in range(1, g.rank(x))):
        raise Unfit
    weights = g.leaf([columns, depth, *kernel] if is_convolution else [depth, columns], g.pick(*bytes_), 0.8)
    if g.chance(0.3):
        return g.op(ops.integer_conv if is_convolution else ops.integer_matmul, x, weights, **options)
    operands = [
        g.op(ops.dequantize, y, scale=g.pick(0.125, 0.03), zero=g.pick(0, 0, 3)) for y in (x, weights)
    ]
    y = g.op(ops.conv if is_convolution else ops.matmul, *operands, **options)
    y = g.op(ops.relu, y) if g.chance(0.3) else y
    return g.op(ops.quantize, y, scale=0.07, zero=g.pick(0, 5), dtype=g.pick(*bytes_))


@kind(2)
def pool(g):
    function = g.pick(ops.max_pool, ops.max_pool, ops.avg_pool, ops.sum_pool)
    x = g.operand(FLOATS if function is ops.avg_pool else NUMBERS, (3, 4))
    kernel, options = window(g, x)
    if g.chance(0.2):
        x = g.op(ops.pad, x, padding=[0, 0, *[1] * len(kernel)])
    extra = {"count_padding": g.chance()} if function is ops.avg_pool else {}
    return g.op(function, x, kernel=kernel, ceil_mode=g.chance(0.3), **options, **extra)


@kind(2)
def control(g):
    x, way = g.operand(NUMBERS), g.between(0, 3)
    first, second = (g.pick(ops.add, ops.sub, ops.mul, ops.max) for _ in range(2))
    if way == 0:
        flag = g.leaf([], "bool", constant=0.2)
        return g.step(lambda b, c, x: b.if_else(c, lambda: first(x, 2), lambda: x), flag, x)
    if way == 1:
        count = g.step(lambda _, n: n % 4, g.leaf([], "int64"))
        return g.step(
            lambda b, n, x: b.for_loop(n, lambda i, y: first(y, x) + i.astype(x.dtype), x), count, x
        )
    if way == 2:
        return g.step(lambda b, x: b.scan(2, lambda _, y: (first(y, x), second(y, 3)), x)[1], x)
    return g.step(lambda b, x: b.closure(x.type)(lambda y: first(y, x))(second(x, 3)), x)


def generate(seed):
    """The recipe for a seed."""
    g = Draft(seed)
    remaining = g.between(3, 10)
    while remaining:
        with contextlib.suppress(Unfit):
            result = g.pick(*KINDS)(g)
            g.results += [result] * (result not in g.results)
            remaining -= 1
    return g.recipe()
