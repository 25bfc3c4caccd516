"""Scans, sorts, scatters, compactions and suppressions at any sizes, each with NumPy's answer."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

import tensorkiln as kiln
from helpers.building import as_list
from tensorkiln import ops


@dataclass(frozen=True)
class Problem:
    """An input is a dtype, a shape, and a function of a generator, the real shape and all sizes.
    Shapes may hold names.
    """

    inputs: list[tuple[str, list, Callable]]
    function: Callable
    oracle: Callable
    rounds: bool = False

    def module(self, **fixed):
        builder = kiln.Builder()
        inputs = [
            builder.input(f"x{i}", dtype, [fixed.get(size, size) for size in shape])
            for i, (dtype, shape, _) in enumerate(self.inputs)
        ]
        return builder.finish(self.function(*inputs))

    def feed(self, seed=0, **sizes):
        rng = np.random.default_rng(seed)
        return {
            f"x{i}": np.asarray(make(rng, [sizes.get(size, size) for size in shape], sizes), dtype)
            for i, (dtype, shape, make) in enumerate(self.inputs)
        }

    def assert_solved(self, outputs, feed):
        with np.errstate(all="ignore"):
            expected = as_list(self.oracle(*feed.values()))
        context = str([x.shape for x in feed.values()])
        for actual, wanted in zip(outputs, expected, strict=True):
            if self.rounds:
                step = max(np.finfo(wanted.dtype).eps, 1e-11)
                np.testing.assert_allclose(actual, wanted, 2 * step, step, err_msg=context, strict=True)
            else:
                np.testing.assert_array_equal(actual, wanted, context, strict=True)


def noise(dtype):
    def make(rng, shape, _):
        if np.dtype(dtype).kind == "f":
            return rng.standard_normal(shape)
        return rng.integers(np.iinfo(dtype).min, np.iinfo(dtype).max, shape, dtype)

    return make


def keys(dtype):
    """With many ties, and with the extremes of the type."""
    if np.dtype(dtype).kind == "f":
        special = [np.nan, -np.nan, np.inf, -np.inf, 0, -0.0, np.finfo(dtype).smallest_subnormal, -1]
    else:
        special = [np.iinfo(dtype).min, np.iinfo(dtype).max, 0, 1]

    def make(rng, shape, sizes):
        rare = rng.random(shape) < rng.choice([0.5, 20 / max(20, *shape)])
        return np.where(rare, rng.choice(np.array(special, dtype), shape), noise(dtype)(rng, shape, sizes))

    return make


def factors(dtype):
    """Their products neither vanish nor overflow."""
    if np.dtype(dtype).kind == "f":
        return lambda rng, shape, _: rng.choice([-1, 1], shape) * np.exp(rng.normal(0, 0.003, shape))
    return lambda *arguments: noise(dtype)(*arguments) | 1


def blank(_, shape, __):
    return np.zeros(shape)


SCANS = {
    "cum_sum": (np.add, 0),
    "cum_prod": (np.multiply, 1),
    "log_cum_sum_exp": (np.logaddexp, -np.inf),
    "cum_min": (np.minimum, np.inf),
    "cum_max": (np.maximum, -np.inf),
}


def scan(name, dtype, shape, *, exclusive=False, reverse=False, make=None):
    """Along the axis "n"."""
    axis, (function, identity) = shape.index("n"), SCANS[name]
    is_float = np.dtype(dtype).kind == "f"
    if not is_float:
        identity = max(np.iinfo(dtype).min, min(identity, np.iinfo(dtype).max))

    def oracle(x):
        x = np.moveaxis(x, axis, 0)[:: -1 if reverse else 1]
        start = np.full((1, *x.shape[1:]), identity, "float64" if is_float else dtype)
        totals = function.accumulate(np.concatenate([start, x]), dtype=start.dtype).astype(dtype)
        return np.moveaxis((totals[:-1] if exclusive else totals[1:])[:: -1 if reverse else 1], 0, axis)

    return Problem(
        [(dtype, shape, make or (factors if name == "cum_prod" else noise)(dtype))],
        lambda x: getattr(ops, name)(x, axis, exclusive=exclusive, reverse=reverse),
        oracle,
        rounds=is_float and name not in ("cum_min", "cum_max"),
    )


def stable_order(x, axis, descending):
    ranks = np.unique(x, return_inverse=True)[1].reshape(x.shape)
    return np.argsort(-ranks if descending else ranks, axis, kind="stable")


def top(dtype, shape, *, largest=True):
    """The first "k" along the axis "n"."""
    axis = shape.index("n")
    return Problem(
        [(dtype, shape, keys(dtype)), ("bool", ["k"], blank)],
        lambda x, like: ops.top_k(x, like.shape[0], axis, largest=largest)[1],
        lambda x, like: stable_order(x, axis, largest).take(range(len(like)), axis),
    )


def nonzero(shape):
    return Problem(
        [("bool", shape, lambda rng, shape, _: rng.random(shape) < rng.choice([0.01, 0.5, 1]))],
        ops.nonzero,
        lambda x: np.stack(np.nonzero(x)),
    )


COMBINATIONS = {"add": np.add, "mul": np.multiply, "min": np.minimum, "max": np.maximum}


def updated(x, places, updates, reduction):
    """One update after another, as `ufunc.at` makes them."""
    result = x.copy()
    if reduction != "none":
        COMBINATIONS[reduction].at(result, places, updates)
        return result
    last = np.full(x.shape, -1)
    np.maximum.at(last, places, np.arange(updates.size).reshape(updates.shape))
    result[last >= 0] = updates.ravel()[last[last >= 0]]
    return result


def places(rng, shape, sizes):
    return rng.integers(-sizes["places"], sizes["places"], shape)


def scatter_elements(dtype, shape, reduction, *, shared=False):
    """The "n" updates go to "places" along that axis. `shared` indices are broadcast along the others."""
    axis, values = shape.index("n"), (factors if reduction == "mul" else noise)(dtype)
    lying = [size if size == "n" else 1 for size in shape]

    def oracle(x, indices, updates):
        where = list(np.indices(updates.shape))
        where[axis] = np.broadcast_to(indices, updates.shape)
        return updated(x, tuple(where), updates, reduction)

    return Problem(
        [
            (dtype, ["places" if size == "n" else size for size in shape], values),
            ("int64", lying if shared else shape, places),
            (dtype, shape, values),
        ],
        lambda x, i, u: ops.scatter_elements(x, ops.broadcast_to(i, u.shape), u, axis, reduction=reduction),
        oracle,
    )


def scatter_nd(dtype, reduction):
    """Twice "n" updates of "rows" elements each go to "places" squared."""
    values = (factors if reduction == "mul" else noise)(dtype)
    return Problem(
        [
            (dtype, ["places", "places", "rows"], values),
            ("int32", [2, "n", 2], places),
            (dtype, [2, "n", "rows"], values),
        ],
        lambda x, indices, updates: ops.scatter_nd(x, indices, updates, reduction=reduction),
        lambda x, indices, updates: updated(x, (indices[..., 0], indices[..., 1]), updates, reduction),
    )


def greedy(boxes, scores, limit, least):
    low, high = np.minimum(boxes[:, :2], boxes[:, 2:]), np.maximum(boxes[:, :2], boxes[:, 2:])
    areas, kept = (high - low).prod(1), []
    for i in stable_order(scores, 0, True):
        shared = np.maximum(np.minimum(high[i], high[kept]) - np.maximum(low[i], low[kept]), 0).prod(1)
        is_hidden = (shared / (areas[i] + areas[kept] - shared) > 0.25).any()
        if len(kept) < limit and (least is None or scores[i] > least) and not is_hidden:
            kept.append(i)
    return kept + [-1] * (limit - len(kept))


def suppress(dtype, least=None):
    """Up to "k" of "n" boxes for each of "rows" classes. Corners are whole numbers, so overlaps are exact."""

    def boxes(rng, shape, _):
        corners = rng.integers(0, 8 + 3 * int(shape[1] ** 0.5), (*shape[:2], 2))
        return np.concatenate([corners, corners + rng.integers(-9, 10, corners.shape)], -1)

    def oracle(boxes, scores, like):
        kept = [greedy(boxes[i], row, len(like), least) for i in range(2) for row in scores[i]]
        return np.array(kept, np.int64).reshape(*scores.shape[:2], len(like))

    return Problem(
        [(dtype, [2, "n", 4], boxes), (dtype, [2, "rows", "n"], keys(dtype)), ("bool", ["k"], blank)],
        lambda boxes, scores, like: ops.suppress(boxes, scores, like.shape[0], 0.25, least),
        oracle,
    )


def random_problem(choose):
    """A problem, and the most elements that it should have."""
    dtype = choose.pick("float32", "float32", "float16", "float64", "int8", "int32", "uint64", "int64")
    shape = choose.pick(["n"], ["rows", "n"], ["n", "rows"], [2, "n", "rows"], ["rows", 3, "n"])
    reduction = choose.pick("none", *COMBINATIONS)
    name = choose.pick(*(name for name in SCANS if "log" not in name or "float" in dtype))
    return choose.pick(
        (scan(name, dtype, shape, exclusive=choose.chance(), reverse=choose.chance()), 300_000),
        (top(dtype, shape, largest=choose.chance()), 100_000),
        (nonzero(shape), 300_000),
        (scatter_elements(dtype, shape, reduction, shared=choose.chance()), 50_000),
        (scatter_nd(dtype, reduction), 50_000),
        (suppress(choose.pick("float32", "float64"), choose.pick(None, -0.5)), 1500),
    )
