"""Finds the nodes that have float weights."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from .. import _compiler, passes
from .._graph.types import is_float
from .._module import Module
from .._support.arrays import Array, convert_outputs

Kind = Literal["conv", "matmul", "conv_transpose", "lookup"]
KINDS: dict[str, Kind] = {
    "conv": "conv",
    "conv_transpose": "conv_transpose",
    "matmul": "matmul",
    "widening_matmul": "matmul",
    "gather": "lookup",
}

# More products of an unsigned byte and a signed one might overflow int32.
_MOST_TERMS = (2**31 - 1) // (255 * 128)
# A smaller table is not worth any error, and narrower rows save too little beside their scales.
_LEAST_TABLE = 1 << 14
_LEAST_ROW = 16


@dataclass(eq=False)
class Layer:
    """`position` counts the nodes that a rewrite visits before this one."""

    position: int
    name: str
    kind: Kind
    data: _compiler.Value
    weights: Array
    # Layers with equal ones have the same weights, and use them alike.
    weights_key: tuple[object, ...]
    groups: int = 1
    # Of a product weights @ data. Then `weights` holds them transposed.
    is_mirrored: bool = False

    def matrix(self) -> Array:
        """The weights in float32, as [groups, outputs of a group, channels of a group, taps]."""
        with np.errstate(over="ignore"):
            weights = self.weights.astype(np.float32, copy=False)
        if self.kind == "matmul":
            return weights.swapaxes(-1, -2).reshape(1, -1, weights.shape[-2], 1)
        return weights.reshape(self.groups, len(weights) // self.groups, weights.shape[1], -1)

    def obstacle(self) -> str | None:
        """Why it cannot be quantised."""
        if self.kind == "conv_transpose":
            return "transposed convolutions have no integer form"
        if self.weights.ndim < 2 or self.weights.size == 0:
            return "its weights are not a matrix"
        matrix = self.matrix()
        if not np.isfinite(matrix).all():
            return "its weights are not all finite"
        if self.kind != "lookup" and math.prod(matrix.shape[2:]) > _MOST_TERMS:
            return "its sums could overflow int32"
        return None


@dataclass
class Survey:
    """A module with its constants folded, perhaps its channel scales too, and what is known of it."""

    module: Module
    layers: list[Layer]
    # The inputs of each node that a rewrite visits.
    inputs: list[list[_compiler.Value]]
    # For the values of the main graph's outermost block: the node that makes each, if any.
    producers: dict[_compiler.Value, _compiler.Node | None]
    # For the values that the main graph uses, in any block: the operators that do, or "result".
    users: dict[_compiler.Value, list[str]]


def survey(original: Module, folds_scales: bool = True) -> Survey:
    _compiler.show_progress("folding constants", 0, 1)
    module = Module(_compiler.resolve_functions(original._graph), original._sources)
    module = passes.fold_constant(passes.drop_gradient_marks(module))
    module = passes.eliminate_common_subexpr(passes.fold_scale_axis(module) if folds_scales else module)
    layers: list[Layer] = []
    inputs: list[list[_compiler.Value]] = []

    def note(builder: _compiler.Builder, node: _compiler.Node) -> list[_compiler.Value]:
        if layer := _as_layer(builder, node, len(inputs)):
            layers.append(layer)
        inputs.append(node.inputs)
        return []

    module._graph.rewrite(note)
    main = module._graph.main()
    producers: dict[_compiler.Value, _compiler.Node | None] = dict.fromkeys(main.parameters)
    producers.update((value, node) for node in main.nodes for value in node.outputs)
    users = defaultdict(list)
    for value, user in _uses(main):
        users[value].append(user)
    return Survey(module, layers, inputs, producers, dict(users))


def _uses(block: _compiler.Block) -> Iterator[tuple[_compiler.Value, str]]:
    for node in block.nodes:
        yield from uses_of(node)
    yield from ((value, "result") for value in block.results)


def uses_of(node: _compiler.Node) -> Iterator[tuple[_compiler.Value, str]]:
    """With those of its blocks."""
    yield from ((value, node.operator) for value in node.inputs)
    for inner in node.blocks:
        yield from _uses(inner)


def _as_layer(builder: _compiler.Builder, node: _compiler.Node, position: int) -> Layer | None:
    kind = KINDS.get(node.operator)
    if kind is None or not is_float(node.outputs[0].dtype):
        return None
    for side in {"matmul": (1, 0), "lookup": (0,)}.get(kind, (1,)):
        source, data = node.inputs[side], node.inputs[1 - side]
        weights = _elements_of(builder, source)
        if weights is None or data.is_constant:
            continue
        if kind == "lookup" and not (is_large_table(weights.shape) and node.attributes["axis"] % 2 == 0):
            return None
        is_mirrored = kind == "matmul" and side == 0
        if is_mirrored and weights.ndim > 1:
            weights = weights.swapaxes(-1, -2)
        groups = node.attributes.get("groups", 1)
        key = source, kind, side, groups
        return Layer(
            position, node.origin or f"node {position}", kind, data, weights, key, groups, is_mirrored
        )
    return None


def is_large_table(shape: Sequence[object]) -> bool:
    match shape:
        case [int(rows), int(columns)]:
            return rows * columns >= _LEAST_TABLE and columns >= _LEAST_ROW
    return False


def _elements_of(builder: _compiler.Builder, value: _compiler.Value) -> Array | None:
    """Of a float constant, perhaps behind what folding leaves: a widening, and views of it."""
    if value.is_constant:
        return convert_outputs(value.elements())[0] if is_float(value.dtype) else None
    node = builder.producer(value)
    if node is None or node.operator not in ("cast", "transpose"):
        return None
    elements = _elements_of(builder, node.inputs[0])
    if elements is None or not is_float(value.dtype):
        return None
    return elements if node.operator == "cast" else elements.transpose(node.attributes["permutation"])
