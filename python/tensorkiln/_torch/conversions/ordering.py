"""What follows from sorting: medians, searches and distinct elements."""

import functools
import math

import torch
from torch.fx.experimental.symbolic_shapes import statically_known_true

from ... import ops
from ..._compiler import size_max
from ..._graph.step import dtype_of
from ..._graph.types import Size
from ..._graph.value import Value
from ..._support.errors import ModelError
from ..call import Call, converts
from ..tensors import Operand, as_dtype, at_least_1d, check, dtype_name, full


def _ordered(x: Value) -> Value:
    return as_dtype(x, "uint8") if dtype_of(x) == "bool" else x


def _sorting_order(x: Value, axis: int) -> Value:
    return ops.sort(_ordered(x), axis)[1]


def _count(flags: Value, axis: int) -> Value:
    return ops.reduce_sum(as_dtype(flags, "int64"), [axis], keep_dims=True)


def _median_position(x: Value, axis: int, skips_nan: bool) -> Value:
    """Of the lower of two middle elements. NaNs are sorted last, so the first follows all the numbers."""
    length = as_dtype(x.shape[axis], "int64")
    numbers = length - _count(ops.not_equal(x, x), axis)
    if skips_nan:
        rank = (ops.select(numbers == 0, length, numbers) - 1) / 2
    else:
        rank = ops.select(numbers < length, numbers, (length - 1) / 2)
    return ops.gather_elements(_sorting_order(x, axis), rank, axis)


def _pick(call: Call, x: Value, positions: Value, axis: int) -> list[Value]:
    return [ops.reshape(y, call.shape) for y in (ops.gather_elements(x, positions, axis), positions)]


def _median_along(skips_nan: bool, call: Call, x: Value, axis: int, _keep: bool) -> list[Value]:
    x = at_least_1d(x)
    check(x.shape[axis] - 1, "takes the median along an axis without elements")
    return _pick(call, x, _median_position(x, axis, skips_nan), axis)


def _median(skips_nan: bool, call: Call, x: Value) -> Value:
    """That of no elements is NaN. Equal elements share the gradient."""
    x, length = ops.flatten(x), math.prod(x.shape)
    padded = ops.pad(x, [(0, size_max(1 - length, 0))], as_dtype(math.nan, dtype_of(x)))
    median = ops.reshape(ops.gather(padded, _median_position(padded, 0, skips_nan), 0), [])

    def shared() -> Value:
        is_median, terms = (x == median) | (ops.is_nan(x) & ops.is_nan(median)), call.promoted(x)
        return ops.reduce_sum(
            ops.select(is_median, terms, 0) / as_dtype(_count(is_median, 0), dtype_of(terms))
        )

    return call.with_gradient(median, shared)


for _name in ("median", "nanmedian"):
    converts(_name)(functools.partial(_median, _name == "nanmedian"))
    converts(f"{_name}.dim")(functools.partial(_median_along, _name == "nanmedian"))


@converts("kthvalue")
def _kth_value(call: Call, x: Value, k: Size, axis: int, _keep: bool) -> list[Value]:
    x = at_least_1d(x)
    return _pick(call, x, ops.slice(_sorting_order(x, axis), axis, k - 1, 1), axis)


@converts("searchsorted.Tensor searchsorted.Scalar")
def _search(call: Call, rows: Value, keys: Operand) -> Value:
    if (order := call.options["sorter"]) is not None:
        rows = ops.gather_elements(rows, as_dtype(order, "uint64"), -1)
    return _bisect(call, rows, keys, call.options["right"] or call.options["side"] == "right")


@converts("bucketize.Tensor bucketize.Scalar")
def _bucketize(call: Call, keys: Operand, boundaries: Value) -> Value:
    return _bisect(call, boundaries, keys, call.options["right"])


