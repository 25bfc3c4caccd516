"""The table of rules, each of which writes one operator in ONNX's own terms."""

from collections.abc import Callable
from typing import Any, TypeAlias

from .. import _compiler
from .._graph.declarations import DECLARATIONS
from .graph import Tensor
from .scope import Scope


class Call:
    """What a rule sees of its node. `dtype` and `shape` are those of the first output."""

    def __init__(self, scope: Scope, node: _compiler.Node) -> None:
        self.operator = node.operator
        self.inputs = [scope.value(value) for value in node.inputs]
        # An operator with several optional operands finds them here: what is left out is None.
        given, absent = iter(self.inputs), node.attributes.get("absent", ())
        roles = enumerate(DECLARATIONS[node.operator].operands)
        self.operands = {role.name: None if i in absent else next(given, None) for i, role in roles}
        self.shapes = [value.shape for value in node.inputs]
        self.attributes: dict[str, Any] = node.attributes
        self.dtype = node.outputs[0].dtype
        self.shape = node.outputs[0].shape

    @property
    def x(self) -> Tensor:
        return self.inputs[0]

    @property
    def axis(self) -> int:
        return int(self.attributes["axis"])

    @property
    def axes(self) -> list[int]:
        return list(self.attributes["axes"])

    @property
    def is_single_or_half(self) -> bool:
        """ONNX Runtime has most layers for no other dtypes."""
        return self.dtype in ("float32", "float16", "bfloat16")


# A rule that gives None has written nothing, and leaves the node to its expansion or its formula.
Rule: TypeAlias = Callable[[Scope, Call], Tensor | list[Tensor] | None]

RULES: dict[str, Rule] = {}


def rule(*operators: str) -> Callable[[Rule], Rule]:
    def register(function: Rule) -> Rule:
        RULES.update(dict.fromkeys(operators, function))
        return function

    return register
