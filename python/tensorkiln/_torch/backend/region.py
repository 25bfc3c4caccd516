"""Some nodes of a graph, as a module. Its inputs and outputs have their axes in the order of their memory."""

import operator
from typing import Any

import torch
from torch.fx import Node

from ... import _compiler, ops
from ..._graph.value import Value
from ..._support.errors import ModelError
from .. import memory
from ..graph import Scope
from ..signature import Signature
from ..symbols import SYMBOLIC
from ..tensors import DTYPES, as_dtype
from .expansions import Expansions


class SymbolSources:
    """For each of PyTorch's symbols, a node that shows its value: as a size, or else as a number."""

    def __init__(self) -> None:
        self._nodes: dict[Any, Node] = {}

    def note(self, node: Node) -> None:
        example = node.meta.get("val")
        if isinstance(example, torch.SymInt | torch.SymFloat) and example.node.expr.is_Symbol:
            self._nodes.setdefault(example.node.expr, node)
        elif isinstance(example, torch.Tensor) and example.is_cpu | example.is_cuda and _is_plain(example):
            sizes = [size.node.expr for size in example.shape if isinstance(size, torch.SymInt)]
            for size in sizes if all(size.is_Symbol for size in sizes) else []:
                if size not in self._nodes or (
                    node.op == "placeholder" and memory.is_number(self._nodes[size])
                ):
                    self._nodes[size] = node

    def of(self, symbol: Any) -> Node | None:
        return self._nodes.get(symbol)


class Region:
    def __init__(
        self,
        graph: torch.fx.GraphModule,
        device: torch.device,
        expansions: Expansions,
        sources: SymbolSources,
    ) -> None:
        self.device = device
        self.arguments: list[Node] = []
        self.results: list[Node] = []
        self._graph = graph
        self._sources = sources
        self._scope = Scope(expand=expansions.of)
        self._signature = Signature(self._scope)
        self._computed: set[Node] = set()
        self._has_checks = False

    def take(self, node: Node) -> None:
        """Adds a node, or raises the reason why PyTorch must run it."""
        self._check_memory(node)
        if getattr(node.target, "overloadpacket", None) is torch.ops.aten.bernoulli:
            raise ModelError("it draws random numbers")
        expansion = self._scope.expansion_of(node)
        with self._scope.building():
            for operand in node.all_input_nodes:
                self._provide(operand)
            for tensor in memory.tensors_of(node):
                self._define_symbols(*tensor.shape)
            result = self._scope.convert(node, expansion)
        parts = (user.args[1] for user in node.users if user.target is operator.getitem and user.users)
        if any(result[part] is None for part in parts):
            raise ModelError("one of its results has no conversion")
        self._scope.values[node] = result
        self._computed.add(node)
        name = getattr(node.target, "__name__", "")
        self._has_checks |= name.startswith(("_assert_async", "_assert_scalar"))

    def take_part(self, node: Node) -> None:
        """Adds a node that picks a result of one that is here."""
        self._scope.values[node] = self._scope.convert(node)
        self._computed.add(node)

    def add_result(self, node: Node) -> int:
        self.results.append(node)
        return len(self.results) - 1

    def has_work(self) -> bool:
        return bool(self.results) or self._has_checks

    def finish(self) -> _compiler.Module:
        with self._scope.building():
            outputs = {
                f"result_{i}": ops.transpose(self._scope.values[node], memory.axis_order(node.meta["val"]))
                for i, node in enumerate(self.results)
            }
            return self._scope.finish(
                self._signature.inputs.values(), outputs or {"checked": as_dtype(True, "bool")}
            )

    def _check_memory(self, node: Node) -> None:
        used = (each for each in (node, *node.all_input_nodes) if each.users and each.op != "get_attr")
        if any("val" not in each.meta for each in used):
            raise ModelError("PyTorch has not recorded the types of its tensors")
        for tensor in (t for each in (node, *node.all_input_nodes) for t in memory.tensors_of(each)):
            if not _is_plain(tensor) or not (tensor.is_cpu or tensor.device == self.device):
                raise ModelError(f"it has a tensor of {tensor.dtype}, {tensor.layout}, on {tensor.device}")
        if memory.reads_storage(node):
            # PyTorch checks neither where an argument starts in its storage, nor what lies around it.
            base = memory.base_of(node.all_input_nodes[0])
            if base not in self._computed or "scatter" in str(base.target) or "copy" in str(base.target):
                raise ModelError("it reads the memory around a tensor")

    def _provide(self, node: Node) -> None:
        if memory.is_number(node):
            self._define_symbols(node.meta["val"])
        elif node in self._scope.values:
            return
        elif node.op == "get_attr" and _is_code_or_literal(node, self._graph):
            self._scope.values[node] = self._scope.read_attribute(self._graph, node)
        elif isinstance(node.meta.get("val"), torch.Tensor):
            self._add_tensor(node)
        else:
            raise ModelError(f"it takes {node.name}, which is neither a tensor nor a number")

    def _define_symbols(self, *numbers: Any) -> None:
        symbols = self._scope.symbols
        for number in numbers:
            for symbol in sorted(symbols.unknowns(number), key=str):
                source = self._sources.of(symbol)
                if source is None or source in self.arguments:
                    continue
                if memory.is_number(source):
                    self._add_input(source, source.meta["val"])
                else:
                    self._provide(source)

    def _add_tensor(self, node: Node) -> None:
        example = node.meta["val"]
        formulas = (
            size for size in example.shape if isinstance(size, SYMBOLIC) and not size.node.expr.is_Symbol
        )
        self._define_symbols(*formulas)
        order = memory.axis_order(example)
        in_order = example if order == sorted(order) else example.permute(order)
        value = self._add_input(node, in_order)
        # A dimension that is a formula came in as a symbol of its own.
        value = ops.reshape(value, [self._scope.symbols.size(size) for size in in_order.shape])
        self._scope.values[node] = ops.transpose(value, sorted(range(len(order)), key=order.__getitem__))

    def _add_input(self, node: Node, example: Any) -> Value:
        value = self._signature.add(f"argument_{len(self.arguments)}", example)
        self.arguments.append(node)
        return value


def _is_plain(tensor: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and tensor.dtype in DTYPES and not tensor.is_nested


def _is_code_or_literal(node: Node, graph: torch.fx.GraphModule) -> bool:
    """Any other tensor that a graph holds may be the user's, and may change."""
    is_literal = all(user.target is torch.ops.aten.lift_fresh_copy.default for user in node.users)
    return is_literal or isinstance(operator.attrgetter(str(node.target))(graph), torch.fx.GraphModule)
