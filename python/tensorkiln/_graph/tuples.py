"""Nested tuples of values, which the graph holds as flat lists."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import Any

from .. import _compiler
from .._support.errors import InputError, ModelError
from .step import as_value, current_graph, current_step, wrap
from .types import FunctionType, Type
from .value import Value


def leaves(tree: object) -> Iterator[Any]:
    if isinstance(tree, tuple | list):
        for branch in tree:
            yield from leaves(branch)
    else:
        yield tree


def map_leaves(function: Callable[[Any], object], tree: object) -> Any:
    if isinstance(tree, tuple | list):
        return tuple(map_leaves(function, branch) for branch in tree)
    return function(tree)


def outline(tree: object) -> str:
    """How a tree is nested, as in "(_, (_, _))"."""
    return str(map_leaves(lambda _: "_", tree)).replace("'", "")


def types_of(values: object) -> Any:
    return map_leaves(lambda value: value.type, values)


def to_values(tree: object, types: object = None) -> Any:
    """Makes values of the numbers, arrays and global functions in a tree that is nested as `types` is."""
    if types is None:
        return map_leaves(_to_value, tree)
    if outline(tree) != outline(types):
        raise ModelError(f"has values in the form {outline(tree)} where it needs {outline(types)}")
    expected = leaves(types)
    return map_leaves(lambda leaf: _to_value(leaf, next(expected)), tree)


def flatten(values: object) -> list[_compiler.Value]:
    return [current_graph().use(value) for value in leaves(values)]


def nest(flat: Iterable[_compiler.Value], types: object) -> Any:
    """The reverse of `flatten`."""
    remaining = iter(flat)

    def take(type: Type | FunctionType) -> Value:
        value = wrap(next(remaining))
        value._function_type = type if isinstance(type, FunctionType) else None
        return value

    return map_leaves(take, types)


def _to_value(leaf: Any, type: Type | FunctionType | None = None) -> Value:
    if hasattr(leaf, "_as_value"):
        value: Value = leaf._as_value(current_graph(), current_step().native)
        return value
    if callable(leaf) and not isinstance(leaf, Value):
        raise InputError("a Python function is not a value of the graph\n  hint: use Builder.closure")
    return as_value(leaf, type._dtype if isinstance(type, Type) else None)
