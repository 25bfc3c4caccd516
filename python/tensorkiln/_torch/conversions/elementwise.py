"""Functions of single elements, with PyTorch's type promotion."""

import functools
import math
from collections.abc import Callable

import torch

from ..._compiler import Symbolic, Value, size_max, size_min
from ..._support.arrays import convert_outputs
from ..call import Call, converts
from ..tensors import Operand, Size, dtype_name, is_float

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
        return values[0] if op == "abs" else call.apply(_FOR_BOOLS.get(op, op), *values)
    return call.apply(op, *values)


for _names, _op in _DIRECT.items():
    converts(_names)(functools.partial(arithmetic, _op))


def _formula(names: str, formula: Callable[[Call, Value], Value]) -> None:
    converts(names)(lambda call, x: formula(call, call.promoted(x)))


def _rounded(op: str, call: Call, x: Value) -> Value:
    return call.apply(op, x) if is_float(x.dtype) else x


def _truncated(call: Call, x: Value) -> Value:
    if not is_float(x.dtype):
        return x
    return call.apply("select", call.apply("less", x, 0), call.apply("ceil", x), call.apply("floor", x))


for _op in ("floor", "ceil", "round"):
    _formula(_op, functools.partial(_rounded, _op))
_formula("trunc", _truncated)
_formula("reciprocal", lambda call, x: call.apply("div", 1, x))
_formula("rsqrt", lambda call, x: call.apply("div", 1, call.apply("sqrt", x)))
_formula("exp2", lambda call, x: call.apply("pow", 2, x))
_formula("silu", lambda call, x: call.apply("mul", x, call.apply("sigmoid", x)))
_formula("hardsigmoid", lambda call, x: call.builder.hard_sigmoid(x, 1 / 6, 0.5))
converts("isnan")(lambda call, x: call.apply("is_nan", x))
converts("isinf")(lambda call, x: call.apply("is_inf", x))


@converts("sign")
def _sign(call: Call, x: Value) -> Value:
    if x.dtype == "bool":
        return x
    return call.apply("select", call.apply("is_nan", x), 0, call.apply("sign", x))


@converts("signbit")
def _sign_bit(call: Call, x: Value) -> Value:
    if x.dtype == "bool":
        return call.full(x.shape, False, "bool")
    bits = call.builder.bitcast(x, "int" + x.dtype[-2:]) if is_float(x.dtype) else x
    return call.apply("less", bits, 0)


def _scaled(call: Call, x: Operand, factor: Operand) -> Operand:
    return x if factor == 1 else arithmetic("mul", call, x, factor)


def _sum(op: str, call: Call, a: Operand, b: Operand, alpha: Operand = 1) -> Value:
    alpha = call.options.get("alpha", alpha)
    if alpha == 1 or call.dtype == "bool":
        return arithmetic(op, call, a, _scaled(call, b, alpha))
    return call.apply(op, call.promoted(a), arithmetic("mul", call, b, alpha))


converts("add.Tensor add.Scalar")(functools.partial(_sum, "add"))
converts("sub.Tensor sub.Scalar")(functools.partial(_sum, "sub"))


def _check_divisor(call: Call, divisor: Operand) -> None:
    """PyTorch refuses to divide integers by zero. A constant is checked now, and costs nothing."""
    if is_float(call.dtype):
        return
    builder, value = call.builder, call.promoted(divisor)
    has_zero: Size
    if isinstance(divisor, int | Symbolic):
        has_zero = 1 - size_min(size_max(divisor, -divisor), 1)
    elif isinstance(divisor, Value) and divisor.is_constant:
        has_zero = int(not convert_outputs(divisor.elements())[0].all())
    else:
        found = builder.reduce("reduce_any", call.apply("equal", value, 0), range(value.rank), False)
        (has_zero,) = builder.read_sizes(call.value(found, "int64"), 0, 1)
    builder.require(-size_min(has_zero, math.prod(call.shape)), "divides an integer by zero", [])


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
    quotient = call.apply("div", a, b)
    if mode != "floor":
        return quotient if mode is None else _truncated(call, call.value(quotient, call.dtype))
    # As in Python: flooring the rounded quotient would make 1 // 0.1 ten, and it is nine.
    remainder = call.apply("rem", a, b)
    signs_differ = call.apply("xor", call.apply("less", remainder, 0), call.apply("less", b, 0))
    too_high = call.apply("and", signs_differ, call.apply("not", call.apply("equal", remainder, 0)))
    if not is_float(a.dtype):
        return call.apply("sub", quotient, call.value(too_high, a.dtype))
    whole = call.apply("round", call.apply("div", call.apply("sub", a, remainder), b))
    floored = call.apply("sub", whole, call.value(too_high, a.dtype))
    return call.apply("select", call.apply("equal", b, 0), quotient, floored)


