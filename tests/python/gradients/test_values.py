"""first_order_gradient and lazy_gradient_init, against PyTorch's autograd."""

import pytest
import torch
from torch import nn
from torch.nn import functional as F

import tensorkiln as kiln
from gradients.autograd import check, floats, gradient, with_gradients
from helpers.onnx_models import parse
from helpers.texts import assert_round_trips
from helpers.torch_checks import Function, assert_rounds_no_worse, to_torch


def weighted(function):
    """The results times weights that all differ. Under a plain sum, misplaced gradients would look right."""

    def weigh(y):
        return y * torch.cos(torch.arange(y.numel()).to(y.dtype)).reshape(y.shape)

    def apply(*inputs):
        outputs = function(*inputs)
        return [weigh(y) for y in outputs] if isinstance(outputs, list) else weigh(outputs)

    return apply


def check_function(function, *inputs, order=1):
    function = weighted(function)
    check(kiln.from_torch(Function(function), inputs), function, inputs, order=order)


def each(*functions):
    """Applies each function to an input of its own, so that no gradient hides another."""
    return lambda *xs: [function(x) for function, x in zip(functions, xs, strict=True)]


def check_each(functions, x, order=1):
    check_function(each(*functions), *(x.clone() for _ in functions), order=order)


def test_smooth_functions_twice():
    names = "neg sqrt rsqrt exp expm1 log log1p tanh erf sin cos tan asin acos atan sinh cosh asinh atanh"
    functions = [getattr(torch, name) for name in (*names.split(), "log2", "log10", "erfc")]
    functions += [lambda x: torch.acosh(x + 1), lambda x: x**3, lambda x: 2**x, lambda x: x**x]
    check_each(functions, torch.linspace(0.1, 0.9, 7), order=2)


def test_activations_and_their_corners():
    functions = [
        F.relu,
        torch.abs,
        F.sigmoid,
        F.silu,
        F.mish,
        F.gelu,
        F.softplus,
        F.elu,
        F.selu,
        F.leaky_relu,
    ]
    functions += [
        F.hardswish,
        F.hardsigmoid,
        F.softsign,
        F.logsigmoid,
        F.relu6,
        F.hardtanh,
        torch.floor,
        torch.sign,
    ]
    functions += [lambda x: F.gelu(x, approximate="tanh"), lambda x: F.celu(x, 2), lambda x: x.clamp(-1, 3)]
    check_each(functions, torch.tensor([-90, -3, -1, -0.3, 0, 0.4, 1, 3, 6, 90]))


def test_two_operands_broadcast():
    def function(a, b, c):
        results = [a + b, b - a, a * c, a / (b + 3), F.prelu(a, b.flatten()), torch.where(a > 0, b, c)]
        return [*results, torch.fmod(a, b + 3), torch.remainder(a * 5, b + 3), (a.double() * c).float()]

    check_function(function, floats(2, 3, 4), floats(3, 1), floats())


def test_ties_and_zeros():
    x = torch.tensor([[2.0, 2, 1, 0], [0, 3, 0, 3], [1, 2, 3, 4], [2, 2, 2, 2]])
    functions = [lambda x: x.amax(1), lambda x: x.amin(0, True), torch.max, lambda x: x.prod(1), torch.prod]
    functions += [lambda x: torch.maximum(x, x.T), lambda x: torch.minimum(x, x[0]), lambda x: x.cumprod(1)]
    check_each([*functions, lambda x: F.max_pool2d(x[None, None], 2, 1), lambda x: x**2], x)


def test_products_with_zeros_twice():
    x = torch.tensor([[2.0, 3, 5, 7], [2, 0, 5, 7], [0, 3, 0, 7], [2, 0, 0, 0], [0, 0, 0, 0]])
    check_each([lambda x: x.prod(1), lambda x: x.cumprod(1)], x, order=2)


