"""Reductions and softmax."""

import functools
import math
from typing import Any

from ... import ops
from ..._compiler import size_max
from ..._graph.step import dtype_of
from ..._graph.types import working_type
from ..._graph.value import Value
from ..call import Call, converts
from ..tensors import along, as_dtype, at_least_1d

Axes = list[int] | int | None


def _axes(x: Value, axes: Axes) -> list[int]:
    """An empty list means every axis."""
    if axes is None or axes == [] or x.ndim == 0:
        return list(range(x.ndim))
    return [axes] if isinstance(axes, int) else list(axes)


def _reduce(op: str, call: Call, x: Value, axes: Axes = None, keep: bool = False) -> Any:
    if call.dtype == "bool":
        op = "reduce_any" if op in ("reduce_sum", "reduce_max") else "reduce_all"
    return getattr(ops, op)(as_dtype(x, call.dtype), _axes(x, axes), keep_dims=keep)


for _names, _op in {
    "sum.dim_IntList": "reduce_sum",
    "prod prod.dim_int": "reduce_prod",
    "mean mean.dim": "reduce_mean",
    "amax max": "reduce_max",
    "amin min": "reduce_min",
}.items():
    converts(_names)(functools.partial(_reduce, _op))


@converts("any any.dim any.dims")
def _any(call: Call, x: Value, axes: Axes = None, keep: bool = False) -> Value:
    return ops.reduce_any(as_dtype(x, "bool"), [] if axes == [] else _axes(x, axes), keep_dims=keep)


def _position(op: str, call: Call, x: Value, axis: int | None, keep: bool) -> Value:
    if axis is None or x.ndim == 0:
        x, axis = ops.reshape(x, [math.prod(x.shape)]), 0
    x = as_dtype(x, "uint8") if dtype_of(x) == "bool" else x
    return ops.reshape(getattr(ops, f"arg_{op}")(x, axis, keep_dims=keep), call.shape)


def _extreme(op: str, call: Call, x: Value, axis: int, keep: bool) -> list[Value]:
    """Of equal extremes, the one whose position is returned takes all of the gradient."""
    values, positions = _reduce(f"reduce_{op}", call, x, axis, keep), _position(op, call, x, axis, keep)

    def chosen() -> Value:
        rows = at_least_1d(x)
        places = getattr(ops, f"arg_{op}")(rows, axis, keep_dims=True)
        return ops.reshape(ops.gather_elements(rows, places, axis), call.shape)

    return [call.with_gradient(values, chosen), positions]


for _op in ("min", "max"):
    converts(f"arg{_op}")(functools.partial(_position, _op))
    converts(f"{_op}.dim")(functools.partial(_extreme, _op))


def _spread(is_root: bool, call: Call, x: Value, axes: Axes) -> Value:
    """As in PyTorch, in a wider type: equal elements give exactly 0, and no square overflows."""
    x, reduced = as_dtype(x, "float32" if dtype_of(x) == "float16" else "float64"), _axes(x, axes)
    centered = x - ops.reduce_mean(x, reduced, keep_dims=True)
    total = ops.reduce_sum(centered * centered, reduced, keep_dims=call.options["keepdim"])
    correction = call.options["correction"]
    count = as_dtype(size_max(math.prod(x.shape[axis] for axis in reduced), 0), dtype_of(x))
    freedom = count - (1 if correction is None else correction)
    variance = total / ops.max(freedom, 0)
    if not is_root:
        return variance
    return call.with_gradient(ops.sqrt(variance), lambda: ops.sqrt(ops.select(variance == 0, 1, variance)))


def _spread_and_mean(is_root: bool, call: Call, x: Value, axes: Axes) -> list[Value]:
    return [_spread(is_root, call, x, axes), _reduce("reduce_mean", call, x, axes, call.options["keepdim"])]


for _name in ("var", "std"):
    converts(f"{_name}.correction")(functools.partial(_spread, _name == "std"))
    converts(f"{_name}_mean.correction")(functools.partial(_spread_and_mean, _name == "std"))


@converts("_softmax")
def _softmax(call: Call, x: Value, axis: int, _widen: bool) -> Value:
    return ops.softmax(as_dtype(x, call.dtype), _axes(x, axis))


@converts("_log_softmax")
def _log_softmax(call: Call, x: Value, axis: int, _widen: bool) -> Value:
    return ops.log_softmax(as_dtype(x, working_type(call.dtype)), _axes(x, axis))


def _scan(op: str, call: Call, x: Value, axis: int) -> Value:
    totals = getattr(ops, op)(at_least_1d(call.promoted(as_dtype(x, call.dtype))), axis)
    return ops.reshape(totals, x.shape)


def _running_extreme(op: str, call: Call, x: Value, axis: int) -> list[Value]:
    """The position is that of the last element which is the extreme so far, or NaN."""
    row = at_least_1d(x)
    leads = ops.equal(row, getattr(ops, op)(row, axis)) | ops.not_equal(row, row)
    steps = along(call.builder.iota(row.shape[axis]), axis, row.ndim)
    positions = ops.cum_max(ops.select(leads, steps, 0), axis)
    return [ops.reshape(y, x.shape) for y in (ops.gather_elements(row, positions, axis), positions)]


converts("cummax")(functools.partial(_running_extreme, "cum_max"))
converts("cummin")(functools.partial(_running_extreme, "cum_min"))
converts("cumsum")(functools.partial(_scan, "cum_sum"))
converts("cumprod")(functools.partial(_scan, "cum_prod"))
converts("logcumsumexp")(functools.partial(_scan, "log_cum_sum_exp"))
