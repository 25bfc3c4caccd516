"""From logits to a token."""

from __future__ import annotations

import math
from numbers import Real

import numpy as np

from .._support.arguments import integer
from .._support.arrays import Array
from .._support.errors import InputError, ModelError

_BLOCK = 256


def real(value: object, what: str, wanted: str, lowest: float, highest: float = math.inf) -> float:
    if isinstance(value, Real) and math.isfinite(value) and lowest <= float(value) <= highest:
        return float(value)
    raise InputError(f"{what} must be a number {wanted}, not {value!r}")


class Sampler:
    """Scales by the temperature, keeps the `top_k` likeliest, and of those the fewest that reach `top_p`."""

    def __init__(
        self, temperature: float | None, top_k: int | None, top_p: float | None, seed: int | None
    ) -> None:
        if temperature is None:
            temperature = 0 if top_k is None and top_p is None else 1
        self._temperature = real(temperature, "temperature", "from 0 on", 0)
        self._top_k = 0 if top_k is None else integer(top_k, "top_k", 0, 2**31 - 1)
        self._top_p = 1 if top_p is None else real(top_p, "top_p", "from 0 to 1", 0, 1)
        self._random = np.random.default_rng(None if seed is None else integer(seed, "seed", 0, 2**64 - 1))

    def choose(self, logits: Array) -> int:
        best = int(logits.argmax())
        if not math.isfinite(logits[best]):
            raise ModelError(f"the model's highest logit is {logits[best]}, so no token can be chosen")
        if self._temperature == 0:
            return best
        if not 0 < self._top_k < len(logits):
            return self._sample(logits, logits[best])
        tokens = np.flatnonzero(logits >= np.partition(logits, -self._top_k)[-self._top_k])
        return int(tokens[self._sample(logits[tokens], logits[best])])

    def _sample(self, logits: Array, highest: float) -> int:
        with np.errstate(over="ignore", under="ignore"):
            weights = np.exp((logits - highest) / np.float32(min(max(self._temperature, 1e-30), 1e30)))
        if self._top_p < 1:
            weights *= weights >= self._lightest_kept(weights)
        # First a block and then a token in it, since a running sum of them all is slow.
        start = _BLOCK * self._draw(np.add.reduceat(weights, np.arange(0, len(weights), _BLOCK)))
        return start + self._draw(weights[start : start + _BLOCK])

    def _lightest_kept(self, weights: Array) -> float:
        total = float(weights.sum())
        # Those below this weigh less together than what is left out, so they need no sorting.
        heavy = np.sort(weights[weights >= min((1 - self._top_p) * total / len(weights), 1)])[::-1]
        last = int(heavy.cumsum(dtype=np.float64).searchsorted(self._top_p * total))
        return float(heavy[min(last, len(heavy) - 1)])

    def _draw(self, weights: Array) -> int:
        sums = weights.cumsum(dtype=np.float64)
        return int(sums.searchsorted((1 - self._random.random()) * sums[-1]))
