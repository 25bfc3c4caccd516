"""Runs an expression on the values of a native builder. Lowering and type inference differ in the hooks."""

from __future__ import annotations

import itertools
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorkiln as kiln

from .._errors import DiagnosticError, NotSupported, as_tvm_errors
from .._runtime.arrays import to_numpy
from .._trees import named_leaves, nest, outline_of
from .expr import Call, Constant, Expr, Function, GlobalVar, If, Let, Op, Tuple, TupleGetItem, Var
from .scopes import Placement, Scope
from .traversal import lowered_operands, variables_of
from .types import Type, to_native


class Frame:
    """One global function, with the value of each node that has run."""

    def __init__(self, function: Function) -> None:
        self.placement = Placement(function, lowered_operands)
        self.values: dict[Expr, Any] = {}
        bound: set[Var] = set()
        for node in self.placement.order:
            for variable in variables_of(node) if node.source is None else ():
                if variable in bound:
                    raise DiagnosticError(f"the variable %{variable.name_hint} is bound more than once")
                bound.add(variable)


class Evaluator(ABC):
    def __init__(self, functions: Mapping[str, Function]) -> None:
        self.functions = functions
        self.builder = kiln.Builder()
        self.numbers = itertools.count()

    @abstractmethod
    def global_function(self, name: str) -> Any: ...

    @abstractmethod
    def local_function(self, frame: Frame, function: Function) -> Any: ...

    @abstractmethod
    def branch(self, condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any: ...

    def operands_of(self, frame: Frame, call: Call, op: Op) -> list[Any]:
        return [frame.values[operand] for operand in call.args]

    def operate(self, frame: Frame, call: Call, op: Op) -> Any:
        with as_tvm_errors(DiagnosticError, f"{op.name}: "), self.builder.named(op.name):
            try:
                return op.lower(self.builder, self.operands_of(frame, call, op), call.attrs)
            except (TypeError, ValueError, IndexError, AttributeError) as error:
                raise DiagnosticError(f"{op.name} cannot take its arguments: {error}") from error

    def run(self, frame: Frame, function: Function, arguments: Sequence[Any]) -> Any:
        if "Compiler" in function.attrs:
            raise NotSupported(
                f"a function of the back end {function.attrs['Compiler']} cannot be written or edited\n"
                "  hint: change the module first, and then call a partition_for_* function"
            )
        frame.values.update(zip(function.params, arguments, strict=True))
        return self._run_scope(frame, (function, 0), function.body)

    def add_input(self, name: str, type: Type) -> Any:
        """A tuple becomes one input for each tensor in it."""
        native = to_native(type, self.numbers)
        parts = list(named_leaves(name, native))
        if not all(isinstance(part, kiln.Type) for _, part in parts):
            raise NotSupported(f"the parameter %{name} of main is a function, and only tensors can be inputs")
        return nest(
            (self.builder.input(each, part.dtype, part.shape) for each, part in parts), outline_of(native)
        )

    def _run_scope(self, frame: Frame, scope: Scope, result: Expr) -> Any:
        for node in frame.placement.nodes[scope]:
            frame.values[node] = self._evaluate(frame, node)
        return frame.values[result]

    def _evaluate(self, frame: Frame, node: Expr) -> Any:
        values = frame.values
        if node.source is not None:
            native, arguments = node.source
            return nest(
                self.builder.include(native.module, *(values[each] for each in arguments)), native.outline
            )
        match node:
            case Var():
                holder = frame.placement.bound.get(node, node)
                if holder not in values:
                    raise DiagnosticError(f"the variable %{node.name_hint} is free")
                return values[holder]
            case GlobalVar():
                if node.name_hint not in self.functions:
                    raise DiagnosticError(f"the module has no function @{node.name_hint}")
                return self.global_function(node.name_hint)
            case Constant():
                return self.builder.constant(to_numpy(node.data))
            case Call(op=Op() as op):
                return self.operate(frame, node, op)
            case Call(op=Expr() as callee):
                if not callable(values[callee]):
                    raise DiagnosticError("only a function can be called")
                return values[callee](*(values[operand] for operand in node.args))
            case Tuple():
                return tuple(values[field] for field in node.fields)
            case TupleGetItem():
                return _item(values[node.tuple_value], node.index)
            case Let():
                return values[node.body]
            case If():
                return self.branch(
                    values[node.cond],
                    lambda: self._run_scope(frame, (node, 1), node.true_branch),
                    lambda: self._run_scope(frame, (node, 2), node.false_branch),
                )
            case Function():
                return self.local_function(frame, node)
        raise DiagnosticError(f"cannot lower {type(node).__name__}")


def _item(value: Any, index: int) -> Any:
    if not isinstance(value, tuple) or not 0 <= index < len(value):
        raise DiagnosticError(f"{value} has no field {index}")
    return value[index]
