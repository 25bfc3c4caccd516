"""Functions of single elements."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from tensorkiln import Value, ops

from ..operators import operator
from ..types import dtype_name
from .rounding import round_away, round_towards_zero

BROADCASTING = {"where"}
"""The names of the operators whose operands broadcast against one another."""


def _unary(name: str, function: Callable[[Value], Value]) -> Callable[..., Any]:
    def apply(data: Value) -> Value:
        return function(data)

    apply.__name__ = apply.__qualname__ = name
    return operator()(apply)


def _binary(name: str, function: Callable[[Value, Value], Value]) -> Callable[..., Any]:
    def apply(lhs: Value, rhs: Value) -> Value:
        if lhs.dtype != rhs.dtype:
            raise TypeError(f"the data types {lhs.dtype} and {rhs.dtype} do not match")
        return function(lhs, rhs)

    BROADCASTING.add(name)
    apply.__name__ = apply.__qualname__ = name
    return operator()(apply)


def _rounding(function: Callable[[Value], Value]) -> Callable[[Value], Value]:
    return lambda x: x if x.dtype.kind in "biu" else function(x)


def _floor_divide(a: Value, b: Value) -> Value:
    """TVM floors the rounded quotient of floats, so 1 // 0.1 is 10."""
    return ops.floor_div(a, b) if a.dtype.kind in "biu" else ops.floor(a / b)


def _floor_mod(a: Value, b: Value) -> Value:
    return ops.floor_mod(a, b) if a.dtype.kind in "biu" else a - _floor_divide(a, b) * b


abs = _unary("abs", ops.abs)
acos = _unary("acos", ops.acos)
acosh = _unary("acosh", ops.acosh)
asin = _unary("asin", ops.asin)
asinh = _unary("asinh", ops.asinh)
atan = _unary("atan", ops.atan)
atanh = _unary("atanh", ops.atanh)
bitwise_not = _unary("bitwise_not", ops.not_)
ceil = _unary("ceil", _rounding(ops.ceil))
copy = _unary("copy", lambda x: x)
cos = _unary("cos", ops.cos)
cosh = _unary("cosh", ops.cosh)
erf = _unary("erf", ops.erf)
exp = _unary("exp", ops.exp)
fast_erf = _unary("fast_erf", ops.fast_erf)
fast_exp = _unary("fast_exp", ops.fast_exp)
fast_tanh = _unary("fast_tanh", ops.fast_tanh)
floor = _unary("floor", _rounding(ops.floor))
isfinite = _unary("isfinite", lambda x: ~(ops.is_nan(x) | ops.is_inf(x)))
isinf = _unary("isinf", ops.is_inf)
isnan = _unary("isnan", ops.is_nan)
log = _unary("log", ops.log)
log10 = _unary("log10", ops.log10)
log2 = _unary("log2", ops.log2)
logical_not = _unary("logical_not", ops.not_)
negative = _unary("negative", ops.neg)
round = _unary("round", _rounding(round_away))
rsqrt = _unary("rsqrt", ops.rsqrt)
sigmoid = _unary("sigmoid", ops.sigmoid)
sign = _unary("sign", ops.sign)
sin = _unary("sin", ops.sin)
sinh = _unary("sinh", ops.sinh)
sqrt = _unary("sqrt", ops.sqrt)
tan = _unary("tan", ops.tan)
tanh = _unary("tanh", ops.tanh)
trunc = _unary("trunc", _rounding(round_towards_zero))

add = _binary("add", ops.add)
bitwise_and = _binary("bitwise_and", ops.and_)
bitwise_or = _binary("bitwise_or", ops.or_)
bitwise_xor = _binary("bitwise_xor", ops.xor)
divide = _binary("divide", ops.div)
equal = _binary("equal", ops.equal)
floor_divide = _binary("floor_divide", _floor_divide)
floor_mod = _binary("floor_mod", _floor_mod)
greater = _binary("greater", ops.greater)
greater_equal = _binary("greater_equal", ops.greater_equal)
left_shift = _binary("left_shift", ops.shift_left)
less = _binary("less", ops.less)
less_equal = _binary("less_equal", ops.less_equal)
logical_and = _binary("logical_and", ops.and_)
logical_or = _binary("logical_or", ops.or_)
logical_xor = _binary("logical_xor", ops.xor)
maximum = _binary("maximum", ops.max)
minimum = _binary("minimum", ops.min)
mod = _binary("mod", ops.rem)
multiply = _binary("multiply", ops.mul)
not_equal = _binary("not_equal", ops.not_equal)
power = _binary("power", ops.pow)
right_shift = _binary("right_shift", ops.shift_right)
subtract = _binary("subtract", ops.sub)


@operator()
def clip(a: Value, a_min: float, a_max: float) -> Value:
    if a.dtype.kind not in "iu":
        return ops.clip(a, float(a_min), float(a_max))
    limits = np.iinfo(a.dtype)
    return ops.clip(a, *(int(min(max(bound, limits.min), limits.max)) for bound in (a_min, a_max)))


@operator()
def cast(data: Value, dtype: str) -> Value:
    return ops.cast(data, dtype_name(dtype))


@operator()
def cast_like(data: Value, dtype_like: Value) -> Value:
    return ops.cast(data, dtype_like.dtype)


@operator()
def reinterpret(data: Value, dtype: str) -> Value:
    return ops.bitcast(data, dtype_name(dtype))


@operator()
def where(condition: Value, x: Value, y: Value) -> Value:
    return ops.select(ops.cast(condition, "bool"), x, y)
