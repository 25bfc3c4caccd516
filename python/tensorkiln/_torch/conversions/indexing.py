"""Reading and writing at positions that tensors give."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from ... import ops
from ..._graph.step import dtype_of
from ..._graph.types import Size, is_float
from ..._graph.value import Value
from ..call import Call, converts
from ..tensors import Operand, as_dtype, at_least_1d, full
from . import writes
from .movement import storage_of, strided_positions


def _from_the_start(indices: Value) -> Value:
    """For operators that refuse a negative index. An unsigned one is never counted from the end."""
    return as_dtype(indices, "uint64")


@converts("embedding")
def _embedding(
    call: Call, table: Value, indices: Value, padding: Size, scales_gradient: bool, _sparse: bool
) -> Value:
    rows = ops.gather(table, _from_the_start(indices), 0)

    def as_trained() -> Value:
        chosen, terms = as_dtype(indices, "int64"), call.promoted(rows)
        if scales_gradient:
            listed, zeros = ops.flatten(chosen), full(table.shape[:1], 0, "int64")
            counts = ops.scatter_elements(zeros, listed, full(listed.shape, 1, "int64"), 0, reduction="add")
            terms = terms / ops.unsqueeze(as_dtype(ops.gather(counts, chosen, 0), dtype_of(terms)), [-1])
        return ops.select(ops.unsqueeze(chosen == padding, [-1]), 0, terms)

    return call.with_gradient(rows, as_trained) if scales_gradient or padding != -1 else rows


@converts("index_select")
def _index_select(call: Call, x: Value, axis: int, indices: Value) -> Value:
    selected = ops.gather(at_least_1d(x), _from_the_start(indices), axis)
    return ops.reshape(selected, call.shape)


@converts("gather")
def _gather(call: Call, x: Value, axis: int, indices: Value) -> Value:
    if 0 in indices.shape:
        return full(call.shape, 0, call.dtype)
    positions = _from_the_start(at_least_1d(indices))
    gathered = ops.gather_elements(at_least_1d(x), positions, axis)
    return ops.reshape(gathered, indices.shape)


def _is_mask(index: Value) -> bool:
    return dtype_of(index) in ("bool", "uint8")


def _as_positions(index: Value | None) -> list[Value | None]:
    """A mask stands for one vector of positions along each of its axes."""
    if index is None or not _is_mask(index):
        return [index]
    found = ops.nonzero(index)
    return [found[axis] for axis in range(index.ndim)]


def _inverse(permutation: Sequence[int]) -> list[int]:
    return sorted(range(len(permutation)), key=permutation.__getitem__)


class _Selection:
    """NumPy's advanced indexing, as coordinates into a tensor whose indexed axes have been moved first."""

    def __init__(self, x: Value, indices: Sequence[Value | None]) -> None:
        columns = [column for index in indices for column in _as_positions(index)]
        self.by_axis = {axis: index for axis, index in enumerate(columns) if index is not None}
        axes = list(self.by_axis)
        self.order = [*axes, *(axis for axis in range(x.ndim) if axis not in axes)]
        self.rank = max(index.ndim for index in self.by_axis.values())
        # The indices' axes take the place of indexed axes that are neighbours, and otherwise come first.
        place = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
        others = range(self.rank, self.rank + x.ndim - len(axes))
        self.result_order = [*others[:place], *range(self.rank), *others[place:]]

    def columns(self) -> list[Value | int]:
        """As a `Write` has them, for updates in the shape of what is selected."""
        places = _inverse(self.result_order)
        others = iter(places[self.rank :])
        behind = [1] * (len(places) - 1 - places[self.rank - 1]) if self.rank else []
        spread = {axis: ops.reshape(index, [*index.shape, *behind]) for axis, index in self.by_axis.items()}
        return [spread[axis] if axis in spread else next(others) for axis in range(len(self.order))]

    def coordinates(self) -> Value:
        columns = [ops.unsqueeze(as_dtype(index, "int64"), [-1]) for index in self.by_axis.values()]
        shape = functools.reduce(ops.add, columns).shape
        return ops.concat([ops.broadcast_to(column, shape) for column in columns], -1)


@converts("index.Tensor _unsafe_index.Tensor")
def _index(call: Call, x: Value, indices: list[Value | None]) -> Value:
    selection = _Selection(x, indices)
    if len(selection.by_axis) == 1:
        ((axis, index),) = selection.by_axis.items()
        return ops.gather(x, index, axis)
    gathered = ops.gather_nd(ops.transpose(x, selection.order), selection.coordinates())
    return ops.transpose(gathered, selection.result_order)


@converts("masked_select")
def _masked_select(call: Call, x: Value, mask: Value) -> Value:
    x, mask = at_least_1d(x), at_least_1d(mask)
    shape = ops.select(mask, x, x).shape
    return _index(call, ops.broadcast_to(x, shape), [ops.broadcast_to(mask, shape)])