def _bisect(call: Call, rows: Value, wanted: Operand, is_right: bool) -> Value:
    """It takes PyTorch's steps, which decide where a row has NaNs."""
    examples = ({torch.SymInt: 0, torch.SymFloat: 0.0}.get(type(x), x) for x in map(call.example, (0, 1)))
    dtype, length = dtype_name(torch.result_type(*examples)), rows.shape[-1]
    rows, keys = (_ordered(as_dtype(x, dtype)) for x in (rows, wanted))

    def halve(start: Value, end: Value) -> tuple[Value, Value]:
        middle = (start + end) >> 1
        inside = ops.min(middle, as_dtype(length - 1, "int64"))
        found = ops.gather(rows, inside, 0) if rows.ndim == 1 else ops.gather_elements(rows, inside, -1)
        is_before = (start == end) | (found > keys if is_right else found >= keys)
        return ops.select(is_before, start, middle + 1), ops.select(is_before, middle, end)

    bounds = full(keys.shape, 0, "int64"), full(keys.shape, length, "int64")
    if isinstance(length, int):
        for _ in range(length.bit_length()):
            bounds = halve(*bounds)
        return bounds[0]
    last = call.builder.while_loop(
        lambda state: state[0] > 0,
        lambda state: (state[0] >> 1, *halve(*state[1:])),
        (as_dtype(length, "int64"), *bounds),
    )
    positions: Value = last[1]
    return positions


def _row_order(call: Call, rows: Value) -> Value:
    """Stable sorts by each column, from the last, leave the rows in lexicographic order."""
    count, width = rows.shape
    if width == 1:
        return _sorting_order(ops.flatten(rows), 0)

    def sort_by_next(trip: Value, order: Value) -> Value:
        column = ops.gather(rows, as_dtype(width - 1, "int64") - trip, 1)
        return ops.gather(order, _sorting_order(ops.gather(column, order, 0), 0), 0)

    order: Value = call.builder.for_loop(width, sort_by_next, call.builder.iota(count))
    return order


def _distinct(call: Call, x: Value, axis: int | None, sorts: bool) -> list[Value]:
    """The first of each run of equal slices, the run of each slice, and the length of each run."""
    if axis is not None and call.result.dim() != x.ndim:
        raise ModelError(f"has dim={axis}, for which PyTorch exports a wrong shape; give dim={axis % x.ndim}")
    shape = x.shape if axis is None else [x.shape[axis]]
    x, axis = (ops.flatten(x), 0) if axis is None else (x, axis % x.ndim)
    count, others = x.shape[axis], [other for other in range(x.ndim) if other != axis]
    rows = ops.reshape(ops.transpose(x, [axis, *others]), [count, math.prod(x.shape[i] for i in others)])
    steps = call.builder.iota(count)
    order = _row_order(call, rows) if sorts else steps

    rows = ops.gather(rows, order, 0)
    is_first = ops.reduce_any(rows != ops.gather(rows, ops.max(steps - 1, 0), 0), [1]) | (steps == 0)
    starts = ops.nonzero(is_first)[0]
    ends = ops.slice(ops.pad(starts, [(0, 1)], as_dtype(count, "int64")), 0, 1, starts.shape[0])
    runs = ops.scatter_elements(steps, order, ops.cum_sum(as_dtype(is_first, "int64"), 0) - 1, 0)
    results = [ops.gather(x, ops.gather(order, starts, 0), axis), ops.reshape(runs, shape), ends - starts]
    pairs = zip(results, call.node.meta["val"], strict=False)
    return [full([0], 0, "int64") if _is_left_empty(theirs) else ours for ours, theirs in pairs]


def _is_left_empty(result: torch.Tensor) -> bool:
    """As a result is that was not asked for."""
    return bool(result.dim() == 1 and statically_known_true(result.shape[0] == 0))


@converts("_unique _unique2")
def _unique(call: Call, x: Value, *_: bool) -> list[Value]:
    return _distinct(call, x, None, sorts=True)


@converts("unique_dim")
def _unique_slices(call: Call, x: Value, axis: int, *_: bool) -> list[Value]:
    return _distinct(call, x, axis, sorts=True)


@converts("unique_consecutive")
def _unique_neighbours(call: Call, x: Value, _inverse: bool, _counts: bool, axis: int | None) -> list[Value]:
    return _distinct(call, x, axis, sorts=False)
