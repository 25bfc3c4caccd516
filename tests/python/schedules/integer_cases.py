"""Products and convolutions of 8-bit integers, with what NumPy says of each."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from onnx import helper

import tensorkiln as kiln
from helpers.onnx_models import declare, make_model, quantised
from tensorkiln import ops


def wide(array, zero=0):
    return array.astype(np.int64) - np.asarray(zero, np.int64)


class Cases:
    """Many nodes in one model, with what NumPy says of each."""

    def __init__(self):
        self.nodes, self.inputs, self.feed, self.constants, self.expected = [], [], {}, {}, []

    def add(self, operator, operands, expected, given=1, named=(), **attributes):
        """The first `given` operands are inputs, and the axes `named` of the first are symbolic."""
        stem = f"n{len(self.nodes)}"
        names = [f"{stem}_{i}" for i in range(len(operands))]
        for i, (name, operand) in enumerate(zip(names, map(np.asarray, operands), strict=True)):
            (self.feed if i < given else self.constants)[name] = operand
            shape = [f"{name}_{k}" if i == 0 and k in named else n for k, n in enumerate(operand.shape)]
            self.inputs += [declare(name, operand, shape)] if i < given else []
        self.nodes.append(helper.make_node(operator, names, [stem], **attributes))
        self.expected.append(expected.astype(np.int32))

    def model(self):
        model = make_model(self.nodes, self.inputs, self.constants)
        del model.graph.output[:]
        for node in self.nodes:
            model.graph.output.add(name=node.output[0])
        return model

    def check(self, outputs):
        for node, actual, expected in zip(self.nodes, outputs, self.expected, strict=True):
            np.testing.assert_array_equal(actual, expected, err_msg=str(node), strict=True)


def extremes():
    """Two products of 255 and -128 overflow 16 bits, and 60,000 of them nearly fill 32."""
    cases = Cases()
    for left, right in [(np.uint8(255), np.int8(-128)), (np.int8(-128), np.uint8(255)), (np.int8(-128),) * 2]:
        a, b = np.full((3, 60000), left), np.full((60000, 20), right)
        cases.add("MatMulInteger", [a, b], wide(a) @ wide(b))
    a, b = np.full((7, 1001), 255, np.uint8), np.tile(np.int8([127, -128]), (1001, 20))
    cases.add("MatMulInteger", [a, b], wide(a) @ wide(b), given=2)
    x, w = np.full((1, 512, 4, 4), 255, np.uint8), np.full((16, 512, 3, 3), -128, np.int8)
    cases.add("ConvInteger", [x, w], convolve(wide(x), wide(w), 1, 1, 1, 1), pads=[1] * 4)
    return cases


def convolve(x, w, stride, pad, dilation, groups):
    x = np.pad(x, [(0, 0), (0, 0), (pad, pad), (pad, pad)])
    span = [(taps - 1) * dilation + 1 for taps in w.shape[2:]]
    windows = sliding_window_view(x, span, (2, 3))[:, :, ::stride, ::stride, ::dilation, ::dilation]
    pairs = zip(np.split(windows, groups, 1), np.split(w, groups), strict=True)
    return np.concatenate([np.einsum("nchwij,ocij->nohw", part, taps) for part, taps in pairs], 1)


def random_cases(seed, count=4):
    rng, cases = np.random.default_rng(seed), Cases()

    def pick(*options):
        return options[rng.integers(len(options))]

    def operand(*shape):
        data = quantised(rng, pick(np.uint8, np.int8), *shape)
        return data, pick(np.zeros((), data.dtype), quantised(rng, data.dtype))

    for _ in range(count):
        rows, depth, columns = (
            pick(1, 5, 33, 300),
            pick(1, 2, 4, 7, 64, 130, 2500),
            pick(1, 4, 7, 16, 70, 129),
        )
        a, a_zero = operand(*pick((depth,), (rows, depth), (2, rows, depth)))
        b, b_zero = operand(*pick((depth, columns), (depth, columns), (2, depth, columns), (depth,)))
        named = [axis for axis in range(a.ndim) if a.shape[axis] > 1 and rng.random() < 0.3]
        expected = np.asarray(wide(a, a_zero) @ wide(b, b_zero))
        cases.add("MatMulInteger", [a, b, a_zero, b_zero], expected, pick(1, 1, 2, 4), named)

        groups, stride, pad, dilation = pick(1, 1, 2, 8), pick(1, 2), pick(0, 1, 2), pick(1, 1, 2)
        x, x_zero = operand(pick(1, 2), groups * pick(1, 3, 4, 10, 32), pick(7, 12), pick(7, 9))
        w, w_zero = operand(groups * pick(1, 4, 6, 20), x.shape[1] // groups, pick(1, 3), pick(1, 2, 3))
        w_zero = pick(w_zero, quantised(rng, w.dtype, len(w)))
        expected = convolve(
            wide(x, x_zero), wide(w, w_zero.reshape(-1, 1, 1, 1)), stride, pad, dilation, groups
        )
        geometry = {"strides": [stride] * 2, "pads": [pad] * 4, "dilations": [dilation] * 2, "group": groups}
        named = pick((), (), (0,), (0, 2, 3))
        cases.add("ConvInteger", [x, w, x_zero, w_zero], expected, pick(1, 1, 2, 4), named, **geometry)
    return cases


def add_convolution(cases, rng, image, filters, stride=1, pad=1, dilation=1, zero=0, given=1, named=()):
    x, w = quantised(rng, np.uint8, *image), quantised(rng, np.int8, *filters)
    groups = image[1] // filters[1]
    expected = convolve(wide(x, zero), wide(w), stride, pad, dilation, groups)
    geometry = {"strides": [stride] * 2, "pads": [pad] * 4, "dilations": [dilation] * 2, "group": groups}
    cases.add("ConvInteger", [x, w, np.uint8(zero)], expected, given, named, **geometry)


def depthwise_cases():
    """Words of two to four rows, every kind of border, and channels that end within a vector."""
    rng, cases = np.random.default_rng(0), Cases()
    add_convolution(cases, rng, (1, 32, 9, 45), (32, 1, 3, 3))
    add_convolution(cases, rng, (2, 37, 8, 31), (37, 1, 3, 3), stride=2)
    add_convolution(cases, rng, (1, 16, 6, 7), (16, 1, 5, 5), pad=2, zero=200)
    add_convolution(cases, rng, (1, 20, 3, 9), (20, 1, 7, 7), pad=3, given=2)
    add_convolution(cases, rng, (1, 8, 2, 5), (8, 1, 2, 3), pad=4, dilation=2)
    add_convolution(cases, rng, (1, 5, 9, 6), (5, 1, 4, 1), pad=0)
    add_convolution(cases, rng, (2, 24, 5, 37), (24, 1, 3, 3), named=(0, 2, 3))
    return cases


def tile_cases():
    """Products that repay AMX, with rows, columns and depths that end within a tile."""
    rng, cases = np.random.default_rng(0), Cases()
    for left, right, given, named in [
        ((70, 2500), (2500, 150), 1, ()),
        ((3, 45, 130), (130, 100), 1, (0, 1)),
        ((2, 40, 250), (2, 250, 77), 2, ()),
        ((47, 333), (333, 64), 2, (0, 1)),
        ((32, 20000), (20000, 48), 1, ()),
        ((2000, 64), (64, 64), 1, ()),
    ]:
        a, b = quantised(rng, np.uint8, *left), quantised(rng, np.int8, *right)
        cases.add("MatMulInteger", [a, b], wide(a) @ wide(b), given, named)
    add_convolution(cases, rng, (1, 64, 9, 10), (96, 64, 3, 3))
    add_convolution(cases, rng, (2, 120, 11, 9), (192, 60, 3, 2), stride=2, dilation=2, named=(0, 2, 3))
    add_convolution(cases, rng, (1, 40, 8, 8), (80, 40, 3, 3), zero=9, given=2)
    return cases


def requantising_case():
    """A module, its input and its outputs. Scales are powers of two, so sums are exact and many tie."""
    rng, builder = np.random.default_rng(0), kiln.Builder()
    a = rng.integers(0, 9, (30, 8), np.uint8)
    a[0] = 0
    x, outputs, expected = builder.input("a", "uint8", a.shape), [], []
    scales = np.resize(np.float32([0.5, 0.25, 1, 2, 8, 2**30, -(2**100), np.inf, np.nan]), 21)
    bias = rng.integers(-9, 9, scales.shape).astype(np.float32) / 2

    def quantize(steps, zero):
        limits = np.iinfo(zero.dtype)
        return np.nan_to_num(np.clip(np.rint(steps) + zero, limits.min, limits.max)).astype(zero.dtype)

    for zero in *np.uint8([0, 77, 255]), *np.int8([-128, 0, 5]):
        for has_residual in False, True:
            w = rng.integers(-9, 9, (8, len(scales)), np.int8)
            sums = ops.cast(ops.integer_matmul(x, w), "float32")
            y = ops.quantize(sums * scales + bias, 1, zero, zero.dtype)
            with np.errstate(invalid="ignore"):
                right = quantize(wide(a) @ wide(w) * scales + bias, zero)
            if has_residual:
                y = ops.quantize(ops.dequantize(y, 0.5, zero) + bias, 1, zero, zero.dtype)
                right = quantize(wide(right, zero) * 0.5 + bias, zero)
            outputs.append(y)
            expected.append(right)
    return builder.finish(outputs), {"a": a}, expected
