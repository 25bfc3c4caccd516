"""Random graphs, each aimed at one kind of schedule. A case fills in the Graph that it is given."""

import math

import numpy as np

from helpers.schedule_graph import CHANNELS, is_followed, replaced


def activation(g, x):
    kind = g.pick("Relu", "Relu", "Clip", "HardSwish", "Sigmoid", "Tanh", "Gelu", "Sin", "Identity")
    if kind == "Clip":
        return g.op(kind, x, g.constant(-0.5, x.dtype), g.constant(2, x.dtype))
    return g.op(kind, x)


def with_operand(g, x):
    """Adds or multiplies by a residual, or by something that is broadcast."""
    whole = g.chance() and is_followed(x.shape)
    shape = [size if whole or (g.chance() and is_followed([size])) else 1 for size in x.shape]
    return g.op(g.pick("Add", "Mul", "Sub"), x, g.weights(shape, x.dtype, constant=not whole and g.chance()))


def shuffled(g, x):
    return g.transpose(x, g.random.sample(range(len(x.shape)), len(x.shape)))


def regrouped(g, x):
    """Splits the last axis, or merges the last two."""
    *outer, last = x.shape
    if not isinstance(last, int) or 0 in x.shape:
        return x
    if outer and isinstance(outer[-1], int) and (g.chance() or len(outer) > 3):
        return g.reshape(x, (*outer[:-1], outer[-1] * last))
    factor = g.pick(*(factor for factor in range(1, last + 1) if last % factor == 0))
    return g.reshape(x, (*outer, factor, last // factor))


def epilogue(g, x):
    steps = [with_operand, shuffled, regrouped] + [activation] * 2 * (x.dtype == np.float32)
    for _ in range(g.between(0, 3)):
        x = g.pick(*steps)(g, x)
    return x


def operand(g, shape, dtype="float32"):
    """An input that may lie in memory in another order, or with gaps."""
    if g.chance(0.6):
        return g.input(shape, dtype)
    axis = g.between(0, len(shape) - 1)
    if g.chance(0.3) and isinstance(shape[axis], int) and shape[axis] > 0:
        wide = g.input(replaced(shape, axis, 2 * shape[axis]), dtype)
        bounds = g.pick((1, 2**31, axis, 2), (-1, -(2**31), axis, -2), (shape[axis], 2**31, axis, 1))
        return g.op("Slice", wide, *map(g.integers, bounds), shape=shape)
    order = g.random.sample(range(len(shape)), len(shape))
    return g.transpose(g.input([shape[axis] for axis in order], dtype), np.argsort(order).tolist())


def matmul(g):
    dtype = g.pick(*["float32"] * 5, "float64", "int32", "float16")
    rows = g.dim(g.pick(1, 2, 5, 7, 14, 15, 29, 61, 300))
    depth = g.dim(g.pick(1, 2, 3, 7, 16, 31, 64, 100, 1031, 2503 if rows != 300 else 5))
    columns = g.dim(g.pick(*CHANNELS, 100, 130))
    batch = [g.dim(g.between(1, 3)) for _ in range(g.pick(0, 0, 1, 2))]
    left_batch, right_batch = (
        [size if g.chance(0.7) else 1 for size in batch[g.pick(0, 0, 1, 2) :]] for _ in range(2)
    )
    left = operand(g, (*left_batch, rows, depth), dtype)
    if g.chance():
        right = operand(g, (*right_batch, depth, columns), dtype)
    elif g.chance(0.7) or right_batch:
        right = g.weights((*right_batch, depth, columns), dtype)
    else:
        right = g.transpose(g.weights((columns, depth), dtype), (1, 0))
    product = g.matmul(left, right)
    if dtype == "float32":
        product = g.op("Mul", product, g.constant(1 / math.sqrt(g.sizes.get(depth, [depth])[0]), dtype))
    g.output(epilogue(g, product))


def einsum(g):
    """Any axis may be summed, shared, repeated or one operand's own."""
    sizes = {letter: g.dim(g.pick(1, 2, 3, 5, 8, 17), least=1) for letter in "abcde"}
    terms = [g.random.sample(list(sizes), g.between(1, 4)) for _ in range(2)]
    used = sorted({*terms[0], *terms[1]})
    kept = g.random.sample(used, g.between(1, max(len(used) - 1, 1)))
    if g.chance(0.2):
        terms[0].append(terms[0][-1])
    left, right, shape = ([sizes[letter] for letter in term] for term in (*terms, kept))
    equation = f"{''.join(terms[0])},{''.join(terms[1])}->{''.join(kept)}"
    operands = operand(g, left), operand(g, right) if g.chance() else g.weights(right)
    g.output(with_operand(g, g.op("Einsum", *operands, equation=equation, shape=shape)))


def rearranged_products(g):
    """Products that share an input, which they read as it is, or through a shuffle or a flattening."""
    groups, width, side = g.pick(2, 3, 4), g.pick(4, 16, 20, 32), g.between(1, 4)
    x = g.input((g.dim(g.between(1, 3), least=1), g.pick(3, groups * width), side, g.between(2, 5)))
    x = g.conv(x, groups * width, 1) if x.shape[1] == 3 else x
    batch, channels, *sizes = x.shape
    for _ in range(g.between(1, 4)):
        kind, columns = g.pick("plain", "channels", "flat", "any"), g.pick(*CHANNELS)
        parts = g.reshape(x, (batch, groups, width, *sizes))
        if kind == "flat":
            y = g.dense(g.reshape(x, (batch, channels * math.prod(sizes))), columns)
        elif kind == "any":
            parts = g.transpose(parts, (0, *g.random.sample(range(1, 5), 4)))
            y = g.dense(
                g.reshape(parts, (batch, math.prod(parts.shape[1:3]), math.prod(parts.shape[3:]))), columns
            )
        else:
            y = g.conv(
                x if kind == "plain" else g.reshape(g.transpose(parts, (0, 2, 1, 3, 4)), x.shape), columns, 1
            )
        g.output(epilogue(g, y))


def window_and_map(g, largest=12):
    """A kernel, the attributes of its window, and the sizes of a map that it fits."""
    rank = g.pick(1, 2, 2, 2, 3)
    kernel = [g.pick(1, 2, 3, 3, *[(4, 7, 13), (5, 7), ()][rank - 1]) for _ in range(rank)]
    strides = [g.pick(1, 1, 2, 3) for _ in kernel]
    dilations = [g.pick(1, 1, 1, 2) for _ in kernel]
    pads = [g.between(0, k - 1) for k in kernel * 2] if g.chance(0.8) else [0] * 2 * rank
    sizes = []
    for i, k in enumerate(kernel):
        least = max(dilations[i] * (k - 1) + 1 - pads[i] - pads[i + rank], 1)
        sizes.append(g.dim(least + g.between(0, [5 * largest, largest, 3][rank - 1]), least))
    return kernel, {"strides": strides, "dilations": dilations, "pads": pads}, sizes


def convolution(g):
    kernel, window, sizes = window_and_map(g)
    if g.chance(0.2):
        window["pads"] = [pad + g.between(0, 2) for pad in window["pads"]]
    groups = g.pick(1, 1, 1, 2, 3, 8)
    channels, columns = (groups * g.pick(*CHANNELS[: 14 if groups == 1 else 9]) for _ in range(2))
    x = operand(g, (g.dim(g.between(1, 3)), channels, *sizes), g.pick(*["float32"] * 7, "float16"))
    g.output(epilogue(g, g.conv(x, columns, kernel, groups, constant=g.chance(0.8), **window)))


def transposed_convolution(g):
    kernel, window, sizes = window_and_map(g, largest=6)
    window["pads"] = [min(pad, (k - 1) // 2) for pad, k in zip(window["pads"], kernel * 2, strict=True)]
    groups = g.pick(1, 1, 2, 6)
    channels, columns = (g.pick(1, 1, 2, 4, 9, 16, 20) for _ in range(2))
    x = operand(g, (g.dim(g.between(1, 2), least=1), groups * channels, *sizes))
    weights = g.weights((groups * channels, columns, *kernel), terms=channels, constant=g.chance(0.8))
    extra = [g.between(0, stride - 1) for stride in window["strides"]]
    shape = (x.shape[0], groups * columns, *(g.unknown() for _ in sizes))
    y = g.op("ConvTranspose", x, weights, group=groups, output_padding=extra, shape=shape, **window)
    g.output(epilogue(g, y))


def winograd(g):
    pads = [1] * 4 if g.chance(0.6) else [g.between(0, 2) for _ in range(4)]
    largest = g.pick(9, 20, 50)
    sizes = [g.dim(g.between(largest // 2, largest), least=3 if 0 in pads else 1) for _ in range(2)]
    x = g.input((g.dim(g.pick(1, 1, 2, 3)), g.pick(32, 33, 40, 48, 67), *sizes))
    g.output(epilogue(g, g.conv(x, g.pick(32, 35, 48, 64, 70, 100), 3, pads=pads)))


def depthwise(g):
    kernel, window, sizes = window_and_map(g, largest=30)
    channels = g.pick(*CHANNELS)
    x = operand(g, (g.dim(g.between(1, 2)), channels, *sizes), g.pick(*["float32"] * 7, "float16"))
    columns = channels * g.pick(1, 1, 1, 2, 3, 4)
    g.output(epilogue(g, g.conv(x, columns, kernel, channels, constant=g.chance(0.8), **window)))


def pooling(g):
    kernel, window, sizes = window_and_map(g, largest=30)
    kind = g.pick("MaxPool", "AveragePool")
    # With dilation a window could miss the map, and ONNX does not say what it gives then.
    window |= {"dilations": [1] * len(kernel)} if any(window["pads"]) else {}
    window["ceil_mode"] = g.between(0, 1)
    if kind == "AveragePool":
        window["count_include_pad"] = g.between(0, 1)
    dtype = g.pick("float32", "float32", "float64", "int8", "uint8") if kind == "MaxPool" else "float32"
    x = operand(g, (g.dim(g.between(1, 2)), g.dim(g.pick(*CHANNELS), least=1), *sizes), dtype)
    y = g.op(kind, x, kernel_shape=kernel, shape=(*x.shape[:2], *(g.unknown() for _ in sizes)), **window)
    g.output(epilogue(g, y) if dtype == "float32" else y)


def any_shape(g, least=0):
    rank = g.between(1, 4)
    sizes = [g.pick(1, 2, 3, 4, 5, 8, 9) for _ in range(rank)]
    sizes[g.between(0, rank - 1)] = g.pick(1, 7, 16, 33, 64, 130, *[512, 4099] * (rank < 3))
    return [g.dim(size, least) for size in sizes]


def reduced(g, x, keep=1):
    axes = sorted(g.random.sample(range(len(x.shape)), g.between(1, len(x.shape))))
    kind = g.pick("ReduceSum", "ReduceMax", "ReduceMin", *["ReduceMean", "ReduceL2"] * (x.dtype.kind == "f"))
    shape = [1 if axis in axes else size for axis, size in enumerate(x.shape) if keep or axis not in axes]
    return g.op(kind, x, g.integers(*axes), keepdims=keep, shape=shape)


def normalised(g, x):
    axis = g.between(0, len(x.shape) - 1)
    kind = g.pick("Softmax", "LogSoftmax", "LayerNormalization", "statistic")
    if kind == "statistic":
        return g.op("Sub", x, reduced(g, x))
    if kind != "LayerNormalization" or not is_followed(x.shape[axis:]):
        return g.op(g.pick("Softmax", "LogSoftmax"), x, axis=axis)
    scale, bias = (g.weights(x.shape[axis:], x.dtype) for _ in range(2))
    return g.op(kind, x, scale, bias, axis=axis, epsilon=0.125)


def statistics(g):
    x = epilogue(g, operand(g, any_shape(g, least=1)))
    for _ in range(g.between(0, 2)):
        x = epilogue(g, normalised(g, x))
    g.output(reduced(g, x, keep=g.between(0, 1)) if g.chance() else x)


def padded(g, x):
    mode = g.pick("constant", "edge", "reflect", "wrap")
    rooms = [max(min(size - 1, 3), 0) if isinstance(size, int) else 0 for size in x.shape]
    pads = [g.between(0, 2 if mode == "constant" else room) if g.chance() else 0 for room in rooms * 2]
    added = [sum(pads[axis :: len(rooms)]) for axis in range(len(rooms))]
    shape = [
        n + more if isinstance(n, int) else g.unknown() if more else n
        for n, more in zip(x.shape, added, strict=True)
    ]
    return g.op("Pad", x, g.integers(*pads), mode=mode, shape=shape)


def sliced(g, x):
    axis = g.between(0, len(x.shape) - 1)
    size, step = x.shape[axis], g.pick(1, 1, 2, 3, -1, -2)
    start = g.between(0, min(size - 1, 2)) if isinstance(size, int) and size else 0
    start, end = (start, 2**30) if step > 0 else (-1 - start, -(2**30))
    size = len(range(size)[start:end:step]) if isinstance(size, int) else g.unknown()
    return g.op("Slice", x, *map(g.integers, (start, end, axis, step)), shape=replaced(x.shape, axis, size))


def gathered(g, x):
    axis = g.between(0, len(x.shape) - 1)
    size = x.shape[axis]
    if not isinstance(size, int) or size == 0:
        return x
    count = g.pick(1, 3, 17)
    if g.chance():
        indices = g.constant(g.numbers.integers(-size, size, count))
    else:
        indices = g.input(
            [g.dim(count, least=1)], "int64", make=lambda sizes: g.numbers.integers(-size, size, sizes)
        )
    return g.op("Gather", x, indices, axis=axis, shape=replaced(x.shape, axis, indices.shape[0]))


def joined(g, x):
    axis = g.between(0, len(x.shape) - 1)
    parts = [x, *(g.pick(x, g.op("Add", x, x), with_operand(g, x)) for _ in range(g.between(1, 2)))]
    if is_followed(x.shape):
        parts.append(g.weights(replaced(x.shape, axis, g.dim(g.between(0, 3))), x.dtype, constant=g.chance()))
    g.random.shuffle(parts)
    return g.concat(parts, axis)


def repeated(g, x):
    axis = g.between(0, len(x.shape) - 1)
    size = 2 * x.shape[axis] if isinstance(x.shape[axis], int) else g.unknown()
    counts = g.integers(*replaced([1] * len(x.shape), axis, 2))
    return g.op("Tile", x, counts, shape=replaced(x.shape, axis, size))


def expanded(g, x):
    shape = [g.pick(2, 5, 16) if size == 1 else size for size in x.shape]
    sizes = [size if isinstance(size, int) else 1 for size in shape]
    return g.op("Expand", x, g.integers(*sizes), shape=shape)


MOVES = [shuffled, regrouped, padded, sliced, gathered, joined, repeated, expanded, with_operand]


def movement(g):
    x = g.input(any_shape(g), g.pick("float32", "float32", "float64", "int64", "int32", "uint8"))
    for _ in range(g.between(1, 5)):
        x = g.pick(*MOVES)(g, x)
        if g.chance(0.15):
            g.output(x)
    g.output(g.op("Identity", x))


def inverted_residual(g):
    sizes = [g.dim(g.between(25, 60), least=1) for _ in range(2)]
    x = g.conv(g.input((g.dim(g.pick(1, 1, 2)), 3, *sizes)), g.pick(8, 12, 16), 1)
    width, stride = g.pick(72, 96, 100), g.pick(1, 1, 2)
    wide = activation(g, g.conv(x, width, 1))
    wide = activation(g, g.conv(wide, width, g.pick(3, 3, 5), width, strides=[stride] * 2))
    y = g.conv(wide, x.shape[1], 1)
    g.output(g.op("Add", y, x) if stride == 1 else epilogue(g, y))


def convolution_and_pool(g):
    sizes = [g.dim(g.between(40, 90), least=5) for _ in range(2)]
    x = g.input((g.dim(g.pick(1, 1, 2)), g.pick(3, 4, 16, 32), *sizes))
    y = activation(g, g.conv(x, g.pick(32, 40, 64), g.pick(1, 3, 3), strides=[g.pick(1, 1, 1, 2)] * 2))
    y = g.pool(g.pick("MaxPool", "AveragePool"), y, *g.pick((2, 2, 0), (3, 2, 1), (3, 2, 0), (3, 1, 1)))
    g.output(g.conv(y, 24, 1) if g.chance(0.3) else y)


def perceptron(g):
    rows = g.pick((g.between(400, 900),), (2, g.between(300, 500)), (1, g.between(20, 30), 31))
    x = g.input((*map(g.dim, rows), g.pick(16, 24, 33)))
    hidden = g.dense(normalised(g, x) if g.chance(0.3) else x, g.pick(160, 200, 256))
    hidden = g.op("Softmax", hidden) if g.chance(0.3) else activation(g, hidden)
    g.output(g.op("Add", g.dense(hidden, x.shape[-1]), x))


def attend(g, batch, heads, queries, keys, width, masks=()):
    def project(length, order):
        return g.transpose(
            g.reshape(g.input((batch, length, heads * width)), (batch, length, heads, width)), order
        )

    scores = g.matmul(project(queries, (0, 2, 1, 3)), project(keys, (0, 2, 3, 1)))
    scores = g.op("Mul", scores, g.constant(width**-0.5, "float32"))
    for mask in masks:
        scores = g.op("Add", scores, mask)
    mixed = g.matmul(g.op("Softmax", scores), project(keys, (0, 2, 1, 3)))
    return g.reshape(g.transpose(mixed, (0, 2, 1, 3)), (batch, queries, heads * width))


def causal_mask(g, queries, keys, hidden=-np.inf):
    return g.constant(np.triu(np.full((queries, keys), hidden, np.float32), max(keys - queries, 0) + 1))


def attention(g):
    batch = g.dim(g.between(1, 2))
    queries = g.dim(g.pick(1, 5, 31, 64, 97, 131, 257, 320))
    keys = queries if g.chance() else g.dim(g.pick(1, 4, 13, 67, 150, 301), least=1)
    masks = [g.input((batch, 1, 1, keys))] if g.chance(0.3) else []
    if isinstance(queries, int) and isinstance(keys, int) and g.chance():
        masks.append(causal_mask(g, queries, keys, g.pick(-np.inf, np.finfo(np.float32).min, -1e4)))
    g.output(attend(g, batch, g.between(1, 3), queries, keys, g.pick(4, 8, 20, 32, 64), masks))


def layer(g, x):
    """Some operator that has a schedule of its own, if one fits."""
    channels, *sizes = x.shape[1:] or [None]
    if isinstance(channels, int) and channels > 0 and 1 <= len(sizes) <= 3 and g.chance(0.7):
        kind, strides = g.pick("conv", "conv", "depthwise", "pool"), [g.pick(1, 1, 2)] * len(sizes)
        if kind == "pool":
            return g.pool(g.pick("MaxPool", "AveragePool"), x, 3, strides[0], 1)
        columns, groups = (channels, channels) if kind == "depthwise" else (g.pick(*CHANNELS), 1)
        return g.conv(x, columns, g.pick(1, 3), groups, strides=strides)
    if len(x.shape) < 2 or not is_followed(x.shape[-1:]):
        return x
    if g.chance(0.2):
        rank = len(x.shape)
        return g.op("Tanh", g.matmul(x, g.transpose(x, (*range(rank - 2), rank - 1, rank - 2))))
    return g.dense(x, g.pick(*CHANNELS))


def scanned(g, x):
    """Operators that are written as routines, or that resample."""
    axis = g.between(0, len(x.shape) - 1)
    kind = g.pick("CumSum", "Trilu", "Resize")
    if kind == "Trilu" and len(x.shape) > 1:
        return g.op(kind, x, upper=g.between(0, 1))
    if kind == "Resize" and len(x.shape) == 4:
        shape = (*x.shape[:2], *(2 * n if isinstance(n, int) else g.unknown() for n in x.shape[2:]))
        operands = g.constant([], "float32"), g.constant([1, 1, 2, 2], "float32")
        return g.op(kind, x, *operands, mode=g.pick("nearest", "linear"), shape=shape)
    return g.op("Tanh", g.op("CumSum", x, g.constant(axis, "int64"), reverse=g.between(0, 1)))


def looped(g, x):
    """A loop or a branch whose body reads values from outside it."""
    outer, g.nodes = g.nodes, []
    trip, condition, carried = g.value((), "int64"), g.value((), "bool"), g.value(x.shape, x.dtype)
    loops = g.chance()
    y = g.op("Add", carried if loops else x, x)
    if len(x.shape) > 1 and isinstance(x.shape[-1], int):
        y = g.dense(y, x.shape[-1])
    y = normalised(g, y)
    if loops:
        body = g.subgraph([trip, condition, carried], [g.op("Identity", condition), y])
        g.nodes = outer
        return g.op(
            "Loop", g.constant(g.between(0, 3)), g.constant(True), x, body=body, shape=x.shape, dtype=x.dtype
        )
    branches = {"then_branch": g.subgraph([], [y]), "else_branch": g.subgraph([], [g.op("Identity", x)])}
    g.nodes = outer
    choice = g.input((), "bool", make=lambda _: np.array(g.chance()))
    return g.op("If", choice, **branches, shape=x.shape, dtype=x.dtype)


def mixture(g):
    """Branches, joins and several outputs."""
    sizes = [g.dim(g.between(1, 12), least=1) for _ in range(g.between(1, 2))]
    values = [g.input((g.dim(g.between(1, 2), least=1), g.pick(*CHANNELS), *sizes))]
    for _ in range(g.between(3, 12)):
        x = values[-1] if g.chance(0.75) else g.pick(*values)
        if math.prod(size if isinstance(size, int) else 20 for size in x.shape) > 60_000:
            break
        y = g.pick(*MOVES, *[layer] * 7, *[activation, normalised] * 2, reduced, scanned, looped)(g, x)
        alike = [value for value in values if value.shape == y.shape]
        values.append(g.op(g.pick("Add", "Max"), y, g.pick(*alike)) if alike and g.chance(0.4) else y)
    g.output(*dict.fromkeys([values[-1], *(value for value in values if g.chance(0.15))]))


SINGLE = [
    matmul,
    einsum,
    rearranged_products,
    convolution,
    transposed_convolution,
    winograd,
    depthwise,
    pooling,
    statistics,
    movement,
]
CHAINS = [inverted_residual, convolution_and_pool, perceptron, attention]
