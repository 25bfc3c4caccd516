"""Functions of single elements, with PyTorch's type promotion."""

import functools
import math
import operator
from collections.abc import Callable

import torch

from ... import ops
from ..._compiler import Symbolic, size_max, size_min
from ..._graph.step import dtype_of, emit
from ..._graph.types import Size, is_float
from ..._graph.value import Value
from ..call import Call, converts
from ..tensors import Operand, as_dtype, check, dtype_name, equals, full, read_size

_SAME_NAME = (
    "abs neg sqrt exp expm1 log log1p tanh erf sin cos tan asin acos atan sinh cosh asinh acosh atanh"
)
_DIRECT = {
    **{name: name for name in (*_SAME_NAME.split(), "log2", "log10", "erfc", "relu", "sigmoid", "mish")},
    "hardswish": "hard_swish",
    "bitwise_not": "not",
    "bitwise_and.Tensor bitwise_and.Scalar bitwise_and.Scalar_Tensor": "and",
    "bitwise_or.Tensor bitwise_or.Scalar bitwise_or.Scalar_Tensor": "or",
    "bitwise_xor.Tensor bitwise_xor.Scalar bitwise_xor.Scalar_Tensor": "xor",
    "bitwise_left_shift.Tensor bitwise_left_shift.Tensor_Scalar": "shift_left",
    "bitwise_right_shift.Tensor bitwise_right_shift.Tensor_Scalar": "shift_right",
    "__lshift__.Tensor __lshift__.Scalar": "shift_left",
    "__rshift__.Tensor __rshift__.Scalar": "shift_right",
    "mul.Tensor mul.Scalar": "mul",
    "div.Tensor div.Scalar": "div",
    "minimum": "min",
    "maximum": "max",
    "_prelu_kernel": "prelu",
}
_FOR_BOOLS = {"add": "or", "max": "or", "mul": "and", "min": "and"}


def arithmetic(op: str, call: Call, *operands: Operand) -> Value:
    values = [call.promoted(operand) for operand in operands]
    if call.dtype == "bool":
        return values[0] if op == "abs" else emit(_FOR_BOOLS.get(op, op), *values)
    return emit(op, *values)


for _names, _op in _DIRECT.items():
    converts(_names)(functools.partial(arithmetic, _op))


def _formula(names: str, formula: Callable[[Value], Value]) -> None:
    converts(names)(lambda call, x: formula(call.promoted(x)))


def _rounded(op: str, x: Value) -> Value:
    return emit(op, x) if is_float(dtype_of(x)) else x


def _truncated(x: Value) -> Value:
    return ops.select(x < 0, ops.ceil(x), ops.floor(x)) if is_float(dtype_of(x)) else x


for _op in ("floor", "ceil", "round"):
    _formula(_op, functools.partial(_rounded, _op))
_formula("trunc", _truncated)
_formula("reciprocal", lambda x: 1 / x)
_formula("rsqrt", ops.rsqrt)
_formula("exp2", lambda x: 2**x)
_formula("silu", lambda x: x * ops.sigmoid(x))
_formula("hardsigmoid", ops.hard_sigmoid)
converts("isnan")(lambda call, x: ops.is_nan(x))
converts("isinf")(lambda call, x: ops.is_inf(x))


@converts("sign")
def _sign(call: Call, x: Value) -> Value:
    return x if dtype_of(x) == "bool" else ops.select(ops.is_nan(x), 0, ops.sign(x))


@converts("signbit")
def _sign_bit(call: Call, x: Value) -> Value:
    if dtype_of(x) == "bool":
        return full(x.shape, False, "bool")
    bits = ops.bitcast(x, "int" + dtype_of(x)[-2:]) if is_float(dtype_of(x)) else x
    return bits < 0


def _scaled(call: Call, x: Operand, factor: Operand) -> Operand:
    return x if equals(factor, 1) else arithmetic("mul", call, x, factor)


def _sum(op: str, call: Call, a: Operand, b: Operand, alpha: Operand = 1) -> Value:
    alpha = call.options.get("alpha", alpha)
    if equals(alpha, 1) or call.dtype == "bool":
        return arithmetic(op, call, a, _scaled(call, b, alpha))
    return emit(op, call.promoted(a), arithmetic("mul", call, b, alpha))


converts("add.Tensor add.Scalar")(functools.partial(_sum, "add"))
converts("sub.Tensor sub.Scalar")(functools.partial(_sum, "sub"))


def _check_divisor(call: Call, divisor: Operand) -> None:
    """PyTorch refuses to divide integers by zero. A constant is checked now, and costs nothing."""
    if is_float(call.dtype):
        return
    has_zero: Size
    if isinstance(divisor, int | Symbolic):
        has_zero = 1 - size_min(size_max(divisor, -divisor), 1)
    elif isinstance(divisor, Value) and divisor.constant is not None:
        has_zero = int(not divisor.constant.all())
    else:
        has_zero = read_size(ops.reduce_any(call.promoted(divisor) == 0), 0, 1)
    check(-size_min(has_zero, math.prod(call.shape)), "divides an integer by zero")


def _remainder(op: str, call: Call, dividend: Operand, divisor: Operand) -> Value:
    _check_divisor(call, divisor)
    return arithmetic(op, call, dividend, divisor)


converts("fmod.Tensor fmod.Scalar")(functools.partial(_remainder, "rem"))
converts("remainder.Tensor remainder.Scalar remainder.Scalar_Tensor")(
    functools.partial(_remainder, "floor_mod")
)


