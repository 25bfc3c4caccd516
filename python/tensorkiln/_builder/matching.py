"""Patterns, and the search for the ways in which they match."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from .. import _compiler
from .._graph.declarations import has_trait
from .._graph.nodes import Node
from .._graph.value import Value
from .._module import Module
from .._support.errors import InputError

_Bindings: TypeAlias = "dict[Pattern, Value]"
# Gives each way in which a value matches, as the bindings so far with more added.
_Matcher: TypeAlias = Callable[[Value, _Bindings], Iterator[_Bindings]]


class Pattern:
    """Describes a value by how it is computed. One pattern object stands for one value wherever it occurs."""

    __module__ = "tensorkiln.patterns"

    def __init__(self, _matcher: _Matcher, /) -> None:
        self._matcher = _matcher

    def __or__(self, other: Pattern) -> Pattern:
        """Matches what this does or, failing that, what the other does."""
        _check_patterns(other)
        return Pattern(lambda value, bound: (way for one in (self, other) for way in one._ways(value, bound)))

    def where(self, predicate: Callable[[Value], bool]) -> Pattern:
        """Matches what this does, if `predicate` accepts the value."""
        if not callable(predicate):
            raise InputError(f"a predicate must be a function, not {predicate!r}")
        return Pattern(lambda value, bound: (way for way in self._ways(value, bound) if predicate(value)))

    def match(self, value: Value) -> Match | None:
        if not isinstance(value, Value):
            raise InputError(f"a pattern matches a Value, not {type(value).__name__}")
        return next(self._matches(value), None)

    def _matches(self, value: Value) -> Iterator[Match]:
        return (Match(value, way) for way in self._ways(value, {}))

    def _ways(self, value: Value, bound: _Bindings) -> Iterator[_Bindings]:
        if self not in bound:
            yield from ({**way, self: value} for way in self._matcher(value, bound))
        elif _is_same(bound[self], value):
            yield bound


class Match:
    """`match[pattern]` is the value that a part of the pattern stands for, and `value` that of the whole."""

    __module__ = "tensorkiln.patterns"

    def __init__(self, _value: Value, _bindings: _Bindings, /) -> None:
        self.value = _value
        self._bindings = _bindings

    def __getitem__(self, pattern: Pattern) -> Value:
        if pattern not in self:
            raise InputError("that pattern takes no part in this match\n  hint: ask `pattern in match` first")
        return self._bindings[pattern]

    def __contains__(self, pattern: Pattern) -> bool:
        return pattern in self._bindings


def wildcard() -> Pattern:
    """Matches any value."""
    return Pattern(lambda _, bound: iter([bound]))


def constant(number: float | None = None) -> Pattern:
    """Matches any constant, or one whose every element is `number`, as its dtype would round that."""
    if number is not None and not isinstance(number, int | float | np.number):
        raise InputError(f"a constant pattern takes a number, not {number!r}")

    def holds(value: Value) -> bool:
        if number is None or (elements := value.constant) is None:
            return value._raw.is_constant
        if "float" not in elements.dtype.name:
            return elements.size > 0 and elements.min().item() == number == elements.max().item()
        with np.errstate(over="ignore"):
            return elements.size > 0 and bool(np.all(elements == elements.dtype.type(number)))

    return wildcard().where(holds)


def op(operator: str, /, *inputs: Pattern, **attributes: object) -> Pattern:
    """Matches an output of a node with that operator, those inputs and at least those attributes.

    With no inputs given, it matches any. Those of a commutative operator match in either order.
    """
    _compiler.check_operator_name(operator)
    _check_patterns(*inputs)

    def matcher(value: Value, bound: _Bindings) -> Iterator[_Bindings]:
        node = value.producer
        if node is None or node.operator != operator or not _has_attributes(node, attributes):
            return
        if not inputs:
            yield bound
        elif len(node.inputs) == len(inputs):
            yield from _ways_for_all(inputs, node.inputs, bound)
            if has_trait(operator, "commutative") and node.inputs[0] is not node.inputs[1]:
                yield from _ways_for_all(inputs, node.inputs[::-1], bound)

    return Pattern(matcher)


def find(module: Module, pattern: Pattern) -> list[Match]:
    """The first match at each value that a node computes, in nested blocks and functions too."""
    check_arguments(module, pattern)
    matches = (pattern.match(value) for node in module.walk() for value in node.outputs)
    return [match for match in matches if match is not None]


def check_arguments(module: object, pattern: object) -> None:
    if not isinstance(module, Module):
        raise InputError(f"expected a Module, not {type(module).__name__}")
    _check_patterns(pattern)


def _check_patterns(*patterns: object) -> None:
    for pattern in patterns:
        if not isinstance(pattern, Pattern):
            raise InputError(f"expected a pattern from wildcard, constant or op, not {pattern!r}")


def _ways_for_all(
    patterns: Sequence[Pattern], values: Sequence[Value], bound: _Bindings
) -> Iterator[_Bindings]:
    if not patterns:
        yield bound
        return
    for way in patterns[0]._ways(values[0], bound):
        yield from _ways_for_all(patterns[1:], values[1:], way)


def _has_attributes(node: Node, expected: dict[str, Any]) -> bool:
    def plain(attribute: object) -> object:
        return tuple(attribute) if isinstance(attribute, list) else attribute

    held = node.attributes
    return all(name in held and plain(held[name]) == plain(value) for name, value in expected.items())


def _is_same(a: Value, b: Value) -> bool:
    """Constants have no identity in the text form, so equal ones count as the same."""
    if a is b or a.type != b.type:
        return a is b
    first, second = a.constant, b.constant
    return first is not None and second is not None and first.tobytes() == second.tobytes()
