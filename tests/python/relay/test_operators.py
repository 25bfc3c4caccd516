"""Relay's operators against NumPy and PyTorch. Each is interpreted, and compiled with its group."""

import numpy as np
import pytest
import torch
from torch.nn import functional as F

from relay.scripts import assert_same, evaluate, module_of, normal, relay, tvm, variables_for

nn, const = relay.nn, relay.const
X, Y, ROW = normal(2, 3, 4), normal(2, 3, 4, seed=1), normal(4)
POSITIVE, UNIT = np.abs(X) + 1, np.tanh(X)
INTEGERS, DIVISORS = np.array([7, -7, 6, -5], "int32"), np.array([2, 2, -4, -3], "int32")
LINE, IMAGE, VOLUME = normal(2, 4, 9), normal(2, 4, 7, 6), normal(1, 4, 4, 5, 6)
CHANNELS = [normal(4, seed=seed) for seed in (1, 2, 3)] + [np.abs(normal(4, seed=4))]
GROUPS = {}


def case(group, build, expected, *inputs):
    """`expected` is a value, or a function of PyTorch's tensors."""
    GROUPS.setdefault(group, []).append((build, expected, inputs))


def words(text):
    return text.split()


def last(array):
    return np.ascontiguousarray(np.moveaxis(array, 1, -1))


def channels_last(function):
    return lambda x, *rest: function(x.movedim(-1, 1), *rest).movedim(1, -1)


for name in words("abs ceil cos cosh erf exp floor negative sigmoid sign sin sinh tan tanh atan asinh trunc"):
    case("unary", getattr(relay, name), getattr(torch, name), X)
for name in words("log log2 log10 sqrt rsqrt acosh"):
    case("unary", getattr(relay, name), getattr(torch, name), POSITIVE)
for name in words("asin acos atanh"):
    case("unary", getattr(relay, name), getattr(torch, name), UNIT)
for name in words("exp tanh erf"):
    case("unary", getattr(relay, f"fast_{name}"), getattr(torch, name), X)
for name in words("isnan isinf isfinite"):
    case("unary", getattr(relay, name), getattr(torch, name), np.float32([1, np.nan, -np.inf]))
case("unary", relay.round, np.float32([1, 3, -3, 0, 2]), np.float32([0.5, 2.5, -2.5, 0.49999997, 1.7]))
case("unary", relay.copy, X, X)
case("unary", relay.logical_not, X <= 0, X > 0)
case("unary", relay.bitwise_not, ~INTEGERS, INTEGERS)
case("unary", lambda x: relay.clip(x, -0.5, 1), X.clip(-0.5, 1), X)
case("unary", lambda x: relay.clip(x, 0.0, float("inf")), INTEGERS.clip(0), INTEGERS)
case("unary", lambda x: relay.cast(x, "int64"), (X * 9).astype("int64"), X * 9)
case("unary", lambda x: relay.reinterpret(x, "int32"), X.view("int32"), X)
case("unary", relay.cast_like, INTEGERS.astype("float32"), INTEGERS, X)

for name in words(
    "add subtract multiply divide maximum minimum less greater less_equal greater_equal not_equal"
):
    case("binary", getattr(relay, name), getattr(torch, name), X, ROW)
for name in words("bitwise_and bitwise_or bitwise_xor floor_divide equal"):
    case("binary", getattr(relay, name), getattr(np, name)(INTEGERS, DIVISORS), INTEGERS, DIVISORS)
for name in words("logical_and logical_or logical_xor"):
    case("binary", getattr(relay, name), getattr(torch, name), X > 0, Y > 0)
case("binary", relay.power, torch.pow, POSITIVE, ROW)
case("binary", relay.divide, np.int32([3, -3, -1, 1]), INTEGERS, DIVISORS)
case("binary", relay.mod, torch.fmod, INTEGERS, DIVISORS)
case("binary", relay.floor_mod, torch.remainder, INTEGERS, DIVISORS)
case("binary", relay.left_shift, torch.bitwise_left_shift, INTEGERS, abs(DIVISORS))
case("binary", relay.right_shift, torch.bitwise_right_shift, INTEGERS, abs(DIVISORS))
case("binary", relay.where, np.where(ROW > 0, X, Y), (ROW > 0).astype("int32"), X, Y)
case(
    "binary",
    lambda a, b: (-a + b * a - b / const(2.0)).astype("float16"),
    (-X + Y * X - Y / 2).astype("float16"),
    X,
    Y,
)

