"""Rounds weights to signed bytes, with a scale for each output channel."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from .._support.arrays import Array
from .layers import Layer

WEIGHT_LIMIT = 127


@dataclass(frozen=True, eq=False)
class RoundedWeights:
    """`bytes` has the shape of the layer's weights, and `scales` broadcasts to it."""

    bytes: Array
    scales: Array
    # What to add to each output channel.
    correction: Array | None


def round_weights(
    layer: Layer, factors: Array | None = None, shift: Array | None = None, mean: Array | None = None
) -> RoundedWeights:
    """For data that has become (x - shift) * factors. Given x's `mean`, the outputs keep theirs."""
    matrix = layer.matrix()
    channels = len(matrix), 1, -1, 1
    divided = matrix if factors is None else matrix / factors.reshape(channels)
    peaks = np.abs(divided).max((2, 3), keepdims=True)
    scales = np.where(peaks > 0, np.maximum(peaks / WEIGHT_LIMIT, np.finfo(np.float32).tiny), 1)
    steps = np.rint(divided / scales).clip(-WEIGHT_LIMIT, WEIGHT_LIMIT)

    correction = None
    if mean is not None:
        seen = (mean if shift is None else mean - shift) * (1 if factors is None else factors)
        correction = _response(matrix, mean) - _response(steps, seen) * scales.ravel()
        correction = correction.astype(np.float32)

    shape = layer.weights.shape
    if layer.kind != "matmul":
        column = -1, *[1] * (len(shape) - 1)
        return RoundedWeights(steps.astype(np.int8).reshape(shape), scales.reshape(column), correction)
    row = (*shape[:-2], 1, shape[-1]) if len(shape) > 2 else shape[-1:]
    transposed = steps.astype(np.int8).reshape(*shape[:-2], shape[-1], shape[-2]).swapaxes(-1, -2)
    return RoundedWeights(
        transposed, scales.reshape(row), None if correction is None else correction.reshape(row)
    )


def _response(matrix: Array, x: Array) -> Array:
    """The outputs where every position of the data holds x."""
    return np.asarray(np.einsum("goct,gc->go", matrix, x.reshape(len(matrix), -1), dtype=np.float64)).ravel()
