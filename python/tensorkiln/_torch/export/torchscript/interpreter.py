"""Walks the blocks of a TorchScript graph."""

from __future__ import annotations

import types
from collections.abc import Sequence, Set
from typing import Any

import torch
from torch.fx.traceback import annotate

from ...._support.errors import Error, ModelError
from ...gradients import STOPPED
from ..autograd import CURRENT_RULE
from . import calls, control
from .objects import Submodule


class Interpreter:
    """The values that are `given` have been worked out already, so their nodes are skipped."""

    def __init__(self, values: dict[int, Any] | None = None, given: Set[int] = frozenset()) -> None:
        self.values, self._given = values or {}, given
        self._rules_before: list[str | None] = []

    def run(self, block: Any, arguments: Sequence[Any]) -> list[Any]:
        self._assign(block.inputs(), arguments)
        for node in block.nodes():
            self.step(node)
        return [self.values[value.unique()] for value in block.outputs()]

    def step(self, node: Any) -> None:
        if node.outputsSize() == 1 and node.output().unique() in self._given:
            return
        inputs = [self.values[value.unique()] for value in node.inputs()]
        try:
            self._assign(node.outputs(), self._execute(node, inputs))
        except Error:
            raise
        except Exception as error:
            error.add_note(f"  at {calls.describe(node)}")
            raise

    def inside(self, values: dict[int, Any], given: Set[int] = frozenset()) -> Interpreter:
        return Interpreter({**self.values, **values}, self._given | given)

    def _assign(self, names: Any, values: Sequence[Any]) -> None:
        self.values.update(zip((name.unique() for name in names), values, strict=False))

    def _switch_gradients(self, node: Any, is_enabled: bool) -> None:
        """A script reads the mode as off, so one that is not a constant restores the one before."""
        if node.input().node().kind() == "prim::Constant":
            self._rules_before.append(CURRENT_RULE.get())
            CURRENT_RULE.set(None if is_enabled else STOPPED)
        elif self._rules_before:
            CURRENT_RULE.set(self._rules_before.pop())

    def _execute(self, node: Any, inputs: list[Any]) -> Sequence[Any]:
        match node.kind():
            case "prim::Constant":
                return [calls.constant(node)]
            case "prim::CreateObject":
                return [types.SimpleNamespace()]
            case "prim::GetAttr":
                (owner,), name = inputs, node.s("name")
                return [owner.get(name) if isinstance(owner, Submodule) else getattr(owner, name)]
            case "prim::SetAttr":
                (owner, value), name = inputs, node.s("name")
                owner.set(name, value) if isinstance(owner, Submodule) else setattr(owner, name, value)
                return []
            case "prim::ListUnpack" | "prim::TupleUnpack":
                return list(inputs[0])
            case "prim::isinstance":
                return [any(_is_a(inputs[0], kind) for kind in node.tys("types"))]
            case "prim::If":
                return control.branch(self, node, inputs[0])
            case "prim::Loop":
                return control.loop(self, node, *inputs)
            case "aten::set_grad_enabled":
                self._switch_gradients(node, inputs[0])
                return []
            case "prim::RaiseException":
                raise ModelError(f"the TorchScript model raises an exception: {inputs[0]}")
        with annotate({"module_path": calls.module_path(node)}):
            result = calls.call(node, inputs)
        return result if node.outputsSize() > 1 else [result]


def _is_a(value: Any, kind: Any) -> bool:
    classes: dict[str, Any] = {
        "TensorType": torch.Tensor,
        "ListType": list,
        "TupleType": tuple,
        "DictType": dict,
        "StringType": str,
        "NoneType": type(None),
        "BoolType": (bool, torch.SymBool),
        "IntType": (int, torch.SymInt),
        "FloatType": (float, torch.SymFloat),
    }
    if kind.kind() == "ListType" and isinstance(value, list):
        return all(_is_a(item, kind.getElementType()) for item in value)
    if kind.kind() == "IntType" and isinstance(value, bool):
        return False
    return isinstance(value, classes.get(kind.kind(), ()))
