"""Convolutions, in any order of the axes."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

from tensorkiln import Value, ops

from ..expr import Attrs
from ..operators import operator
from .arguments import as_dtype, padding_pairs, per_axis, relayout, spatial


def _weight_shapes(data: Value, attrs: Attrs, is_transposed: bool = False) -> list[list[Any]]:
    inputs, rank = data.shape[attrs.data_layout.index("C")], data.ndim - 2
    sizes = dict(zip(spatial(rank), per_axis(attrs.kernel_size, rank), strict=False))
    if is_transposed:
        sizes |= {"I": inputs, "O": attrs.channels // attrs.groups}
    else:
        sizes |= {"I": inputs // attrs.groups, "O": attrs.channels}
    return [[sizes.get(letter) for letter in attrs.kernel_layout]]


def _convolution(rank: int, is_transposed: bool) -> Callable[..., Value]:
    axes = spatial(rank)

    def convolve(data: Value, weight: Value, attrs: Attrs) -> Value:
        x = relayout(data, attrs.data_layout, f"NC{axes}")
        w = relayout(weight, attrs.kernel_layout, f"IO{axes}" if is_transposed else f"OI{axes}")
        if not is_transposed and 1 < attrs.groups == x.shape[1] == w.shape[0] and w.shape[1] != 1:
            # A depthwise weight may be [channels, multiplier, taps...].
            w = ops.reshape(w, [w.shape[0] * w.shape[1], 1, *w.shape[2:]])
        options = {
            "strides": per_axis(attrs.strides, rank),
            "padding": padding_pairs(attrs.padding, rank),
            "dilations": per_axis(attrs.dilation, rank),
            "groups": attrs.groups,
        }
        x, w = as_dtype(attrs.out_dtype, x, w)
        if is_transposed:
            y = ops.conv_transpose(x, w, output_padding=per_axis(attrs.output_padding, rank), **options)
        else:
            y = ops.conv(x, w, **options)
        if attrs.channels not in (None, y.shape[1]):
            raise ValueError(f"channels is {attrs.channels}, but the weight is {weight}")
        if attrs.kernel_size is not None and per_axis(attrs.kernel_size, rank) != list(w.shape[2:]):
            raise ValueError(f"kernel_size is {attrs.kernel_size}, but the weight is {weight}")
        return relayout(y, f"NC{axes}", attrs.out_layout or attrs.data_layout)

    return convolve


def _forward(rank: int) -> Callable[..., Any]:
    convolve = _convolution(rank, is_transposed=False)

    def apply(
        data: Value,
        weight: Value,
        strides: Any = (1,) * rank,
        padding: Any = (0,) * rank,
        dilation: Any = (1,) * rank,
        groups: int = 1,
        channels: int | None = None,
        kernel_size: Any = None,
        data_layout: str = f"NC{spatial(rank)}",
        kernel_layout: str = f"OI{spatial(rank)}",
        out_layout: str = "",
        out_dtype: str = "",
    ) -> Value:
        return convolve(data, weight, Attrs(locals()))

    apply.__name__ = apply.__qualname__ = f"conv{rank}d"
    return operator("nn.", weight_shapes=_weight_shapes)(apply)


def _transposed(rank: int) -> Callable[..., Any]:
    convolve = _convolution(rank, is_transposed=True)

    def apply(
        data: Value,
        weight: Value,
        strides: Any = (1,) * rank,
        padding: Any = (0,) * rank,
        dilation: Any = (1,) * rank,
        groups: int = 1,
        channels: int | None = None,
        kernel_size: Any = None,
        data_layout: str = f"NC{spatial(rank)}",
        kernel_layout: str = f"IO{spatial(rank)}",
        out_layout: str = "",
        output_padding: Any = (0,) * rank,
        out_dtype: str = "",
    ) -> Value:
        return convolve(data, weight, Attrs(locals()))

    apply.__name__ = apply.__qualname__ = f"conv{rank}d_transpose"
    return operator("nn.", weight_shapes=partial(_weight_shapes, is_transposed=True))(apply)


conv1d, conv2d, conv3d = map(_forward, (1, 2, 3))
conv1d_transpose, conv2d_transpose, conv3d_transpose = map(_transposed, (1, 2, 3))
