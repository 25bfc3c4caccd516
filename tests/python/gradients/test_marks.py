"""Where PyTorch's gradient is not that of the arithmetic, an imported model has PyTorch's, or refuses."""

import numpy as np
import pytest
import torch
from torch import nn
from torch.jit._script import script
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import tensorkiln as kiln
from gradients.autograd import check, floats, gradient
from helpers.onnx_models import onnxruntime_session
from helpers.torch_checks import Function, assert_same, eager, run
from tensorkiln import ops

TIED = torch.tensor([[0.0, 0, 0, 0], [1, -1, 1, 0], [2, 2, -2, 0.5]])


def check_all(functions, x, order=1, prepare=lambda net, inputs: net):
    """Each function gets an input of its own, and its result weights that all differ."""

    def apply(*inputs):
        results = (function(x) for function, x in zip(functions, inputs, strict=True))
        return [y * torch.arange(1, y.numel() + 1).reshape(y.shape).cos() for y in results]

    inputs = tuple(x.clone() for _ in functions)
    check(kiln.from_torch(prepare(Function(apply), inputs), inputs), apply, inputs, order=order)


def without_gradients(x):
    with torch.no_grad():
        scale = x.exp().mul_(2)
        with torch.enable_grad():
            shift = x.sin()
    return x * scale + shift


def detached_in_place(x):
    return x.exp().detach_() * x


def stopped_around_autocast(x):
    with torch.no_grad(), torch.autocast("cpu", enabled=False):
        scale = x.exp()
    return x * scale


def stopped_inside_modes(x):
    with torch.enable_grad(), torch.autocast("cpu", enabled=False):
        with torch.no_grad():
            scale = x.exp()
        return x.sin() * scale


STOPPING = [
    lambda x: x * x.detach(),
    lambda x: x + (x.round() - x).detach(),
    lambda x: x * torch.no_grad()(torch.var_mean)(x)[0],
    without_gradients,
    detached_in_place,
    stopped_around_autocast,
]


def test_what_is_detached_has_no_gradient():
    others = [lambda x: x * x.sum().item(), lambda x: x * torch.inference_mode()(torch.exp)(x).clone()]
    check_all([*STOPPING, *others], floats(2, 3), order=2)


def test_modes_inside_one_another():
    def after_switches(x):
        torch.set_grad_enabled(False)
        torch.set_grad_enabled(True)
        with torch.no_grad():
            scale = x.exp()
        return x * scale

    check_all([stopped_inside_modes, after_switches], floats(3))


def test_a_model_that_calls_itself():
    class Guessing(nn.Module):
        def forward(self, x, guesses=True):
            with torch.no_grad():
                guess = self(x, False).cos() if guesses else 1
            return x * guess

    net, x = Guessing().eval(), floats(3)
    check(kiln.from_torch(net, (x,)), net, [x])


def test_an_exported_program_keeps_what_it_shows_and_stays_as_it_was():
    programs = []

    def export(net, inputs):
        programs.append(torch.export.export(net, inputs))
        return programs[0]

    check_all(STOPPING, floats(2, 3), prepare=export)
    assert not any(node.meta.get("custom") for node in programs[0].graph.nodes)


def scripted_stop(x):
    was_enabled = torch.is_grad_enabled()
    torch.set_grad_enabled(False)
    scale = x.exp()
    torch.set_grad_enabled(was_enabled)
    return x * scale + x.detach() * x.sin()


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_a_script():
    x = floats(3)
    check(kiln.from_torch(script(scripted_stop), (x,)), scripted_stop, [x])


def test_the_padding_row_of_an_embedding():
    net = nn.Embedding(3, 2, padding_idx=0).eval()
    module = kiln.from_torch(net, (torch.tensor([0, 1]),), weights_as_inputs=True)
    _, of_weight = kiln.compile(gradient(module))(np.array([0, 1]), net.weight.detach().numpy())
    net(torch.tensor([0, 1])).sum().backward()
    assert of_weight.tolist() == net.weight.grad.tolist() == [[0, 0], [1, 1], [0, 0]]


def test_embeddings():
    ids, offsets = torch.tensor([[0, 2, 2], [3, 2, 0]]), torch.tensor([0, 2])
    functions = [
        lambda table: F.embedding(ids, table, padding_idx=-2),
        lambda table: F.embedding(ids, table, scale_grad_by_freq=True),
        lambda table: F.embedding(ids, table, padding_idx=0, scale_grad_by_freq=True),
        lambda table: F.embedding_bag(ids.flatten(), table, offsets, padding_idx=0),
    ]
    check_all(functions, floats(4, 2))


def test_fake_quantisation_passes_the_gradient_within_its_range():
    scales, zeros = torch.tensor([0.1, 0.01, 0.3]), torch.tensor([0, 3, -2], dtype=torch.int32)
    functions = [
        lambda x: torch.fake_quantize_per_tensor_affine(x, 0.1, 3, 0, 15),
        lambda x: torch.fake_quantize_per_channel_affine(x, scales, zeros, 0, -8, 7),
    ]
    check_all(functions, floats(3, 5))


