"""Operators on complex numbers.

A complex tensor is a real one with a last axis of two parts, as `torch.view_as_real` shows it. One that
PyTorch only flags as conjugated or negated has those values here.
"""

import functools
import math
from typing import Any

from ... import ops
from ..._graph.step import dtype_of
from ..._graph.types import is_float
from ..._graph.value import Value
from ..call import CONVERSIONS, Call, converts
from ..tensors import as_dtype, equals, full

Parts = tuple[Value, Value]


def _is_complex(example: Any) -> bool:
    return bool(getattr(getattr(example, "dtype", None), "is_complex", False))


def _parts(x: Value) -> Parts:
    return x[..., 0], x[..., 1]


def _join(call: Call, real: Value, imaginary: Value) -> Value:
    shape = call.shape[:-1]
    return ops.stack([ops.broadcast_to(part, shape) for part in (real, imaginary)], -1)


def _as_complex(call: Call, operand: Any, example: Any) -> Value:
    if isinstance(operand, complex):
        return call.builder.constant([operand.real, operand.imag], call.dtype)
    x = as_dtype(operand, call.dtype)
    return x if _is_complex(example) else ops.stack([x, full(x.shape, 0, call.dtype)], -1)


def _operands(call: Call, *operands: Any) -> list[Value]:
    return [_as_complex(call, x, call.example(position)) for position, x in enumerate(operands)]


@converts("complex:view_as_real complex:view_as_complex complex:alias complex:clone complex:lift_fresh_copy")
def _same(_call: Call, x: Value) -> Value:
    return x


@converts("complex:_to_copy")
def _convert(call: Call, x: Value) -> Value:
    if call.result.is_complex():
        return _as_complex(call, x, call.example(0))
    return _magnitude(call, x) if call.dtype == "bool" else _parts(x)[0]


@converts("complex:complex")
def _from_parts(call: Call, real: Value, imaginary: Value) -> Value:
    return _join(call, real, imaginary)


@converts("complex:polar")
def _polar(call: Call, magnitude: Value, angle: Value) -> Value:
    return _join(call, magnitude * ops.cos(angle), magnitude * ops.sin(angle))


@converts("complex:view complex:_unsafe_view complex:unsqueeze complex:squeeze.dim complex:squeeze.dims")
def _view(call: Call, x: Value, *_: object) -> Value:
    return ops.reshape(x, call.shape)


@converts("complex:expand")
def _expand(call: Call, x: Value, _sizes: object) -> Value:
    return ops.broadcast_to(x, call.shape)


@converts("complex:permute")
def _permute(_call: Call, x: Value, axes: list[int]) -> Value:
    return ops.transpose(x, [*(axis % len(axes) for axis in axes), -1])


def _along_axis(name: str, call: Call, x: Value, axis: int, *rest: Any) -> object:
    return CONVERSIONS[name](call, x, axis % max(x.ndim - 1, 1), *rest)


for _name in ("slice.Tensor", "select.int", "index_select"):
    converts(f"complex:{_name}")(functools.partial(_along_axis, _name))


@converts("complex:cat")
def _concatenate(call: Call, operands: list[Value], axis: int) -> Value:
    """PyTorch skips an empty vector, whatever the rank of the others."""
    parts = [_as_complex(call, *pair) for pair in zip(operands, call.example(0), strict=True)]
    return ops.concat([x for x in parts if x.ndim == len(call.shape)], axis % call.result.dim())


def _reduce(op: str, call: Call, x: Value, axes: list[int] | None = None, keep: bool = False) -> Value:
    (x,) = _operands(call, x) if call.result.is_complex() else (ops.slice(x, -1, 0, 1),)
    rank = x.ndim - 1
    chosen = [axis % rank for axis in axes] if axes and rank > 0 else list(range(rank))
    return ops.reshape(getattr(ops, op)(x, chosen, keep_dims=keep), call.shape)


converts("complex:sum.dim_IntList")(functools.partial(_reduce, "reduce_sum"))
converts("complex:mean complex:mean.dim")(functools.partial(_reduce, "reduce_mean"))


@converts("complex:neg _neg_view")
def _negate(_call: Call, x: Value) -> Value:
    return -x


@converts("complex:_conj complex:_conj_physical complex:conj_physical")
def _conjugate(call: Call, x: Value) -> Value:
    return x * call.builder.constant([1, -1], dtype_of(x))


def _sum(op: str, call: Call, left: Any, right: Any, alpha: Any = 1) -> Value:
    a, b = _operands(call, left, right)
    if not equals(alpha := call.options.get("alpha", alpha), 1):
        b = ops.stack(_product(_parts(b), _parts(_as_complex(call, alpha, None))), -1)
    result: Value = getattr(ops, op)(a, b)
    return result


converts("complex:add.Tensor complex:add.Scalar")(functools.partial(_sum, "add"))
converts("complex:sub.Tensor complex:sub.Scalar")(functools.partial(_sum, "sub"))


def _product(left: Parts, right: Parts) -> Parts:
    (a, b), (c, d) = left, right
    return a * c - b * d, a * d + b * c


@converts("complex:mul.Tensor complex:mul.Scalar")
def _multiply(call: Call, left: Any, right: Any) -> Value:
    return _join(call, *_product(*map(_parts, _operands(call, left, right))))


def _quotient(call: Call, dividend: Value, divisor: Value) -> Value:
    """Both are scaled by the divisor's larger part, so that its square neither overflows nor vanishes."""
    (a, b), (c, d) = _parts(dividend), _parts(divisor)
    scale = call.without_gradient(ops.max(ops.abs(c), ops.abs(d)))
    is_zero = scale == 0
    c, d = (ops.select(ops.is_inf(part), ops.sign(part), part / scale) for part in (c, d))
    c, d = ops.select(is_zero, 1, c), ops.select(is_zero, 0, d)
    real, imaginary = _product((a, b), (c, -d))
    length = (c * c + d * d) * scale
    return _join(call, real / length, imaginary / length)


@converts("complex:div.Tensor complex:div.Scalar")
def _divide(call: Call, left: Any, right: Any) -> Value:
    return _quotient(call, *_operands(call, left, right))


@converts("complex:reciprocal")
def _reciprocal(call: Call, x: Value) -> Value:
    return _quotient(call, _as_complex(call, 1, None), x)


@converts("complex:exp")
def _exp(call: Call, x: Value) -> Value:
    """That of a real number is real, even where it overflows."""
    real, angle = _parts(x)
    length = ops.exp(real)
    height = ops.select(ops.is_inf(length) & (angle == 0), 0, length)
    return _join(call, length * ops.cos(angle), height * ops.sin(angle))


@converts("complex:abs")
def _magnitude(call: Call, x: Value) -> Value:
    """Its gradient at 0 is 0."""
    wide = as_dtype(x, "float64")
    square = ops.reduce_sum(wide * wide, [-1])
    return call.with_gradient(ops.sqrt(square), lambda: ops.sqrt(ops.select(square == 0, 1, square)))


@converts("complex:angle")
def _angle(call: Call, x: Value) -> object:
    real, imaginary = _parts(x)
    return CONVERSIONS["atan2"](call, imaginary, real)


@converts("angle")
def _angle_of_real(call: Call, x: Value) -> Value:
    angle = ops.select(as_dtype(x, "float64") < 0, as_dtype(math.pi, call.dtype), 0)
    return ops.select(ops.is_nan(x), math.nan, angle) if is_float(dtype_of(x)) else angle
