"""How far rounding alone can move each result.

A fixed tolerance cannot serve a random graph: one element cancels to 0 or sits on the step of a `floor`,
and the next must be exact. So the graph is evaluated again with each rounded operator disturbed by a few
units in the last place, and an element may be off by as much as that moves it. What depends on no rounded
operator has to be exact, which covers all integer arithmetic, casts, comparisons and movement.
"""

import math
from typing import NamedTuple

import ml_dtypes
import numpy as np

import tensorkiln as kiln
from tensorkiln import ops, patterns

from .draft import is_float

MOST_DRAWS = 100


def words(text):
    return frozenset(text.split())


BASIC = words("add sub mul div sqrt prelu softsign dequantize")
FUNCTIONS = words(
    "exp expm1 log log1p erf sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh pow sigmoid "
    "softplus mish gelu gelu_tanh elu softmax log_softmax"
)
# Several roundings may cancel inside these, which disturbing their operands imitates.
COMPOUND = words(
    "reduce_sum reduce_mean reduce_prod cum_sum cum_prod matmul conv conv_transpose sum_pool avg_pool "
    "layer_norm rms_norm batch_norm hard_swish hard_sigmoid quantize scatter_elements"
)
ROUNDED = BASIC | FUNCTIONS | COMPOUND
# These are exact, but may choose either of 0 and -0.
EXTREMES = words("min max relu reduce_min reduce_max max_pool")
# These fall towards 0 as exp does.
DECAYING = words("exp sigmoid softplus mish softmax log_softmax")
# These never pass 1, and reach it exactly.
SATURATING = words("tanh erf sigmoid")
APPROXIMATED = words("exp tanh erf sigmoid softplus mish gelu gelu_tanh softmax log_softmax")


class Accuracy(NamedTuple):
    """What an implementation promises beyond a few units in the last place."""

    approximation: float = 0
    """The relative error of APPROXIMATED, in float32."""
    absolute: frozenset = frozenset()
    """The operators whose error is relative to 1, however small their result is."""
    flushing: frozenset = frozenset()
    """The operators that may give 0 in place of a denormal."""
    running_sums: frozenset = words("softmax")
    """The operators whose error grows with their number of terms."""


ORDINARY = Accuracy()
FAST_MATH = Accuracy(approximation=2e-5, absolute=words("log_softmax"), flushing=DECAYING)


class Disturbance:
    """A rewrite that adds random errors to what rounded operators give."""

    def __init__(self, accuracy, seed):
        self.accuracy = accuracy
        self.numbers = np.random.default_rng(seed)

    def __call__(self, builder, match):
        node, result = match.value.producer, match.value
        if node.operator in COMPOUND:
            inputs = [self.move(builder, x, self.error("add", x.dtype)) for x in node.inputs]
            result = builder.apply(node.operator, *inputs, **node.attributes)
        if node.operator in ("matmul", "conv") and is_float(result.dtype):
            result = without_overflow(builder, node, result)
        if node.operator in EXTREMES:
            return self.move(builder, result, 0)
        if node.operator not in ROUNDED or not is_float(result.dtype):
            return result
        error = self.error(node.operator, result.dtype)
        if node.operator in self.accuracy.running_sums:
            # The roundings of a sum of equal terms all go one way.
            error += terms_of(node) * float(np.finfo(working(result.dtype)).eps) / 4
        absolute = error if node.operator in self.accuracy.absolute else 0
        if node.operator in self.accuracy.flushing:
            flushed = terms_of(node) if node.operator == "log_softmax" else 1
            absolute += flushed * float(np.finfo(working(result.dtype)).tiny)
        if node.operator.startswith("gelu"):
            # It is x times a sum that is near 0 for a negative x.
            x = ops.cast(node.inputs[0], "float64")
            absolute = ops.select(ops.is_inf(x), 0, abs(x)) * error + absolute
        moved = self.move(builder, result, error, absolute)
        if node.operator.startswith("gelu") or node.operator in DECAYING:
            # These reach 0 exactly, and never pass it.
            moved = ops.select(ops.sign(moved) * ops.sign(result) < 0, result * 0, moved)
        return ops.clip(moved, -1, 1) if node.operator in SATURATING else moved

    def error(self, operator, dtype):
        if not is_float(dtype):
            return 0
        error = float(np.finfo(working(dtype)).eps) * (4 if operator in FUNCTIONS else 2)
        if dtype != working(dtype):
            error += float(ml_dtypes.finfo(dtype).eps)
        return error + self.accuracy.approximation * (operator in APPROXIMATED and dtype != np.float64)

    def move(self, builder, x, relative, absolute=0):
        if not is_float(x.dtype):
            return x
        wide, noise = ops.cast(x, "float64"), self.noise(builder, x)
        spacing = float(ml_dtypes.finfo(x.dtype).smallest_subnormal) * (relative > 0)
        moved = wide * (1 + noise * relative) + ops.sign(wide) * noise * (absolute + spacing)
        return ops.cast(ops.select(wide == 0, noise * absolute, moved), x.dtype)

    def noise(self, builder, x):
        """From -1 to 1, and often at those ends."""
        is_fixed = all(isinstance(size, int) for size in x.shape)
        table = builder.constant(self.numbers.uniform(-1.5, 1.5, x.shape if is_fixed else 997).clip(-1, 1))
        if is_fixed:
            return table
        return ops.reshape(table[builder.iota(np.prod(x.shape)) % 997], x.shape)


