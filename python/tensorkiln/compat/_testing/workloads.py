"""`relay.testing`."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np

from .._ir.expr import Call, Expr, Function, Op
from .._ir.module import IRModule, with_types
from .._ir.traversal import post_order
from .._passes.manager import Pass
from .._passes.standard import InferType
from .._runtime.arrays import NDArray, array


def create_workload(
    net: Expr, initializer: Callable[[str, Any], object] | None = None, seed: int = 0
) -> tuple[IRModule, dict[str, NDArray]]:
    """Every parameter but "data" gets a value. An `initializer` fills in an array, given its name."""
    mod, generator = with_types(IRModule.from_expr(net)), np.random.default_rng(seed)
    params = {}
    for param in mod["main"].params:
        if param.name_hint != "data":
            value = np.zeros(param.checked_type.concrete_shape, param.checked_type.dtype)
            if initializer is None:
                value[...] = _usual_value(param.name_hint, value.shape, generator)
            else:
                initializer(param.name_hint, value)
            params[param.name_hint] = array(value)
    return mod, params


def _usual_value(name: str, shape: tuple[int, ...], generator: np.random.Generator) -> Any:
    """Weights are Xavier's, and normalisations start as the identity."""
    if name.endswith(("gamma", "var")):
        return 1
    if name.endswith(("bias", "beta", "mean")):
        return 0
    fans = sum(shape[:2]) * math.prod(shape[2:])
    limit = math.sqrt(6 / max(fans, 1))
    return generator.uniform(-limit, limit, shape)


def run_opt_pass(expr: Expr, opt_pass: Pass) -> Expr:
    main = InferType()(opt_pass(IRModule.from_expr(expr)))["main"]
    return main if isinstance(expr, Function) else main.body


def run_infer_type(expr: Expr) -> Expr:
    return run_opt_pass(expr, InferType())


def count_ops(expr: Expr) -> Counter[str]:
    return Counter(
        node.op.name for node in post_order(expr) if isinstance(node, Call) and isinstance(node.op, Op)
    )


def list_op_freqs(mod: IRModule) -> dict[str, int]:
    return dict(count_ops(mod["main"]))


def rand(dtype: str, *shape: int) -> NDArray:
    return array(np.asarray(np.random.rand(*shape)).astype(dtype))
