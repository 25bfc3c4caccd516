"""Turns Relay functions into a native module."""

from __future__ import annotations

import copy
from collections.abc import Callable, Mapping
from functools import cached_property
from typing import Any

import tensorkiln as kiln

from .._errors import DiagnosticError, NotSupported, as_tvm_errors
from .._native import Native
from .._trees import leaves, named_leaves, outline_of
from .broadcasting import align, feeding_products
from .evaluator import Evaluator, Frame
from .expr import Call, Expr, Function, GlobalVar, Let, Op, Var
from .inference import infer_signatures
from .ops.elementwise import BROADCASTING
from .traversal import free_vars, globals_in, reachable, rewrite
from .types import FuncType, Type, check_annotation, to_native, type_of


class Lowering(Evaluator):
    """`may_inline` says which functions the native passes may inline."""

    @as_tvm_errors(DiagnosticError)
    def __init__(
        self, functions: Mapping[str, Function], may_inline: Callable[[Function], bool] = bool
    ) -> None:
        super().__init__(_lift_recursion(functions))
        self._may_inline = may_inline
        self._frames: dict[str, Frame] = {}
        self._defined: dict[str, kiln.Function] = {}
        self._uses = {
            name: [used for used in globals_in(function) if used in self.functions]
            for name, function in self.functions.items()
        }
        roots = [name for name, function in self.functions.items() if name == "main" or not function.is_view]
        self._order = reachable(roots, self._uses.__getitem__)
        self._define_functions()
        self.native = self._finish_main() if "main" in self.functions else self._finish_without_main()
        for frame in self._frames.values():
            for variable in frame.placement.bound:
                check_annotation(f"%{variable.name_hint}", variable.type_annotation, frame.values[variable])

    def typed_functions(self) -> dict[str, Function]:
        """Copies in which each node has its `checked_type`."""
        return {
            name: self._typed(name) if name in self._frames else function
            for name, function in self.functions.items()
        }

    def global_function(self, name: str) -> kiln.Function:
        return self._defined[name]

    def local_function(self, frame: Frame, function: Function) -> kiln.Value:
        return self.builder.closure(*self._native_parameters(function))(self._body(frame, function))

    def branch(self, condition: Any, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        return self.builder.if_else(condition, then, otherwise)

    def operands_of(self, frame: Frame, call: Call, op: Op) -> list[Any]:
        operands = super().operands_of(frame, call, op)
        if not all(isinstance(operand, kiln.Value) for operand in operands):
            return operands
        if op.name == "nn.batch_matmul":
            return align(self.builder, operands, kept_axes=2, joins_open_sizes=False)
        if op.name not in BROADCASTING:
            return operands
        is_free = frame is self._frames.get("main") and call not in self._feeding_products
        return align(self.builder, operands, kept_axes=0, joins_open_sizes=is_free)

    @cached_property
    def _feeding_products(self) -> set[Expr]:
        return feeding_products(self._frames["main"].placement)

    @cached_property
    def _signatures(self) -> dict[Function, FuncType]:
        return infer_signatures(self.functions, self._order[::-1])

    def _parameter_types(self, function: Function) -> list[Type]:
        return [
            param.type_annotation or self._signatures[function].arg_types[place]
            for place, param in enumerate(function.params)
        ]

    def _native_parameters(self, function: Function) -> list[Any]:
        return [to_native(type, self.numbers) for type in self._parameter_types(function)]

    def _body(self, frame: Frame, function: Function) -> Callable[..., Any]:
        def body(*arguments: Any) -> Any:
            result = self.run(frame, function, arguments)
            check_annotation("the result of a function", function.ret_type, result)
            return result

        return body

    def _global_body(self, name: str) -> Callable[..., Any]:
        self._frames[name] = Frame(self.functions[name])
        return self._body(self._frames[name], self.functions[name])

    def _define_functions(self) -> None:
        used = {callee for name in self._order for callee in self._uses[name]}
        names = [name for name in self._order if name != "main" or name in used]
        for name in names:
            if name in reachable(self._uses[name], self._uses.__getitem__):
                function = self.functions[name]
                returns = to_native(function.ret_type or self._signatures[function].ret_type, self.numbers)
                self._defined[name] = self.builder.declare(
                    name, *self._native_parameters(function), returns=returns
                )
        for name in names:
            function = self.functions[name]
            if name in self._defined:
                self._defined[name].define(self._global_body(name))
            else:
                define = self.builder.function(
                    *self._native_parameters(function), name=name, inline=self._may_inline(function)
                )
                self._defined[name] = define(self._global_body(name))

    def _finish_main(self) -> Native:
        main = self.functions["main"]
        names = _distinct([param.name_hint for param in main.params])
        result = self._global_body("main")(*map(self.add_input, names, self._parameter_types(main)))
        if any(isinstance(type_of(leaf), FuncType) for leaf in leaves(result)):
            raise NotSupported("main returns a function, and only tensors can be outputs")
        return Native(self.builder.finish(dict(named_leaves("output", result))), outline_of(result))

    def _finish_without_main(self) -> Native:
        return Native(self.builder.finish(self.builder.constant(0)), None, has_main=False)

    def _typed(self, name: str) -> Any:
        root, values = self.functions[name], self._frames[name].values

        def annotate(old: Expr, new: Expr) -> Expr:
            if old not in values and old is not root:
                return new  # It only shows a part of a native module.
            if isinstance(new, Function) and old.source is None:
                new = Function(new.params, new.body, new.ret_type or new.body.checked_type, attrs=new.attrs)
                new.known_type = FuncType([param.checked_type for param in new.params], new.body.checked_type)
            elif isinstance(old, Var | GlobalVar) and old.known_type is None:
                new = type(old)(old.name_hint, type_of(values[old]))
            elif new.known_type is None:
                new = copy.copy(new)
                new.known_type = type_of(values[old])
            return new

        return rewrite(root, annotate)


def _distinct(names: list[str]) -> list[str]:
    """Variables are told apart by identity, and inputs by name."""
    result: list[str] = []
    for name in names:
        while name in result:
            name += "_"
        result.append(name)
    return result


def _lift_recursion(functions: Mapping[str, Function]) -> dict[str, Function]:
    """A native closure cannot call itself, so such a one becomes a global that takes what it captures."""
    lifted: dict[str, Function] = {}

    def lift(_: Expr, node: Expr) -> Expr:
        if not isinstance(node, Let) or not isinstance(node.value, Function):
            return node
        function, used = node.value, free_vars(node.value)
        if node.var not in used:
            return node
        captured = [variable for variable in used if variable is not node.var]
        name = _distinct([*functions, *lifted, node.var.name_hint])[-1]

        def forwarder() -> Function:
            params = [Var(param.name_hint, param.type_annotation) for param in function.params]
            return Function(params, GlobalVar(name)(*params, *captured))

        body = Let(node.var, forwarder(), function.body)
        lifted[name] = Function([*function.params, *captured], body, function.ret_type)
        return Let(node.var, forwarder(), node.body)

    return {**{name: rewrite(function, lift) for name, function in functions.items()}, **lifted}
