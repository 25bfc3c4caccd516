"""Cases for every function of tensorkiln.ops, each with NumPy or PyTorch as its oracle."""

import functools
import operator

import numpy as np
import torch
import torch.nn.functional as F
import torchvision.ops

from helpers import threefry
from helpers.building import as_list, build, noise
from tensorkiln import ops

X, Y, ROW = noise(3, 4), noise(3, 4, seed=1), noise(4)
CUBE, IMAGE, SQUARES = noise(2, 3, 4), noise(2, 4, 7, 6), noise(2, 3, 3)
UNIT, POSITIVE = np.tanh(X), abs(X) + 1
SPECIAL = np.array([np.nan, np.inf, -np.inf, 0, 2.5], np.float32)
I, J = np.array([7, -7, 7, -7, 6, 0], np.int32), np.array([2, 2, -2, -2, 3, 5], np.int32)  # noqa: E741
PICKS = np.array([[2, 0, 1, 1], [0, 2, 2, 0]])
PAIRS = np.array([[2, 3], [0, 1]])
CHANNELS = [noise(4, seed=seed) for seed in range(3)]
BOXES, IMAGES = np.array([[0, 1, 4, 5], [1.2, 0.3, 5, 6]], np.float32), np.array([1, 0])

CASES = {}


def case(name, ours, oracle, *arrays):
    CASES.setdefault(name, []).append((ours, oracle, arrays))


def plain(name, oracle, *arrays, **options):
    case(name, lambda *inputs: getattr(ops, name)(*inputs, **options), oracle, *arrays)


def in_torch(function):
    return lambda *arrays: [y.numpy() for y in as_list(function(*map(torch.tensor, arrays)))]


def on_boxes(function):
    return in_torch(lambda x, boxes, images: function(x, torch.cat([images[:, None], boxes], 1)))


for name in "neg abs sign floor ceil round exp expm1 erf erfc sin cos tan atan sinh cosh tanh asinh".split():  # noqa: SIM905
    plain(name, in_torch(getattr(torch, name)), X)
for name, data in [("sqrt log log1p log2 log10 acosh rsqrt", POSITIVE), ("asin acos atanh", UNIT)]:
    for each in name.split():
        plain(each, in_torch(getattr(torch, each)), data)
for name in ("relu", "sigmoid", "softplus", "softsign", "mish", "gelu", "elu"):
    plain(name, in_torch(getattr(F, name)), X)
for name in ("exp", "tanh", "erf"):
    plain(f"fast_{name}", in_torch(getattr(torch, name)), X)
plain("is_nan", np.isnan, SPECIAL)
plain("is_inf", np.isinf, SPECIAL)
plain("hard_swish", in_torch(F.hardswish), X * 3)
plain("hard_sigmoid", in_torch(F.hardsigmoid), X * 3)
plain("gelu_tanh", in_torch(lambda x: F.gelu(x, approximate="tanh")), X)
plain("prelu", in_torch(F.prelu), X, ROW)
case("prelu", lambda x: ops.prelu(x, 0.01), in_torch(F.leaky_relu), X)

OVERLOADS = {
    **{name: name for name in ("add", "sub", "mul")},
    **{"floor_div": "floordiv", "floor_mod": "mod", "equal": "eq", "not_equal": "ne"},  # noqa: PIE800
    **{"less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"},  # noqa: PIE800
}
for name, python in OVERLOADS.items():
    function = getattr(operator, python)
    plain(name, function, X, ROW)
    for arrays in [(I, J), (J, J)]:
        overloaded = functools.partial(lambda f, a, b: (f(a, b), f(a, 2), f(3, b), f(I, b)), function)
        case(name, overloaded, overloaded, *arrays)
for name, python in {"and_": "and_", "or_": "or_", "xor": "xor", "shift_left": "lshift"}.items():
    overloaded = functools.partial(lambda f, a, b: (f(a, b), f(1, b)), getattr(operator, python))
    case(name, overloaded, overloaded, I, abs(J))