def test_views_and_reductions_twice():
    functions = [
        lambda x: x.permute(2, 0, 1).reshape(5, -1),
        lambda x: x[:, 1:3, ::2],
        lambda x: x.flip(1)[1],
        lambda x: x[:, None].expand(3, 2, 4, 5),
        lambda x: torch.cat([x, x[:, :1] * 2, x], 1),
        lambda x: F.pad(x, (2, -1, 0, 1), value=3),
        lambda x: F.pad(x, (2, 3), "reflect"),
        lambda x: F.pad(x, (1, 2), "replicate"),
        lambda x: x.repeat_interleave(2, 1),
        lambda x: x.unfold(2, 3, 1),
        lambda x: x.diagonal(0, 1, 2),
        lambda x: x.sort(1)[0],
        lambda x: x.tril(),
        lambda x: x.sum((0, 2)),
        lambda x: x.mean(1, True),
        lambda x: x.var(2),
        lambda x: x.cumsum(1),
        lambda x: x.logsumexp(0),
        lambda x: x.softmax(1),
        lambda x: x.log_softmax(2),
    ]
    check_each([lambda x, f=f: f(x) ** 2 for f in functions], floats(3, 4, 5), order=2)


def test_lookups_add_up_repeats():
    def function(x, updates, at):
        results = [F.embedding(at, x), x[:, at], x.gather(0, at), x.scatter_add(0, at, updates)]
        return [*results, x[at[0], at[1]], x.index_put((at[0, :2],), updates.repeat(1, 2)[:, :5])]

    check_function(function, floats(4, 5), floats(2, 3), torch.tensor([[0, 3, 0], [1, 3, 3]]))


def test_matrix_products():
    shapes = [[(3, 4), (4, 5)], [(2, 3, 4), (4, 5)], [(3, 4), (2, 4, 5)], [(2, 1, 3, 4), (5, 4, 2)]]
    shapes += [[(4,), (2, 4, 5)], [(2, 3, 4), (4,)], [(4,), (4,)], [(4,), (4, 5)]]
    inputs = [floats(*shape, seed=side) for pair in shapes for side, shape in enumerate(pair)]
    check_function(lambda *xs: [a @ b for a, b in zip(xs[::2], xs[1::2], strict=True)], *inputs)


@pytest.mark.parametrize(
    ("convolve", "data", "weights", "options"),
    [
        (
            F.conv2d,
            (2, 6, 9, 8),
            (4, 3, 3, 2),
            {"stride": (2, 3), "padding": (1, 2), "dilation": 2, "groups": 2},
        ),
        (F.conv2d, (3, 8, 8, 8), (8, 1, 3, 3), {"stride": 2, "padding": 1, "groups": 8}),
        (F.conv2d, (2, 16, 9, 9), (16, 16, 3, 3), {"padding": 1}),
        (F.conv1d, (2, 4, 11), (5, 4, 1), {"stride": 3}),
        (F.conv3d, (1, 2, 4, 5, 6), (4, 2, 2, 3, 2), {"stride": 2, "padding": 1}),
        (
            F.conv_transpose2d,
            (2, 4, 4, 5),
            (4, 3, 3, 2),
            {"stride": (2, 3), "padding": 1, "output_padding": (1, 2), "dilation": (2, 1), "groups": 2},
        ),
    ],
)
def test_convolutions_twice(convolve, data, weights, options):
    bias = floats(convolve(floats(*data), floats(*weights), **options).shape[1])
    check_function(lambda *xs: convolve(*xs, **options) ** 2, floats(*data), floats(*weights), bias, order=2)


def test_pools_and_resizing_twice():
    functions = [
        lambda x: F.max_pool2d(x, 3, 2, 1),
        lambda x: F.max_pool2d(x, 2, 2, dilation=2, ceil_mode=True),
        lambda x: F.avg_pool2d(x, 3, 2, 1),
        lambda x: F.avg_pool2d(x, 3, 2, 1, ceil_mode=True, count_include_pad=False),
        lambda x: F.avg_pool2d(x, 2, divisor_override=3),
        lambda x: F.adaptive_avg_pool2d(x, (3, 5)),
        lambda x: F.fold(x[:, :, :2].flatten(2), (7, 7), 2, stride=2, padding=1),
        lambda x: F.interpolate(x, scale_factor=2),
        lambda x: F.interpolate(x, size=(11, 5), mode="bilinear"),
    ]
    check_each([lambda x, f=f: f(x) ** 2 for f in functions], floats(2, 4, 7, 8), order=2)


def test_norms_twice():
    mean, variance = floats(6), floats(6).exp()

    def function(x, scale, bias):
        results = [F.batch_norm(x, mean, variance, scale, bias), F.group_norm(x, 2, scale, bias)]
        results += [F.instance_norm(x, weight=scale, bias=bias), F.layer_norm(x, (6,), scale, bias)]
        return [*results, F.rms_norm(x, (6,), scale, 1e-5)]

    check_function(function, floats(2, 6, 3, 6), floats(6, seed=1), floats(6, seed=2), order=2)


