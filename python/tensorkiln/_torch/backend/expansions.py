"""Decomposes operators one at a time, as they are converted.

The graph itself keeps the user's operators. So it aliases as eager PyTorch does, which a decomposition need
not, and an operator that we cannot convert runs whole, with PyTorch's own kernel and random numbers.
"""

import contextlib
from typing import Any

import torch
from torch._dispatch.python import enable_python_dispatcher
from torch._guards import detect_fake_mode
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx

from .. import decompositions
from ..errors import pytorch_errors
from .gradients import FOR_TRAINING


class Expansions:
    def __init__(self) -> None:
        self._rules = decompositions.for_compile(FOR_TRAINING)
        self._known: dict[object, GraphModule] = {}

    def of(self, node: Node) -> GraphModule | None:
        """A graph that takes the node's `all_input_nodes`, if the node is to be decomposed."""
        if node.target not in self._rules or node.graph.owning_module in self._known.values():
            return None
        key = _description_of(node)
        if key not in self._known:
            self._known[key] = self._trace(node)
        return self._known[key]

    def _trace(self, node: Node) -> GraphModule:
        def run(*operands: Any) -> Any:
            values = dict(zip(node.all_input_nodes, operands, strict=True))
            args, kwargs = torch.fx.map_arg((node.args, node.kwargs), values.__getitem__)
            return node.target(*args, **kwargs)

        examples = [operand.meta["val"] for operand in node.all_input_nodes]
        mode = detect_fake_mode([*examples, node.meta.get("val")])
        with contextlib.ExitStack() as stack:
            for context in pytorch_errors("decompose it"), mode, enable_python_dispatcher(), torch.no_grad():
                stack.enter_context(context)
            if mode.shape_env is not None:
                stack.enter_context(mode.shape_env.ignore_fresh_unbacked_symbols())
                # A backward graph may be compiled long after the guards were written.
                if mode.shape_env.frozen:
                    stack.enter_context(mode.shape_env.error_on_new_guards())
            graph: GraphModule = make_fx(run, self._rules)(*examples)
        graph.graph.eliminate_dead_code()
        return graph


def _description_of(node: Node) -> object:
    """Equal for nodes that decompose alike, as those of a model's repeated layers do."""

    def describe(operand: Node) -> object:
        example = operand.meta["val"]
        if isinstance(example, torch.Tensor):
            place = example.shape, example.stride(), example.storage_offset(), example.device
            example = example.dtype, *place, getattr(example, "constant", None) is not None and id(operand)
        return node.all_input_nodes.index(operand), example

    if node.meta.get("unbacked_bindings"):
        return node
    return node.target, repr(torch.fx.map_arg((node.args, node.kwargs), describe))