for name in words("sum mean max min prod std"):
    ours, theirs = getattr(relay, name), getattr(np, name)
    case("reduction", ours, theirs(X), X)
    case("reduction", lambda x, f=ours: f(x, -1, True), theirs(X, -1, keepdims=True), X)
    case("reduction", lambda x, f=ours: f(x, axis=[1], exclude=True), theirs(X, (0, 2)), X)
case("reduction", lambda x: relay.sum(x, [0, 1, 2], exclude=True), X, X)
case("reduction", lambda x: relay.all(x, 0), (X > 0).all(0), X > 0)
case("reduction", lambda x: relay.any(x, 0), (X > 0).any(0), X > 0)
case("reduction", lambda x: relay.variance(x, 1, unbiased=True), X.var(1, ddof=1), X)
case("reduction", lambda x: relay.logsumexp(x, 1), lambda x: x.logsumexp(1), X)
case("reduction", relay.argmax, np.int32(X.argmax()), X)
case("reduction", lambda x: relay.argmin(x, 1, True), X.argmin(1, keepdims=True).astype("int32"), X)
case("reduction", lambda x: relay.argmax(x, 0, exclude=True), X.reshape(2, -1).argmax(1).astype("int32"), X)
case("reduction", lambda x: relay.argmax(x, select_last_index=True), np.int32(2), np.float32([3, 1, 3]))
case("reduction", relay.cumsum, X.cumsum(), X)
case("reduction", lambda x: relay.cumprod(x, 1), X.cumprod(1), X)
case("reduction", relay.sort, np.sort(X), X)
case("reduction", lambda x: relay.argsort(x, 1, False), np.argsort(-X, 1).astype("int32"), X)
case("reduction", lambda x: relay.topk(x, 2), lambda x: (x.topk(2)[0], x.topk(2)[1].int()), X)
case("reduction", lambda x: relay.topk(x, 0, 1, "values", True), np.sort(X, 1), X)

for newshape, result in [
    ((4, 0, 2), (4, 3, 2)),
    ((6, 1, -1), (6, 1, 4)),
    (-1, (24,)),
    ((-2, 1, 1), (2, 3, 4, 1, 1)),
    ((2, -2), (2, 3, 4)),
    ((-3, 4), (6, 4)),
    ((0, -3), (2, 12)),
    ((-4, 1, 2, -2), (1, 2, 3, 4)),
    ((2, -4, -1, 3, -2), (2, 1, 3, 4)),
    ((-1, 0), (8, 3)),
    (const([0, -3]), (2, 12)),
]:
    case("movement", lambda x, shape=newshape: relay.reshape(x, shape), X.reshape(result), X)
