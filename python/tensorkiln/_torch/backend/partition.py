"""Cuts a graph into regions that we compile, and an outer graph that PyTorch runs around them.

Nodes join the open region in their order. One that cannot goes into the outer graph: before the region if it
needs nothing from it, and otherwise after it, which closes the region.

A region gives only new, dense tensors. Where the outer graph needs anything else, such as a view, it asks for
the operands and runs that node again. So results alias one another, and have strides, as in eager PyTorch.
"""

import logging
import operator
from collections.abc import Iterable

import torch
from torch.fx import Node

from ..._support.errors import Error
from .. import memory
from .expansions import Expansions
from .region import Region, SymbolSources

_LOG = logging.getLogger("tensorkiln")


def partition(graph: torch.fx.GraphModule) -> tuple[torch.fx.GraphModule, list[Region]]:
    """The outer graph takes a launcher for each region, and a list of the arguments, which it empties."""
    return _Partition(graph).finish()


class _Partition:
    def __init__(self, graph: torch.fx.GraphModule) -> None:
        self._graph = graph
        self._positions = {node: position for position, node in enumerate(graph.graph.nodes)}
        tensors = (tensor for node in self._positions for tensor in memory.tensors_of(node))
        self._device = next((tensor.device for tensor in tensors if tensor.is_cuda), torch.device("cpu"))
        self._expansions = Expansions()
        self._sources = SymbolSources()
        self._open = self._new_region()
        self._owners: dict[Node, Region] = {}
        self._calls: dict[Region, Node] = {}
        self._reported: set[object] = set()
        self._has_written = False

        self._outer = torch.fx.Graph()
        self._launchers = self._outer.placeholder("launchers")
        arguments = self._outer.placeholder("arguments")
        self._in_outer = {
            node: self._outer.call_function(operator.getitem, (arguments, position))
            for position, node in enumerate(graph.graph.find_nodes(op="placeholder"))
        }
        self._outer.call_method("clear", (arguments,))
        for node in self._positions:
            self._place(node)
            self._sources.note(node)

    def finish(self) -> tuple[torch.fx.GraphModule, list[Region]]:
        regions: list[Region] = []
        for region, call in self._calls.items():
            if not region.has_work():
                self._outer.erase_node(call)
                continue
            with self._outer.inserting_before(call):
                call.update_arg(
                    0, self._outer.call_function(operator.getitem, (self._launchers, len(regions)))
                )
            regions.append(region)
        return torch.fx.GraphModule(self._graph, self._outer), regions

    def _new_region(self) -> Region:
        return Region(self._graph, self._device, self._expansions, self._sources)

    def _place(self, node: Node) -> None:
        if node.op == "output":
            self._close()
            self._emit(node)
        elif node.op != "call_function" or _is_arithmetic_on_sizes(node):
            return
        elif memory.writes_memory(node):
            self._prepare_for_writes(node)
            self._emit(node)
        elif node.target is operator.getitem:
            if region := self._owners.get(node.all_input_nodes[0]):
                region.take_part(node)
                self._owners[node] = region
        else:
            try:
                self._open.take(node)
                self._owners[node] = self._open
            except Error as error:
                self._report(node, error)
                self._emit(node)

    def _report(self, node: Node, error: Error) -> None:
        if not memory.is_view(node) and node.target not in self._reported:
            self._reported.add(node.target)
            _LOG.warning("%s runs in PyTorch: %s", node.target, str(error).partition("\n")[0])

    def _prepare_for_writes(self, first: Node) -> None:
        """Writes to the arguments end a graph. All that was to be computed before them must be."""
        self._close()
        if not self._has_written:
            start = self._positions[first]
            later = (node for node, position in self._positions.items() if position >= start)
            self._provide(n for node in later for n in node.all_input_nodes if self._positions[n] < start)
        self._has_written = True

    def _close(self) -> None:
        region, self._open = self._open, self._new_region()
        self._provide(region.arguments)
        arguments = [self._in_outer[node] for node in region.arguments]
        self._calls[region] = self._outer.call_method("run", (self._launchers, arguments))

    def _emit(self, node: Node) -> None:
        self._provide(node.all_input_nodes)
        self._in_outer[node] = self._outer.node_copy(node, self._in_outer.__getitem__)

    def _provide(self, nodes: Iterable[Node]) -> None:
        """Makes the values of earlier nodes available in the outer graph."""
        missing: set[Node] = set()
        pending = list(nodes)
        while pending:
            node = pending.pop()
            if node not in self._in_outer and node not in missing:
                missing.add(node)
                pending += [] if self._is_given_by_region(node) else node.all_input_nodes
        for node in sorted(missing, key=self._positions.__getitem__):
            if node in self._in_outer:
                continue
            if self._is_given_by_region(node):
                self._fetch(node, self._owners[node])
            else:
                self._emit(node)

    def _is_given_by_region(self, node: Node) -> bool:
        if node not in self._owners or not isinstance(node.meta.get("val"), torch.Tensor):
            return False
        return (
            not memory.is_view(node)
            and not memory.is_uninitialised(node)
            and memory.is_dense(node.meta["val"])
        )

    def _fetch(self, node: Node, region: Region) -> None:
        if region is self._open:
            self._close()
        with self._outer.inserting_after(self._calls[region]):
            part = self._calls[region], region.add_result(node)
            self._in_outer[node] = self._outer.call_function(operator.getitem, part)


def _is_arithmetic_on_sizes(node: Node) -> bool:
    """A region works these out from PyTorch's formulas, and the outer graph runs them if it needs them."""
    reads_size = getattr(node.target, "__name__", "").startswith("sym_")
    return memory.is_number(node) and (reads_size or all(map(memory.is_number, node.all_input_nodes)))
