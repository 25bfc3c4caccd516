"""Decides how a product's data becomes bytes, by estimating the noise that each way adds to the result."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from .._support.arrays import Array
from .layers import Layer
from .statistics import Statistics
from .weights import WEIGHT_LIMIT

STEPS = 255
# With fewer values of a channel, the samples say too little about its mean and range.
LEAST_COUNT = 32
# Rows differ more than images do, and their dynamic scales cost less.
_LEAST_STATIC_ROWS = 256
# How much of the channels' imbalance moves into the weights.
_STRENGTHS = (0.5, 0.75, 1.0)
# A channel whose range is this many times the median's is an outlier.
_OUTLIER = 4
# Outliers that are scaled all reach the end of the range, so that is widened.
_HEADROOM = 1.5
_MOST_FACTOR = 4096
_DYNAMIC_ZEROS = (128, 96, 160, 64, 192, 32, 16)
# Steps outside these would come close to float32's limits once they are multiplied by the weights' own.
_LEAST_STEP, _MOST_STEP = 1e-12, 1e12

# A slower way must divide the noise's power by this much. Noise well below `_HARMLESS` decides nothing.
_DYNAMIC_PRICE = {"conv": 2.0, "matmul": 1.4}
_FACTORS_PRICE = 1.2
_SHARED_FACTORS_PRICE = 2.5
_SHIFT_PRICE = 1.1
_HARMLESS = 5e-5


@dataclass(frozen=True, eq=False)
class Encoding:
    """bytes = round((x - shift) * factors / step) + zero. The weights and the bias undo the first two."""

    # None if each row or image gets its own when the model runs.
    step: float | None = None
    zero: int = 128
    shift: Array | None = None
    factors: Array | None = None

    @property
    def is_plain(self) -> bool:
        return self.step is not None and self.shift is None and self.factors is None

    def transform(self, x: Array) -> Array:
        x = x if self.shift is None else x - self.shift
        return x if self.factors is None else x * self.factors


class _Option(NamedTuple):
    encoding: Encoding
    # The mean square of its steps.
    step_square: float


class _Product:
    """What the estimate needs of a layer's weights."""

    def __init__(self, layer: Layer) -> None:
        matrix = layer.matrix()
        self.taps = matrix.shape[3]
        self.peaks: Array = np.abs(matrix).max(3)
        self.energy: Array = np.einsum("goct,goct->gc", matrix, matrix, dtype=np.float64).ravel()

    def noise(self, option: _Option, statistics: Statistics) -> float:
        """The power of what rounding the data and the weights adds, relative to the result's."""
        signal = float(self.energy @ statistics.mean_square)
        if signal == 0:
            return 0
        encoding, channels = option.encoding, (len(self.peaks), 1, -1)
        factors = np.ones(len(self.energy), np.float32) if encoding.factors is None else encoding.factors
        # A zero is encoded exactly.
        rounded = statistics.nonzero_share if encoding.shift is None else 1
        from_data = option.step_square * (self.energy * rounded / factors**2).sum()
        # The bias makes up for the mean of the weights' error.
        variance = np.maximum(statistics.mean_square - statistics.mean**2, 0)
        steps = (self.peaks / factors.reshape(channels)).max(2).astype(np.float64) / WEIGHT_LIMIT
        from_weights = self.taps * (steps**2 * (variance * factors**2).reshape(channels).sum(2)).sum()
        return float(from_data + from_weights) / 12 / signal


def choose_encoding(
    layers: Sequence[Layer], statistics: Statistics, *, may_calibrate: bool, has_other_readers: bool
) -> Encoding:
    """For layers that share data or weights. `has_other_readers` says that a plain one would serve more."""
    if statistics.count < LEAST_COUNT:
        return Encoding()
    kind = layers[0].kind
    products = [_Product(layer) for layer in {layer.weights_key: layer for layer in layers}.values()]
    # A convolution's data cannot be shifted, since its padding would have to be too.
    shifts = [None] if kind == "conv" else [None, statistics.mean.astype(np.float32)]
    options = [option for shift in shifts for option in _dynamic_options(shift, statistics, products)]
    if may_calibrate and (kind == "conv" or statistics.count >= _LEAST_STATIC_ROWS):
        options += [option for shift in shifts for option in _static_options(shift, statistics)]

    def cost(option: _Option) -> float:
        encoding = option.encoding
        price = _DYNAMIC_PRICE[kind] if encoding.step is None else 1.0
        if encoding.shift is not None:
            price *= _SHIFT_PRICE
        if encoding.factors is not None:
            price *= _SHARED_FACTORS_PRICE if has_other_readers else _FACTORS_PRICE
        noise = sum(product.noise(option, statistics) for product in products) / len(products)
        return (noise + _HARMLESS) * price

    return min(options, key=cost).encoding


def _ranges(form: Encoding, statistics: Statistics) -> Array:
    return np.maximum(form.transform(statistics.highest), -form.transform(statistics.lowest))


def _quantile(magnitudes: Array, share: float) -> float:
    positive = magnitudes[magnitudes > 0]
    return float(np.quantile(positive, share)) if positive.size else 1.0


def _with_factors(form: Encoding, factors: Array) -> Encoding:
    bounded = np.clip(factors / np.median(factors), 1 / _MOST_FACTOR, _MOST_FACTOR)
    return replace(form, factors=bounded.astype(np.float32))


def _static_options(shift: Array | None, statistics: Statistics) -> Iterator[_Option]:
    """Only outliers are scaled. Ranges that fitted every channel would soon be passed by other inputs."""
    plain = Encoding(shift=shift)
    ranges = _ranges(plain, statistics)
    excess = np.maximum(ranges / (_OUTLIER * _quantile(ranges, 0.5)), 1)
    for form in (plain, *(_with_factors(plain, excess**-strength) for strength in _STRENGTHS)):
        low = min(float(form.transform(statistics.lowest).min()), 0)
        high = max(float(form.transform(statistics.highest).max()), 0)
        step = (high - low) / STEPS * (1 if form is plain else _HEADROOM)
        if _LEAST_STEP < step < _MOST_STEP:
            yield _Option(replace(form, step=step, zero=round(-low / (high - low) * STEPS)), step**2)


def _dynamic_options(
    shift: Array | None, statistics: Statistics, products: Sequence[_Product]
) -> Iterator[_Option]:
    """The zero point is fixed, and suits the data's usual skew."""
    plain = Encoding(shift=shift)
    peaks = np.max([product.peaks.max(1).ravel() for product in products], axis=0).astype(np.float64)
    # A channel that is quiet in the samples may not be so in other inputs, and must not be magnified.
    ranges, peaks = (np.maximum(x, _quantile(x, 0.25)) for x in (_ranges(plain, statistics), peaks))
    lows, highs = np.concatenate(statistics.unit_lows), np.concatenate(statistics.unit_highs)
    for form in (plain, *(_with_factors(plain, peaks ** (1 - s) / ranges**s) for s in _STRENGTHS)):
        low, high = (
            form.transform(lows).min(1).astype(np.float64),
            form.transform(highs).max(1).astype(np.float64),
        )
        squares = {z: float(np.mean(np.maximum(high / (STEPS - z), -low / z) ** 2)) for z in _DYNAMIC_ZEROS}
        zero = min(squares, key=squares.__getitem__)
        yield _Option(replace(form, zero=zero), squares[zero])
