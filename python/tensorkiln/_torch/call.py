"""The table of conversions, and what each is given."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

import torch

from .._builder.builder import Builder
from .._graph.step import dtype_of
from .._graph.types import Size, working_type
from .._graph.value import Value
from .gradients import GradientMarks
from .symbols import Symbols
from .tensors import Operand, as_dtype, dtype_name

Conversion = Callable[..., object]
_Conversion = TypeVar("_Conversion", bound=Conversion)

CONVERSIONS: dict[str, Conversion] = {}


def converts(names: str) -> Callable[[_Conversion], _Conversion]:
    """Registers a function for ATen operators, named as in "relu add.Tensor".

    It is called with a `Call` and each positional argument of the operator's schema, and gives a value or a
    list of them, made with `tensorkiln.ops`. Those are then cast to the dtypes that PyTorch gives.
    """

    def register(conversion: _Conversion) -> _Conversion:
        for name in names.split():
            CONVERSIONS[name] = conversion
        return conversion

    return register


def operator_name(target: Any) -> str:
    """As in "relu", "add.Tensor" and "higher_order.cond"."""
    if isinstance(target, torch._ops.HigherOrderOperator):
        return f"higher_order.{target.name()}"
    if isinstance(target, torch._ops.OpOverload):
        return str(target).removeprefix("aten.").removesuffix(".default")
    return f"{getattr(target, '__module__', '')}.{getattr(target, '__name__', target)}"


def is_complex(node: torch.fx.Node) -> bool:
    example = node.meta.get("val")
    return isinstance(example, torch.Tensor) and bool(example.is_complex())


def conversion_name(node: torch.fx.Node) -> str:
    """An operator that takes or gives complex numbers has a conversion of its own, as in "complex:abs"."""
    return "complex:" * any(map(is_complex, [node, *node.all_input_nodes])) + operator_name(node.target)


class Scope(Protocol):
    """The block that a call is in."""

    builder: Builder
    symbols: Symbols
    values: dict[torch.fx.Node, Any]
    draws: bool
    """Whether random numbers are ours to draw."""
    marks: GradientMarks | None
    state: set[torch.fx.Node]
    """The arguments that are kept from run to run."""
    writes: dict[torch.fx.Node, Any]
    """The `Write` of each node that changes a part of one."""

    def nested(self) -> Scope: ...

    def run(self, module: torch.fx.GraphModule, arguments: Sequence[object]) -> list[Any]: ...


@dataclass
class Call:
    """One use of an operator."""

    scope: Scope
    node: torch.fx.Node
    options: dict[str, Any]
    """The keyword-only arguments."""

    @property
    def builder(self) -> Builder:
        return self.scope.builder

    @property
    def result(self) -> torch.Tensor:
        """PyTorch's stand-in for the first result."""
        result = self.node.meta["val"]
        return result[0] if isinstance(result, list | tuple) else result

    @property
    def dtype(self) -> str:
        return dtype_name(self.result.dtype.to_real())

    @property
    def shape(self) -> tuple[Size, ...]:
        return self.shape_of(self.result)

    def shape_of(self, tensor: torch.Tensor) -> tuple[Size, ...]:
        parts = [2] if tensor.is_complex() else []
        return (*map(self.scope.symbols.size, tensor.shape), *parts)

    def example(self, position: int) -> Any:
        """PyTorch's stand-in for an argument."""
        return torch.fx.map_arg(self.node.args[position], lambda node: node.meta["val"])

    def with_gradient(self, x: Value, like: Callable[[], Value]) -> Value:
        """`x`, with the gradient of what `like` makes, where that is the one that PyTorch takes."""
        return x if self.scope.marks is None else self.scope.marks.redirect(self.node, x, like)

    def without_gradient(self, x: Value) -> Value:
        return self.with_gradient(x, lambda: as_dtype(0, dtype_of(x)))

    def promoted(self, operand: Operand) -> Value:
        """The operand in the dtype in which the result is worked out."""
        if isinstance(operand, Value) and operand.ndim > 0:
            operand = as_dtype(operand, self.dtype)
        return as_dtype(operand, working_type(self.dtype))