@converts("pow.Tensor_Tensor pow.Tensor_Scalar pow.Scalar")
def _power(call: Call, base: Operand, exponent: Operand) -> Value:
    if call.dtype == "bool":
        return call.apply("or", call.promoted(base), call.apply("not", call.promoted(exponent)))
    if is_float(call.dtype) and exponent in (0.5, -0.5):
        root = arithmetic("sqrt", call, base)
        return root if exponent == 0.5 else call.apply("div", 1, root)
    return arithmetic("pow" if is_float(call.dtype) else "integer_pow", call, base, exponent)


@converts("atan2")
def _atan2(call: Call, ordinate: Value, abscissa: Value) -> Value:
    y, x = call.promoted(ordinate), call.promoted(abscissa)
    height, width = call.apply("abs", y), call.apply("abs", x)
    # The ratio of two zeros or two infinities is NaN, though the angle is defined.
    slope = call.apply(
        "select",
        call.apply("equal", height, width),
        call.apply("sign", height),
        call.apply("div", height, width),
    )
    angle = call.apply("atan", slope)
    angle = call.apply("select", _sign_bit(call, x), call.apply("sub", math.pi, angle), angle)
    return call.apply("select", _sign_bit(call, y), call.apply("neg", angle), angle)


@converts("hypot")
def _hypotenuse(call: Call, a: Value, b: Value) -> Value:
    """The sides are scaled by a power of two where their squares would overflow or vanish."""
    x, y = (call.apply("abs", call.promoted(side)) for side in (a, b))
    limit, shift = (2.0**500, 2.0**600) if x.dtype == "float64" else (2.0**60, 2.0**90)
    longer, one = call.apply("max", x, y), call.value(1, x.dtype)
    scale = call.apply("select", call.apply("less", longer, 1 / limit), shift, one)
    scale = call.apply("select", call.apply("less", limit, longer), 1 / shift, scale)
    squares = [call.apply("mul", side, side) for side in (call.apply("mul", each, scale) for each in (x, y))]
    length = call.apply("div", call.apply("sqrt", call.apply("add", *squares)), scale)
    return call.apply(
        "select", call.apply("or", call.apply("is_inf", x), call.apply("is_inf", y)), math.inf, length
    )


def _compare(op: str, swap: bool, negate: bool, call: Call, a: Operand, b: Operand) -> Value:
    examples = [{torch.SymInt: 0, torch.SymFloat: 0.0}.get(type(x), x) for x in map(call.example, (0, 1))]
    dtype = dtype_name(torch.result_type(*(False if isinstance(x, torch.SymBool) else x for x in examples)))
    operands = [call.value(x, "uint8" if dtype == "bool" else dtype) for x in ((b, a) if swap else (a, b))]
    result = call.apply(op, *operands)
    return call.apply("not", result) if negate else result


for _name, _how in {
    "eq": ("equal", False, False),
    "ne": ("equal", False, True),
    "lt": ("less", False, False),
    "gt": ("less", True, False),
    "le": ("less_equal", False, False),
    "ge": ("less_equal", True, False),
}.items():
    converts(f"{_name}.Tensor {_name}.Scalar")(functools.partial(_compare, *_how))

for _op in ("and", "or", "xor", "not"):
    converts(f"logical_{_op}")(functools.partial(arithmetic, _op))


@converts("where.self")
def _where(call: Call, condition: Value, a: Value, b: Value) -> Value:
    return call.apply(
        "select", call.value(condition, "bool"), call.value(a, call.dtype), call.value(b, call.dtype)
    )


def _clamp(
    tie_gradient: float, call: Call, x: Value, lowest: Operand | None, highest: Operand | None
) -> Value:
    for op, bound in (("max", lowest), ("min", highest)):
        if isinstance(bound, int | float) and not is_float(call.dtype) and call.dtype != "bool":
            limits = torch.iinfo(call.result.dtype)
            bound = min(max(bound, limits.min), limits.max)
        if bound is not None and is_float(call.dtype):
            (x,) = call.builder.add(
                op, [call.promoted(x), call.promoted(bound)], {"tie_gradient": tie_gradient}
            )
        elif bound is not None:
            x = arithmetic(op, call, x, bound)
    return x


converts("clamp hardtanh")(functools.partial(_clamp, 0.0))
converts("clamp.Tensor")(functools.partial(_clamp, 0.5))


@converts("softplus")
def _softplus(call: Call, x: Value, beta: float, threshold: float) -> Value:
    """PyTorch's decomposition overflows above the threshold, which would make the gradient NaN."""
    x = call.promoted(x)
    scaled = call.apply("mul", x, beta)
    curve = call.apply("div", call.apply("softplus", scaled), beta)
    return call.apply("select", call.apply("less", threshold, scaled), x, curve)


@converts("gelu")
def _gelu(call: Call, x: Value) -> Value:
    return call.apply("gelu_tanh" if call.options["approximate"] == "tanh" else "gelu", x)


@converts("leaky_relu")
def _leaky_relu(call: Call, x: Value, slope: Operand) -> Value:
    return arithmetic("prelu", call, x, slope)


@converts("elu")
def _elu(call: Call, x: Value, alpha: float, scale: float, input_scale: float) -> Value:
    width = 1 / input_scale if input_scale else math.inf
    return call.apply("mul", call.builder.elu(call.promoted(x), alpha, width), scale)
