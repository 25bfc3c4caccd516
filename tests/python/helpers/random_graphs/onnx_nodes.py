"""Writes single nodes as ONNX, if ONNX defines their result for the operands that they had."""

from typing import NamedTuple

import numpy as np

from .draft import is_float


class OnnxNode(NamedTuple):
    kind: str
    inputs: list[np.ndarray]
    attributes: dict
    output: int = 0


WRITERS = {}


def writes(names):
    def register(function):
        WRITERS.update(dict.fromkeys(names.split(), function))
        return function

    return register


def to_onnx(node, operands, result):
    """None if ONNX has no such operator, or leaves the result to the implementation."""
    if node.operator not in WRITERS or any(x.dtype.name == "bfloat16" for x in [*operands, result]):
        return None
    # ONNX's real attributes are float32.
    if result.dtype == np.float64 and any(isinstance(value, float) for value in node.attributes.values()):
        return None
    return WRITERS[node.operator](node.operator, operands, result, **node.attributes)


def camel(name):
    return name.title().replace("_", "")


def integers(values):
    return np.array(values, np.int64)


def is_finite(*arrays):
    return all(np.isfinite(x).all() for x in arrays)


def has_nan(*arrays):
    return any(np.isnan(x).any() for x in arrays)


def is_small(*arrays):
    """ONNX says nothing of integers that overflow."""
    return all(is_float(x.dtype) or (abs(x.astype(np.float64)) < 100).all() for x in arrays)


@writes(
    "neg abs floor ceil round sqrt exp log erf sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh"
)
@writes("sigmoid softsign softplus mish hard_swish gelu is_inf add sub mul equal less pow")
def _alike(name, operands, _):
    return OnnxNode(camel(name), operands, {})


@writes("is_nan less_equal select prelu gelu_tanh")
def _renamed(name, operands, result):
    kinds = {"is_nan": "IsNaN", "less_equal": "LessOrEqual", "select": "Where", "prelu": "PRelu"}
    if name == "gelu_tanh":
        # ONNX writes this formula's constants in float32, whatever the type.
        return OnnxNode("Gelu", operands, {"approximate": "tanh"}) if result.dtype != np.float64 else None
    if name != "prelu" or (operands[0].shape == result.shape and is_finite(*operands)):
        return OnnxNode(kinds[name], operands, {})


@writes("min max relu sign")
def _ordering(name, operands, _, **_for_gradients):
    return None if has_nan(*operands) else OnnxNode(camel(name), operands, {})


@writes("elu hard_sigmoid")
def _shaped(name, operands, _, scale=0.0, width=1.0, slope=0.0, offset=0.0):
    attributes = {"alpha": scale} if name == "elu" else {"alpha": slope, "beta": offset}
    return None if width != 1 or has_nan(*operands) else OnnxNode(camel(name), operands, attributes)


@writes("not and or xor")
def _logic(name, operands, result):
    return OnnxNode(("" if result.dtype == bool else "Bitwise") + camel(name), operands, {})


@writes("div rem floor_mod")
def _division(name, operands, result):
    dividend, divisor = operands
    if not is_float(result.dtype):
        overflows = (dividend == np.iinfo(result.dtype).min).any() and (divisor.astype(np.int64) == -1).any()
        if overflows or (divisor == 0).any():
            return None
    if name == "div":
        return OnnxNode("Div", operands, {})
    if name == "rem" or not is_float(result.dtype):
        return OnnxNode("Mod", operands, {"fmod": int(name == "rem")})


@writes("shift_left shift_right")
def _shift(name, operands, result):
    if result.dtype.kind == "u" and (operands[1] < 8 * result.itemsize).all():
        return OnnxNode("BitShift", operands, {"direction": name.removeprefix("shift_").upper()})


@writes("cast")
def _cast(_, operands, result, to):
    if is_float(operands[0].dtype) and to.kind in "iu":
        wide, limits = operands[0].astype(np.float64), np.iinfo(to)
        if not ((wide > limits.min - 1) & (wide < limits.max)).all():
            return None
    return OnnxNode("CastLike", [*operands, np.zeros((), result.dtype)], {})


@writes("quantize dequantize")
def _quantization(name, operands, _):
    return OnnxNode(camel(name) + "Linear", operands, {}) if is_finite(*operands) else None


@writes("reshape broadcast_to")
def _to_shape(name, operands, result, **_):
    kind, attributes = ("Reshape", {"allowzero": 1}) if name == "reshape" else ("Expand", {})
    return OnnxNode(kind, [*operands, integers(result.shape)], attributes)