for name, function, arrays in [
    ("shift_right", lambda a, b: (a >> b, 64 >> b), (I, abs(J))),
    ("not_", lambda a: (~a, ~(a > 0), -a, abs(a)), (I,)),
    ("div", lambda a, b: (a / b, 1 / b), (X, ROW)),
    ("pow", lambda a, b: (a**b, 2**b, b**2), (POSITIVE, Y)),
    ("pow", lambda a, b: a**b, (I, abs(J))),
    ("matmul", lambda a, b: (a @ b.T, a @ ROW, Y @ b.T), (CUBE, X)),
    ("cast", lambda x: (x.astype("int16"), x.astype(bool), x.astype(np.float64)), (X * 5,)),
]:
    case(name, function, function, *arrays)
plain("div", lambda a, b: np.trunc(a / b).astype(np.int32), I, J)
plain("rem", np.fmod, I, J)
plain("min", np.minimum, X, ROW)
plain("max", np.maximum, X, ROW)
plain("clip", lambda x: x.clip(-0.5, 1), X, lowest=-0.5, highest=1)
plain("select", np.where, X > 0, X, ROW)
case("select", lambda c: ops.select(c, 1, 0.5), lambda c: np.where(c, 1, 0.5).astype(np.float32), X > 0)
plain("with_gradient", lambda x, _: x, X, ROW)
plain("stop_gradient", lambda x: x, X)
plain("bitcast", lambda x: x.view(np.uint32), X, dtype="uint32")
plain("quantize", lambda x: (np.rint(x * 128) + 3).clip(-128, 127).astype(np.int8), X, scale=2**-7, zero=3)
plain("dequantize", lambda x: np.float32(x - 3) / 2, I.astype(np.int8), scale=0.5, zero=3)

for name in ("sum", "prod", "mean", "min", "max", "any", "all"):
    data, oracle = CUBE > 0 if name in ("any", "all") else CUBE, getattr(np, name)
    plain(f"reduce_{name}", oracle, data)
    plain(
        f"reduce_{name}",
        functools.partial(oracle, axis=(0, 2), keepdims=True),
        data,
        axes=[-1, 0],
        keep_dims=True,
    )
plain("arg_min", lambda x: x.argmin(0), X, axis=0)
plain("arg_max", lambda x: 5 - x[::-1].argmax(), I, last=True)
plain("cum_sum", lambda x: x.sum(-1, keepdims=True) - x.cumsum(-1), X, exclusive=True, reverse=True)
plain("cum_prod", lambda x: x.cumprod(0), X, axis=0)
plain("cum_min", lambda x: np.minimum.accumulate(x, 0), X, axis=0)
plain("cum_max", lambda x: np.maximum.accumulate(x[::-1])[::-1], I, reverse=True)
plain("log_cum_sum_exp", in_torch(lambda x: x.logcumsumexp(-1)), X)
plain("top_k", in_torch(lambda x: x.topk(2)), X, k=2)
plain("sort", in_torch(lambda x: x.sort(stable=True)), I)

plain("softmax", in_torch(lambda x: x.softmax(-1)), X)
plain("log_softmax", in_torch(lambda x: x.log_softmax(0)), X, axes=0)
plain("layer_norm", in_torch(lambda x, *rest: F.layer_norm(x, [4], *rest)), X, *CHANNELS[:2])
plain("layer_norm", in_torch(lambda x: F.layer_norm(x, [3, 4])), CUBE, axes=(1, 2))
plain("norm_statistics", in_torch(lambda x: torch.native_layer_norm(x, [4], None, None, 1e-5)[1:]), X)
plain("rms_norm", in_torch(lambda x, scale: F.rms_norm(x, [4], scale, 1e-5)), X, ROW)
plain(
    "batch_norm", in_torch(lambda x, s, b, m, v: F.batch_norm(x, m, v, s, b)), IMAGE, *CHANNELS, POSITIVE[0]
)
plain("group_norm", in_torch(lambda x, s, b: F.group_norm(x, 2, s, b)), IMAGE, *CHANNELS[:2], groups=2)
plain("instance_norm", in_torch(lambda x, s, b: F.instance_norm(x, weight=s, bias=b)), IMAGE, *CHANNELS[:2])
plain("local_response_norm", in_torch(lambda x: F.local_response_norm(x, 3, 2.0)), IMAGE, size=3, alpha=2)


