"""The forms in which attention is written become the operator where that is proven, with equal results."""

import itertools

import numpy as np
import pytest
import torch
import torch.nn.functional as F

import tensorkiln as kiln
from helpers.building import noise
from helpers.schedule_check import inspect
from helpers.torch_checks import Function

KEYS = 260
LOWEST = float(np.finfo(np.float32).min)
TRIANGLE = torch.ones(300, 300, dtype=torch.bool).tril()
BIAS = torch.from_numpy(noise(4, KEYS, KEYS))


def products(q, k):
    return q @ k.mT


def leads(q, k):
    """How far each key is after each query, where the queries are the last of the keys."""
    return torch.arange(k.shape[-2]) - torch.arange(k.shape[-2] - q.shape[-2], k.shape[-2])[:, None]


def future(hidden=-np.inf):
    return torch.full((KEYS, KEYS), hidden).triu(1)


def repeated(x):
    return x[:, :2, None].expand(-1, -1, 2, -1, -1).flatten(1, 2)


def padding(k):
    return (k[:, :1, None, :, 0] > -1).expand(-1, 1, k.shape[-2], -1)


def guarded(p):
    return torch.where(p.isnan(), 0.0, p)


def without_least(p):
    return torch.where(p <= p.amin(-1, True), 0.0, p)


def merged_heads(q, k, v):
    scores = torch.bmm(q.flatten(0, 1), k.flatten(0, 1).mT).unflatten(0, (-1, 4)) + BIAS
    return torch.bmm(scores.flatten(0, 1).softmax(-1), v.flatten(0, 1))


def shown_weights(q, k, v):
    weights = products(q, k).softmax(-1)
    return weights @ v + weights[..., :16]


def scored(score):
    return lambda q, k, v: score(products(q, k), q, k).softmax(-1) @ v


# What the node's text must have, or None if the form is not the operator's.
FORMS = {
    "plain": (scored(lambda s, q, k: s / 4), ["scale=0.25"]),
    "constant mask": (scored(lambda s, q, k: s * 0.25 + future()), ["causal=1"]),
    "finite mask": (scored(lambda s, q, k: future(LOWEST) + s * 0.25), ["causal=1", "hidden=-3.4"]),
    "mask that scores outgrow": (scored(lambda s, q, k: s * 1e33 + future(-1e30)), ["causal=1"]),
    "capped": (scored(lambda s, q, k: (s / 20).tanh() * 5 + future()), ["causal=1", "soft_cap=5"]),
    "filled": (scored(lambda s, q, k: (s / 4).masked_fill(leads(q, k) > 0, -1e9)), ["causal=1", "fills=1"]),
    "slice of a buffer": (
        scored(lambda s, q, k: torch.where(TRIANGLE[5 : KEYS + 5, :KEYS], s / 4, LOWEST) + BIAS),
        ["causal=1", "fills=1"],
    ),
    "sliding window": (
        scored(lambda s, q, k: s / 4 + torch.where((leads(q, k) <= 0) & (leads(q, k) > -50), 0, -np.inf)),
        ["causal=1", "before=49"],
    ),
    "causal and padded": (
        lambda q, k, v: F.scaled_dot_product_attention(q, k, v, (leads(q, k) <= 0) & padding(k)),
        ["causal=1"],
    ),
    "triangle with a hole": (
        scored(lambda s, q, k: s / 4 + future().index_fill(1, torch.tensor(9), -np.inf)),
        ["causal=0"],
    ),
    "every second key": (
        scored(lambda s, q, k: s.masked_fill(2 * torch.arange(KEYS) > torch.arange(KEYS)[:, None], -np.inf)),
        ["causal=0"],
    ),
    "guard against NaN": (lambda q, k, v: guarded((products(q, k) + future()).softmax(-1)) @ v, ['"nan"']),
    "repeated heads": (
        lambda q, k, v: products(q * 0.5, repeated(k) * 0.5).softmax(-1) @ repeated(v),
        ["scale=1"],
    ),
    "merged heads": (merged_heads, ["attention"]),
    "the least weight dropped": (lambda q, k, v: without_least(products(q, k).softmax(-1)) @ v, None),
    "softmax over the queries": (lambda q, k, v: products(q, k).softmax(-2) @ v, None),
    "a bias before the scale": (scored(lambda s, q, k: (s + BIAS) / 4), None),
    "a tanh with no cap": (scored(lambda s, q, k: s.tanh()), None),
    "keys of the whole batch": (lambda q, k, v: products(q, k[0, 0]).softmax(-1) @ v[0, 0], None),
    "weights with another user": (shown_weights, None),
}


def operands(queries=KEYS, keys=KEYS):
    return tuple(torch.from_numpy(noise(2, 4, n, 16, seed=i)) for i, n in enumerate((queries, keys, keys)))


def compiled(module, **options):
    """The model, and the text of its attention nodes."""
    seen = []
    model = kiln.compile(module, instrument=seen.append, **options)
    return model, [line for line in str(seen[-1].module).splitlines() if "= attention(" in line]


@pytest.mark.parametrize("form", FORMS)
def test_form(form):
    function, parts = FORMS[form]
    model, nodes = compiled(kiln.from_torch(Function(function), operands()))
    assert len(nodes) == (parts is not None)
    assert all(part in nodes[0] for part in parts or [])
    np.testing.assert_allclose(model(*operands()), function(*operands()), atol=2e-5)
    for operand, value in itertools.product((1, 2), (np.nan, np.inf)):
        inputs = operands()
        inputs[operand][0, 1, 200, 3] = value
        # PyTorch's own kernel skips some hidden keys and not others.
        with torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH):
            np.testing.assert_allclose(model(*inputs), function(*inputs), atol=2e-5)


def spelled_out(q, k, v, is_seen):
    scores = products(q * 0.5, k * 0.5) + torch.where(is_seen, 0, -np.inf)
    return guarded(scores.softmax(-1)) @ v


@pytest.mark.parametrize("attend", [F.scaled_dot_product_attention, spelled_out])
def test_window_and_groups_with_symbolic_lengths(attend, tmp_path):
    def function(q, k, v):
        return attend(q, repeated(k), repeated(v), (leads(q, k) <= 0) & (leads(q, k) >= -99))

    queries, keys = {2: torch.export.Dim("queries")}, {2: torch.export.Dim("keys")}
    program = torch.export.export(Function(function), operands(30, 50), dynamic_shapes=(queries, keys, keys))
    model, [node] = compiled(kiln.from_torch(program))
    assert "causal=1" in node
    assert "before=99" in node
    model.save(tmp_path / "model.so")
    # Two sequences with two heads of keys each.
    assert any(
        "x 4 in blocks" in kernel["description"] for kernel in inspect(tmp_path / "model.so")["kernels"]
    )
    for lengths in (2, 300), (300, 300), (40, 500):
        np.testing.assert_allclose(model(*operands(*lengths)), function(*operands(*lengths)), atol=2e-5)
