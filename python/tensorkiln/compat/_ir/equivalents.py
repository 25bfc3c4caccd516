"""The Relay calls that mean the same as native nodes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import tensorkiln as kiln

from .expr import Call, Expr, Op, Tuple, TupleGetItem
from .types import TupleType, type_of
from .windows import Windows

_SAME_NAME = (
    "abs acos acosh add asin asinh atan atanh ceil cos cosh equal erf exp fast_erf fast_exp fast_tanh floor "
    "less less_equal log sigmoid sign sin sinh sqrt tan tanh"
)
_WITHOUT_ATTRIBUTES = {
    **{name: name for name in _SAME_NAME.split()},
    "div": "divide",
    "max": "maximum",
    "min": "minimum",
    "mul": "multiply",
    "neg": "negative",
    "pow": "power",
    "relu": "nn.relu",
    "select": "where",
    "sub": "subtract",
}
_REDUCTIONS = {f"reduce_{name}": name for name in ("sum", "prod", "mean", "min", "max", "any", "all")}


def equivalent_of(node: kiln.Node, inputs: Sequence[Expr]) -> Expr | None:
    """The node's attributes hold no symbolic size."""
    name, attrs = node.operator, node.attributes
    if name in _WITHOUT_ATTRIBUTES:
        return None if attrs else _call(_WITHOUT_ATTRIBUTES[name], inputs)
    if name in _REDUCTIONS and attrs["axes"]:
        return _call(_REDUCTIONS[name], inputs, axis=attrs["axes"], keepdims=bool(attrs["keep_dims"]))
    match name:
        case "floor_mod" if node.outputs[0].dtype.kind in "iu":
            return _call("floor_mod", inputs)
        case "cast":
            return _call("cast", inputs, dtype=attrs["to"].name)
        case "reshape":
            return _call("reshape", inputs, newshape=tuple(attrs["shape"]), allowzero=0 in attrs["shape"])
        case "transpose":
            return _call("transpose", inputs, axes=attrs["permutation"])
        case "broadcast_to":
            return _call("broadcast_to", inputs, shape=tuple(attrs["shape"]))
        case "concat":
            parts = _typed(Tuple(inputs), TupleType(each.checked_type for each in inputs))
            return _call("concatenate", [parts], axis=attrs["axis"])
        case "slice" if all(step > 0 for step in attrs["steps"]):
            ranges = zip(attrs["starts"], attrs["sizes"], attrs["steps"], strict=True)
            end = tuple(start + size * step for start, size, step in ranges)
            return _call(
                "strided_slice", inputs, begin=tuple(attrs["starts"]), end=end, strides=tuple(attrs["steps"])
            )
        case "pad":
            return _call("nn.pad", inputs, pad_width=tuple(zip(attrs["before"], attrs["after"], strict=True)))
        case "softmax" | "log_softmax" if len(attrs["axes"]) == 1:
            return _call(f"nn.{name}", inputs, axis=attrs["axes"][0])
        case "batch_norm":
            call = _call("nn.batch_norm", inputs, epsilon=attrs["epsilon"])
            return TupleGetItem(_typed(call, TupleType(inputs[i].checked_type for i in (0, 3, 4))), 0)
        case "matmul":
            return _product(node, *inputs)
        case "conv" | "max_pool" | "avg_pool" if 3 <= node.inputs[0].ndim <= 5:
            return _convolution(node, inputs) if name == "conv" else _pool(node, inputs)
    return None


def _call(name: str, inputs: Sequence[Expr], **attrs: Any) -> Call:
    op = Op.get(name)
    others = [key for key in op.defaults if key not in attrs][len(inputs) :]
    return Call(
        op,
        inputs,
        {
            key: attrs.get(key, default)
            for key, default in op.defaults.items()
            if key in attrs or key in others
        },
    )


def _typed(expr: Expr, type: Any) -> Expr:
    expr.known_type = type
    return expr


def _product(node: kiln.Node, a: Expr, b: Expr) -> Expr | None:
    ranks = [value.ndim for value in node.inputs]
    if min(ranks) < 2:
        return None
    swap = (*range(ranks[1] - 2), ranks[1] - 1, ranks[1] - 2)
    is_transposed = isinstance(b, Call) and b.op is Op.get("transpose") and b.attrs.axes == swap
    operands = [a, b.operands()[0] if is_transposed else b]
    if ranks == [3, 3]:
        return _call("nn.batch_matmul", operands, transpose_b=is_transposed)
    if is_transposed and ranks[1] == 2:
        return _call("nn.dense", operands)
    return _call("nn.matmul", operands, transpose_b=is_transposed)


def _window(attrs: Mapping[str, Any]) -> dict[str, Any]:
    padding = (*attrs["pads_before"], *attrs["pads_after"])
    return {"strides": attrs["strides"], "dilation": attrs["dilations"], "padding": padding}


def _convolution(node: kiln.Node, inputs: Sequence[Expr]) -> Expr:
    channels, _, *kernel = node.inputs[1].shape
    sizes = {"channels": channels, "kernel_size": tuple(kernel)}
    if not all(isinstance(size, int) for size in (channels, *kernel)):
        sizes = {}
    call = _call(
        f"nn.conv{len(kernel)}d",
        inputs[:2],
        groups=node.attributes["groups"],
        **sizes,
        **_window(node.attributes),
    )
    return (
        call
        if len(inputs) == 2
        else _call("nn.bias_add", [_typed(call, type_of(node.outputs[0])), inputs[2]])
    )


def _pool(node: kiln.Node, inputs: Sequence[Expr]) -> Expr | None:
    attrs = node.attributes
    padding = list(zip(attrs["pads_before"], attrs["pads_after"], strict=True))
    windows = Windows(
        attrs["kernel"], attrs["strides"], padding, attrs["dilations"], bool(attrs["ceil_mode"])
    )
    if not windows.are_native(node.inputs[0].shape[2:]):
        return None
    options = {"pool_size": attrs["kernel"], "ceil_mode": bool(attrs["ceil_mode"]), **_window(attrs)}
    if node.operator == "avg_pool":
        options["count_include_pad"] = bool(attrs["count_padding"])
    return _call(f"nn.{node.operator}{len(attrs['kernel'])}d", inputs, **options)
