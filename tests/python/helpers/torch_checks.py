"""Compares imported PyTorch models with eager execution."""

import importlib.metadata

import ml_dtypes
import numpy as np
import tomllib
import torch
from torch import nn
from torch.utils import _pytree as pytree

import tensorkiln as kiln
from helpers.paths import ROOT

TOLERANCE = 1e-4


class Function(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function
        self.eval()


def tensors_in(tree):
    return [leaf for leaf in pytree.tree_leaves(tree) if isinstance(leaf, torch.Tensor)]


def to_torch(array):
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


def assert_same(actual, expected, where=""):
    """Floats match if max |error| <= 1e-4 * max |reference|, and everything else exactly.

    Two such values may round to neighbours in 16 bits, so there an element may be a further step off, which
    is at most eps times itself. For a result that is rounded more than once, see assert_rounds_no_worse.
    """
    assert len(actual) == len(expected), where
    for ours, theirs in zip(actual, expected, strict=True):
        finite = theirs[theirs.isfinite()].double().abs()
        scale = finite.max().item() if theirs.is_floating_point() and finite.numel() else 0
        step = torch.finfo(theirs.dtype).eps if theirs.dtype in (torch.float16, torch.bfloat16) else 0
        torch.testing.assert_close(
            ours,
            theirs,
            rtol=step,
            atol=TOLERANCE * scale,
            equal_nan=True,
            msg=lambda text: f"{where}\n{text}",
        )


def assert_rounds_no_worse(actual, expected, exact):
    """For many steps in 16 bits. `expected` is eager's result in 16 bits, and `exact` its result in float64.

    Their distance is what rounding costs this computation in this format. We round no more often, so our
    errors are another draw of the same size at most. The mean square of many varies little, and the largest
    of them more.
    """
    for ours, theirs, truth in zip(actual, expected, exact, strict=True):
        assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
        assert truth.numel() >= 256, "too few elements for their errors to be typical"
        error, cost = ours.double() - truth, theirs.double() - truth
        assert error.norm() <= 1.25 * cost.norm(), "the error is larger on average than eager's"
        assert error.abs().max() <= 2 * cost.abs().max(), "an element is further off than any of eager's"


def eager(net, *args, **kwargs):
    args, kwargs = pytree.tree_map_only(torch.Tensor, torch.clone, (args, kwargs))
    with torch.no_grad():
        return tensors_in(net(*args, **kwargs))


def run(model, *args, **kwargs):
    names = [port.name for port in model.inputs]
    return [to_torch(array) for array in model.run(dict(zip(names, tensors_in((args, kwargs)), strict=True)))]


def assert_runs_like(model, net, *args, **kwargs):
    assert_same(run(model, *args, **kwargs), eager(net, *args, **kwargs))


def check(net, *args, dynamic_shapes=None, **kwargs):
    """Compiles a module or a function, compares it with eager on the examples, and returns the model."""
    net = net if isinstance(net, nn.Module) else Function(net)
    model = kiln.compile(kiln.from_torch(net, args, kwargs, dynamic_shapes=dynamic_shapes))
    assert_runs_like(model, net, *args, **kwargs)
    return model


def small_cnn():
    layers = [nn.Conv2d(3, 8, 3, padding=1), nn.BatchNorm2d(8), nn.ReLU(inplace=True), nn.MaxPool2d(2)]
    net = nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(8, 5))
    net[1].running_mean.normal_()
    net[1].running_var.uniform_(0.5, 2)
    return net.eval()


def register_entry_point():
    """The tests run without installing, so this registers the entry point as an installer would."""
    project = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
    ((name, target),) = project["entry-points"]["torch_dynamo_backends"].items()
    if name not in torch.compiler.list_backends():
        torch._dynamo.register_backend(importlib.metadata.EntryPoint(name, target, "").load(), name)