@converts("index_put _unsafe_index_put")
def _index_put(call: Call, x: Value, indices: list[Value | None], updates: Value, accumulate: bool) -> Value:
    updates, mask = as_dtype(updates, dtype_of(x)), indices[0]
    is_one_fill = len(indices) == 1 and math.prod(updates.shape) == 1 and not accumulate
    if is_one_fill and mask is not None and _is_mask(mask):
        spread = ops.reshape(as_dtype(mask, "bool"), [*mask.shape, *[1] * (x.ndim - mask.ndim)])
        return ops.select(spread, ops.reshape(updates, []), x)
    selection = _Selection(x, indices)
    moved, coordinates = ops.transpose(x, selection.order), selection.coordinates()
    shape = [*coordinates.shape[:-1], *moved.shape[len(selection.by_axis) :]]
    updates = ops.reshape(updates, updates.shape[max(updates.ndim - len(shape), 0) :])
    updates = ops.broadcast_to(updates, [shape[axis] for axis in selection.result_order])
    reduction = _combiner(x, "add" if accumulate else "none")
    if writes.is_to_state(call):
        return writes.Write(selection.columns(), updates, reduction).apply(call, x)
    updates = ops.transpose(updates, _inverse(selection.result_order))
    written = ops.scatter_nd(moved, coordinates, updates, reduction=reduction)
    return ops.transpose(written, _inverse(selection.order))


def _combiner(x: Value, reduction: str) -> Any:
    return {"add": "max", "mul": "min"}.get(reduction, reduction) if dtype_of(x) == "bool" else reduction


def _scatter(reduction: str, call: Call, x: Value, axis: int, indices: Value, source: Operand) -> Value:
    if 0 in indices.shape:
        return x
    indices, updates = _from_the_start(at_least_1d(indices)), as_dtype(source, dtype_of(x))
    for other, size in enumerate(indices.shape[: updates.ndim]):
        updates = ops.slice(updates, other, 0, size)
    updates = ops.broadcast_to(updates, indices.shape)
    written = ops.scatter_elements(at_least_1d(x), indices, updates, axis, reduction=_combiner(x, reduction))
    return ops.reshape(written, x.shape)


converts("scatter.src scatter.value")(functools.partial(_scatter, "none"))
converts("scatter_add")(functools.partial(_scatter, "add"))


@converts("scatter.reduce scatter.value_reduce")
def _scatter_combining(call: Call, x: Value, axis: int, indices: Value, source: Operand) -> Value:
    return _scatter("add" if call.options["reduce"] == "add" else "mul", call, x, axis, indices, source)


@converts("scatter_reduce.two")
def _scatter_reduce(call: Call, x: Value, axis: int, indices: Value, source: Value, how: str) -> Value:
    reduction = {"sum": "add", "mean": "add", "prod": "mul", "amax": "max", "amin": "min"}[how]
    include_self = call.options["include_self"]
    if not include_self:
        # The infinities saturate to the ends of an integer dtype.
        lowest = 0 if dtype_of(x) == "bool" else -math.inf
        identity = {"add": 0, "mul": 1, "max": lowest, "min": math.inf}[reduction]
        x = _scatter("none", call, x, axis, indices, identity)
    total = _scatter(reduction, call, x, axis, indices, source)
    if how != "mean":
        return total
    counts = _scatter("add", call, full(x.shape, int(include_self), "int64"), axis, indices, 1)
    counts = as_dtype(ops.max(counts, 1), dtype_of(x))
    if not is_float(dtype_of(x)):
        total = total - total % counts
    return total / counts


@converts("as_strided_scatter")
def _as_strided_scatter(
    call: Call, _x: Value, part: Value, sizes: list[Size], strides: list[Size], offset: Size | None
) -> Value:
    own_strides = list(map(call.scope.symbols.size, call.example(0).stride()))
    positions = ops.unsqueeze(strided_positions(call, sizes, strides, offset), [-1])
    written = ops.scatter_nd(storage_of(call), positions, part)
    return ops.gather(written, strided_positions(call, call.shape, own_strides, None))


@converts("nonzero")
def _nonzero(call: Call, x: Value) -> Value:
    found = ops.transpose(ops.nonzero(at_least_1d(x)), [1, 0])
    return ops.slice(found, 1, 0, x.ndim)


@converts("topk")
def _top(call: Call, x: Value, count: Size, axis: int, largest: bool, _sorted: bool = True) -> list[Value]:
    if x.ndim == 0:
        return [x, as_dtype(0, "int64")]
    return list(ops.top_k(as_dtype(x, "uint8") if dtype_of(x) == "bool" else x, count, axis, largest=largest))


@converts("sort sort.stable")
def _sort(call: Call, x: Value, *positional: Any) -> list[Value]:
    axis, descending = positional or (call.options["dim"], call.options["descending"])
    return _top(call, x, at_least_1d(x).shape[axis], axis, descending)