case("movement", lambda x: relay.reshape(x, (0, 5), allowzero=True), normal(0, 5), normal(3, 0))
case("movement", relay.reshape, X.reshape(2, 2, 6), X, np.int64([0, 2, -1]))
case("movement", relay.reshape_like, X.reshape(6, 4), X, normal(6, 4))
case("movement", relay.transpose, X.T, X)
case("movement", lambda x: relay.transpose(x, (-1, 0, 1)), X.transpose(2, 0, 1), X)
case("movement", lambda x: relay.layout_transform(x, "NCHW", "NHWC"), last(IMAGE), IMAGE)
case("movement", relay.squeeze, ROW, ROW[None, :, None])
case("movement", lambda x: relay.squeeze(x, [-1]), ROW[None], ROW[None, :, None])
case("movement", lambda x: relay.expand_dims(x, -2, 2), X[:, :, None, None], X)
case("movement", lambda a, b: relay.concatenate([a, b], -2), np.concatenate([X, Y], 1), X, Y)
case("movement", lambda a, b: relay.stack(relay.Tuple([a, b]), 1), np.stack([X, Y], 1), X, Y)
case("movement", lambda x: relay.split(x, 2, -1), np.split(X, 2, -1), X)
case("movement", lambda x: relay.split(x, [1, 3], 2)[1], X[..., 1:3], X)
case("movement", lambda x: relay.concatenate(relay.split(x, 2), 1), X.reshape(1, 6, 4), X)
case("movement", lambda x: relay.strided_slice(x, [1, 0], [9, -1]), X[1:, :-1], X)
case("movement", lambda x: relay.strided_slice(x, [0, 2, -1], [2, -9, 0], [1, -1, -2]), X[:, ::-1, :0:-2], X)
case("movement", lambda x: relay.strided_slice(x, [1], [4], [2], axes=[2]), X[..., 1::2], X)
case(
    "movement", lambda x: relay.strided_slice(x, [0, 1, -3], [1, -1, 2], slice_mode="size"), X[:1, 1:, 1:3], X
)
case("movement", relay.strided_slice, X[1:, :-1], X, np.int32([1, 0]), np.int32([2, -1]))
case("movement", lambda x: relay.broadcast_to(x, (2, 3, 4)), np.broadcast_to(ROW, X.shape), ROW)
case("movement", relay.broadcast_to_like, np.broadcast_to(ROW, X.shape), ROW, X)
case("movement", lambda x: relay.tile(x, (2, 1, 1, 3)), np.tile(X, (2, 1, 1, 3)), X)
case("movement", lambda x: relay.tile(x, (2,)), np.tile(X, 2), X)
case("movement", lambda x: relay.repeat(x, 2, 1), X.repeat(2, 1), X)
case("movement", lambda x: relay.reverse(x, 1), X[:, ::-1], X)
case("movement", lambda x: relay.trilu(x, 1), np.triu(X, 1), X)
case("movement", lambda x, k: relay.trilu(x, k, upper=False), np.tril(X, -1), X, np.array(-1, "int32"))

PLACES = np.int32([[0, 5], [-1, 2]])
case("indexing", relay.take, X.take(PLACES, mode="clip"), X, PLACES)
for mode in "clip", "wrap":
    case(
        "indexing",
        lambda x, i, mode=mode: relay.take(x, i, 1, mode=mode),
        X.take(PLACES, 1, mode=mode),
        X,
        PLACES,
    )
case("indexing", lambda x, i: relay.take(x, i, 2, mode="fast"), X.take(PLACES % 4, 2), X, PLACES % 4)
case(
    "indexing",
    lambda x, i: relay.take(x, i, 2, 1),
    np.stack([X[b].take(PLACES[b], 1, mode="clip") for b in (0, 1)]),
    X,
    PLACES,
)
case("indexing", lambda x, i: relay.gather(x, 2, i), np.sort(X), X, np.argsort(X))
case("indexing", relay.gather_nd, X[[0, 1], [2, 0]], X, np.int32([[0, 1], [2, 0]]))
case(
    "indexing",
    lambda x, i, u: relay.scatter_elements(x, i, u, 2),
    lambda x, i, u: x.scatter(2, i, u),
    X,
    np.argsort(X),
    Y,
)
case("indexing", relay.argwhere, np.argwhere(X > 0).astype("int32"), X > 0)
case("indexing", lambda: relay.zeros((2, 3), "int8"), np.zeros((2, 3), "int8"))
case("indexing", lambda: relay.ones(3, "float32"), np.ones(3, "float32"))
case("indexing", lambda shape: relay.ones(shape, "bool"), np.ones((2, 3), "bool"), np.int64([2, 3]))
case("indexing", lambda: relay.full(const(2.5), (2,)), np.float32([2.5, 2.5]))
case("indexing", lambda: relay.full(const(3), (), "float16"), np.float16(3))
case("indexing", relay.zeros_like, 0 * INTEGERS, INTEGERS)
case("indexing", relay.ones_like, np.ones_like(X), X)
case("indexing", lambda x: relay.full_like(x, const(2)), np.full_like(X, 2), X)
case("indexing", lambda: relay.arange(const(5)), np.arange(5, dtype="float32"))
case(
    "indexing",
    lambda stop: relay.arange(const(9), stop, const(-2), "int32"),
    np.int32([9, 7, 5]),
    np.array(4, "int32"),
)
case(
    "indexing",
    lambda i: relay.one_hot(i, const(1), const(0), 3, 0, "float32"),
    np.eye(3, dtype="float32")[:, [2, 0]],
    np.int32([2, 0]),
)
case("indexing", relay.shape_of, np.int32(X.shape), X)

