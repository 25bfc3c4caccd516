"""The geometry of convolution and pooling, on seeded random cases."""

import numpy as np
import pytest

from helpers.onnx_models import check_operator, floats

SEEDS = range(12)


def random_window(rng, auto_pads=("NOTSET", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER")):
    """Attributes, and spatial sizes that the window fits."""
    rank = rng.integers(1, 4)
    auto_pad = str(rng.choice(auto_pads))
    kernel = rng.integers(1, 4, rank)
    strides = rng.integers(1, 4, rank)
    dilations = rng.integers(1, 3, rank)
    if auto_pad.startswith("SAME"):
        # ONNX Runtime has no SAME padding with dilation, and crops where a stride skips elements.
        dilations, strides = np.ones_like(kernel), np.minimum(strides, kernel)
    window = {"kernel_shape": kernel, "strides": strides, "dilations": dilations, "auto_pad": auto_pad}
    if auto_pad == "NOTSET":
        window["pads"] = rng.integers(0, np.tile(kernel, 2))
    sizes = (kernel - 1) * dilations + rng.integers(2, 7, rank)
    return {name: np.asarray(value).tolist() for name, value in window.items()}, sizes


@pytest.mark.parametrize("seed", SEEDS)
def test_conv(seed):
    rng = np.random.default_rng(seed)
    window, sizes = random_window(rng)
    groups, inputs, outputs = rng.integers(1, 4, 3)
    weights = floats(rng, groups * outputs, inputs, *window["kernel_shape"])
    bias = floats(rng, groups * outputs) if seed % 2 else None
    check_operator("Conv", [floats(rng, 2, groups * inputs, *sizes), weights, bias], group=groups, **window)


@pytest.mark.parametrize("auto_pad", ["SAME_UPPER", "SAME_LOWER"])
def test_same_padding_spans_the_dilated_kernel(auto_pad):
    x = np.arange(1, 6, dtype=np.float32)
    padded = np.pad(x, (1, 2) if auto_pad == "SAME_UPPER" else (2, 1))
    expected = [(padded[:-3] + padded[3:]).reshape(1, 1, 5)]
    operands = [x.reshape(1, 1, 5), np.ones((1, 1, 2), np.float32)]
    check_operator("Conv", operands, expected=expected, dilations=[3], auto_pad=auto_pad)


@pytest.mark.parametrize("seed", SEEDS)
def test_conv_transpose(seed):
    rng = np.random.default_rng(seed)
    window, sizes = random_window(rng)
    if not window["auto_pad"].startswith("SAME"):
        window["output_padding"] = rng.integers(0, window["strides"]).tolist()
    groups, inputs, outputs = rng.integers(1, 3, 3)
    weights = floats(rng, groups * inputs, outputs, *window["kernel_shape"])
    operands = [floats(rng, 2, groups * inputs, *sizes), weights, floats(rng, groups * outputs)]
    check_operator("ConvTranspose", operands, group=groups, **window)


@pytest.mark.parametrize("seed", SEEDS)
def test_max_pool(seed):
    rng = np.random.default_rng(seed)
    window, sizes = random_window(rng)
    x = floats(rng, 2, 3, *sizes)
    check_operator("MaxPool", [x], outputs=2, ceil_mode=seed % 2, storage_order=seed // 2 % 2, **window)


@pytest.mark.parametrize("seed", SEEDS)
def test_average_pool(seed):
    rng = np.random.default_rng(seed)
    window, sizes = random_window(rng)
    x = floats(rng, 2, 3, *sizes)
    check_operator("AveragePool", [x], ceil_mode=seed % 2, count_include_pad=seed // 2 % 2, **window)


@pytest.mark.parametrize("seed", SEEDS[:4])
def test_lp_pool(seed):
    rng = np.random.default_rng(seed)
    window, sizes = random_window(rng)
    check_operator("LpPool", [floats(rng, 1, 2, *sizes)], ceil_mode=seed % 2, p=1 + seed % 3, **window)
