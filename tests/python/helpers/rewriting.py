"""What the tests of the arithmetic and region passes share."""

from collections import Counter

import numpy as np

import tensorkiln as kiln
from helpers.building import as_list, check


def operators(module):
    """How often each operator appears, run-time checks aside."""
    return Counter(node.operator for node in module.walk() if node.operator != "require")


def constant_bytes(module):
    inputs = {value._raw: value.constant for node in module.walk() for value in node.inputs}
    return sum(constant.nbytes for constant in inputs.values() if constant is not None)


def assert_rewrites(rewrite, inputs, before, after):
    """`before` and `after` are the bodies of modules that take `inputs`."""
    assert rewrite(kiln.parse(f"module({inputs}) {{ {before} }}")) == kiln.parse(
        f"module({inputs}) {{ {after} }}"
    )


def checked(module, oracle, *arrays):
    """The operators of a module that survives the text form and computes what `oracle` does."""
    assert kiln.parse(str(module)) == module
    check(module, lambda *inputs: as_list(oracle(*inputs)), arrays)
    return operators(module)


def convolve(x, weights, bias=None, *, stride=1, padding=0, dilation=1, groups=1):
    """A two-dimensional convolution in NumPy. `padding` is as for `np.pad`, for the spatial axes."""
    x = np.pad(x, [(0, 0), (0, 0), *np.broadcast_to(padding, (2, 2))])
    rows, columns = np.broadcast_to(dilation, 2)
    span = ((weights.shape[2] - 1) * rows + 1, (weights.shape[3] - 1) * columns + 1)
    windows = np.lib.stride_tricks.sliding_window_view(x, span, axis=(2, 3))
    windows = windows[:, :, ::stride, ::stride, ::rows, ::columns]
    pairs = zip(np.split(windows, groups, 1), np.split(weights, groups), strict=True)
    result = np.concatenate([np.einsum("nchwij,ocij->nohw", *pair) for pair in pairs], 1)
    return result if bias is None else result + bias[:, None, None]