def turned(real, imaginary, cosines, sines):
    product = (real + 1j * imaginary) * (cosines + 1j * sines)
    return product.real, product.imag


plain(
    "rotary_embedding",
    lambda x, *angles: np.concatenate([*turned(x[:, :2], x[:, 2:4], *angles), x[:, 4:]], 1),
    *(noise(3, 6), noise(3, 2, seed=1), noise(3, 2, seed=2)),
)
plain(
    "rotary_embedding",
    lambda x, *angles: np.stack(turned(x[..., ::2], x[..., 1::2], *angles), -1).reshape(x.shape),
    *(CUBE, noise(3, 2, seed=1), noise(3, 2, seed=2)),
    interleaved=True,
)
HEADS = noise(2, 4, 5, 6), noise(2, 2, 7, 6), noise(2, 2, 7, 3)
sdpa = functools.partial(F.scaled_dot_product_attention, enable_gqa=True)
plain("attention", in_torch(sdpa), *HEADS, noise(5, 7) > 0)
plain(
    "attention", in_torch(functools.partial(sdpa, is_causal=True, scale=0.3)), *HEADS, causal=True, scale=0.3
)
for options in [{}, {"reduction": "none", "ignore_index": 1}, {"ignore_index": 3}, {"reduction": "sum"}]:
    oracle = in_torch(functools.partial(F.nll_loss, **options))
    plain("negative_log_likelihood", oracle, X, np.array([3, 1, 0]), POSITIVE[0], **options)

plain("reshape", lambda x: x.reshape(2, -1, 3), CUBE, shape=(2, -1, 3))
plain("squeeze", np.squeeze, noise(1, 3, 1))
plain("squeeze", lambda x: x[..., 0], noise(1, 3, 1), axes=-1)
plain("unsqueeze", lambda x: np.expand_dims(x, (0, -1)), X, axes=(0, -1))
plain("flatten", lambda x: x.reshape(2, 12), CUBE, first=1)
plain("transpose", lambda x: x.transpose(2, 0, 1), CUBE, permutation=(2, 0, 1))
plain("broadcast_to", lambda x: np.broadcast_to(x, (2, 3, 4)), ROW, shape=(2, 3, 4))
plain("slice", lambda x: x[:, 1::2], X, axis=1, start=1, size=2, step=2)
plain("flip", np.flip, CUBE)
case("concat", lambda a, b: ops.concat([a, b, X], 1), lambda a, b: np.concatenate([a, b, X], 1), X, Y)
case("stack", lambda a, b: ops.stack([a, b], -1), lambda a, b: np.stack([a, b], -1), X, Y)
plain("split", lambda x: np.split(x, 2, 1), X, parts=2, axis=1)
plain("split", lambda x: np.split(x, [1]), X, parts=[1, 2])
for times in [(2,), (2, 1, 3)]:
    plain("tile", functools.partial(np.tile, reps=times), X, times=times)
plain("repeat_each", lambda x: x.repeat(3, -1), X, times=3, axis=-1)
plain("frames", in_torch(lambda x: x.unfold(-1, 2, 2)), X, axis=-1, length=2, step=2)
plain("diagonal", lambda x: x.diagonal(0, 1, 2), SQUARES)
plain("pad", lambda x: np.pad(x, 1, constant_values=2.5), X, padding=1, value=2.5)
for mode in ("reflect", "edge", "wrap"):
    amounts = [(0, 2), (3, 1)]
    plain("pad", functools.partial(np.pad, pad_width=amounts, mode=mode), X, padding=amounts, mode=mode)
plain("tril", np.tril, CUBE)
plain("triu", np.triu, X > 0, np.array(1))

