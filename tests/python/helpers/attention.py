"""Attention's formula in NumPy, and modules and operands to hold against it."""

import random

import numpy as np

import tensorkiln as kiln
from helpers.building import noise
from helpers.schedule_check import inspect
from tensorkiln import ops

LOWEST = float(np.finfo(np.float32).min)


@np.errstate(all="ignore")
def formula(queries, keys, values, mask=None, bias=None, lengths=None, offset=None, **options):
    """Scores are rounded to float32, since a hiding number that swallows them depends on that."""
    group = queries.shape[-3] // keys.shape[-3]
    keys, values = (np.repeat(x, group, -3).astype(np.float64) for x in (keys, values))
    scores = np.einsum("...qf,...kf->...qk", queries.astype(np.float64), keys).astype(np.float32)
    scores *= np.float32(options.get("scale", queries.shape[-1] ** -0.5))
    if cap := options.get("soft_cap"):
        scores = np.tanh(scores / cap) * cap
    key = np.arange(keys.shape[-2])
    first = 0 if offset is None else offset[..., None, None, None]
    lead = key - np.arange(queries.shape[-2])[:, None] - first
    after = 0 if options.get("causal") else options.get("after", np.inf)
    seen = (lead >= -options.get("before", np.inf)) & (lead <= after) & (True if mask is None else mask)
    hidden = np.float32(options.get("hidden", -np.inf))
    scores = np.where(seen, scores, hidden if options.get("fills") else scores + hidden)
    scores = (scores if bias is None else scores + bias).astype(np.float64)
    counts = key < (np.inf if lengths is None else lengths[..., None, None, None])
    scores = np.where(counts, scores, -np.inf)
    highest = scores.max(-1, keepdims=True, initial=-np.inf)
    powers = np.exp(scores - highest).astype(np.float32)
    weights = powers / powers.sum(-1, keepdims=True, dtype=np.float64)
    lost = {"blind": highest == -np.inf, "none": False, "nan": np.isnan(weights)}[
        options.get("guard", "blind")
    ]
    values = np.where(np.broadcast_to(counts, scores.shape)[..., 0, :, None], values, 0)
    return np.einsum("...qk,...kf->...qf", np.where(lost | ~counts, 0, weights), values)


def module_of(operands, named=(), transposed=(), **options):
    """Sizes in `named` are symbols, and operands in `transposed` come with their last axes swapped."""
    builder, inputs = kiln.Builder(), {}
    for name, x in operands.items():
        tokens = {"queries": {-2: "q"}, "keys": {-2: "k"}, "values": {-2: "k"}}.get(name, {-2: "q", -1: "k"})
        names = {} if x.dtype == np.int64 else tokens
        shape = [
            names[axis] if names.get(axis) in named and (size != 1 or name not in ("mask", "bias")) else size
            for axis, size in enumerate(x.shape, -x.ndim)
        ]
        swap = [*range(x.ndim - 2), x.ndim - 1, x.ndim - 2]
        if name in transposed:
            inputs[name] = ops.transpose(builder.input(name, x.dtype, [shape[axis] for axis in swap]), swap)
        else:
            inputs[name] = builder.input(name, x.dtype, shape)
    return builder.finish(ops.attention(**inputs, **options))


def description(model, folder):
    model.save(folder / "model.so")
    return "; ".join(kernel["description"] for kernel in inspect(folder / "model.so")["kernels"])


def plain(queries=300, keys=300, features=16):
    shapes = {"queries": (2, queries, features), "keys": (1, keys, features), "values": (1, keys, features)}
    return {name: noise(*shape, seed=len(name)) for name, shape in shapes.items()}


def draw(seed):
    r, numbers = random.Random(seed), np.random.default_rng(seed)
    batch, heads, group = r.choice([(), (1,), (2,), (2, 2)]), r.choice([1, 2]), r.choice([1, 1, 2, 3, 5])
    queries, keys = r.choice([1, 2, 7, 17, 64, 97, 130, 290]), r.choice([1, 5, 64, 128, 131, 256, 301])
    features, results = r.choice([1, 8, 20, 64, 130]), r.choice([1, 7, 16, 64, 72])
    dtype = r.choice(["float32"] * 4 + ["float16"])
    operands = {
        "queries": noise(*batch, heads * group, queries, features),
        "keys": noise(*batch, heads, keys, features, seed=1).astype(dtype),
        "values": noise(*batch, heads, keys, results, seed=2).astype(dtype),
    }

    def broadcast_shape():
        shape = [r.choice([1, size]) for size in (*batch, heads * group, queries)]
        return (*shape[r.randint(0, len(shape)) :], keys)

    if r.random() < 0.4:
        shape = broadcast_shape()
        operands["mask"] = (numbers.random(shape) < 0.8) & (np.arange(keys) >= r.choice([0, 0, 130]))
    if r.random() < 0.4:
        operands["bias"] = noise(*broadcast_shape())
        operands["bias"][..., r.choice([keys, keys, 128]) :] = r.choice([-np.inf, LOWEST, -1e4])
    if r.random() < 0.3:
        operands["lengths"] = np.asarray(numbers.integers(-1, keys + 2, batch))
    if r.random() < 0.5:
        operands["offset"] = np.asarray(numbers.integers(-20, keys, batch))
    choices = {
        "causal": [True],
        "before": [0, 9, 140],
        "after": [3, 2**40],
        "scale": [0.1, -0.2],
        "soft_cap": [2.0],
        "hidden": [LOWEST, -1e30, -3.0, 2.0],
        "fills": [True],
        "guard": ["none", "nan"],
    }
    options = {name: r.choice(among) for name, among in choices.items() if r.random() < 0.4}
    transposed = [name for name in ("queries", "keys", "values") if r.random() < 0.25]
    return operands, options, r.choice(["", "", "q", "k", "qk"]), transposed