FILTERS, DEPTHWISE = normal(6, 4, 3, 2), normal(4, 2, 3, 3)
case("convolution", nn.conv2d, F.conv2d, IMAGE, FILTERS)
case(
    "convolution",
    lambda x, w: nn.conv2d(x, w, (2, 1), 1, (1, 2), channels=6, kernel_size=(3, 2)),
    lambda x, w: F.conv2d(x, w, None, (2, 1), 1, (1, 2)),
    IMAGE,
    FILTERS,
)
case(
    "convolution",
    lambda x, w: nn.conv2d(x, w, padding=(0, 1, 2, 3)),
    lambda x, w: F.conv2d(F.pad(x, (1, 3, 0, 2)), w),
    IMAGE,
    FILTERS,
)
case(
    "convolution",
    lambda x, w: nn.conv2d(x, w, groups=2),
    lambda x, w: F.conv2d(x, w, groups=2),
    IMAGE,
    normal(6, 2, 3, 3),
)
case(
    "convolution",
    lambda x, w: nn.conv2d(x, w, data_layout="NHWC", kernel_layout="HWIO"),
    channels_last(lambda x, w: F.conv2d(x, w.permute(3, 2, 0, 1))),
    last(IMAGE),
    normal(3, 2, 4, 6),
)
case(
    "convolution",
    lambda x, w: nn.conv2d(x, w, kernel_layout="OHWI", out_layout="NHWC"),
    lambda x, w: F.conv2d(x, w.movedim(-1, 1)).movedim(1, -1),
    IMAGE,
    last(FILTERS),
)
case(
    "convolution",
    lambda x, w: nn.conv2d(x, w, groups=4, channels=8, data_layout="NHWC", kernel_layout="HWOI"),
    channels_last(lambda x, w: F.conv2d(x, w.permute(2, 3, 0, 1).reshape(8, 1, 3, 3), groups=4)),
    last(IMAGE),
    DEPTHWISE.transpose(2, 3, 0, 1).copy(),
)
case(
    "convolution",
    lambda x, w: nn.conv2d(x, w, padding=1, out_dtype="int32"),
    lambda x, w: F.conv2d(x.double(), w.double(), padding=1).int(),
    (abs(IMAGE) * 60).astype("uint8"),
    (FILTERS * 30).astype("int8"),
)
case(
    "convolution",
    lambda x, w: nn.conv1d(x, w, 2, (1, 0)),
    lambda x, w: F.conv1d(F.pad(x, (1, 0)), w, stride=2),
    LINE,
    normal(3, 4, 2),
)
case(
    "convolution",
    lambda x, w: nn.conv3d(x, w, padding=(1, 0, 1)),
    lambda x, w: F.conv3d(x, w, padding=(1, 0, 1)),
    VOLUME,
    normal(3, 4, 2, 2, 3),
)
case(
    "convolution",
    lambda x, w: nn.conv2d_transpose(x, w, (2, 2), (1, 0), groups=2, output_padding=(1, 0)),
    lambda x, w: F.conv_transpose2d(x, w, None, 2, (1, 0), (1, 0), 2),
    IMAGE,
    DEPTHWISE,
)
case("convolution", nn.conv1d_transpose, F.conv_transpose1d, LINE, normal(4, 3, 2))
case("convolution", nn.conv3d_transpose, F.conv_transpose3d, VOLUME, normal(4, 1, 2, 2, 2))

