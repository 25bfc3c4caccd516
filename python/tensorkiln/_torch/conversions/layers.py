"""Matrix products, convolutions and normalisation, which stay whole."""

from collections.abc import Sequence
from typing import TypeVar

import torch

from ..._compiler import Value, Window
from ..._support.errors import ModelError
from ..call import Call, converts
from ..errors import TRAINING_HINT
from ..tensors import Operand, Size, working_type

_Item = TypeVar("_Item")


def per_axis(items: Sequence[_Item], rank: int) -> list[_Item]:
    """One entry stands for every spatial axis."""
    return list(items) * rank if len(items) == 1 else list(items)


def fixed(sizes: Sequence[Size], what: str) -> list[int]:
    constants = [size for size in sizes if isinstance(size, int)]
    if len(constants) < len(sizes):
        raise ModelError(f"needs {what} that is the same for every run, not {list(sizes)}")
    return constants


@converts("mm bmm matmul")
def _matmul(call: Call, a: Value, b: Value) -> Value:
    return call.builder.matmul(a, b)


@converts("linear")
def _linear(call: Call, x: Value, weight: Value, bias: Value | None) -> Value:
    columns = call.builder.transpose(call.promoted(weight), range(weight.rank)[::-1])
    product = call.builder.matmul(call.promoted(x), columns)
    return product if bias is None else call.apply("add", product, call.promoted(bias))


@converts("addmm")
def _addmm(call: Call, bias: Value, a: Value, b: Value) -> Value:
    def scaled(x: Value, factor: Operand) -> Value:
        return x if factor == 1 else call.apply("mul", x, call.value(factor, x.dtype))

    product = scaled(call.builder.matmul(call.promoted(a), call.promoted(b)), call.options["alpha"])
    beta = call.options["beta"]
    return product if beta == 0 else call.apply("add", product, scaled(call.promoted(bias), beta))


@converts("convolution _convolution _convolution.deprecated")
def _convolution(
    call: Call,
    x: Value,
    weight: Value,
    bias: Value | None,
    stride: list[Size],
    padding: list[Size],
    dilation: list[Size],
    transposed: bool,
    output_padding: list[Size],
    groups: Size,
    *_library_flags: bool,
) -> Value:
    rank = x.rank - 2
    before = after = per_axis(padding, rank)
    if transposed:
        after = [pad - extra for pad, extra in zip(before, per_axis(output_padding, rank), strict=True)]
    strides, dilations = (
        fixed(per_axis(stride, rank), "a stride"),
        fixed(per_axis(dilation, rank), "a dilation"),
    )
    convolve = call.builder.conv_transpose if transposed else call.builder.conv
    return convolve(
        x, weight, bias, Window(strides, dilations, before, after), *fixed([groups], "a group count")
    )


def _statistics(call: Call, x: Value, axes: Sequence[int], epsilon: float) -> list[Value]:
    """The mean and the reciprocal deviation, which follow a normalisation's result. Few models use them."""
    builder, x = call.builder, call.value(x, working_type(x.dtype))
    mean = builder.reduce("reduce_mean", x, axes, True)
    centered = call.apply("sub", x, mean)
    variance = builder.reduce("reduce_mean", call.apply("mul", centered, centered), axes, True)
    reciprocal = call.apply("div", 1, call.apply("sqrt", call.apply("add", variance, epsilon)))
    shape = call.shape_of(call.node.meta["val"][1])
    return [builder.reshape(mean, shape), builder.reshape(reciprocal, shape)]


def _scale_and_bias(call: Call, x: Value, scale: Value | None, bias: Value | None) -> tuple[Value, Value]:
    return scale or call.full(x.shape[1:2], 1, x.dtype), bias or call.full(x.shape[1:2], 0, x.dtype)


@converts("native_layer_norm")
def _layer_norm(
    call: Call, x: Value, shape: list[Size], scale: Value | None, bias: Value | None, epsilon: float
) -> list[Value]:
    axes = range(x.rank - len(shape), x.rank)
    return [call.builder.layer_norm(x, scale, bias, axes, epsilon), *_statistics(call, x, axes, epsilon)]


@converts("rms_norm")
def _rms_norm(call: Call, x: Value, shape: list[Size], scale: Value | None, epsilon: float | None) -> Value:
    if epsilon is None:
        epsilon = torch.finfo(getattr(torch, working_type(x.dtype))).eps
    return call.builder.rms_norm(x, scale, range(x.rank - len(shape), x.rank), epsilon)


@converts("native_group_norm")
def _group_norm(
    call: Call,
    x: Value,
    scale: Value | None,
    bias: Value | None,
    batch: Size,
    channels: Size,
    area: Size,
    groups: int,
    epsilon: float,
) -> list[Value]:
    result = call.builder.group_norm(x, *_scale_and_bias(call, x, scale, bias), groups, epsilon)
    grouped = call.builder.reshape(x, [batch, groups, channels // groups * area])
    return [result, *_statistics(call, grouped, [2], epsilon)]


@converts("_native_batch_norm_legit_no_training")
def _batch_norm(
    call: Call,
    x: Value,
    scale: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    _momentum: float,
    epsilon: float,
) -> list[Value]:
    result = call.builder.batch_norm(x, *_scale_and_bias(call, x, scale, bias), mean, variance, epsilon)
    return [result, *(call.full(call.shape_of(unused), 0, x.dtype) for unused in call.node.meta["val"][1:])]


@converts("_native_batch_norm_legit.no_stats")
def _batch_norm_of_batch(
    call: Call,
    x: Value,
    scale: Value | None,
    bias: Value | None,
    _training: bool,
    _momentum: float,
    epsilon: float,
) -> list[Value]:
    """Instance normalisation arrives as this."""
    axes = [0, *range(2, x.rank)]
    scale, bias = (vector and call.along(vector, 1, x.rank) for vector in (scale, bias))
    return [call.builder.layer_norm(x, scale, bias, axes, epsilon), *_statistics(call, x, axes, epsilon)]


@converts("_native_batch_norm_legit_functional")
def _batch_norm_with_update(
    call: Call,
    x: Value,
    scale: Value | None,
    bias: Value | None,
    mean: Value,
    variance: Value,
    training: bool,
    momentum: float,
    epsilon: float,
) -> list[Value]:
    if training:
        raise ModelError(f"is in training mode\n{TRAINING_HINT}")
    return [*_batch_norm(call, x, scale, bias, mean, variance, momentum, epsilon)[:3], mean, variance]


@converts("native_dropout")
def _dropout(call: Call, x: Value, probability: float, training: bool | None) -> list[Value]:
    if training is not False and probability > 0:
        raise ModelError(f"is in training mode\n{TRAINING_HINT}")
    return [x, call.full(x.shape, True, "bool")]


@converts("bernoulli.p")
def _channel_dropout(*_: object) -> None:
    raise ModelError(f"draws random numbers, as dropout does in training mode\n{TRAINING_HINT}")
