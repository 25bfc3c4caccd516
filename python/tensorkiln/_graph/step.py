"""One call by the user, which adds all of its nodes or none, and the words that operators are written in."""

from __future__ import annotations

import functools
import inspect
import operator
import reprlib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple, ParamSpec, TypeVar

import numpy as np

from .. import _compiler
from .._compiler import MAX_SIZE, Symbolic
from .._support.errors import InputError, ModelError
from . import constants
from .nodes import read_only
from .scope import Graph, Scope, users_line
from .types import Size, dtype_name
from .value import Dimension, Operand, Value

_Parameters = ParamSpec("_Parameters")
_Result = TypeVar("_Result")


class _Step(NamedTuple):
    graph: Graph
    scratch: _compiler.Builder | None

    @property
    def native(self) -> _compiler.Builder:
        return self.scratch or self.graph.scope.native


_current: ContextVar[_Step | None] = ContextVar("step", default=None)


@contextmanager
def blaming(name: str, args: Sequence[object], kwargs: Mapping[str, object] | None = None) -> Iterator[None]:
    """Starts the message of an error with the user's line and the call."""

    def call() -> str:
        named = (f"{key}={_show(value)}" for key, value in (kwargs or {}).items())
        return f"{users_line()}: {name}({', '.join([*map(_show, args), *named])})"

    try:
        yield
    except ModelError as error:
        raise ModelError(f"{call()} {error}") from None
    except InputError as error:
        raise InputError(f"{call()}: {error}") from None
    except (TypeError, AttributeError, OverflowError) as error:
        is_native = "incompatible" in str(error) or isinstance(error, AttributeError)
        raise InputError(f"{call()}: {'an argument has the wrong type' if is_native else error}") from None


@contextmanager
def step(graph: Graph, name: str, args: Sequence[object], kwargs: Any = None) -> Iterator[_compiler.Builder]:
    with blaming(name, args, kwargs):
        scope = graph.scope
        scratch = _compiler.Builder(scope.native)
        scratch.set_origin(graph.origin())
        with adding_to(graph, scratch):
            yield scratch
        scope.native.take_nodes(scratch)


@contextmanager
def adding_to(graph: Graph, scratch: _compiler.Builder | None = None) -> Iterator[None]:
    """Operators add to `scratch`, or else straight to the open block, and their errors name no call."""
    token = _current.set(_Step(graph, scratch))
    try:
        yield
    finally:
        _current.reset(token)


def op(function: Callable[_Parameters, _Result]) -> Callable[_Parameters, _Result]:
    """Makes a public operator. It finds the graph by its operands, and sees arrays as constants."""

    @functools.wraps(function)
    def apply(*args: _Parameters.args, **kwargs: _Parameters.kwargs) -> _Result:
        if _current.get() is not None:
            return function(*args, **kwargs)
        with blaming(function.__name__, args, kwargs):
            graph = graph_of([*args, *kwargs.values()])
        with step(graph, function.__name__, args, kwargs):
            admitted: Any = {key: _admit(value) for key, value in kwargs.items()}
            return function(*_admit(args), **admitted)

    apply.__module__ = "tensorkiln.ops"
    return apply


def current_graph() -> Graph:
    return current_step().graph


def native(method: Callable[..., Any], *args: object) -> Value:
    """Calls a method of the extension module's builder that gives one value."""
    return wrap(method(current_step().native, *map(_unwrap, args)))


def emit_many(name: str, inputs: Sequence[Value], attributes: Mapping[str, object]) -> list[Value]:
    """An attribute that lists integers is a tuple, and one that lists sizes is a list."""
    return [wrap(raw) for raw in current_step().native.add(name, _unwrap(inputs), dict(attributes))]


def emit(name: str, *inputs: Value, **attributes: object) -> Value:
    return emit_many(name, inputs, attributes)[0]


def require(slack: Size, message: str, *details: Size) -> None:
    """Fails now or at run time unless `slack` >= 0. Each {} in the message stands for a detail."""
    if _compiler.proves_non_negative(-slack - 1):
        raise ModelError(message.format(*details))
    current_step().native.require(slack, message, details)


def require_equal(a: Size, b: Size, message: str) -> None:
    require(a - b, message, a, b)
    require(b - a, message, a, b)


def wrap(raw: _compiler.Value) -> Value:
    return current_graph().scope.wrap(raw)


def as_value(operand: Operand, dtype: str | None = None) -> Value:
    """`dtype` is for an operand that has none of its own."""
    if isinstance(operand, Value):
        current_graph().use(operand)
        return operand
    if isinstance(operand, np.ndarray):
        return wrap(constants.from_array(operand))
    if isinstance(operand, Symbolic):
        held = native(_compiler.Builder.sizes, [size(operand)], [])
        return native(_compiler.Builder.cast, held, dtype or "int64")
    if not constants.is_number(operand):
        raise InputError(f"expected a Value, a NumPy array or a number, not {type(operand).__name__}")
    return wrap(constants.from_number(operand, dtype or dtype_name(constants.default_dtype(operand))))


