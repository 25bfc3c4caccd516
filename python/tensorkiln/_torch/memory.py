"""What PyTorch's stand-ins say about the memory of a graph's tensors. Nothing here adds a guard."""

import operator
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils._pytree import tree_leaves

from .symbols import SYMBOLIC, size_hint

aten = torch.ops.aten

_UNINITIALISED = aten.empty, aten.empty_strided, aten.empty_permuted
_STORAGE_READERS = aten.as_strided, aten.as_strided_copy, aten.as_strided_scatter, aten.resize
_UNKNOWN_SIZE = 8


def tensors_of(node: Node) -> list[torch.Tensor]:
    return [leaf for leaf in tree_leaves(node.meta.get("val")) if isinstance(leaf, torch.Tensor)]


def is_number(node: Node) -> bool:
    return isinstance(node.meta.get("val"), (*SYMBOLIC, int, float))


def is_view(node: Node) -> bool:
    if node.target is operator.getitem:
        return is_view(node.all_input_nodes[0])
    return bool(getattr(node.target, "is_view", False))


def base_of(node: Node) -> Node:
    while is_view(node):
        node = node.all_input_nodes[0]
    return node


def writes_memory(node: Node) -> bool:
    return isinstance(node.target, torch._ops.OpOverload) and node.target._schema.is_mutable


def reads_storage(node: Node) -> bool:
    """Whether the result depends on memory around its operand's elements."""
    return getattr(node.target, "overloadpacket", None) in _STORAGE_READERS


def is_uninitialised(node: Node) -> bool:
    return getattr(node.target, "overloadpacket", None) in _UNINITIALISED


def axis_order(tensor: torch.Tensor) -> list[int]:
    """The axes from the outermost in memory. One that is broadcast or has one element keeps its place."""
    strides = [size_hint(stride, _UNKNOWN_SIZE) for stride in tensor.stride()]
    placed = [
        axis
        for axis, size in enumerate(tensor.shape)
        if strides[axis] and not statically_known_true(size == 1)
    ]
    falling = iter(sorted(placed, key=lambda axis: -strides[axis]))
    return [next(falling) if axis in placed else axis for axis in range(tensor.dim())]


def is_dense(tensor: torch.Tensor) -> bool:
    """Whether the tensor starts its storage, and has neither gaps nor overlaps."""
    count: Any = 1
    count_if_empty: Any = 1
    for axis in reversed(axis_order(tensor)):
        size, stride = tensor.shape[axis], tensor.stride(axis)
        if not any(map(statically_known_true, (size == 1, stride == count, stride == count_if_empty))):
            return False
        count, count_if_empty = count * size, count_if_empty * torch.sym_max(size, 1)
    return bool(statically_known_true(tensor.storage_offset() == 0))