def terms_of(node):
    sizes = [node.inputs[0].shape[axis] for axis in node.attributes["axes"]]
    return math.prod(size for size in sizes if isinstance(size, int))


def without_overflow(builder, product, result):
    """A fused multiply-add, or another order of the terms, can avoid an overflow."""
    factors = (ops.cast(x, "float64") for x in product.inputs)
    wide = builder.apply(product.operator, *factors, **product.attributes)
    largest = float(ml_dtypes.finfo(result.dtype).max)
    bounded = ops.select(ops.is_inf(wide), wide, ops.clip(wide, -largest, largest))
    return ops.select(ops.is_inf(result) | ops.is_nan(result), ops.cast(bounded, result.dtype), result)


def working(dtype):
    return np.dtype(np.float64 if dtype == np.float64 else np.float32)


def rounded(builder, match):
    x = match.value
    is_narrow = isinstance(x.type, kiln.Type) and is_float(x.dtype) and x.dtype != working(x.dtype)
    return builder.apply("cast", x, to=x.dtype) if is_narrow else x


class Reference:
    """The evaluator's results for a module, and the judge of other results.

    With `stepwise`, 16-bit results are rounded, so that each follows from its operands as they are shown.
    """

    def __init__(self, module, feed, stepwise=False):
        self.module, self.feed, self.stepwise = module, feed, stepwise
        self.results = self._evaluate(module)
        self._draws = {}

    def _evaluate(self, module):
        if self.stepwise:
            module = patterns.rewrite(module, patterns.wildcard(), rounded)
        return kiln.interpret(module, self.feed)

    def objection(self, place, actual, accuracy=ORDINARY, is_exact=False):
        """What is wrong with `actual` as the result at that place, or None."""
        expected = self.results[place]
        if actual.dtype != expected.dtype:
            return f"is {actual.dtype}, not {expected.dtype}"
        if actual.shape != expected.shape:
            is_open = any(draw[place].shape != expected.shape for draw in self._disturbed(accuracy))
            return None if is_open else f"has the shape {actual.shape}, not {expected.shape}"
        distance = _distance(actual, expected)
        wrong = distance > 0
        for draw in self._disturbed(accuracy) if wrong.any() and not is_exact else ():
            if draw[place].shape != expected.shape:
                return None
            wrong &= distance > 2 * _distance(draw[place], expected)
            if not wrong.any():
                break
        if not wrong.any():
            return None
        at = tuple(np.argwhere(wrong)[0].tolist())
        return f"is {actual[at]} at {list(at)}, not {expected[at]} ({wrong.sum()} of {wrong.size} are wrong)"

    def _disturbed(self, accuracy):
        for seed in range(MOST_DRAWS):
            if (accuracy, seed) not in self._draws:
                module = patterns.rewrite(self.module, patterns.wildcard(), Disturbance(accuracy, seed))
                self._draws[accuracy, seed] = self._evaluate(module)
            yield self._draws[accuracy, seed]


def _distance(a, b):
    """Integers that differ are infinitely far apart, as are a number, an infinity and NaN."""
    if not is_float(a.dtype):
        return np.where(a == b, 0, np.inf)
    with np.errstate(invalid="ignore", over="ignore"):
        a, b = a.astype(np.float64), b.astype(np.float64)
        distance = np.nan_to_num(abs(a - b), nan=np.inf, posinf=np.inf)
    return np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, distance)
