"""The public builder."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from .. import _compiler, ops
from .._compiler import Symbolic
from .._graph import constants
from .._graph.random import SEED, fresh_key
from .._graph.scope import Graph
from .._graph.step import as_value, blaming, emit_many, native, size, sizes, step, wrap
from .._graph.tuples import leaves, to_values
from .._graph.types import Size, Type, Types, dtype_name
from .._graph.value import Dimension, Operand, Value
from .._module import Module
from .._support.errors import InputError
from .._support.sources import NO_SOURCES
from . import control, functions
from .functions import Body, Function
from .included import Included, complete_arguments


class Builder:
    """Builds a `Module`, node by node. The operators are in `tensorkiln.ops`.

    Wherever values go into or come out of a branch, a loop or a function, they may be nested in tuples.
    """

    __module__ = "tensorkiln"

    def __init__(self) -> None:
        self._graph = Graph(_compiler.Builder(), "a graph", _operator_named)
        # A rewrite adds to a module that has its inputs and functions already.
        self._is_rewrite = False
        self._inputs: dict[str, _compiler.Value] = {}
        self._included = Included()
        self._sources = NO_SOURCES

    def input(self, name: str, dtype: DTypeLike, shape: Sequence[Size | str] = ()) -> Value:
        """Adds an input. A dimension is a size, or a name for one that varies and is the same everywhere."""
        with step(self._graph, "input", (name, dtype, shape)):
            self._check_top_level()
            type = Type(dtype, shape)
            if not isinstance(name, str) or name in self._inputs or name == SEED:
                raise InputError("an input needs a name that no other input has")
            raw = _compiler.parameter(name, type._dtype, list(map(self._input_size, type.shape)))
            self._inputs[name] = raw
            return wrap(raw)

    def constant(self, value: object, dtype: DTypeLike | None = None) -> Value:
        """A tensor that holds a copy of an array, a number, nested lists, or a size or a list of sizes.

        Python's numbers become bool, int64 or float32 unless `dtype` is given.
        """
        with step(self._graph, "constant", (value,) if dtype is None else (value, dtype)):
            name = None if dtype is None else dtype_name(dtype)
            if isinstance(value, Symbolic | bool | int | float | np.generic):
                return as_value(value, name)
            if isinstance(value, list | tuple) and any(isinstance(item, Symbolic) for item in value):
                vector = native(_compiler.Builder.sizes, sizes(value), [len(value)])
                return native(_compiler.Builder.cast, vector, name or "int64")
            return wrap(constants.from_array(value, name))

    def full(
        self, shape: Sequence[Dimension] | Value, value: Operand, dtype: DTypeLike | None = None
    ) -> Value:
        """A tensor with `value` everywhere. It takes no room in the artifact."""
        with step(self._graph, "full", (shape, value)):
            name = None if dtype is None else dtype_name(dtype)
            filler = as_value(value, name)
            filler = filler if name is None else native(_compiler.Builder.cast, filler, name)
            return native(_compiler.Builder.broadcast_to, filler, sizes(shape))

    def iota(self, count: Dimension) -> Value:
        """The int64 vector 0, 1, ..., count - 1."""
        with step(self._graph, "iota", (count,)):
            return native(_compiler.Builder.iota, size(count))

    def size(self, dimension: Dimension) -> Size:
        """The size that a name stands for, or that a tensor of one integer holds when the model runs."""
        with step(self._graph, "size", (dimension,)):
            return size(dimension)

    def random_key(self) -> Value:
        """A key for `ops.random_uniform` or `ops.random_normal`, which follows from the seed of the run.

        Each call gives another, and so does each trip of the loops around it.
        """
        with step(self._graph, "random_key", ()):
            if self._is_rewrite:
                raise InputError("a rewrite cannot add a seed\n  hint: derive a key from one of the match")
            return fresh_key()

    def apply(self, operator: str, /, *inputs: Operand, **attributes: object) -> Any:
        """Adds a node as `Node` and the text form describe it, and gives its output or a tuple of them."""
        with step(self._graph, str(operator), inputs, attributes):
            for held in attributes.values():
                sizes([item for item in leaves(held) if isinstance(item, Symbolic)])
            outputs = emit_many(operator, list(map(as_value, inputs)), attributes)
            return outputs[0] if len(outputs) == 1 else tuple(outputs)

    def include(self, module: Module, /, *inputs: Operand) -> tuple[Value, ...]:
        """Adds a copy of a module's graph, with `inputs` for its own, and gives its outputs.

        So modules are joined, and inputs renamed or bound to constants. The module's functions come along,
        each with a number added if its name is taken. Its constants are shared. Inputs that have defaults
        may be left out at the end.
        """
        with step(self._graph, "include", ("module", *inputs)) as builder:
            if not isinstance(module, Module):
                raise InputError(f"expected a Module, not {type(module).__name__}")
            if self._is_rewrite and module.functions:
                raise InputError("a rewrite cannot add a global function\n  hint: inline the module's first")
            if self._is_rewrite and module._graph.seed():
                raise InputError("a rewrite cannot add a seed, which the module's random numbers need")
            arguments = complete_arguments(module._graph, [as_value(each)._tensor() for each in inputs])
            outputs, copies = builder.include(module._graph, arguments, self._unused_names(module.functions))
            self._graph.functions.update(copies)
            self._sources |= module._sources
            return tuple(map(wrap, self._included.add(module._graph, arguments, outputs)))

    def if_else(self, condition: Operand, then: Callable[[], Any], otherwise: Callable[[], Any]) -> Any:
        """What `then()` gives if the one bool `condition` is true, else what `otherwise()` gives."""
        return control.if_else(self._graph, condition, then, otherwise)

    def for_loop(
        self, count: Dimension, body: Callable[[Value, Any], Any], state: object, *, varying: bool = False
    ) -> Any:
        """Runs `state = body(i, state)` for each int64 i below `count`, and gives the last state.

        With `varying`, sizes in the state may change from trip to trip, and `body` is traced more than once.
        """
        loop = control.Loop(self._graph, "for_loop", (count, body, state), varying)
        loop.check(body)
        return loop.counted(count, lambda i, current: (body(i, current), ()), state)[0]

    def scan(
        self, count: Dimension, body: Callable[[Value, Any], Any], state: object, *, varying: bool = False
    ) -> tuple[Any, Any]:
        """A `for_loop` whose body gives (state, extra). It gives the last state and the stacked extras."""
        loop = control.Loop(self._graph, "scan", (count, body, state), varying)
        loop.check(body)
        return loop.counted(count, body, state)

    def while_loop(
        self,
        condition: Callable[[Any], Any],
        body: Callable[[Any], Any],
        state: object,
        *,
        varying: bool = False,
    ) -> Any:
        """Runs `state = body(state)` while `condition(state)` is true, and gives the last state."""
        loop = control.Loop(self._graph, "while_loop", (condition, body, state), varying)
        loop.check(condition, body)
        return loop.conditional(condition, body, state)

    def function(
        self, *parameters: Types, name: str | None = None, inline: bool = True
    ) -> Callable[[Body], Function]:
        """A decorator that makes a global function, which sees only its parameters and constants.

        The names of its dimensions are its own. With `inline=False`, its calls stay calls.
        """

        def decorate(body: Body) -> Function:
            given = getattr(body, "__name__", "function") if name is None else name
            function = self._new_function(given, parameters, None, inline).define(body)
            with blaming("function", (given,)):
                if given in self._graph.functions:
                    raise InputError(f'there is already a function called "{given}"')
            self._graph.functions[given] = function
            return function

        return decorate

    def declare(self, name: str, *parameters: Types, returns: Types, inline: bool = True) -> Function:
        """A global function that can be called before `Function.define` gives it a body, as in recursion."""
        function = self._new_function(name, parameters, returns, inline)
        self._graph.functions[name] = function
        return function

    def closure(self, *parameters: Types) -> Callable[[Body], Value]:
        """A decorator that makes a local function, which may use the values and sizes around it."""
        return lambda body: functions.closure(self._graph, parameters, body)

    @contextmanager
    def named(self, name: str) -> Iterator[None]:
        """Within it, nodes have `name` as their origin, in place of the line that adds them."""
        if not isinstance(name, str) or not name:
            raise InputError(f"a name must be a string that is not empty, not {name!r}")
        outer, self._graph.given_origin = self._graph.given_origin, name
        try:
            yield
        finally:
            self._graph.given_origin = outer

    def finish(self, outputs: object) -> Module:
        """The module. `outputs` is a value, a tuple of them, or a dictionary that names them."""
        with step(self._graph, "finish", ()):
            self._check_top_level()
            results = self._name_outputs(outputs)
            definitions = {name: _definition(function) for name, function in self._graph.functions.items()}
        self._graph.root.is_open = False
        inputs, attached = list(self._inputs.values()), self._included.finish(self._inputs, results)
        if self._graph.seed:
            inputs.append(self._graph.seed)
            attached["seed"] = SEED
        main = self._graph.root.native.finish_block(inputs, list(results.values()))
        graph = _compiler.assemble_module(main, list(results), definitions).attach(**attached)
        return Module(graph, self._sources)

    def _check_top_level(self) -> None:
        if self._is_rewrite or self._graph.scope is not self._graph.root:
            raise InputError(f"this cannot be done inside {self._graph.scope.what}")

    def _unused_names(self, wanted: Iterable[str]) -> dict[str, str]:
        names: dict[str, str] = {}
        for stem in wanted:
            name, number = stem, 0
            while name in self._graph.functions or name in names.values():
                number += 1
                name = f"{stem}_{number}"
            names[stem] = name
        return names

    def _input_size(self, dimension: Size | str) -> Size:
        names = self._graph.root.names
        if isinstance(dimension, str):
            return names.setdefault(dimension, functions.new_symbol(dimension))
        if isinstance(dimension, Symbolic) and dimension not in names.values():
            raise InputError(f"the size {dimension} is not a dimension of another input")
        return dimension

    def _new_function(
        self, name: str, parameters: Sequence[Types], returns: Types | None, inline: bool
    ) -> Function:
        with step(self._graph, "function", (name, *parameters)):
            if self._is_rewrite:
                raise InputError("a rewrite cannot add a global function\n  hint: use Builder.closure")
            return Function(self._graph, name, parameters, returns, inline)

    def _name_outputs(self, outputs: object) -> dict[str, _compiler.Value]:
        results: dict[str, _compiler.Value] = {}
        for stem, tree in outputs.items() if isinstance(outputs, Mapping) else [("output", outputs)]:
            for place, value in enumerate(leaves(to_values(tree))):
                name = f"{stem}_{place}" if isinstance(tree, tuple | list) else stem
                if not isinstance(stem, str) or name in results:
                    raise InputError(f"an output needs a name that no other output has, not {name!r}")
                results[name] = value._tensor()
        if not results:
            raise InputError("a module needs an output")
        return results


def _operator_named(name: str) -> Any:
    return functions.apply if name == "call" else getattr(ops, name)


def _definition(function: Function | _compiler.Function) -> Any:
    if not isinstance(function, Function):
        return function
    if function._body is None:
        raise InputError(f'the function "{function.name}" is declared, but has no body')
    return function._signature, function._body, function._inline


def builder_for_rewrite(scratch: _compiler.Builder) -> Builder:
    builder = Builder()
    builder._graph, builder._is_rewrite = Graph(scratch, "a replacement", _operator_named), True
    return builder