def test_ties_and_zeros():
    functions = [
        lambda x: x.max(1).values,
        lambda x: x.min(0, keepdim=True).values,
        torch.median,
        lambda x: x.std(1),
        lambda x: x.norm(dim=1),
        lambda x: x.norm(3, 1) + x.norm(0.5, 1),
        lambda x: F.normalize(x, eps=0.1),
        lambda x: torch.cdist(x, x),
        lambda x: F.adaptive_max_pool2d(x[None], (2, 3)),
        lambda x: torch.fmax(x, x.flip(1)) + 3 * torch.fmin(x, x.flip(0)),
        lambda x: x.clamp(x.flip(1), x.flip(1).abs()),
        lambda x: x.div(x.flip(1), rounding_mode="floor"),
        lambda x: torch.xlogy(x, (x.flip(1) * x).abs().detach()) + torch.special.xlog1py(x, x.flip(0).abs()),
        lambda x: torch.xlogy(x, 3.0) + torch.special.xlog1py(x, 0.5) + torch.xlogy(2, x.abs() + 1),
        torch.sinc,
        lambda x: x.index_fill(0, torch.tensor([1, 1]), x[2, 0]),
        lambda x: x.median(1).values,
        lambda x: torch.atan2(x, x.flip(1)),
        lambda x: torch.complex(x, x.flip(1)).abs(),
        lambda x: torch.complex(x, x.flip(1)).angle(),
        lambda x: (x + 1.5).lgamma() + (x.abs() + 1).lgamma() + (x - 0.25).lgamma(),
    ]
    check_all(functions, TIED)


class Reversed(torch.autograd.Function):
    @staticmethod
    def forward(_context, x):
        return x

    @staticmethod
    def backward(_context, g):
        return -g


class Spike(Reversed):
    @staticmethod
    def forward(_context, x):
        return (x > 0).float()


reverse = Reversed.apply


def written_without_gradients(x):
    y = x.exp()
    with torch.no_grad():
        y.clamp_(max=1)
    return y


def written_while_detached(x):
    y = x + 1
    y.detach()[0].mul_(2)
    return y


def switched_off(x):
    with torch.set_grad_enabled(False):
        y = x.exp()
    return x * y


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda x: Reversed.apply(x) * 2, "Reversed, whose own backward"),
        (lambda x: Spike.apply(x) * x, "Spike, whose own backward"),
        (lambda x: reverse(x) * 2, "autograd.Function, whose own backward"),
        (torch.autocast("cpu", enabled=False)(lambda x: Spike.apply(x) * x), "Spike, whose own backward"),
        (written_without_gradients, "in place without gradients"),
        (written_while_detached, "in place without gradients"),
        (switched_off, r"use torch\.no_grad"),
    ],
)
def test_a_gradient_that_cannot_be_followed_is_refused(function, message):
    x = floats(3)
    module = kiln.from_torch(Function(function), (x,))
    assert_same(run(kiln.compile(module), x), eager(function, x))
    with pytest.raises(kiln.ModelError, match=message):
        gradient(module)


def test_checkpoints_and_branches_keep_their_gradients():
    functions = [
        lambda x: checkpoint(torch.sin, x, use_reentrant=False),
        lambda x: torch.cond(x.sum() < 99, lambda x: x * x.detach(), torch.cos, (x,)),
        torch.no_grad()(lambda x: torch.cond(x.sum() < 99, torch.sin, torch.cos, (x,))),
    ]
    check_all(functions, floats(3))


def test_a_backward_that_no_gradient_needs_is_no_obstacle():
    check_all([lambda x: x * Spike.apply(x).detach()], floats(3))


def test_marks_cost_nothing_where_no_gradient_is_taken():
    ids = torch.tensor([0, 1])
    net = nn.Sequential(nn.Embedding(3, 2, padding_idx=0), Function(without_gradients)).eval()
    assert "with_gradient" not in str(kiln.from_torch(net, (ids,)))

    module, reports = kiln.from_torch(net, (ids,), weights_as_inputs=True), []
    kiln.compile(module, opt_level=0, instrument=reports.append)
    assert "with_gradient" in str(module)
    assert "with_gradient" not in str(reports[0].module) and "select" not in str(reports[0].module)
    exported = kiln.to_onnx(module)
    feed = dict(zip([port.name for port in exported.graph.input], [ids, net[0].weight.detach()], strict=True))
    (y,) = onnxruntime_session(exported).run(None, {name: x.numpy() for name, x in feed.items()})
    assert_same([torch.from_numpy(y)], eager(net, ids))


def test_marks_do_not_reach_a_back_end():
    x, weight = floats(2, 3), floats(3, 3)
    module = kiln.from_torch(Function(lambda x: F.normalize(x.exp().detach()) @ weight), (x,))
    parted = kiln.partition(module, "onnxruntime")
    assert len(parted.functions) == 1 and not {"with_gradient", "select"} & {
        n.operator for n in parted.walk()
    }
    assert_same(run(kiln.compile(parted), x), [F.normalize(x.exp()) @ weight])


def test_the_operators():
    b = kiln.Builder()
    x, row = b.input("x", "float32", ["n", 3]), b.input("row", "float32", [3])
    results = [ops.with_gradient(ops.round(x), x * row), ops.with_gradient(row, x), ops.stop_gradient(x) * x]

    def expected(x, row):
        pairs = (x.round(), x * row), (row, x)
        return [*(value.detach() + (like - like.detach()) for value, like in pairs), x.detach() * x]

    check(b.finish(results), expected, [floats(2, 3), floats(3)], order=2)
