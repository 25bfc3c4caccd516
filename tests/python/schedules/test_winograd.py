"""An output of a 3x3 convolution depends on its own window alone, and a count is exact."""

import functools

import numpy as np
import pytest
import torch

import tensorkiln as kiln
from helpers.building import build, noise
from helpers.schedule_check import fenced, inspect, need
from tensorkiln import ops

# The side, the channels, the target, and the form of the method that they get.
FORMS = [
    (10, 130, "cpu:x86-64-v3", "F(2,3) ["),
    (15, 67, "cpu:x86-64-v3", "F(4,3) ["),
    (45, 35, "cpu:x86-64-v3", "F(4,3) fused"),
    (42, 72, "cpu", "F(4,3)"),
]


def convolve(x, weights):
    """In float64, and with no method that could mix windows."""
    padded = torch.nn.functional.pad(torch.from_numpy(x).double(), [1] * 4)
    windows = padded.unfold(2, 3, 1).unfold(3, 3, 1)
    return torch.einsum("ncyxij,ocij->noyx", windows, torch.from_numpy(weights).double()).float().numpy()


def compiled(function, x, path, target="cpu"):
    """The model, and the descriptions of its kernels."""
    model = kiln.compile(build(function, x), target=need(target))
    model.save(path / "model.so")
    return model, " ".join(kernel["description"] for kernel in inspect(path / "model.so")["kernels"])


@pytest.mark.parametrize(("side", "channels", "target", "form"), FORMS)
def test_windows_keep_to_themselves(side, channels, target, form, tmp_path):
    plain, weights = noise(1, channels, side, side + 1), noise(channels + 3, channels, 3, 3) / 30
    model, kernels = compiled(lambda _, x: -ops.conv(x, weights, padding=1), plain, tmp_path, target)
    assert f"winograd {form}" in kernels

    for value in np.nan, np.inf, -np.inf, 3e38, -1e6:
        x = plain.copy()
        x[0, 1, 5, 6] = x[0, -1, -1, -1] = x[0, 0, 0, 2] = value
        np.testing.assert_allclose(-model(fenced(x, True)), convolve(x, weights), rtol=1e-3, atol=1e-3)

    for seed in range(8):
        x = plain * (np.random.default_rng(seed).random(plain.shape[2:]) < 0.02 * 1.5**seed)
        actual, expected = -model(fenced(x, False)), convolve(x, weights)
        np.testing.assert_array_equal(actual[expected == 0], 0)
        np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_a_convolution_in_a_chain_does_too(tmp_path):
    x, weights = noise(1, 32, 70, 55), noise(32, 32, 3, 3) / 17
    x[0, :, 11:30, 9:33], x[0, 3, 41, 41] = 0, np.nan

    def function(_, x):
        return ops.max_pool(ops.conv(x, weights, padding=1), (2, 2), strides=2)

    model, kernels = compiled(function, x, tmp_path, "cpu:x86-64-v3")
    assert "chain: winograd" in kernels
    expected = torch.max_pool2d(torch.from_numpy(convolve(x, weights)), 2).numpy()
    np.testing.assert_allclose(model(x), expected, atol=1e-4)
    np.testing.assert_array_equal(model(x) == 0, expected == 0)


def test_weights_that_are_not_finite(tmp_path):
    x, weights = noise(1, 64, 28, 28), noise(64, 64, 3, 3) / 24
    weights[3, 60, 1, 1], weights[40, 50, 0, 2], weights[63, 9, 2, 0] = np.inf, np.nan, -np.inf
    model, kernels = compiled(lambda _, x: ops.conv(x, weights, padding=1), x, tmp_path)
    assert "winograd" in kernels
    np.testing.assert_allclose(model(x), convolve(x, weights), atol=1e-4)


SHAPE = (64, 64, 3, 3)
FILTERS = {
    "ones": np.ones(SHAPE),
    "whole": np.round(noise(*SHAPE) * 900),
    "sixteenths": np.round(noise(*SHAPE) * 20) / 16,
    "one among others": np.concatenate([noise(63, 64, 3, 3), np.ones((1, 64, 3, 3))]),
}
STORED = {
    "float32": lambda b, w: b.constant(w.astype(np.float32)),
    "float16": lambda b, w: b.constant(w.astype(np.float16)).astype("float32"),
    "formula": lambda b, w: b.constant((w * 2).astype(np.float16)).astype("float32") * 0.5,
}


@pytest.mark.parametrize(
    ("kind", "stored"),
    [*((kind, "float32") for kind in FILTERS), ("sixteenths", "float16"), ("ones", "formula")],
)
def test_counts_are_exact(kind, stored):
    mask, weights = (noise(1, 64, 28, 28) > 0).astype(np.float32), FILTERS[kind]
    model = kiln.compile(build(lambda b, x: ops.conv(x, STORED[stored](b, weights), padding=1), mask))
    np.testing.assert_array_equal(model(mask)[:, -1], convolve(mask, weights)[:, -1])


def test_equal_windows_have_equal_averages():
    mask = np.ones((1, 64, 28, 28), np.float32)
    averages = kiln.compile(build(lambda _, x: ops.conv(x, np.full(SHAPE, 1 / 9, np.float32)), mask))(mask)
    assert len(np.unique(averages)) == 1


@pytest.mark.parametrize(
    "shown", [np.float32([[1, 1, 1], [1, 0, 0], [0, 0, 0]]), np.eye(64)[..., None, None]]
)
def test_what_a_filter_leaves_out_has_no_effect(shown):
    weights = (noise(*SHAPE) * shown).astype(np.float32)
    x = noise(1, 64, 28, 28) * (noise(1, 64, 28, 28, seed=1) > 1) * (noise(28, 28) > 1)
    actual = kiln.compile(build(lambda _, x: ops.conv(x, weights, padding=1), x))(x)
    np.testing.assert_array_equal(actual == 0, convolve(x, weights) == 0)


@pytest.mark.parametrize("stored", STORED)
def test_trained_weights_keep_the_method(stored, tmp_path):
    x, weights = noise(1, 64, 28, 28), noise(*SHAPE) / 24
    weights[5], weights[6], weights[7] = 0, 1e-44, weights[7] * (noise(64, 3, 3) > 0)
    convolution = functools.partial(ops.conv, padding=1)
    _, kernels = compiled(lambda b, x: convolution(x, STORED[stored](b, weights)), x, tmp_path)
    assert "winograd" in kernels
