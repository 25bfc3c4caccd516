"""Functions of single elements."""

from __future__ import annotations

from collections.abc import Callable

from numpy.typing import DTypeLike

from .._compiler import Builder as Native
from .._graph.step import alike, as_value, dtype_of, emit, like, native, op
from .._graph.types import dtype_name, is_float, working_type
from .._graph.value import Operand, Value


def unary(name: str, doc: str) -> Callable[[Value], Value]:
    def apply(x: Value) -> Value:
        return emit(name.rstrip("_"), x)

    apply.__name__, apply.__qualname__, apply.__doc__ = name, name, doc
    return op(apply)


def binary(name: str, doc: str) -> Callable[[Operand, Operand], Value]:
    def apply(a: Operand, b: Operand) -> Value:
        return emit(name.rstrip("_"), *alike(a, b))

    apply.__name__, apply.__qualname__, apply.__doc__ = name, name, doc
    return op(apply)


neg = unary("neg", "-x.")
abs = unary("abs", "The absolute value.")
sign = unary("sign", "-1, 0 or 1, and NaN for NaN.")
not_ = unary("not_", "~x: logical for bools, bitwise for integers.")
floor = unary("floor", "Rounds down.")
ceil = unary("ceil", "Rounds up.")
round = unary("round", "Rounds to the nearest whole number, and a tie to the even one.")
sqrt = unary("sqrt", "The square root.")
exp = unary("exp", "e to the power of x.")
expm1 = unary("expm1", "exp(x) - 1, accurate near 0.")
log = unary("log", "The natural logarithm.")
log1p = unary("log1p", "log(1 + x), accurate near 0.")
log2 = unary("log2", "The logarithm to base 2, exact for its powers.")
log10 = unary("log10", "The logarithm to base 10, exact for its powers.")
erf = unary("erf", "The error function.")
erfc = unary("erfc", "1 - erf(x), accurate for a large x.")
sin = unary("sin", "The sine of radians.")
cos = unary("cos", "The cosine of radians.")
tan = unary("tan", "The tangent of radians.")
asin = unary("asin", "The inverse sine.")
acos = unary("acos", "The inverse cosine.")
atan = unary("atan", "The inverse tangent.")
sinh = unary("sinh", "The hyperbolic sine.")
cosh = unary("cosh", "The hyperbolic cosine.")
tanh = unary("tanh", "The hyperbolic tangent.")
asinh = unary("asinh", "The inverse hyperbolic sine.")
acosh = unary("acosh", "The inverse hyperbolic cosine.")
atanh = unary("atanh", "The inverse hyperbolic tangent.")
fast_exp = unary("fast_exp", "The cheaper, less accurate exp that the pass fast_math uses.")
fast_tanh = unary("fast_tanh", "The cheaper, less accurate tanh that the pass fast_math uses.")
fast_erf = unary("fast_erf", "The cheaper, less accurate erf that the pass fast_math uses.")
is_nan = unary("is_nan", "Whether x is NaN.")
is_inf = unary("is_inf", "Whether x is an infinity.")

add = binary("add", "a + b. Integers wrap.")
sub = binary("sub", "a - b. Integers wrap.")
mul = binary("mul", "a * b. Integers wrap.")
div = binary("div", "a / b. Integers give an integer, rounded towards 0, and 0 for a divisor of 0.")
rem = binary("rem", "The remainder with the sign of a, as in C.")
floor_mod = binary("floor_mod", "a % b: the remainder with the sign of b, as in Python.")
min = binary("min", "The smaller of the two, or NaN if either is.")
max = binary("max", "The larger of the two, or NaN if either is.")
and_ = binary("and_", "a & b: logical for bools, bitwise for integers.")
or_ = binary("or_", "a | b: logical for bools, bitwise for integers.")
xor = binary("xor", "a ^ b: logical for bools, bitwise for integers.")
shift_left = binary("shift_left", "a << b, which is 0 past the width.")
shift_right = binary("shift_right", "a >> b, which past the width is 0, or -1 for a negative a.")
equal = binary("equal", "a == b.")
less = binary("less", "a < b.")
less_equal = binary("less_equal", "a <= b.")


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
    x = x if lowest is None else emit("max", *alike(x, lowest), tie_gradient=0.0)
    return x if highest is None else emit("min", *alike(x, highest), tie_gradient=0.0)


@op
def select(condition: Operand, then: Operand, otherwise: Operand) -> Value:
    """`then` where the condition is true, and `otherwise` elsewhere."""
    return emit("select", as_value(condition), *alike(then, otherwise))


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
