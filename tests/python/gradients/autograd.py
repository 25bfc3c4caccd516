"""Compares the gradients of a module with those of PyTorch's autograd."""

import torch

import tensorkiln as kiln
from helpers.texts import assert_round_trips
from helpers.torch_checks import assert_same, to_torch

gradient = kiln.passes.first_order_gradient


def floats(*shape, seed=0):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed + len(shape) + sum(shape)))


def with_gradients(function):
    """What first_order_gradient makes of a function, by autograd."""

    def differentiated(*inputs):
        outputs = function(*inputs)
        outputs = list(outputs) if isinstance(outputs, list | tuple) else [outputs]
        sources = [x for x in inputs if x.is_floating_point()]
        total = sum(y.sum() for y in outputs if y.is_floating_point()) + 0 * sources[0].sum().nan_to_num()
        return [*outputs, *torch.autograd.grad(total, sources, create_graph=True, materialize_grads=True)]

    return differentiated


def check(module, function, *input_sets, order=1):
    """Compares the evaluator and the compiled code with autograd."""
    for _ in range(order):
        module, function = gradient(module), with_gradients(function)
    model = kiln.compile(assert_round_trips(module))
    for inputs in input_sets:
        leaves = [x.clone().requires_grad_(x.is_floating_point()) for x in inputs]
        expected = [y.detach() for y in function(*leaves)]
        feed = {port.name: x.numpy() for port, x in zip(model.inputs, inputs, strict=True)}
        assert_same(list(map(to_torch, kiln.interpret(module, feed))), expected, "evaluated")
        assert_same(list(map(to_torch, model.run(feed))), expected, "compiled")
