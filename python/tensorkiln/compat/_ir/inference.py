"""Finds the types that a script leaves out, which the native builder needs beforehand.

Functions are run once on a scratch builder, with the arguments of their first call. A weight without a type
gets it from the operator that uses it, and a recursion gets its result from the branch that ends it.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping
from functools import reduce
from typing import Any

from .._errors import DiagnosticError
from .evaluator import Evaluator, Frame
from .expr import Call, Function, Op, Var
from .types import FuncType, TensorType, TupleType, Type, join, type_of


class _ResultUnknown(DiagnosticError):
    pass


class _Callee:
    """A function that is typed when it is first called."""

    def __init__(self, inference: _Inference, frame: Frame, function: Function) -> None:
        self._inference, self._frame, self.function = inference, frame, function
        self._is_running = self._has_recursed = False
        self._arguments: list[Any] = []
        self.result: Any = None

    def __call__(self, *arguments: Any) -> Any:
        params = self.function.params
        if len(arguments) != len(params):
            raise DiagnosticError(
                f"a function of {len(params)} parameters is given {len(arguments)} arguments"
            )
        self._has_recursed |= self._is_running
        if self.result is None and not self._is_running:
            self._infer(arguments)
        if self.result is not None:
            return self.result
        if self.function.ret_type is None:
            raise _ResultUnknown("cannot infer what a recursive function returns; give it a ret_type")
        return self._inference.stand_in(self.function.ret_type)

    def signature(self) -> FuncType:
        params = self.function.params
        if self.result is None:
            self(*[None] * len(params))
        for param, argument in zip(params, self._arguments, strict=True):
            if argument is None:
                raise _untyped(param)
        return FuncType(map(_type_of, self._arguments), self.function.ret_type or _type_of(self.result))

    def _infer(self, given: tuple[Any, ...]) -> None:
        inference, params = self._inference, self.function.params
        arguments = [
            value if param.type_annotation is None else inference.stand_in(param.type_annotation)
            for param, value in zip(params, given, strict=True)
        ]
        self._is_running = True
        try:
            self.result = inference.run(self._frame, self.function, arguments)
            self._arguments = [self._frame.values[param] for param in params]
            if self._has_recursed:
                self.result = inference.run(self._frame, self.function, self._arguments)
        finally:
            self._is_running = False


class _Declared:
    """A function of which only the type is known."""

    def __init__(self, inference: _Inference, type: FuncType) -> None:
        self._inference, self._type = inference, type

    def __call__(self, *arguments: Any) -> Any:
        return self._inference.stand_in(self._type.ret_type)

    def signature(self) -> FuncType:
        return self._type


class _Inference(Evaluator):
    def __init__(self, functions: Mapping[str, Function]) -> None:
        super().__init__(functions)
        self.callees: dict[Function, _Callee] = {}

    def global_function(self, name: str) -> _Callee:
        function = self.functions[name]
        return self.callees.get(function) or self.local_function(Frame(function), function)

    def local_function(self, frame: Frame, function: Function) -> _Callee:
        self.callees[function] = _Callee(self, frame, function)
        return self.callees[function]

    def branch(self, condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        results = []
        with contextlib.suppress(_ResultUnknown):
            results.append(then())
        with contextlib.suppress(*[_ResultUnknown] * len(results)):
            results.append(otherwise())
        return self.stand_in(reduce(join, map(_type_of, results)))

    def operate(self, frame: Frame, call: Call, op: Op) -> Any:
        untyped = [operand for operand in call.args if frame.values[operand] is None]
        if untyped and op.weight_shapes is not None and (data := frame.values[call.args[0]]) is not None:
            with contextlib.suppress(TypeError, IndexError):  # An attribute that tells a size is None.
                for operand, shape in zip(call.args[1:], op.weight_shapes(data, call.attrs), strict=False):
                    if frame.values[operand] is None:
                        frame.values[operand] = self.stand_in(TensorType(shape, data.dtype))
        for operand in untyped:
            if frame.values[operand] is None:
                raise _untyped(operand)
        return super().operate(frame, call, op)

    def stand_in(self, type: Type) -> Any:
        if isinstance(type, TupleType):
            return tuple(map(self.stand_in, type.fields))
        if isinstance(type, FuncType):
            return _Declared(self, type)
        return self.add_input(f"input{next(self.numbers)}", type)


def infer_signatures(functions: Mapping[str, Function], roots: list[str]) -> dict[Function, FuncType]:
    """For the `roots`, which come callers first, and for all functions in them."""
    inference = _Inference(functions)
    signatures: dict[Function, FuncType] = {}
    for name in roots:
        inference.global_function(name).signature()
    while pending := [callee for function, callee in inference.callees.items() if function not in signatures]:
        signatures.update({callee.function: callee.signature() for callee in pending})
    return signatures


def _type_of(value: Any) -> Type:
    if value is None:
        raise _untyped(None)
    if isinstance(value, tuple):
        return TupleType(map(_type_of, value))
    return value.signature() if isinstance(value, _Callee | _Declared) else type_of(value)


def _untyped(expr: object) -> DiagnosticError:
    subject = f"%{expr.name_hint}" if isinstance(expr, Var) else "a variable"
    return DiagnosticError(f"cannot infer the type of {subject}; give relay.var a shape")