@converts("div.Tensor_mode div.Scalar_mode")
def _divide(call: Call, dividend: Operand, divisor: Operand) -> Value:
    _check_divisor(call, divisor)
    a, b, mode = call.promoted(dividend), call.promoted(divisor), call.options["rounding_mode"]
    if mode == "floor":
        return call.without_gradient(a // b)
    return a / b if mode is None else _truncated(as_dtype(a / b, call.dtype))


@converts("pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar")
def _power(call: Call, base: Operand, exponent: Operand) -> Value:
    if call.dtype == "bool":
        return call.promoted(base) | ~call.promoted(exponent)
    if is_float(call.dtype) and equals(exponent, 0.5, -0.5):
        return (ops.sqrt if equals(exponent, 0.5) else ops.rsqrt)(call.promoted(base))
    return call.promoted(base) ** call.promoted(exponent)


@converts("atan2")
def _atan2(call: Call, ordinate: Value, abscissa: Value) -> Value:
    y, x = call.promoted(ordinate), call.promoted(abscissa)
    height, width = ops.abs(y), ops.abs(x)
    # The ratio of two zeros or two infinities is NaN, though the angle is defined.
    angle = ops.atan(ops.select(height == width, ops.sign(height), height / width))
    angle = ops.select(_sign_bit(call, x), math.pi - angle, angle)

    def smooth() -> Value:
        """It differs by a constant, and has no corner on the axes or the diagonals."""
        rise, run = ops.select(height > width, -x, y), ops.select(height > width, y, x)
        return ops.atan(rise / ops.select(run == 0, math.inf, run))

    return call.with_gradient(ops.select(_sign_bit(call, y), -angle, angle), smooth)


@converts("hypot")
def _hypotenuse(call: Call, a: Value, b: Value) -> Value:
    """The sides are scaled by a power of two where their squares would overflow or vanish."""
    x, y = (ops.abs(call.promoted(side)) for side in (a, b))
    limit, shift = (2.0**500, 2.0**600) if dtype_of(x) == "float64" else (2.0**60, 2.0**90)
    longer, one = ops.max(x, y), as_dtype(1, dtype_of(x))
    scale = ops.select(longer < 1 / limit, shift, one)
    scale = ops.select(longer > limit, 1 / shift, scale)
    a, b = x * scale, y * scale
    length = ops.sqrt(a * a + b * b) / scale
    return ops.select(ops.is_inf(x) | ops.is_inf(y), math.inf, length)


def _compare(compare: Callable[[Value, Value], Value], call: Call, a: Operand, b: Operand) -> Value:
    examples = [{torch.SymInt: 0, torch.SymFloat: 0.0}.get(type(x), x) for x in map(call.example, (0, 1))]
    dtype = dtype_name(torch.result_type(*(False if isinstance(x, torch.SymBool) else x for x in examples)))
    return compare(*(as_dtype(x, "uint8" if dtype == "bool" else dtype) for x in (a, b)))


for _name in ("eq", "ne", "lt", "gt", "le", "ge"):
    converts(f"{_name}.Tensor {_name}.Scalar")(functools.partial(_compare, getattr(operator, _name)))

for _op in ("and", "or", "xor", "not"):
    converts(f"logical_{_op}")(functools.partial(arithmetic, _op))


@converts("where.self")
def _where(call: Call, condition: Value, a: Value, b: Value) -> Value:
    return ops.select(as_dtype(condition, "bool"), as_dtype(a, call.dtype), as_dtype(b, call.dtype))


def _clamp(
    tie_gradient: float, call: Call, x: Value, lowest: Operand | None, highest: Operand | None
) -> Value:
    for op, bound in (("max", lowest), ("min", highest)):
        if isinstance(bound, int | float) and not is_float(call.dtype) and call.dtype != "bool":
            limits = torch.iinfo(call.result.dtype)
            bound = min(max(bound, limits.min), limits.max)
        if bound is not None and is_float(call.dtype):
            x = emit(op, call.promoted(x), call.promoted(bound), tie_gradient=tie_gradient)
        elif bound is not None:
            x = arithmetic(op, call, x, bound)
    return x


converts("clamp hardtanh")(functools.partial(_clamp, 0.0))


@converts("clamp.Tensor")
def _clamp_to_tensors(call: Call, x: Value, lowest: Value | None, highest: Value | None) -> Value:
    """Where it equals both bounds, x takes all of the gradient."""
    y = _clamp(0.5, call, x, lowest, highest)
    if lowest is None or highest is None:
        return y
    own, low, high = map(call.promoted, (x, lowest, highest))
    return call.with_gradient(y, lambda: ops.select((own == low) & (own == high), own, y))


@converts("softplus")
def _softplus(call: Call, x: Value, beta: float, threshold: float) -> Value:
    """PyTorch's decomposition overflows above the threshold, which would make the gradient NaN."""
    x = call.promoted(x)
    scaled = x * beta
    return ops.select(scaled > threshold, x, ops.softplus(scaled) / beta)


@converts("gelu")
def _gelu(call: Call, x: Value) -> Value:
    return emit("gelu_tanh" if call.options["approximate"] == "tanh" else "gelu", x)


@converts("leaky_relu")
def _leaky_relu(call: Call, x: Value, slope: Operand) -> Value:
    return arithmetic("prelu", call, x, slope)


@converts("elu")
def _elu(call: Call, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    width = 1 / input_scale if input_scale else math.inf
    return ops.elu(call.promoted(x), alpha, width) * scale
