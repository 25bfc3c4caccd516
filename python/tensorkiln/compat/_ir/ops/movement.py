"""Operators that only move elements."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from tensorkiln import Builder, Value, ops

from ..broadcasting import stretch_to
from ..expr import Attrs
from ..operators import operator
from .arguments import axis_of, relayout, scalar, sequence

_COPY, _INFER, _COPY_REST, _MERGE, _SPLIT = 0, -1, -2, -3, -4


def _resolve(newshape: list[Any], shape: Sequence[Any], allowzero: bool) -> list[Any]:
    """Replaces the special values other than -1. Each entry stands for the next dimension of the data."""
    result: list[Any] = []
    source, entries = 0, iter(newshape)
    for entry in entries:
        if entry == _COPY_REST:
            result += shape[source:]
            source = len(shape)
        elif entry == _MERGE:
            result.append(shape[source] * shape[source + 1])
            source += 2
        elif entry == _SPLIT:
            first, second = itertools.islice(entries, 2)
            whole = shape[source]
            result += [
                whole // second if first == _INFER else first,
                whole // first if second == _INFER else second,
            ]
            source += 1
        else:
            result.append(shape[source] if entry == _COPY and not allowzero else entry)
            source += 1
    return result


def _reshape_at_run_time(builder: Builder, data: Value, newshape: Value, allowzero: bool) -> Value:
    """Here only 0 and -1 are special."""
    sizes = ops.cast(newshape, "int64")
    if not allowzero:
        copied = [*data.shape, *[0] * len(sequence(newshape))][: len(sequence(newshape))]
        sizes = ops.select(sizes == _COPY, builder.constant(copied, "int64"), sizes)
    total = ops.reduce_prod(builder.constant(list(data.shape), "int64"))
    return ops.reshape(data, ops.select(sizes == _INFER, total / -ops.reduce_prod(sizes), sizes))


@operator()
def reshape(builder: Builder, data: Value, newshape: Any, allowzero: bool = False) -> Value:
    if isinstance(newshape, Value) and newshape.constant is None:
        return _reshape_at_run_time(builder, data, newshape, allowzero)
    return ops.reshape(data, _resolve(sequence(newshape), data.shape, allowzero))


@operator()
def reshape_like(data: Value, shape_like: Value) -> Value:
    return ops.reshape(data, shape_like.shape)


@operator()
def transpose(data: Value, axes: Any = None) -> Value:
    return ops.transpose(data, [axis_of(axis, data.ndim) for axis in axes] if axes else None)


@operator()
def layout_transform(data: Value, src_layout: str, dst_layout: str) -> Value:
    return relayout(data, src_layout, dst_layout)


@operator()
def squeeze(data: Value, axis: Any = None) -> Value:
    return ops.squeeze(data, None if axis is None else sequence(axis))


@operator()
def expand_dims(data: Value, axis: int, num_newaxis: int = 1) -> Value:
    place = axis_of(axis, data.ndim + 1)
    return ops.reshape(data, [*data.shape[:place], *[1] * num_newaxis, *data.shape[place:]])


@operator()
def concatenate(data: Sequence[Value], axis: int) -> Value:
    return ops.concat(data, axis)


@operator()
def stack(data: Sequence[Value], axis: int) -> Value:
    return ops.stack(data, axis)


def _count_parts(attrs: Attrs) -> int:
    cuts = attrs.indices_or_sections
    return len(cuts) + 1 if isinstance(cuts, tuple) else int(cuts)


@operator(results=_count_parts)
def split(data: Value, indices_or_sections: Any, axis: int = 0) -> tuple[Value, ...]:
    if not isinstance(indices_or_sections, tuple):
        return ops.split(data, indices_or_sections, axis)
    edges = [0, *indices_or_sections, data.shape[axis]]
    return ops.split(data, [end - start for start, end in itertools.pairwise(edges)], axis)


@operator()
def strided_slice(
    data: Value, begin: Any, end: Any, strides: Any = None, axes: Any = None, slice_mode: str = "end"
) -> Value:
    if slice_mode not in ("end", "size"):
        raise ValueError(f"slice_mode cannot be {slice_mode!r}")
    ranges = list(
        itertools.zip_longest(sequence(begin), sequence(end), sequence(() if strides is None else strides))
    )
    key = [slice(None)] * data.ndim
    for axis, (start, stop, step) in zip(range(len(ranges)) if axes is None else axes, ranges, strict=False):
        if slice_mode == "size":
            key[axis] = _slice_of_size(0 if start is None else start, stop, data.shape[axis])
        else:
            key[axis] = slice(start, stop, step)
    return data[tuple(key)]


def _slice_of_size(start: Any, size: Any, extent: Any) -> slice:
    """A negative size takes all the rest."""
    start = (
        ops.select(start < 0, start + extent, start)
        if isinstance(start, Value)
        else start + extent * (start < 0)
    )
    if isinstance(size, Value):
        return slice(start, ops.select(size < 0, extent, size + start))
    return slice(start, None if size is None or size < 0 else start + size)


@operator()
def broadcast_to(builder: Builder, data: Value, shape: Any) -> Value:
    return stretch_to(builder, data, sequence(shape))


@operator()
def broadcast_to_like(builder: Builder, data: Value, broadcast_type: Value) -> Value:
    return stretch_to(builder, data, broadcast_type.shape)


@operator()
def tile(data: Value, reps: Any) -> Value:
    return ops.tile(data, sequence(reps))


@operator()
def repeat(data: Value, repeats: int, axis: int) -> Value:
    return ops.repeat_each(data, repeats, axis)


@operator()
def reverse(data: Value, axis: int) -> Value:
    return ops.flip(data, axis)


@operator()
def trilu(builder: Builder, data: Value, k: Any, upper: bool = True) -> Value:
    return (ops.triu if upper else ops.tril)(data, scalar(builder, k, "int64"))
