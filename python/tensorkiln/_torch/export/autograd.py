"""Annotates the nodes whose gradients a model switches off or replaces. PyTorch's decompositions keep the
annotations, but nothing else of `no_grad`, `detach_` and `autograd.Function`."""

import contextlib
import sys
import threading
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any
from unittest import mock

import torch
import torch._higher_order_ops.wrap
from torch.fx import Node
from torch.fx.proxy import TracerBase

from ..gradients import RULE, STOPPED, rule_of
from ..memory import is_view, writes_memory

aten = torch.ops.aten

# The export runs without gradients, so this False may be a mode that the model has saved and now restores.
_SWITCHED_OFF = "the model calls set_grad_enabled(False) around it; use torch.no_grad() instead"
_WRITTEN = "the model changes a tensor in place without gradients, or detaches it in place"
_IN_FUNCTION = "it is in {}, whose own backward is not imported"
# The attribute in which a mode keeps the rule that it restores.
_RULE_BEFORE = "_tensorkiln_rule_before"
# The nodes that run a part of the model in another mode.
_BODY_POSITIONS = {
    torch.ops.higher_order.wrap_with_set_grad_enabled: 1,
    torch.ops.higher_order.wrap_with_autocast: 4,
}

CURRENT_RULE: ContextVar[str | None] = ContextVar("rule", default=None)
"""For the nodes that are being traced."""


def _annotate(node: Node, rule: str) -> None:
    node.meta = {**node.meta, "custom": {**node.meta.get("custom", {}), RULE: rule}}


@contextlib.contextmanager
def following_modes(model: torch.nn.Module) -> Iterator[None]:
    """Around an export without gradients, in which the model's own `no_grad` would leave no trace."""
    follower = _Follower()
    with contextlib.ExitStack() as stack:
        stack.enter_context(model.register_forward_pre_hook(follower.start, prepend=True))
        stack.enter_context(model.register_forward_hook(follower.stop, always_call=True))
        for owner, name, substitute in follower.substitutes():
            stack.enter_context(mock.patch.object(owner, name, substitute))
        yield


class _Follower:
    def __init__(self) -> None:
        self._thread: int | None = None
        self._depth = 0  # A model may call itself.

    def start(self, *_: object) -> None:
        self._depth += 1
        if self._depth == 1:
            self._thread = threading.get_ident()

    def stop(self, *_: object) -> None:
        self._depth -= 1
        if self._depth == 0:
            self._thread = None
            CURRENT_RULE.set(None)

    def substitutes(self) -> Iterator[tuple[Any, str, Any]]:
        yield TracerBase, "create_node", self._annotating(TracerBase.create_node)
        for mode in torch.no_grad, torch.enable_grad, torch.inference_mode, torch.set_grad_enabled:
            yield mode, "__enter__", self._entering(mode.__enter__)
            yield mode, "__exit__", self._leaving(mode.__exit__)
        yield torch.set_grad_enabled, "__init__", self._setting(torch.set_grad_enabled.__init__)
        yield (
            torch.autograd.Function,
            "apply",
            classmethod(self._applying(vars(torch.autograd.Function)["apply"])),
        )

    def _switch(self, mode: Any) -> None:
        if self._thread != threading.get_ident():
            return
        vars(mode).setdefault(_RULE_BEFORE, CURRENT_RULE.get())
        if isinstance(mode, torch.set_grad_enabled):
            CURRENT_RULE.set(
                None if mode.mode else STOPPED if CURRENT_RULE.get() == STOPPED else _SWITCHED_OFF
            )
        elif isinstance(mode, torch.inference_mode):
            CURRENT_RULE.set(STOPPED if mode.mode else None)
        else:
            CURRENT_RULE.set(STOPPED if isinstance(mode, torch.no_grad) else None)

    def _entering(self, original: Any) -> Any:
        def enter(mode: Any) -> None:
            original(mode)
            self._switch(mode)

        return enter

    def _leaving(self, original: Any) -> Any:
        def leave(mode: Any, *failure: Any) -> None:
            original(mode, *failure)
            if self._thread == threading.get_ident() and _RULE_BEFORE in vars(mode):
                CURRENT_RULE.set(vars(mode).pop(_RULE_BEFORE))

        return leave

    def _setting(self, original: Any) -> Any:
        def create(instance: Any, mode: bool) -> None:
            original(instance, mode)
            # PyTorch's other modes are made of this one.
            if not _is_of_pytorch(sys._getframe(1).f_globals.get("__name__", "")):
                self._switch(instance)

        return create

    def _applying(self, original: Any) -> Any:
        def apply(function: Any, *args: Any, **kwargs: Any) -> Any:
            if self._thread != threading.get_ident():
                return original.__get__(None, function)(*args, **kwargs)
            # The modes inside it do not count. PyTorch's own, as for checkpoints, have the plain gradient.
            before, self._thread = CURRENT_RULE.get(), None
            if before is None and not _is_of_pytorch(function.__module__):
                CURRENT_RULE.set(_IN_FUNCTION.format(function.__qualname__))
            try:
                return original.__get__(None, function)(*args, **kwargs)
            finally:
                self._thread = threading.get_ident()
                CURRENT_RULE.set(before)

        return apply

    def _annotating(self, original: Any) -> Any:
        def create_node(*args: Any, **kwargs: Any) -> Node:
            node: Node = original(*args, **kwargs)
            if (rule := CURRENT_RULE.get()) is not None:
                _annotate(node, rule)
            elif self._thread == threading.get_ident() and not torch._C._is_fwd_grad_enabled():
                # The only trace of a call through `f = F.apply`, which was bound before the substitute.
                _annotate(node, _IN_FUNCTION.format("an autograd.Function"))
            return node

        return create_node


