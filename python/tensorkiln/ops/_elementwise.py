"""Functions of single elements."""

from __future__ import annotations

from numpy.typing import DTypeLike

from .._compiler import Builder as Native
from .._graph.step import alike, as_value, dtype_of, emit, like, native, op
from .._graph.types import dtype_name, is_float, working_type
from .._graph.value import Operand, Value
from ._declared import equal, less, less_equal, max, min, not_, rem, round, select, sqrt, with_gradient

SUBJECT = "Elementwise"


@op
def not_equal(a: Operand, b: Operand) -> Value:
    """a != b."""
    return not_(equal(a, b))


@op
def greater(a: Operand, b: Operand) -> Value:
    """a > b."""
    return less(b, a)


@op
def greater_equal(a: Operand, b: Operand) -> Value:
    """a >= b."""
    return less_equal(b, a)


@op
def floor_div(a: Operand, b: Operand) -> Value:
    """a // b: the exact quotient, rounded down, as in Python. So 1 // 0.1 is 9."""
    a, b = alike(a, b)
    if not is_float(dtype_of(a)):
        return a / b - cast(rem(a, b) != a % b, dtype_of(a))
    x, y = widened(a), widened(b)
    remainder = rem(x, y)
    floored = round((x - remainder) / y) - cast(remainder != x % y, dtype_of(x))
    return cast(select(y == 0, x / y, floored), dtype_of(a))


@op
def pow(a: Operand, b: Operand) -> Value:
    """a ** b. For integers it is exact but for wrapping, and a negative power is rounded towards 0."""
    a, b = alike(a, b)
    return emit("pow" if is_float(dtype_of(a)) else "integer_pow", a, b)


@op
def rsqrt(x: Value) -> Value:
    """1 / sqrt(x)."""
    return 1 / sqrt(x)


@op
def clip(x: Value, lowest: Operand | None = None, highest: Operand | None = None) -> Value:
    """min(max(x, lowest), highest), without a bound that is None. At a bound, the gradient of x is 0."""
    x = x if lowest is None else max(x, lowest, tie_gradient=0)
    return x if highest is None else min(x, highest, tie_gradient=0)


@op
def stop_gradient(x: Value) -> Value:
    """x, through which no gradient flows."""
    return with_gradient(x, 0)


@op
def cast(x: Value, dtype: DTypeLike) -> Value:
    """Converts the elements. Float to integer saturates and NaN gives 0; integers wrap."""
    return native(Native.cast, x, dtype_name(dtype))


@op
def bitcast(x: Value, dtype: DTypeLike) -> Value:
    """Reads the same bits as another number type of the same width."""
    return native(Native.bitcast, x, dtype_name(dtype))


@op
def quantize(x: Value, scale: Operand, zero: Operand = 0, dtype: DTypeLike = "int8") -> Value:
    """round(x / scale) + zero, saturated to the dtype of `zero`, or to `dtype` if that is a number."""
    return emit("quantize", x, like(x, scale), as_value(zero, dtype_name(dtype)))


@op
def dequantize(x: Value, scale: Operand, zero: Operand = 0) -> Value:
    """(x - zero) * scale, in float32 or the dtype of the scale if that is wider."""
    return emit("dequantize", x, as_value(scale, "float32"), like(x, zero))


def widened(x: Value) -> Value:
    return cast(x, working_type(dtype_of(x)))
