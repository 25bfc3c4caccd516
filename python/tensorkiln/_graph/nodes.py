"""Read-only views of nodes and blocks."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any, NoReturn

from .. import _compiler
from .._support.errors import InputError
from .value import Value


class Node:
    """One use of an operator, with the names that the text form has."""

    __module__ = "tensorkiln"

    def __init__(self, _raw: _compiler.Node, _wrap: Callable[[_compiler.Value], Value], /) -> None:
        self._raw = _raw
        self._wrap = _wrap

    @property
    def operator(self) -> str:
        return self._raw.operator

    @property
    def inputs(self) -> tuple[Value, ...]:
        return tuple(map(self._wrap, self._raw.inputs))

    @property
    def outputs(self) -> tuple[Value, ...]:
        return tuple(map(self._wrap, self._raw.outputs))

    @property
    def attributes(self) -> Mapping[str, Any]:
        """Each is an int, a float, a string, a NumPy dtype, a tuple of integers or a list of sizes."""
        return MappingProxyType(self._raw.attributes)

    @property
    def origin(self) -> str:
        """The name of the model's node, or the line of Python, that this came from."""
        return self._raw.origin

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        """The branches of an `if`, or the body of a loop, a closure or a region."""
        listing = Listing()
        return tuple(Block(raw, listing) for raw in self._raw.blocks)

    def __repr__(self) -> str:
        operands = [*map(str, self.inputs), *(f"{name}={value!r}" for name, value in self.attributes.items())]
        return f"<tensorkiln.Node {self.operator}({', '.join(operands)})>"


class Block:
    """Parameters, nodes in an order in which they can run, and results.

    The body of a global function also has that function's `attributes`, such as its "backend".
    """

    __module__ = "tensorkiln"

    def __init__(
        self, _raw: _compiler.Block, _listing: Listing, _marks: dict[str, str] | None = None, /
    ) -> None:
        self.attributes: Mapping[str, str] = MappingProxyType(_marks or {})
        self.parameters: tuple[Value, ...] = tuple(map(_listing.wrap, _raw.parameters))
        self.nodes: tuple[Node, ...] = tuple(map(_listing.add, _raw.nodes))
        self.results: tuple[Value, ...] = tuple(map(_listing.wrap, _raw.results))

    def walk(self) -> Iterator[Node]:
        """Every node, and after each those in its blocks."""
        for node in self.nodes:
            yield node
            for block in node.blocks:
                yield from block.walk()


class Listing:
    """The values of finished blocks, and the nodes that compute them."""

    def __init__(self) -> None:
        self._values: dict[_compiler.Value, Value] = {}
        self._producers: dict[_compiler.Value, Node] = {}

    def wrap(self, raw: _compiler.Value) -> Value:
        if raw not in self._values:
            self._values[raw] = Value(raw, self)
        return self._values[raw]

    def add(self, raw: _compiler.Node) -> Node:
        node = Node(raw, self.wrap)
        node.blocks = tuple(Block(block, self) for block in raw.blocks)
        self._producers.update(dict.fromkeys(raw.outputs, node))
        return node

    def producer(self, value: Value) -> Node | None:
        return self._producers.get(value._raw)

    def operate(self, name: str, *arguments: object) -> NoReturn:
        raise read_only(next(x for x in arguments if isinstance(x, Value) and x._home is self))


def read_only(value: Value) -> InputError:
    return InputError(f"{value} belongs to a Module, which is read-only\n  hint: see patterns.rewrite")
