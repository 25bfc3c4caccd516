"""The dtypes that TVM's ToMixedPrecision leaves a function's results in.

The native pass keeps them as they were. TVM does not cast back: a result is narrow if its operator always
is, or if the operator follows its operands and those are narrow, variables or constants.
"""

from __future__ import annotations

from typing import Any

from .._ir.expr import Call, Constant, Expr, Function, If, Let, Tuple, TupleGetItem, Var
from .._ir.traversal import post_order
from .._ir.types import TensorType, TupleType
from .._trees import leaves

_ALWAYS = {
    "nn.dense",
    "nn.batch_matmul",
    *(f"nn.conv{rank}d{suffix}" for rank in (1, 2, 3) for suffix in ("", "_transpose")),
}
_NEVER = {
    *("exp", "power", "erf", "arange", "sum", "mean", "nn.softmax", "nn.l2_normalize"),
    *("nn.global_avg_pool2d", *(f"nn.adaptive_avg_pool{rank}d" for rank in (1, 2, 3))),
}
# How native nodes are shown, where TVM's front ends would have written one of the above.
_ALWAYS_IN_VIEWS = {"nn.matmul", "kiln.matmul", "kiln.conv", "kiln.conv_transpose"}
_NEVER_IN_VIEWS = {"kiln.softmax", "kiln.gelu", "kiln.layer_norm", "kiln.rms_norm", "kiln.softplus"}
# An attribute gives the dtype of their results.
_UNCHANGED = {"cast", "reinterpret", "qnn.dequantize", "kiln.dequantize", "kiln.bitcast"}


def result_dtypes(function: Function, narrow: str) -> list[str]:
    """One for each tensor among the results. The function must have its types."""
    always = _ALWAYS | _ALWAYS_IN_VIEWS if function.is_view else _ALWAYS
    nodes = post_order(function.body)
    bound: dict[Expr, Expr] = {node.var: node.value for node in nodes if isinstance(node, Let)}
    dtypes: dict[Expr, Any] = {}

    def is_free(operand: Expr) -> bool:
        floats = {dtype for dtype in leaves(dtypes[operand]) if "float" in dtype}
        return isinstance(operand, Var | Constant) or floats <= {narrow}

    def floats_become(node: Expr) -> str | None:
        if not isinstance(node, Call) or isinstance(node.op, Expr) or node.op.name in _UNCHANGED:
            return None
        follows = node.op.name not in _NEVER | _NEVER_IN_VIEWS and all(map(is_free, node.args))
        return narrow if follows or node.op.name in always else "float32"

    for node in nodes:
        if isinstance(node, Tuple):
            dtypes[node] = tuple(dtypes[field] for field in node.fields)
        elif isinstance(node, TupleGetItem):
            dtypes[node] = dtypes[node.tuple_value][node.index]
        elif isinstance(node, Let):
            dtypes[node] = dtypes[node.body]
        elif isinstance(node, If) and dtypes[node.true_branch] == dtypes[node.false_branch]:
            dtypes[node] = dtypes[node.true_branch]
        elif bound.get(node) in dtypes:
            dtypes[node] = dtypes[bound[node]]
        else:
            dtypes[node] = _dtypes_of(node.known_type, floats_become(node))
    return list(leaves(dtypes[function.body]))


def _dtypes_of(type: Any, floats: str | None) -> Any:
    if isinstance(type, TupleType):
        return tuple(_dtypes_of(field, floats) for field in type.fields)
    dtype = type.dtype if isinstance(type, TensorType) else ""
    return floats if floats and "float" in dtype else dtype
