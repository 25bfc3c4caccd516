"""Keeps the copies that eager PyTorch makes because of a tensor's strides.

AOTAutograd can lose the strides of a tensor that has been written to. `contiguous` or `reshape` may then give
a view in place of a copy, and a write to that would reach the original. Dynamo's own examples are right.
"""

from collections.abc import Iterable

import torch
from torch._subclasses import FakeTensor
from torch.multiprocessing.reductions import StorageWeakRef

_VIEW_OR_COPY = {"contiguous", "reshape", "reshape_as", "flatten", "ravel"}


def make_copies_explicit(graph: torch.fx.GraphModule) -> None:
    for node in list(graph.graph.nodes):
        if getattr(node.target, "__name__", node.target) in _VIEW_OR_COPY and _has_copied(node):
            with graph.graph.inserting_after(node):
                copy = graph.graph.call_method("clone", (node,))
            copy.meta.update(node.meta)
            node.replace_all_uses_with(copy, lambda user, copy=copy: user is not copy)
    graph.recompile()


def any_share_memory(values: Iterable[object]) -> bool:
    tensors = [x for x in values if isinstance(x, torch.Tensor) and torch._C._has_storage(x)]
    return len({StorageWeakRef(tensor.untyped_storage()) for tensor in tensors}) < len(tensors)


def _has_copied(node: torch.fx.Node) -> bool:
    examples = [each.meta.get("example_value") for each in (node, *node.all_input_nodes[:1])]
    return all(isinstance(x, FakeTensor) for x in examples) and not any_share_memory(examples)