for rank, data in enumerate((LINE, IMAGE, VOLUME), 1):
    for kind in "max", "avg":
        pool, adaptive = (getattr(F, f"{prefix}{kind}_pool{rank}d") for prefix in ("", "adaptive_"))
        ours = [getattr(nn, f"{prefix}{kind}_pool{rank}d") for prefix in ("", "adaptive_", "global_")]
        case("pooling", lambda x, f=ours[0]: f(x, 2), lambda x, f=pool: f(x, 2, 1), data)
        case("pooling", lambda x, f=ours[1]: f(x, 3), lambda x, f=adaptive: f(x, 3), data)
        case("pooling", ours[2], lambda x, f=adaptive: f(x, 1), data)
case(
    "pooling",
    lambda x: nn.max_pool2d(x, (3, 2), (2, 2), (1, 2), (1, 0), ceil_mode=True),
    lambda x: F.max_pool2d(x, (3, 2), 2, (1, 0), (1, 2), True),
    IMAGE,
)
case(
    "pooling",
    lambda x: nn.max_pool2d(x, 2, 2, padding=(0, 1, 1, 0), layout="NHWC"),
    channels_last(lambda x: F.max_pool2d(F.pad(x, (1, 0, 0, 1), value=-99), 2)),
    last(IMAGE),
)
for counts in False, True:
    case(
        "pooling",
        lambda x, c=counts: nn.avg_pool2d(x, 3, 2, padding=1, count_include_pad=c),
        lambda x, c=counts: F.avg_pool2d(x, 3, 2, 1, count_include_pad=c),
        IMAGE,
    )
case(
    "pooling", lambda x: nn.global_avg_pool2d(x, "NHWC"), last(IMAGE.mean((2, 3), keepdims=True)), last(IMAGE)
)
case("pooling", nn.adaptive_avg_pool2d, IMAGE, IMAGE)


def batch_norm(x, gamma, beta, mean, variance):
    return F.batch_norm(x, mean, variance, gamma, beta, eps=0.1)


case("layers", lambda x, w: nn.dense(x, w, units=5), F.linear, X, normal(5, 4))
case(
    "layers",
    lambda x, w: nn.dense(x, w, out_dtype="int32"),
    np.int32([[20000]]),
    *[np.int8([[100, 100]])] * 2,
)
case("layers", nn.matmul, torch.matmul, X[0], normal(4, 5))
case(
    "layers",
    lambda a, b: nn.matmul(a, b, transpose_a=True, transpose_b=True),
    lambda a, b: a.T @ b.T,
    X[0],
    normal(5, 3),
)
case("layers", nn.batch_matmul, lambda a, b: a @ b.mT, X, Y[:1])
case("layers", lambda a, b: nn.batch_matmul(a, b, "", True, False), lambda a, b: a.mT @ b, X, Y)
case("layers", nn.bias_add, IMAGE + ROW[:, None, None], IMAGE, ROW)
case("layers", lambda x, b: nn.bias_add(x, b, -1), X + ROW, X, ROW)
case("layers", nn.relu, F.relu, X)
case("layers", nn.leaky_relu, F.leaky_relu, X)
case("layers", nn.prelu, F.prelu, IMAGE, ROW)
case("layers", lambda x: nn.softmax(x, 1), lambda x: x.softmax(1), X)
case("layers", nn.fast_softmax, lambda x: x.softmax(-1), X)
case("layers", nn.log_softmax, lambda x: x.log_softmax(-1), X)
case("layers", nn.dropout, X, X)
case("layers", nn.batch_flatten, X.reshape(2, 12), X)
case(
    "layers",
    lambda *xs: nn.batch_norm(*xs, epsilon=0.1),
    lambda *xs: (batch_norm(*xs), *xs[3:]),
    IMAGE,
    *CHANNELS,
)
case(
    "layers",
    lambda *xs: nn.batch_norm(*xs, 3, 0.1, False, False)[0],
    channels_last(lambda x, g, b, m, v: batch_norm(x, None, None, m, v)),
    last(IMAGE),
    *CHANNELS,
)
case("layers", nn.layer_norm, lambda x, g, b: F.layer_norm(x, [4], g, b), X, *CHANNELS[:2])
case(
    "layers",
    lambda *xs: nn.layer_norm(*xs, axis=1, center=False),
    lambda x, g, b: F.layer_norm(x.mT, [4], g).mT,
    LINE,
    *CHANNELS[:2],
)
case("layers", nn.instance_norm, lambda x, g, b: F.instance_norm(x, weight=g, bias=b), IMAGE, *CHANNELS[:2])
case(
    "layers",
    lambda *xs: nn.instance_norm(*xs, axis=-1, scale=False),
    channels_last(lambda x, g, b: F.instance_norm(x) + b[:, None, None]),
    last(IMAGE),
    *CHANNELS[:2],
)
case(
    "layers",
    lambda *xs: nn.group_norm(*xs, 2),
    lambda x, g, b: F.group_norm(x, 2, g, b),
    IMAGE,
    *CHANNELS[:2],
)
case("layers", lambda x: nn.lrn(x, 3, alpha=0.5), lambda x: F.local_response_norm(x, 3, 0.5, k=2), IMAGE)
case("layers", lambda x: nn.l2_normalize(x, 1e-9, [1]), F.normalize, X)
case(
    "layers",
    lambda x: relay.qnn.op.quantize(x, const(0.01), const(3)),
    (np.round(X / 0.01) + 3).clip(-128, 127).astype("int8"),
    X,
)
case(
    "layers",
    lambda q, s: relay.qnn.op.dequantize(q, s, const(1)),
    (INTEGERS - 1).astype("float32") * ROW,
    INTEGERS.astype("int8"),
    ROW,
)

