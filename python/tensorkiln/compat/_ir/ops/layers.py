"""Products, activations and normalisations."""

from __future__ import annotations

import math
from typing import Any

from tensorkiln import Builder, Value, ops

from ..expr import Attrs
from ..operators import operator
from .arguments import along, as_dtype, axis_of, move_axis, sequence


def _vectors(data: Value, attrs: Attrs) -> list[list[Any]]:
    return [[data.shape[attrs.axis]]] * 4


def _matrix(data: Value, attrs: Attrs) -> list[list[Any]]:
    shape = [attrs.units, data.shape[-2 if attrs.get("transpose_a") else -1]]
    return [shape if attrs.get("transpose_b", True) else shape[::-1]]


def _product(
    a: Value, b: Value, out_dtype: str, transpose_a: bool, transpose_b: bool, units: int | None = None
) -> Value:
    a, b = as_dtype(out_dtype, a, b)
    result = (move_axis(a, -1, -2) if transpose_a else a) @ (move_axis(b, -1, -2) if transpose_b else b)
    if units not in (None, result.shape[-1]):
        raise ValueError(f"units is {units}, but the weight is {b}")
    return result


@operator("nn.", weight_shapes=_matrix)
def dense(data: Value, weight: Value, units: int | None = None, out_dtype: str = "") -> Value:
    if weight.ndim != 2:
        raise ValueError(f"the weight must be a matrix, not {weight}")
    return _product(data, weight, out_dtype, False, True, units)


@operator("nn.", weight_shapes=_matrix)
def matmul(
    tensor_a: Value,
    tensor_b: Value,
    units: int | None = None,
    out_dtype: str = "",
    transpose_a: bool = False,
    transpose_b: bool = False,
) -> Value:
    return _product(tensor_a, tensor_b, out_dtype, transpose_a, transpose_b, units)


@operator("nn.")
def batch_matmul(
    tensor_a: Value, tensor_b: Value, out_dtype: str = "", transpose_a: bool = False, transpose_b: bool = True
) -> Value:
    if (tensor_a.ndim, tensor_b.ndim) != (3, 3):
        raise ValueError(f"the operands must have rank 3, but are {tensor_a} and {tensor_b}")
    return _product(tensor_a, tensor_b, out_dtype, transpose_a, transpose_b)


@operator("nn.", weight_shapes=_vectors)
def bias_add(data: Value, bias: Value, axis: int = 1) -> Value:
    return data + along(bias, axis, data)


@operator("nn.")
def relu(data: Value) -> Value:
    return ops.relu(data)


@operator("nn.")
def leaky_relu(data: Value, alpha: float = 0.01) -> Value:
    return ops.prelu(data, alpha)


@operator("nn.", weight_shapes=_vectors)
def prelu(data: Value, alpha: Value, axis: int = 1) -> Value:
    return ops.prelu(data, along(alpha, axis, data))


@operator("nn.")
def softmax(data: Value, axis: int = -1) -> Value:
    return ops.softmax(data, axis)


@operator("nn.")
def fast_softmax(data: Value, axis: int = -1) -> Value:
    powers = ops.fast_exp(data - ops.reduce_max(data, axis, keep_dims=True))
    return powers / ops.reduce_sum(powers, axis, keep_dims=True)


@operator("nn.")
def log_softmax(data: Value, axis: int = -1) -> Value:
    return ops.log_softmax(data, axis)


@operator("nn.")
def dropout(data: Value, rate: float = 0.5) -> Value:
    return data


@operator("nn.")
def batch_flatten(data: Value) -> Value:
    return ops.reshape(data, [data.shape[0], math.prod(data.shape[1:])])


def _affine(builder: Builder, gamma: Value, beta: Value, center: bool, scale: bool) -> tuple[Value, Value]:
    return (
        gamma if scale else builder.full(gamma.shape, 1, gamma.dtype),
        beta if center else builder.full(beta.shape, 0, beta.dtype),
    )


@operator("nn.", results=lambda _: 3, weight_shapes=_vectors)
def batch_norm(
    builder: Builder,
    data: Value,
    gamma: Value,
    beta: Value,
    moving_mean: Value,
    moving_var: Value,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> tuple[Value, Value, Value]:
    x = ops.unsqueeze(data, 0) if data.ndim == 1 else move_axis(data, axis, 1)
    y = ops.batch_norm(
        x, *_affine(builder, gamma, beta, center, scale), moving_mean, moving_var, epsilon=epsilon
    )
    return y[0] if data.ndim == 1 else move_axis(y, 1, axis), moving_mean, moving_var


@operator("nn.", weight_shapes=_vectors)
def layer_norm(
    data: Value,
    gamma: Value,
    beta: Value,
    axis: int = -1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Value:
    factor, shift = along(gamma, axis, data) if scale else None, along(beta, axis, data) if center else None
    return ops.layer_norm(data, factor, shift, axes=axis, epsilon=epsilon)


@operator("nn.", weight_shapes=_vectors)
def instance_norm(
    builder: Builder,
    data: Value,
    gamma: Value,
    beta: Value,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Value:
    y = ops.instance_norm(
        move_axis(data, axis, 1), *_affine(builder, gamma, beta, center, scale), epsilon=epsilon
    )
    return move_axis(y, 1, axis)


@operator("nn.", weight_shapes=_vectors)
def group_norm(
    builder: Builder,
    data: Value,
    gamma: Value,
    beta: Value,
    num_groups: int,
    axis: int = 1,
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
) -> Value:
    y = ops.group_norm(
        move_axis(data, axis, 1), *_affine(builder, gamma, beta, center, scale), num_groups, epsilon=epsilon
    )
    return move_axis(y, 1, axis)


@operator("nn.")
def lrn(
    data: Value, size: int = 5, axis: int = 1, bias: float = 2, alpha: float = 0.00001, beta: float = 0.75
) -> Value:
    y = ops.local_response_norm(move_axis(data, axis, 1), size, alpha=alpha, beta=beta, bias=bias)
    return move_axis(y, 1, axis)


@operator("nn.")
def l2_normalize(data: Value, eps: float, axis: Any = None) -> Value:
    axes = [axis_of(each, data.ndim) for each in sequence(() if axis is None else axis)] or None
    return data / ops.sqrt(ops.max(ops.reduce_sum(data * data, axes, keep_dims=True), eps))
