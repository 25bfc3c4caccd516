"""Reductions and softmax."""

import functools
import math

from ..._compiler import Value, size_max
from ..call import Call, converts
from ..tensors import working_type

Axes = list[int] | int | None


def _axes(x: Value, axes: Axes) -> list[int]:
    """An empty list means every axis."""
    if axes is None or axes == [] or x.rank == 0:
        return list(range(x.rank))
    return [axes] if isinstance(axes, int) else list(axes)


def _reduce(op: str, call: Call, x: Value, axes: Axes = None, keep: bool = False) -> Value:
    if call.dtype == "bool":
        op = "reduce_any" if op in ("reduce_sum", "reduce_max") else "reduce_all"
    return call.builder.reduce(op, call.value(x, call.dtype), _axes(x, axes), keep)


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
    return call.builder.reduce(
        "reduce_any", call.value(x, "bool"), [] if axes == [] else _axes(x, axes), keep
    )


def _position(op: str, call: Call, x: Value, axis: int | None, keep: bool) -> Value:
    if axis is None or x.rank == 0:
        x, axis = call.builder.reshape(x, [math.prod(x.shape)]), 0
    x = call.value(x, "uint8") if x.dtype == "bool" else x
    return call.builder.reshape(call.builder.arg_reduce(f"arg_{op}", x, axis, keep), call.shape)


def _extreme(op: str, call: Call, x: Value, axis: int, keep: bool) -> list[Value]:
    return [_reduce(f"reduce_{op}", call, x, axis, keep), _position(op, call, x, axis, keep)]


for _op in ("min", "max"):
    converts(f"arg{_op}")(functools.partial(_position, _op))
    converts(f"{_op}.dim")(functools.partial(_extreme, _op))


def _spread(is_root: bool, call: Call, x: Value, axes: Axes) -> Value:
    """As in PyTorch, in a wider type: equal elements give exactly 0, and no square overflows."""
    x, reduced = call.value(x, "float32" if x.dtype == "float16" else "float64"), _axes(x, axes)
    centered = call.apply("sub", x, call.builder.reduce("reduce_mean", x, reduced, True))
    squares = call.apply("mul", centered, centered)
    total = call.builder.reduce("reduce_sum", squares, reduced, call.options["keepdim"])
    correction = call.options["correction"]
    count = call.value(size_max(math.prod(x.shape[axis] for axis in reduced), 0), x.dtype)
    freedom = call.apply("sub", count, 1 if correction is None else correction)
    variance = call.apply("div", total, call.apply("max", freedom, 0))
    return call.apply("sqrt", variance) if is_root else variance


def _spread_and_mean(is_root: bool, call: Call, x: Value, axes: Axes) -> list[Value]:
    return [_spread(is_root, call, x, axes), _reduce("reduce_mean", call, x, axes, call.options["keepdim"])]


for _name in ("var", "std"):
    converts(f"{_name}.correction")(functools.partial(_spread, _name == "std"))
    converts(f"{_name}_mean.correction")(functools.partial(_spread_and_mean, _name == "std"))


@converts("_softmax")
def _softmax(call: Call, x: Value, axis: int, _widen: bool) -> Value:
    return call.builder.softmax(call.value(x, call.dtype), _axes(x, axis))


@converts("_log_softmax")
def _log_softmax(call: Call, x: Value, axis: int, _widen: bool) -> Value:
    return call.builder.log_softmax(call.value(x, working_type(call.dtype)), _axes(x, axis))


def _scan(op: str, call: Call, x: Value, axis: int) -> Value:
    totals = call.builder.scan(op, call.at_least_1d(call.promoted(call.value(x, call.dtype))), axis)
    return call.builder.reshape(totals, x.shape)


converts("cumsum")(functools.partial(_scan, "cum_sum"))
converts("cumprod")(functools.partial(_scan, "cum_prod"))
converts("logcumsumexp")(functools.partial(_scan, "log_cum_sum_exp"))
