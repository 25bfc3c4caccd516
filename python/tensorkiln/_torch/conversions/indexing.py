"""Reading and writing at positions that tensors give."""

import functools
from collections.abc import Sequence

from ..._compiler import Value
from ..call import Call, converts


@converts("embedding")
def _embedding(call: Call, table: Value, indices: Value, *_: object) -> Value:
    return call.builder.gather(table, indices, 0)


@converts("index_select")
def _index_select(call: Call, x: Value, axis: int, indices: Value) -> Value:
    return call.builder.reshape(call.builder.gather(call.at_least_1d(x), indices, axis), call.shape)


@converts("gather")
def _gather(call: Call, x: Value, axis: int, indices: Value) -> Value:
    if 0 in indices.shape:
        return call.full(call.shape, 0, call.dtype)
    gathered = call.builder.gather_elements(call.at_least_1d(x), call.at_least_1d(indices), axis)
    return call.builder.reshape(gathered, indices.shape)


class _Selection:
    """NumPy's advanced indexing, as coordinates into a tensor whose indexed axes have been moved first."""

    def __init__(self, call: Call, x: Value, indices: Sequence[Value | None]) -> None:
        self._call = call
        self.by_axis = {axis: index for axis, index in enumerate(indices) if index is not None}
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
