"""Marks the places where PyTorch's gradient is not that of the arithmetic, for `first_order_gradient`.

The marks change no value, and are made only where a gradient could reach a float input.
"""

from collections.abc import Callable
from typing import Any

from torch.fx import Node

from .. import ops
from .._graph.step import dtype_of
from .._graph.types import is_float
from .._graph.value import Value

RULE = "tensorkiln_gradient"
"""The key in a node's annotations. It has STOPPED, or the reason why there is no gradient."""
STOPPED = "stopped"


def rule_of(node: Node) -> str | None:
    rule: str | None = node.meta.get("custom", {}).get(RULE) if node.op == "call_function" else None
    return rule


def _has_floats(value: Any) -> bool:
    return isinstance(value, Value) and is_float(dtype_of(value))


class GradientMarks:
    def __init__(self) -> None:
        # For each node that follows from a float input, a float that it follows from.
        self._sources: dict[Node, Value] = {}

    def add_argument(self, node: Node, value: Any) -> None:
        if _has_floats(value) and not value._raw.is_constant:
            self._sources[node] = value

    def redirect(self, node: Node, x: Value, like: Callable[[], Value]) -> Value:
        """`x`, a result of the node, with the gradient of what `like` makes."""
        return ops.with_gradient(x, like()) if self._source_for(node) is not None and _has_floats(x) else x

    def finish(self, node: Node, result: Any) -> Any:
        """The node's result, which is marked where it leaves a part of the model that has a rule."""
        source, rule = self._source_for(node), rule_of(node)
        if source is None:
            return result
        parts = result if isinstance(result, list | tuple) else [result]
        # A backward of the model's own may also lead through integers.
        if any(map(_has_floats, parts)) or rule not in (None, STOPPED):
            self._sources[node] = next(filter(_has_floats, parts), source) if rule is None else source
        if rule is None or all(rule_of(user) == rule for user in node.users):
            return result
        marked = [_apply(rule, part, source) if _has_floats(part) else part for part in parts]
        return marked if parts is result else marked[0]

    def _source_for(self, node: Node) -> Value | None:
        return next((self._sources[each] for each in node.all_input_nodes if each in self._sources), None)


def _apply(rule: str, x: Value, source: Value) -> Value:
    if rule == STOPPED:
        return ops.stop_gradient(x)
    return ops.with_gradient(x, ops.reduce_sum(source), refusal=rule)
