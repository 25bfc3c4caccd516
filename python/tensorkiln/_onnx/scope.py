"""A graph that knows what stands for a block's values and sizes."""

from __future__ import annotations

from collections import ChainMap
from collections.abc import Sequence
from typing import TypeAlias

import onnx

from .. import _compiler
from .._support.arrays import Array, convert_outputs
from .graph import Graph, Shared, Tensor

Size: TypeAlias = int | _compiler.Symbolic
Sizes: TypeAlias = Sequence[Size]


def at_least(size: Size, lowest: Size) -> bool:
    """Whether that is proven."""
    return _compiler.proves_non_negative(size - lowest)


def fixed(sizes: Sizes) -> list[int] | None:
    numbers = [size for size in sizes if isinstance(size, int)]
    return numbers if len(numbers) == len(sizes) else None


def elements_of(constant: _compiler.Value) -> Array:
    """Where they lie, without a copy."""
    array = convert_outputs(constant.elements())[0]
    array.flags.writeable = False
    return array


class Scope(Graph):
    def __init__(self, shared: Shared, nodes: list[onnx.NodeProto], outer: Scope | None = None) -> None:
        super().__init__(shared, nodes)
        self._constants: dict[_compiler.Value, Tensor] = outer._constants if outer else {}
        self.values: ChainMap[_compiler.Value, Tensor] = outer.values.new_child() if outer else ChainMap()
        # A dimension is a tensor and an axis until something needs it as a number.
        self.known: ChainMap[Size, Tensor | tuple[Tensor, int]] = (
            outer.known.new_child() if outer else ChainMap()
        )

    def inner(self) -> Scope:
        """It adds to the same graph, but what it learns ends with it."""
        return Scope(self.shared, self.nodes, self)

    def subgraph(self) -> Scope:
        return Scope(self.shared, [], self)

    def define(self, value: _compiler.Value, tensor: Tensor, symbols: Sizes = ()) -> None:
        """Those of `symbols` that are dimensions of the value get their sizes from it."""
        self.values[value] = tensor
        for axis, size in enumerate(value.shape):
            if not isinstance(size, int) and size in symbols:
                self.known.maps[0].setdefault(size, (tensor, axis))

    def value(self, value: _compiler.Value) -> Tensor:
        if not value.is_constant:
            return self.values[value]
        if value not in self._constants:
            self._constants[value] = self.constant(elements_of(value), value.dtype)
        return self._constants[value]

    def size(self, size: Size) -> Tensor:
        """An int64 of rank 0, or of the shape of the indices that it involves."""
        if isinstance(size, int):
            return self.constant(size)
        found = self.known.get(size) or self._compute(size)
        if isinstance(found, tuple):
            shape = self.op("Shape", found[0], dtype="int64")
            found = self.op("Gather", shape, found[1])
        self.known[size] = found
        return found

    def sizes(self, sizes: Sizes) -> Tensor:
        if (numbers := fixed(sizes)) is not None:
            return self.constant(numbers)
        return self.op("Concat", *(self.reshape(self.size(size), [1]) for size in sizes), axis=0)

    def reshape(self, x: Tensor, shape: Sizes) -> Tensor:
        numbers = fixed(shape)
        if x.constant is not None and numbers is not None and x.constant.size <= 1:
            return self.constant(x.constant.reshape(numbers), x.dtype)
        may_be_empty = numbers is None or 0 in numbers
        return self.op("Reshape", x, self.sizes(shape), allowzero=1 if may_be_empty else None)

    def expand(self, x: Tensor, shape: Sizes) -> Tensor:
        return self.op("Expand", x, self.sizes(shape))

    def iota(self, size: Size) -> Tensor:
        return self.op("Range", 0, self.size(size), 1)

    def _compute(self, size: _compiler.Symbolic) -> Tensor:
        operation, left, right = _compiler.parts_of(size)
        if operation in ("symbol", "index"):
            raise KeyError(f"nothing defines the size {size}")
        a, b = self.size(left), self.size(right)
        if operation not in ("floor_div", "mod"):
            return self.op(operation.capitalize(), a, b)
        if not at_least(right, 1):
            is_zero = self.op("Equal", b, 0, dtype="bool")
            a, b = self.op("Where", is_zero, 0, a), self.op("Where", is_zero, 1, b)
        elif operation == "floor_div" and at_least(left, 0):
            return self.op("Div", a, b)
        remainder = self.op("Mod", a, b)
        return remainder if operation == "mod" else self.op("Div", self.op("Sub", a, remainder), b)