WIDTHS, SQUARE = ((0, 0), (1, 2), (2, 0)), normal(1, 8, 4, 4)
case("spatial", lambda x: nn.pad(x, WIDTHS, 1.5), np.pad(X, WIDTHS, constant_values=1.5), X)
case("spatial", nn.pad, np.pad(X, WIDTHS, constant_values=2), X, np.int64(WIDTHS), np.array(2, "int32"))
for mode in "edge", "reflect":
    case("spatial", lambda x, mode=mode: nn.pad(x, WIDTHS, pad_mode=mode), np.pad(X, WIDTHS, mode), X)
case("spatial", lambda x: nn.upsampling(x, 2, 1.5), lambda x: F.interpolate(x, (14, 9)), IMAGE)
case(
    "spatial",
    lambda x: nn.upsampling(x, 2, 2, "NHWC", "bilinear", True),
    channels_last(lambda x: F.interpolate(x, (14, 12), mode="bilinear", align_corners=True)),
    last(IMAGE),
)
case(
    "spatial",
    lambda x: nn.upsampling(x, 1, 2, method="bilinear"),
    np.float32([[[[0, 2, 4, 4]]]]),
    np.float32([[[[0, 4]]]]),
)
case(
    "spatial",
    lambda x: relay.image.resize2d(x, (5, 9)),
    lambda x: F.interpolate(x, (5, 9), mode="bilinear"),
    IMAGE,
)
case(
    "spatial",
    lambda x: relay.image.resize2d(x, (9, 8), method="cubic", cubic_alpha=-0.75),
    lambda x: F.interpolate(x, (9, 8), mode="bicubic"),
    IMAGE,
)
case(
    "spatial",
    lambda x: relay.image.resize2d(x, (9, 8), method="cubic", cubic_exclude=1),
    lambda x: F.interpolate(x, (9, 8), mode="bicubic", antialias=True),
    IMAGE,
)
case("spatial", lambda x: nn.depth_to_space(x, 2, mode="CRD"), lambda x: F.pixel_shuffle(x, 2), SQUARE)
case(
    "spatial",
    lambda x: nn.space_to_depth(x, 2),
    np.concatenate([SQUARE[..., i::2, j::2] for i in (0, 1) for j in (0, 1)], 1),
    SQUARE,
)
case("spatial", lambda x: nn.depth_to_space(nn.space_to_depth(x, 2), 2), SQUARE, SQUARE)
BLOCKS = np.concatenate([np.pad(X, ((0, 0), (1, 0), (0, 0)))[:, i::2, j::2] for i in (0, 1) for j in (0, 1)])
case("spatial", lambda x: nn.space_to_batch_nd(x, [2, 2], [[1, 0], [0, 0]]), BLOCKS, X)
case("spatial", lambda x: nn.batch_to_space_nd(x, [2, 2], [[1, 0], [0, 0]]), X, BLOCKS)