def test_losses():
    def function(scores, targets, labels):
        results = [F.cross_entropy(scores, labels, ignore_index=2), F.mse_loss(scores, targets)]
        results += [F.binary_cross_entropy_with_logits(scores, targets.sigmoid()), F.l1_loss(scores, targets)]
        return [*results, F.smooth_l1_loss(scores, targets)]

    check_function(function, floats(5, 4), floats(5, 4, seed=1), torch.tensor([0, 3, 2, 1, 3]))


def as_function_of_parameters(net):
    names = [name for name, _ in net.named_parameters()]
    parameters = [parameter.detach() for parameter in net.parameters()]
    return lambda x, *values: torch.func.functional_call(
        net, dict(zip(names, values, strict=True)), x
    ), parameters


@pytest.mark.parametrize(
    ("make", "shapes", "named"),
    [
        (
            lambda: nn.Sequential(
                *(nn.Conv2d(3, 8, 3, 2, 1), nn.BatchNorm2d(8), nn.ReLU(), nn.MaxPool2d(3, 2, 1)),
                *(nn.Conv2d(8, 8, 3, padding=1, groups=2), nn.AvgPool2d(2), nn.AdaptiveAvgPool2d(1)),
                *(nn.Flatten(), nn.Linear(8, 5), nn.LogSoftmax(1)),
            ),
            [(2, 3, 24, 20), (3, 3, 29, 33)],
            (0, 2, 3),
        ),
        (
            lambda: nn.TransformerEncoderLayer(16, 2, 24, 0, "gelu", batch_first=True, norm_first=True),
            [(2, 5, 16), (3, 9, 16)],
            (0, 1),
        ),
    ],
    ids=["cnn", "transformer"],
)
def test_networks_of_symbolic_size(make, shapes, named):
    torch.manual_seed(0)
    function, parameters = as_function_of_parameters(make().eval())
    function = weighted(function)
    inputs = [(floats(*shape), *parameters) for shape in shapes]
    dynamic = [dict.fromkeys(named, torch.export.Dim.DYNAMIC), *[None] * len(parameters)]
    module = kiln.from_torch(Function(lambda *xs: function(*xs)), inputs[0], dynamic_shapes=(tuple(dynamic),))
    check(module, function, *inputs)


def test_operators_that_come_only_from_onnx():
    model = parse("""(float[n, 6, 4, 5] x, float fill, int64[n] labels) => (float y, float z, float loss) {
        near = LRN<size = 3, alpha = 0.9, beta = 0.6>(x)
        scales = Constant<value = float[4] {1, 1, 2, 1.4}>()
        large = Resize<mode = "linear">(near, , scales)
        y = Sin(large)
        pads = Constant<value = int64[8] {0, 0, 1, 0, 0, 0, 0, 2}>()
        padded = Pad(x, pads, fill)
        z = Softplus(padded)
        rows = Flatten(x)
        loss = SoftmaxCrossEntropyLoss(rows, labels)
    }""")

    def function(x, fill, labels):
        near = F.local_response_norm(x, 3, 0.9, 0.6)
        padded = F.pad(x - fill, (0, 2, 1, 0)) + fill
        large = F.interpolate(near, size=(8, 7), mode="bilinear")
        return [large.sin(), F.softplus(padded), F.cross_entropy(x.flatten(1), labels)]

    for output in model.graph.output:
        output.ClearField("type")
    check(kiln.from_onnx(model), function, (floats(2, 6, 4, 5), floats(), torch.tensor([7, 99])))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
def test_16_bits_stay_16_bits(dtype):
    function = weighted(lambda x, w: F.gelu(F.layer_norm(x, (32,)) @ w).softmax(1))
    inputs = floats(64, 32).to(dtype), (floats(32, 24) / 4).to(dtype)
    expected, exact = (
        [y.detach() for y in with_gradients(function)(*(x.to(each).clone().requires_grad_() for x in inputs))]
        for each in (dtype, torch.float64)
    )
    module = assert_round_trips(gradient(kiln.from_torch(Function(function), inputs)))
    model = kiln.compile(module)
    feed = {port.name: x for port, x in zip(model.inputs, inputs, strict=True)}
    for outputs in kiln.interpret(module, feed), model.run(feed):
        assert_rounds_no_worse(list(map(to_torch, outputs)), expected, exact)
