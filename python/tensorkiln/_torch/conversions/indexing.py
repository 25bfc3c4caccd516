"""Reading and writing at positions that tensors give."""

import functools
import math
from collections.abc import Sequence
from typing import Any

from ..._compiler import Value
from ..call import Call, converts
from ..tensors import Operand, Size, is_float
from .movement import storage_of, strided_positions


def _from_the_start(call: Call, indices: Value) -> Value:
    """For operators that refuse a negative index. An unsigned one is never counted from the end."""
    return call.value(indices, "uint64")


@converts("embedding")
def _embedding(call: Call, table: Value, indices: Value, *_: object) -> Value:
    return call.builder.gather(table, _from_the_start(call, indices), 0)


@converts("index_select")
def _index_select(call: Call, x: Value, axis: int, indices: Value) -> Value:
    selected = call.builder.gather(call.at_least_1d(x), _from_the_start(call, indices), axis)
    return call.builder.reshape(selected, call.shape)


@converts("gather")
def _gather(call: Call, x: Value, axis: int, indices: Value) -> Value:
    if 0 in indices.shape:
        return call.full(call.shape, 0, call.dtype)
    positions = _from_the_start(call, call.at_least_1d(indices))
    gathered = call.builder.gather_elements(call.at_least_1d(x), positions, axis)
    return call.builder.reshape(gathered, indices.shape)


def _is_mask(index: Value) -> bool:
    return index.dtype in ("bool", "uint8")


def _as_positions(call: Call, index: Value | None) -> list[Value | None]:
    """A mask stands for one vector of positions along each of its axes."""
    if index is None or not _is_mask(index):
        return [index]
    found = call.builder.nonzero(index)
    return [
        call.builder.reshape(call.builder.slice(found, 0, axis, 1, 1), found.shape[1:])
        for axis in range(index.rank)
    ]


def _inverse(permutation: Sequence[int]) -> list[int]:
    return sorted(range(len(permutation)), key=permutation.__getitem__)


class _Selection:
    """NumPy's advanced indexing, as coordinates into a tensor whose indexed axes have been moved first."""

    def __init__(self, call: Call, x: Value, indices: Sequence[Value | None]) -> None:
        self._call = call
        columns = [column for index in indices for column in _as_positions(call, index)]
        self.by_axis = {axis: index for axis, index in enumerate(columns) if index is not None}
        axes = list(self.by_axis)
        self.order = [*axes, *(axis for axis in range(x.rank) if axis not in axes)]
        self.rank = max(index.rank for index in self.by_axis.values())
        # The indices' axes take the place of indexed axes that are neighbours, and otherwise come first.
        place = axes[0] if axes[-1] - axes[0] == len(axes) - 1 else 0
        others = range(self.rank, self.rank + x.rank - len(axes))
        self.result_order = [*others[:place], *range(self.rank), *others[place:]]

    def coordinates(self) -> Value:
        call = self._call
        columns = [
            call.builder.unsqueeze(call.value(index, "int64"), [-1]) for index in self.by_axis.values()
        ]
        shape = functools.reduce(lambda a, b: call.apply("add", a, b), columns).shape
        return call.builder.concat([call.builder.broadcast_to(column, shape) for column in columns], -1)


@converts("index.Tensor _unsafe_index.Tensor")
def _index(call: Call, x: Value, indices: list[Value | None]) -> Value:
    builder, selection = call.builder, _Selection(call, x, indices)
    if len(selection.by_axis) == 1:
        ((axis, index),) = selection.by_axis.items()
        return builder.gather(x, index, axis)
    gathered = builder.gather_nd(builder.transpose(x, selection.order), selection.coordinates(), 0)
    return builder.transpose(gathered, selection.result_order)


@converts("masked_select")
def _masked_select(call: Call, x: Value, mask: Value) -> Value:
    x, mask = call.at_least_1d(x), call.at_least_1d(mask)
    shape = call.apply("select", mask, x, x).shape
    return _index(call, call.builder.broadcast_to(x, shape), [call.builder.broadcast_to(mask, shape)])