def _is_of_pytorch(module: str) -> bool:
    return module.partition(".")[0] == "torch"


@contextlib.contextmanager
def annotated(program: torch.export.ExportedProgram) -> Iterator[None]:
    """Around the decomposition, with the rules that the program's own nodes show."""
    originals: dict[Node, dict[str, Any]] = {}

    def annotate(node: Node, rule: str) -> None:
        originals.setdefault(node, node.meta)
        _annotate(node, rule)

    buffers = program.graph_signature.inputs_to_buffers
    nodes = _nodes_in(program.graph_module)
    for node in nodes:
        if node.target is torch.ops.higher_order.wrap_with_set_grad_enabled and not node.args[0]:
            for inner in node, *_nodes_in(_body_of(node)):
                annotate(inner, STOPPED)
        elif node.target is aten.detach_.default:
            # The decomposition drops it.
            x = node.args[0]
            if x.op == "call_function" and len(x.users) == 1:
                annotate(x, STOPPED)
            else:
                for user in node.users:
                    annotate(user, _WRITTEN)
        elif writes_memory(node) and _hides_write(node, buffers):
            annotate(node, _WRITTEN)
    try:
        with contextlib.ExitStack() as stack:
            # What a body's own code traces has the annotations of the node that calls it, and not its own.
            for body in (_body_of(node) for node in nodes if node.target in _BODY_POSITIONS):
                if any(map(rule_of, _nodes_in(body))):
                    stack.enter_context(mock.patch.object(body, "forward", torch.fx.Interpreter(body).run))
            yield
    finally:
        for node, original in originals.items():
            node.meta = original


def _nodes_in(module: torch.fx.GraphModule) -> list[Node]:
    graphs = [part.graph for part in module.modules() if isinstance(part, torch.fx.GraphModule)]
    return [node for graph in graphs for node in graph.nodes]


def _body_of(node: Node) -> torch.fx.GraphModule:
    return node.graph.owning_module.get_submodule(node.args[_BODY_POSITIONS[node.target]].target)


def _hides_write(node: Node, buffers: Any) -> bool:
    """Whether autograd overlooks this write, and so keeps the gradient that the tensor had before."""
    is_hidden = rule_of(node) == STOPPED
    while (is_view(node) or writes_memory(node)) and node.all_input_nodes:
        is_hidden |= node.target is aten.detach.default or rule_of(node) == STOPPED
        node = node.all_input_nodes[0]
    return is_hidden and rule_of(node) != STOPPED and node.name not in buffers
