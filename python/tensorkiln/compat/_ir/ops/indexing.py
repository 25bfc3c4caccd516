"""Reading and writing by position."""

from __future__ import annotations

from typing import Any

from tensorkiln import Value, ops

from ..operators import operator
from .arguments import axis_of, move_axis, permuted


@operator()
def take(
    data: Value, indices: Value, axis: int | None = None, batch_dims: int = 0, mode: str = "clip"
) -> Value:
    if mode not in ("clip", "wrap", "fast"):
        raise ValueError(f"mode cannot be {mode!r}")
    data, axis = (ops.flatten(data), 0) if axis is None else (data, axis_of(axis, data.ndim))
    indices = ops.cast(indices, "int64")
    if mode != "fast":
        indices = ops.clip(indices, 0, data.shape[axis] - 1) if mode == "clip" else indices % data.shape[axis]
    batch = batch_dims + indices.ndim * (batch_dims < 0)
    if batch == 0:
        return ops.gather(data, indices, axis)
    if not 0 < batch <= axis:
        raise ValueError(f"batch_dims is {batch_dims}, and must not be above the axis")
    taken = ops.gather_nd(move_axis(data, axis, batch), ops.unsqueeze(indices, -1), batch)
    # The axes of the data that lie between the batch and `axis` belong before those of the indices.
    end = indices.ndim + axis - batch
    return permuted(
        taken,
        [*range(batch), *range(indices.ndim, end), *range(batch, indices.ndim), *range(end, taken.ndim)],
    )


@operator()
def gather(data: Value, axis: int, indices: Value) -> Value:
    return ops.gather_elements(data, indices, axis)


@operator()
def gather_nd(data: Value, indices: Value, batch_dims: int = 0, index_rank: int | None = None) -> Value:
    return ops.gather_nd(data, move_axis(indices, 0, -1), batch_dims)


@operator()
def scatter_elements(
    data: Value, indices: Value, updates: Value, axis: int = 0, reduction: Any = "update"
) -> Value:
    return ops.scatter_elements(
        data, indices, updates, axis, reduction="none" if reduction == "update" else reduction
    )


@operator()
def argwhere(condition: Value) -> Value:
    return ops.cast(ops.nonzero(condition).T, "int32")