def like(x: Value, operand: Operand) -> Value:
    return as_value(operand, dtype_of(x))


def alike(*operands: Operand) -> list[Value]:
    """Numbers take the dtype of the first tensor. With no tensor, a float among them makes all floats."""
    dtypes = [dtype_of(x) for x in operands if isinstance(x, Value)]
    dtypes += ["float32" for x in operands if isinstance(x, float)]
    return [as_value(x, dtypes[0] if dtypes else None) for x in operands]


def dtype_of(x: Value) -> str:
    return as_value(x)._tensor().dtype


def axis_of(axis: int, rank: int) -> int:
    if not -rank <= operator.index(axis) < rank:
        raise ModelError(f"has the axis {axis}, which is out of range for rank {rank}")
    return operator.index(axis) % rank


def axes_of(axes: int | Sequence[int] | None, rank: int) -> list[int]:
    """None stands for all of them."""
    listed = range(rank) if axes is None else axes if isinstance(axes, Iterable) else [axes]
    result = [axis_of(axis, rank) for axis in listed]
    if len(set(result)) < len(result):
        raise ModelError(f"repeats an axis in {axes}")
    return result


def size(dimension: Dimension, *, signed: bool = False) -> Size:
    """A tensor of one integer is read when the model runs."""
    if isinstance(dimension, Symbolic):
        return current_graph().use_size(dimension)
    if isinstance(dimension, str):
        symbol = current_graph().scope.find(dimension)
        if symbol is None:
            raise InputError(f'no dimension is called "{dimension}"')
        return symbol
    if isinstance(dimension, Value):
        if any(extent != 1 for extent in dimension.shape):
            raise ModelError(f"needs one integer as a size, not {dimension}")
        return sizes(dimension, signed=signed)[0]
    return operator.index(dimension)


def sizes(dimensions: Sequence[Dimension] | Value, *, signed: bool = False) -> list[Size]:
    if not isinstance(dimensions, Value):
        if isinstance(dimensions, str) or not isinstance(dimensions, Iterable):
            raise InputError(f"expected a sequence of sizes, not {dimensions!r}")
        return [size(dimension, signed=signed) for dimension in dimensions]
    if "int" not in dtype_of(dimensions):
        raise ModelError(f"needs integers as sizes, not {dimensions}")
    if (known := dimensions.constant) is not None:
        return list(map(int, known.flat))
    return read_sizes(dimensions, -MAX_SIZE if signed else 0, MAX_SIZE)


def read_sizes(x: Value, lowest: int, highest: int) -> list[Size]:
    """A new symbol for each element, which a run checks against the bounds."""
    wide = native(_compiler.Builder.cast, x, "int64")
    symbols = current_step().native.read_sizes(wide._raw, lowest, highest)
    current_graph().scope.learn(symbols)
    return symbols


def current_step() -> _Step:
    current = _current.get()
    assert current is not None, "only for use inside an operator"
    return current


def _unwrap(argument: object) -> Any:
    if isinstance(argument, list | tuple):
        return [_unwrap(item) for item in argument]
    return current_graph().use(argument) if isinstance(argument, Value) else argument


def _values_in(argument: object) -> Iterator[Value]:
    if isinstance(argument, Value):
        yield argument
    elif isinstance(argument, list | tuple):
        for item in argument:
            yield from _values_in(item)


def graph_of(arguments: Sequence[object]) -> Graph:
    first = next(_values_in(arguments), None)
    if first is None:
        raise InputError("no operand is a Value\n  hint: make one with Builder.input or Builder.constant")
    if not isinstance(first._home, Scope):
        raise read_only(first)
    return first._home.graph


def _admit(argument: Any) -> Any:
    if isinstance(argument, list | tuple):
        return (list if isinstance(argument, list) else tuple)(map(_admit, argument))
    if isinstance(argument, Value):
        argument._tensor()
    return as_value(argument) if isinstance(argument, Value | np.ndarray) else argument


def _show(argument: object) -> str:
    if isinstance(argument, list | tuple):
        items = ", ".join([*map(_show, argument[:8]), *["..."] * (len(argument) > 8)])
        return f"[{items}]" if isinstance(argument, list) else f"({items})"
    if isinstance(argument, np.ndarray):
        return f"<array of {argument.dtype}{list(argument.shape)}>"
    if isinstance(argument, slice):
        parts = [argument.start, argument.stop, argument.step][: 2 if argument.step is None else 3]
        return ":".join("" if part is None else _show(part) for part in parts)
    if inspect.isfunction(argument):
        return argument.__name__
    return str(argument) if isinstance(argument, Value | Symbolic) else reprlib.repr(argument)
