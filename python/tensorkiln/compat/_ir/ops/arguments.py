"""Reading the arguments that TVM takes in several forms."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from tensorkiln import Builder, Value, ops

from ..types import dtype_name


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= axis < rank:
        raise ValueError(f"the axis {axis} is out of range for rank {rank}")
    return axis % rank


def sequence(argument: Any) -> list[Any]:
    """Of a number, a tuple or a vector. Elements that are known only at run time come as scalars."""
    if not isinstance(argument, Value):
        return list(argument) if isinstance(argument, tuple) else [argument]
    if (known := argument.constant) is not None:
        return list(known.reshape(-1).tolist())
    return [argument[place] for place in range(static(argument.shape[0]))]


def static(size: object) -> int:
    if not isinstance(size, int):
        raise ValueError(f"the size {size} must be static")
    return size


def per_axis(argument: Any, rank: int) -> list[Any]:
    entries = sequence(argument)
    return entries * rank if len(entries) == 1 else entries


def padding_pairs(padding: Any, rank: int) -> list[Any]:
    """It is one amount, one for each axis, or all those before and then all those after."""
    amounts = per_axis(padding, rank)
    if len(amounts) not in (rank, 2 * rank):
        raise ValueError(f"the padding {padding} must have 1, {rank} or {2 * rank} entries")
    return list(zip(amounts[:rank], amounts[-rank:], strict=True))


def scalar(builder: Builder, number: Any, dtype: Any) -> Value:
    if isinstance(number, Value):
        return ops.cast(number, dtype)
    return builder.constant(np.asarray(number).astype(dtype))


def as_dtype(out_dtype: str, *operands: Value) -> Iterator[Value]:
    """TVM converts the factors of a product to the type of its result, which is the first's by default."""
    return (ops.cast(x, dtype_name(out_dtype or operands[0].dtype)) for x in operands)


def along(vector: Value, axis: int, data: Value) -> Value:
    """The vector, shaped to broadcast along that axis of the data."""
    axis = axis_of(axis, data.ndim)
    sizes = (*vector.shape, data.shape[axis])
    if vector.ndim != 1 or (all(isinstance(size, int) for size in sizes) and sizes[0] != sizes[1]):
        raise ValueError(f"{vector} does not match axis {axis} of {data}")
    trailing = data.ndim - 1 - axis
    return ops.reshape(vector, [vector.shape[0], *[1] * trailing]) if trailing else vector


def permuted(x: Value, order: Sequence[int]) -> Value:
    return x if list(order) == list(range(x.ndim)) else ops.transpose(x, order)


def move_axis(x: Value, source: int, destination: int) -> Value:
    order = list(range(x.ndim))
    order.insert(axis_of(destination, x.ndim), order.pop(axis_of(source, x.ndim)))
    return permuted(x, order)


def relayout(x: Value, source: str, destination: str) -> Value:
    """Layouts are orders of letters, such as NHWC."""
    if sorted(source) != sorted(destination) or len(source) != x.ndim:
        raise ValueError(f"cannot take {x} from the layout {source} to {destination}")
    return permuted(x, [source.index(letter) for letter in destination])


def spatial(rank: int) -> str:
    return "DHW"[-rank:]