@converts("index_put _unsafe_index_put")
def _index_put(call: Call, x: Value, indices: list[Value | None], updates: Value, accumulate: bool) -> Value:
    builder, updates, mask = call.builder, call.value(updates, x.dtype), indices[0]
    if len(indices) == 1 and mask and _is_mask(mask) and math.prod(updates.shape) == 1 and not accumulate:
        spread = builder.reshape(call.value(mask, "bool"), [*mask.shape, *[1] * (x.rank - mask.rank)])
        return call.apply("select", spread, builder.reshape(updates, []), x)
    selection = _Selection(call, x, indices)
    moved, coordinates = builder.transpose(x, selection.order), selection.coordinates()
    shape = [*coordinates.shape[:-1], *moved.shape[len(selection.by_axis) :]]
    updates = builder.reshape(updates, updates.shape[max(updates.rank - len(shape), 0) :])
    updates = builder.broadcast_to(updates, [shape[axis] for axis in selection.result_order])
    updates = builder.transpose(updates, _inverse(selection.result_order))
    written = builder.scatter_nd(moved, coordinates, updates, _combiner(x, "add" if accumulate else "none"))
    return builder.transpose(written, _inverse(selection.order))


def _combiner(x: Value, reduction: str) -> str:
    return {"add": "max", "mul": "min"}.get(reduction, reduction) if x.dtype == "bool" else reduction


def _scatter(reduction: str, call: Call, x: Value, axis: int, indices: Value, source: Operand) -> Value:
    if 0 in indices.shape:
        return x
    indices, updates = _from_the_start(call, call.at_least_1d(indices)), call.value(source, x.dtype)
    for other, size in enumerate(indices.shape[: updates.rank]):
        updates = call.builder.slice(updates, other, 0, size, 1)
    updates = call.builder.broadcast_to(updates, indices.shape)
    written = call.builder.scatter_elements(
        call.at_least_1d(x), indices, updates, axis, _combiner(x, reduction)
    )
    return call.builder.reshape(written, x.shape)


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
        lowest = 0 if x.dtype == "bool" else -math.inf
        identity = {"add": 0, "mul": 1, "max": lowest, "min": math.inf}[reduction]
        x = _scatter("none", call, x, axis, indices, identity)
    total = _scatter(reduction, call, x, axis, indices, source)
    if how != "mean":
        return total
    counts = _scatter("add", call, call.full(x.shape, int(include_self), "int64"), axis, indices, 1)
    counts = call.value(call.apply("max", counts, 1), x.dtype)
    if not is_float(x.dtype):
        total = call.apply("sub", total, call.apply("floor_mod", total, counts))
    return call.apply("div", total, counts)


@converts("as_strided_scatter")
def _as_strided_scatter(
    call: Call, _x: Value, part: Value, sizes: list[Size], strides: list[Size], offset: Size | None
) -> Value:
    builder, example, size_of = call.builder, call.example(0), call.scope.symbols.size
    positions = builder.unsqueeze(strided_positions(call, sizes, strides, offset), [-1])
    written = builder.scatter_nd(storage_of(call), positions, part, "none")
    return builder.gather(
        written, strided_positions(call, call.shape, list(map(size_of, example.stride())), None), 0
    )


@converts("nonzero")
def _nonzero(call: Call, x: Value) -> Value:
    found = call.builder.transpose(call.builder.nonzero(call.at_least_1d(x)), [1, 0])
    return call.builder.slice(found, 1, 0, x.rank, 1)


@converts("topk")
def _top(call: Call, x: Value, count: Size, axis: int, largest: bool, _sorted: bool = True) -> list[Value]:
    if x.rank == 0:
        return [x, call.value(0, "int64")]
    positions = call.builder.top_positions(
        call.value(x, "uint8") if x.dtype == "bool" else x, axis, count, largest
    )
    return [call.builder.gather_elements(x, positions, axis), positions]


@converts("sort sort.stable")
def _sort(call: Call, x: Value, *positional: Any) -> list[Value]:
    axis, descending = positional or (call.options["dim"], call.options["descending"])
    return _top(call, x, call.at_least_1d(x).shape[axis], axis, descending)