@writes("transpose")
def _transpose(_, operands, _result, permutation):
    return OnnxNode("Transpose", operands, {"perm": permutation})


@writes("concat gather gather_elements")
def _along_axis(name, operands, _, axis):
    return OnnxNode(camel(name), operands, {"axis": axis})


@writes("slice")
def _slice(_, operands, result, starts, steps, **_sizes):
    if result.size and all(isinstance(start, int) for start in starts):
        ends = integers(starts) + integers(steps) * integers(result.shape)
        bounds = starts, np.where(ends < 0, -(2**62), ends), range(result.ndim), steps
        return OnnxNode("Slice", [*operands, *map(integers, bounds)], {})


@writes("pad pad_reflect pad_edge pad_wrap")
def _pad(name, operands, _, before, after):
    x, mode = operands[0], name[4:] or "constant"
    fits = all(0 <= amount < size for amount, size in zip(before + after, x.shape * 2, strict=True))
    if fits or mode == "constant":
        return OnnxNode("Pad", [x, integers(before + after), *operands[1:]], {"mode": mode})


@writes("scatter_elements")
def _scatter(_, operands, _result, axis, reduction):
    x, indices, updates = operands
    repeats = (np.diff(np.sort(indices % x.shape[axis], axis), axis=axis) == 0).any()
    # ONNX Runtime cannot combine float16.
    if x.dtype == np.float16 and reduction != "none":
        return None
    if not has_nan(x, updates) and not (repeats and reduction == "none") and is_small(x, updates):
        return OnnxNode("ScatterElements", operands, {"axis": axis, "reduction": reduction})


@writes("reduce_sum reduce_prod reduce_mean reduce_min reduce_max")
def _reduce(name, operands, result, axes, keep_dims):
    (x,) = operands
    if name in ("reduce_min", "reduce_max"):
        is_defined = not has_nan(x) and (x.size > 0 or x.dtype != bool)
    else:
        is_defined = is_small(x) and (is_float(x.dtype) or name != "reduce_prod" or x.size < 4 * result.size)
    if is_defined and (x.size or name != "reduce_mean"):
        return OnnxNode(camel(name), [x, integers(axes)], {"keepdims": keep_dims, "noop_with_empty_axes": 1})


@writes("arg_min arg_max")
def _arg(name, operands, _, axis, keep_dims, last):
    attributes = {"axis": axis, "keepdims": keep_dims, "select_last_index": last}
    return None if has_nan(*operands) else OnnxNode(camel(name), operands, attributes)


@writes("top_positions")
def _top(_, operands, _result, axis, count, largest):
    attributes = {"axis": axis, "largest": largest}
    return (
        None if has_nan(*operands) else OnnxNode("TopK", [*operands, integers(count)], attributes, output=1)
    )


@writes("cum_sum")
def _scan(_, operands, _result, axis, **flags):
    return OnnxNode("CumSum", [*operands, integers(axis)], flags) if is_small(*operands) else None


@writes("softmax log_softmax")
def _softmax(name, operands, _, axes):
    return (
        OnnxNode(camel(name), operands, {"axis": axes[0]})
        if len(axes) == 1 and is_finite(*operands)
        else None
    )


@writes("layer_norm")
def _layer_norm(_, operands, result, axes, epsilon):
    if axes == (result.ndim - 1,) and result.size and operands[1].shape == result.shape[-1:]:
        return OnnxNode("LayerNormalization", operands, {"epsilon": epsilon})


@writes("batch_norm")
def _batch_norm(_, operands, _result, epsilon):
    return OnnxNode("BatchNormalization", operands, {"epsilon": epsilon}) if is_finite(*operands) else None


@writes("matmul")
def _matmul(_, operands, _result):
    # ONNX Runtime fails on some empty operands.
    return OnnxNode("MatMul", operands, {}) if is_small(*operands) and all(x.size for x in operands) else None


@writes("conv conv_transpose max_pool avg_pool")
def _window(name, operands, result, pads_before, pads_after, **options):
    names = {"groups": "group", "kernel": "kernel_shape", "count_padding": "count_include_pad"}
    attributes = {names.get(key, key): value for key, value in options.items()}
    # Whether a padded 0 meets an infinite weight depends on the algorithm.
    if is_finite(*operands) and operands[0].size and result.size:
        kind = "AveragePool" if name == "avg_pool" else camel(name)
        return OnnxNode(kind, operands, {**attributes, "pads": pads_before + pads_after})