def reference(expected, inputs):
    return expected(*map(torch.from_numpy, inputs)) if callable(expected) else expected


@pytest.mark.parametrize(
    ("build", "expected", "inputs"),
    [
        pytest.param(*each, id=f"{group}-{i}")
        for group, cases in GROUPS.items()
        for i, each in enumerate(cases)
    ],
)
def test_operator(build, expected, inputs):
    assert_same(evaluate(module_of(build, *inputs), *inputs), reference(expected, inputs))


def whole_group(group):
    variables = [variables_for(inputs) for _, _, inputs in GROUPS[group]]
    results = [build(*own) for (build, _, _), own in zip(GROUPS[group], variables, strict=True)]
    function = relay.Function([each for own in variables for each in own], relay.Tuple(results))
    arrays = [array for _, _, inputs in GROUPS[group] for array in inputs]
    return tvm.IRModule.from_expr(function), arrays, [reference(*each[1:]) for each in GROUPS[group]]


@pytest.mark.parametrize("group", GROUPS)
def test_compiled(group):
    mod, arrays, expected = whole_group(group)
    assert_same(evaluate(mod, *arrays, kind="vm"), expected)


@pytest.mark.parametrize("group", ["unary", "binary", "reduction", "convolution", "pooling", "layers"])
def test_what_a_pass_shows_means_the_same(group):
    """Copying each call makes the module be lowered again from the operators that are shown."""

    class Copier(relay.ExprMutator):
        def visit_call(self, call):
            return relay.Call(call.op, [self.visit(each) for each in call.args], call.attrs)

    mod, arrays, expected = whole_group(group)
    shown = relay.transform.DeadCodeElimination()(mod)["main"]
    assert_same(evaluate(tvm.IRModule.from_expr(Copier().visit(shown)), *arrays), expected)


def test_every_operator_has_a_case():
    tested = {name for group in GROUPS for name in relay.testing.count_ops(whole_group(group)[0]["main"])}
    spaces = {"": relay.op, "nn.": nn, "image.": relay.image, "qnn.": relay.qnn}
    every = {
        prefix + name
        for prefix, space in spaces.items()
        for name in dir(space)
        if hasattr(getattr(space, name), "__wrapped__")
    }
    assert every == tested


@pytest.mark.parametrize(
    ("build", "inputs", "message"),
    [
        (relay.add, (X, INTEGERS), "add .* float32 and int32 do not match"),
        (relay.add, (X, normal(3)), r"add: .*f32\[2, 3, 4\]"),
        (lambda x: relay.reshape(x, (5, -1)), (X,), "reshape"),
        (lambda x: relay.sum(x, 3), (X,), "axis 3 is out of range"),
        (nn.bias_add, (X, ROW), "does not match axis 1"),
        (lambda x, w: nn.dense(x, w, units=3), (X, normal(5, 4)), "units is 3"),
        (lambda x, w: nn.conv2d(x, w, channels=5), (IMAGE, FILTERS), "channels is 5"),
        (lambda x, w: nn.conv2d(x, w, kernel_size=3), (IMAGE, FILTERS), "kernel_size is 3"),
        (lambda x, w: nn.conv2d(x, w, data_layout="NCHW4c"), (IMAGE, FILTERS), "layout NCHW4c"),
        (lambda x, w: nn.conv2d(x, w, padding=(1, 2, 3)), (IMAGE, FILTERS), "1, 2 or 4 entries"),
    ],
)
def test_type_error(build, inputs, message):
    mod = module_of(build, *inputs)
    with pytest.raises(tvm.TVMError, match=message):
        relay.transform.InferType()(mod)
