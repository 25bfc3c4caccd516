"""Arithmetic, activations and quantisation."""

import math

import numpy as np

from .._graph.declarations import DECLARATIONS
from . import arithmetic
from .graph import Tensor, is_float
from .rules import Call, rule
from .scope import Scope


@rule(*arithmetic.FUNCTIONS)
def _arithmetic(scope: Scope, call: Call) -> Tensor:
    return arithmetic.FUNCTIONS[call.operator](scope, *call.inputs)


@rule("cast")
def _cast(scope: Scope, call: Call) -> Tensor:
    return arithmetic.cast(scope, call.x, call.dtype)


@rule("is_nan", "is_inf")
def _classify(scope: Scope, call: Call) -> Tensor | None:
    operator = "IsNaN" if call.operator == "is_nan" else "IsInf"
    return arithmetic.test(scope, operator, call.x) if is_float(call.x.dtype) else None


@rule("log2", "log10")
def _logarithm(scope: Scope, call: Call) -> Tensor:
    """The quotient of two logarithms may miss the whole number that a power of the base must give."""
    base, x = float(call.operator.removeprefix("log")), scope.cast(call.x, "float64")
    quotient = scope.op("Div", scope.op("Log", x), math.log(base))
    whole = scope.op("Round", quotient)
    is_power = arithmetic.test(scope, "Equal", scope.op("Pow", scope.constant(base, "float64"), whole), x)
    return scope.cast(scope.op("Where", is_power, whole, quotient), call.dtype)


@rule("relu")
def _relu(scope: Scope, call: Call) -> Tensor:
    return scope.op("Relu", call.x) if is_float(call.dtype) else scope.op("Max", call.x, 0)


@rule(*(name for name, declaration in DECLARATIONS.items() if declaration.onnx))
def _counterpart(scope: Scope, call: Call) -> Tensor | None:
    return scope.op(DECLARATIONS[call.operator].onnx, *call.inputs) if call.is_single_or_half else None


@rule("gelu_tanh")
def _gelu_tanh(scope: Scope, call: Call) -> Tensor | None:
    return scope.op("Gelu", call.x, approximate="tanh") if call.is_single_or_half else None


@rule("prelu")
def _prelu(scope: Scope, call: Call) -> Tensor | None:
    if not call.is_single_or_half or call.shapes[0] != call.shape:
        return None
    slope = call.inputs[1].constant
    if slope is not None and slope.size == 1:
        return scope.op("LeakyRelu", call.x, alpha=float(slope.item()))
    return scope.op("PRelu", *call.inputs)


@rule("elu")
def _elu(scope: Scope, call: Call) -> Tensor | None:
    if not call.is_single_or_half or call.attributes["width"] != 1:
        return None
    return scope.op("Elu", call.x, alpha=call.attributes["scale"])


@rule("hard_sigmoid")
def _hard_sigmoid(scope: Scope, call: Call) -> Tensor | None:
    if not call.is_single_or_half:
        return None
    return scope.op("HardSigmoid", call.x, alpha=call.attributes["slope"], beta=call.attributes["offset"])


@rule("quantize", "dequantize")
def _quantize(scope: Scope, call: Call) -> Tensor | None:
    """ONNX takes one scale and zero point, or a vector of each along one axis."""
    x, scale, zero = call.inputs
    if scale.dtype != "float32" or zero.dtype not in ("int8", "uint8") or call.shapes[0] != call.shape:
        return None
    if scale.constant is None or zero.constant is None:
        return None
    scales, zeros = np.broadcast_arrays(scale.constant, zero.constant)
    axes = [axis - scales.ndim for axis, size in enumerate(scales.shape) if size != 1]
    if len(axes) > 1:
        return None
    shape = [-1] if axes else []
    return scope.op(
        "QuantizeLinear" if call.operator == "quantize" else "DequantizeLinear",
        x,
        scope.constant(scales.reshape(shape), scale.dtype),
        scope.constant(zeros.reshape(shape), zero.dtype),
        dtype=call.dtype,
        axis=axes[0] + len(call.shape) if axes else None,
    )