plain("gather", lambda x, picks: x.take(picks, 1), CUBE, -PICKS, axis=1)
plain("gather_elements", lambda x, picks: np.take_along_axis(x, picks, 0), X, PICKS)
plain("gather_nd", lambda x: x[tuple(PAIRS.T)], X, indices=PAIRS)
plain("scatter_elements", in_torch(lambda x, i: x.scatter(0, i, 9)), X, PICKS, updates=9)
oracle = in_torch(lambda x: x.index_put(tuple(torch.tensor(PAIRS.T)), torch.tensor(ROW[:2]), True))
plain("scatter_nd", oracle, X, indices=PAIRS, updates=ROW[:2], reduction="add")
plain("nonzero", lambda x: np.array(x.nonzero()), X > 0)
for key in np.s_[1, -1, ..., None, 1:, ::-1, 5:, -9:9, 3:0:-2, -9::-1, [1, 0, 1], CUBE > 0, CUBE[..., 0] > 0]:
    case("index", operator.itemgetter(key), operator.itemgetter(key), CUBE)
for key in [np.s_[0, 1, 2], np.s_[..., None, -2], np.s_[:, PICKS, ::2], np.s_[None, 1:, ..., ROW > 0], ()]:
    case("index", operator.itemgetter(key), operator.itemgetter(key), CUBE)
for bounds in [(1, 3), (-3, -1), (3, -9), (9, 1)]:
    function = lambda x, i, j: (x[..., i:j], x[..., i:j:-1], x[i % 2, :, j % 4], x[x > 0])  # noqa: E731
    case("index", function, function, CUBE, *map(np.int64, bounds))

plain("dense", in_torch(F.linear), CUBE, X, noise(3))
plain("determinant", np.linalg.det, SQUARES)
plain(
    "fourier", in_torch(lambda x: torch.view_as_real(torch.fft.rfft(x[..., 0]))), X[..., None], one_sided=True
)
for rank, function in enumerate([F.conv1d, F.conv2d, F.conv3d], 1):
    arrays = noise(2, 4, *[5] * rank), noise(6, 2, *[2] * rank), noise(6)
    oracle = in_torch(functools.partial(function, stride=2, padding=1, dilation=2, groups=2))
    plain("conv", oracle, *arrays, strides=2, padding=1, dilations=2, groups=2)
oracle = in_torch(lambda x, w: F.conv2d(F.pad(x, (2, 2, 0, 1)), w, stride=(1, 2)))
plain("conv", oracle, IMAGE, noise(3, 4, 2, 3), strides=(1, 2), padding=[(0, 1), 2])
oracle = in_torch(lambda x, w: F.conv_transpose2d(x, w, None, 2, 1, 1))
plain("conv_transpose", oracle, IMAGE, noise(4, 2, 3, 3), strides=2, padding=1, output_padding=1)
BYTES, SIGNED_BYTES = (IMAGE * 99).astype(np.int64).astype(np.uint8), (noise(6, 2, 2, 3) * 30).astype(np.int8)
oracle = in_torch(lambda x, w: F.conv2d(x.int(), w.int(), None, 2, 1, groups=2))
plain("integer_conv", oracle, BYTES, SIGNED_BYTES, strides=2, padding=1, groups=2)
plain("integer_matmul", lambda a, b: a.astype(np.int32) @ b, BYTES, SIGNED_BYTES.reshape(6, 12))
WINDOW = {"kernel": 3, "strides": 2, "padding": 1}
plain(
    "max_pool", in_torch(lambda x: F.max_pool2d(x, 3, 2, 1, ceil_mode=True)), IMAGE, **WINDOW, ceil_mode=True
)
plain(
    "max_pool_indices", in_torch(lambda x: F.max_pool2d_with_indices(x, 3, 2, 1)[1]), IMAGE[:1, :1], **WINDOW
)
plain("sum_pool", in_torch(lambda x: F.avg_pool2d(x, 3, 2, 1) * 9), IMAGE, **WINDOW)
plain("avg_pool", in_torch(lambda x: F.avg_pool2d(x, 3, 2, 1, count_include_pad=False)), IMAGE, **WINDOW)
for sizes in [(1, 1), (7, 2), (3, 4)]:
    oracle = in_torch(functools.partial(F.adaptive_avg_pool2d, output_size=sizes))
    plain("adaptive_avg_pool", oracle, IMAGE, sizes=sizes)
    oracle = in_torch(functools.partial(F.adaptive_max_pool2d_with_indices, output_size=sizes))
    plain("adaptive_max_pool", oracle, IMAGE, sizes=sizes)
