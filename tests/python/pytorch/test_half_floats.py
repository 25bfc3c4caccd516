"""Models in float16 and bfloat16, and proof that their checks see small faults."""

import copy

import pytest
import torch
from torch import nn

import tensorkiln as kiln
from helpers.torch_checks import assert_rounds_no_worse, assert_same, check, eager, run

pytestmark = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])


def network(dtype):
    """With its input, and its results in that dtype and in float64."""
    torch.manual_seed(0)
    net = nn.Sequential(nn.Conv1d(4, 4, 1), nn.Linear(512, 1024), nn.LayerNorm(1024), nn.GELU())
    net, x = net.to(dtype).eval(), torch.randn(2, 4, 512, dtype=dtype)
    return net, x, eager(net, x), eager(copy.deepcopy(net).double(), x.double())


def test_a_network_keeps_its_weights_and_its_accuracy(dtype, tmp_path):
    net, x, expected, exact = network(dtype)
    model = kiln.compile(kiln.from_torch(net, (x,)))
    assert_rounds_no_worse(run(model, x), expected, exact)
    model.save(tmp_path / "model.so")
    assert (tmp_path / "model.so").stat().st_size < 1.2 * 2**20


@pytest.mark.parametrize("fault", ["gain", "one term"])
def test_a_small_fault_in_the_network_is_seen(dtype, fault):
    net, x, expected, exact = network(dtype)
    if fault == "gain":
        net[2].weight.data += torch.finfo(dtype).eps
    else:
        net[1].weight.data[:, -1] = 0
    actual = run(kiln.compile(kiln.from_torch(net, (x,))), x)
    with pytest.raises(AssertionError, match="than"):
        assert_rounds_no_worse(actual, expected, exact)


def test_single_operators_are_within_one_step(dtype):
    def operators(x):
        return x.exp(), x.tanh(), x * x, x / 3, x.softmax(1), x.sum(1), nn.functional.layer_norm(x, (300,))

    torch.manual_seed(0)
    check(operators, torch.randn(40, 300, dtype=dtype))


def test_three_steps_in_a_small_element_are_seen(dtype):
    expected, step = (
        torch.tensor([1, 16], dtype=dtype),
        torch.tensor([torch.finfo(dtype).eps, 0], dtype=dtype),
    )
    assert_same([expected + step], [expected])
    with pytest.raises(AssertionError, match="not close"):
        assert_same([expected + 3 * step], [expected])
