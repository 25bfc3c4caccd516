"""Skipping the keys that a mask hides changes no result."""

import itertools

import numpy as np
import pytest
import torch

import tensorkiln as kiln
from helpers.building import noise
from helpers.schedule_check import inspect

KEYS = 256
LOWEST = float(np.finfo(np.float32).min)


class Attention(torch.nn.Module):
    def __init__(self, hidden=-np.inf, score=lambda s: s * 0.25, weigh=lambda p: p):
        super().__init__()
        self.register_buffer("mask", torch.full((KEYS, KEYS), hidden).triu(1))
        self.score, self.weigh = score, weigh

    def forward(self, q, k, v):
        return self.weigh((self.score(q @ k.transpose(-1, -2)) + self.mask).softmax(-1)) @ v


def operands():
    return tuple(torch.from_numpy(noise(1, 2, KEYS, 16, seed=seed)) for seed in range(3))


def compiled(net, path):
    """The model, and whether it skips keys."""
    model = kiln.compile(kiln.from_torch(net.eval(), operands()))
    model.save(path / "model.so")
    return model, any("causal" in kernel["description"] for kernel in inspect(path / "model.so")["kernels"])


CASES = {
    "plain": ({}, True),
    "capped scores": ({"score": lambda s: (s / 5).tanh() * 5}, True),
    "a guard against NaN": ({"weigh": lambda p: torch.where(p.isnan(), 0.0, p)}, True),
    "the least weight dropped": ({"weigh": lambda p: torch.where(p <= p.amin(-1, True), 0.0, p)}, False),
    "weights below the mean dropped": (
        {"weigh": lambda p: torch.where(p < p.sum(-1, True) / 3, 0.0, p)},
        False,
    ),
    "scores that outgrow the mask": ({"hidden": -1e30, "score": lambda s: s.sign() * 3e30}, False),
    "scores that are scaled past the mask": ({"hidden": -1e30, "score": lambda s: s * 1e33}, False),
    "scores that may be NaN": ({"score": lambda s: (s + 14).log()}, False),
}


@pytest.mark.parametrize("case", CASES)
def test_keys_are_skipped_only_where_that_is_proven(case, tmp_path):
    options, skips = CASES[case]
    net = Attention(**options)
    model, does_skip = compiled(net, tmp_path)
    np.testing.assert_allclose(model(*operands()), net(*operands()), atol=1e-5)
    assert does_skip == skips


@pytest.mark.parametrize("hidden", [-np.inf, LOWEST, -1e30])
def test_what_outweighs_the_mask_is_not_skipped(hidden, tmp_path):
    net = Attention(hidden)
    model, skips = compiled(net, tmp_path)
    assert skips
    for operand, value in itertools.product(range(3), [np.nan, np.inf, -np.inf, 1e32]):
        for position in 0, 100, KEYS - 1:
            inputs = operands()
            inputs[operand][0, 1, position, 3] = value
            np.testing.assert_allclose(model(*inputs), net(*inputs), rtol=1e-4, atol=1e-5)