plain("fold_patches", in_torch(lambda x: F.fold(x, (3, 4), 2)), noise(2, 8, 6), sizes=(3, 4), kernel=(2, 2))

for sizes in [(14, 12), (5, 11)]:
    for options, theirs in [
        ({"transform": "asymmetric", "rounding": "floor"}, {"mode": "nearest"}),
        ({"mode": "linear"}, {"mode": "bilinear"}),
        ({"mode": "cubic", "transform": "align_corners"}, {"mode": "bicubic", "align_corners": True}),
    ]:
        oracle = in_torch(functools.partial(F.interpolate, size=sizes, **theirs))
        plain("resize", oracle, IMAGE, sizes=sizes, **options)
oracle = in_torch(lambda x: F.interpolate(x, (14, 12), mode="bicubic", antialias=True))
plain("resize", oracle, IMAGE, sizes=(14, 12), mode="cubic", cubic_slope=-0.5, exclude_outside=True)
plain(
    "resample",
    lambda x, places: np.array([np.interp(places, range(4), row) for row in x], x.dtype),
    *(X, np.float32([-1, 0.25, 1.5, 2.75, 7])),
    axis=1,
)
plain(
    "grid_sample",
    in_torch(lambda x, grid: F.grid_sample(x, grid, align_corners=False)),
    IMAGE,
    noise(2, 3, 5, 2),
)
plain("affine_grid", in_torch(lambda m: F.affine_grid(m, (2, 1, 3, 4), False)), noise(2, 2, 3), sizes=(3, 4))
case(
    "deformed_patches",
    lambda x, offsets, w: ops.reduce_sum(
        ops.deformed_patches(x, offsets, (2, 2))[:, None] * w[..., None, None], (2, 3, 4)
    ),
    in_torch(torchvision.ops.deform_conv2d),
    *(IMAGE, noise(2, 8, 6, 5), noise(3, 4, 2, 2)),
)
oracle = on_boxes(lambda x, boxes: torchvision.ops.roi_align(x, boxes, (2, 3), aligned=True))
plain("region_align", oracle, IMAGE, BOXES, IMAGES, bins=(2, 3))
plain(
    "region_max",
    on_boxes(lambda x, boxes: torchvision.ops.roi_pool(x, boxes, 2)),
    IMAGE,
    BOXES,
    IMAGES,
    bins=(2, 2),
)
oracle = in_torch(
    lambda boxes, scores: F.pad(torchvision.ops.nms(boxes[0], scores[0, 0], 0.2), (0, 1), value=-1)[
        None, None
    ]
)
plain("suppress", oracle, BOXES[None], noise(1, 1, 2), limit=2, max_overlap=0.2)
KEY = np.array(-(3**30))
plain("random_key", threefry.bits, KEY, PICKS)
plain("random_uniform", lambda key: threefry.uniform(key, (3, 7)), KEY, shape=(3, 7))
plain("random_normal", lambda key: threefry.normal(key, (3, 7)), KEY, shape=(3, 7))


def built(name, symbolic=False):
    """All the cases of an operator as one module, with its inputs."""

    def function(_, *inputs):
        remaining = iter(inputs)
        return [ours(*[next(remaining) for _ in arrays]) for ours, _, arrays in CASES[name]]

    arrays = [x for _, _, arrays in CASES[name] for x in arrays]
    return build(function, *arrays, symbolic=symbolic), arrays
