"""Walks over blocks, and exports their control flow."""

from __future__ import annotations

import json
from collections.abc import Sequence

import onnx
from onnx import helper

from .. import _compiler
from .._support.errors import ModelError
from . import elementwise, layers, movement, reductions, vision  # noqa: F401 (They fill RULES.)
from .formulas import export_formula
from .graph import Inexpressible, Tensor, element_type
from .opaque import export_opaque
from .rules import RULES, Call
from .scope import Scope, Size, Sizes


def export_operator(scope: Scope, node: _compiler.Node) -> list[Tensor]:
    """For a node that has no blocks and defines no sizes."""
    if node.operator == "opaque":
        return export_opaque(scope, node)
    result = RULES[node.operator](scope, Call(scope, node)) if node.operator in RULES else None
    if result := result or export_formula(scope, node):
        return result if isinstance(result, list) else [result]
    expansion = _compiler.expansion_of(node)
    if expansion is None:
        raise Inexpressible
    inner = scope.inner()
    for step in expansion.nodes:
        if step.operator != "require":
            inner.values.update(zip(step.outputs, export_operator(inner, step), strict=True))
    return [inner.value(value) for value in expansion.results]


def declare(tensor: Tensor, shape: Sizes, names: dict[Size, str] | None = None) -> onnx.ValueInfoProto:
    dimensions = [size if isinstance(size, int) else (names or {}).get(size) for size in shape]
    return helper.make_tensor_value_info(tensor.name, element_type(tensor.dtype), dimensions)


class Exporter:
    """It goes on after a node that cannot be exported, so that one error lists them all."""

    def __init__(self, module: _compiler.Module) -> None:
        self._module = module
        self._functions = {name: body for name, (body, _) in module.functions().items()}
        self._calls: list[str] = []
        self._refused: dict[tuple[str, str], list[str]] = {}

    def block(self, scope: Scope, block: _compiler.Block) -> list[Tensor]:
        """Its parameters must be defined already."""
        for node in block.nodes:
            symbols = _compiler.symbols_defined_by(node)
            try:
                outputs = self._node(scope, node, symbols)
            except Inexpressible as reason:
                self._refused.setdefault((node.operator, str(reason)), []).append(node.origin)
                outputs = [Tensor("missing", value.dtype) for value in node.outputs]
            for value, tensor in zip(node.outputs, outputs, strict=True):
                scope.define(value, tensor, symbols)
        return [scope.value(value) for value in block.results]

    def check(self) -> None:
        lines = []
        for (operator, reason), origins in sorted(self._refused.items()):
            node = f" in node {json.dumps(origins[0], ensure_ascii=False)}" if origins[0] else ""
            more = f" and {len(origins) - 1} more" if len(origins) > 1 else ""
            lines.append(f'\n  "{operator}"{node}{more}{reason and ": "}{reason}')
        if lines:
            raise ModelError("the module has operators that cannot be exported to ONNX:" + "".join(lines))

    def _node(self, scope: Scope, node: _compiler.Node, symbols: Sizes) -> list[Tensor]:
        match node.operator:
            case "require" | "kill":
                return []
            case "read_sizes":
                sizes = scope.reshape(scope.value(node.inputs[0]), [len(symbols)])
                scope.known.update({symbol: scope.op("Gather", sizes, i) for i, symbol in enumerate(symbols)})
                return []
            case "if":
                return self._branch(scope, node)
            case "loop":
                return self._loop(scope, node, symbols)
            case "call":
                return self._call(scope, node)
        return export_operator(scope, node)

    def _call(self, scope: Scope, node: _compiler.Node) -> list[Tensor]:
        name = node.attributes["callee"]
        if name in self._calls:
            raise Inexpressible(f"the function {json.dumps(name)} is recursive")
        body, sizes = self._functions[name], _compiler.sizes_of_function(self._module, name)
        inner = scope.inner()
        inner.known.update(zip(sizes, map(scope.size, node.attributes.get("sizes", [])), strict=False))
        for parameter, argument in zip(body.parameters, node.inputs, strict=True):
            inner.define(parameter, scope.value(argument), sizes)
        self._calls.append(name)
        results = self.block(inner, body)
        self._calls.pop()
        return results

    def _branch(self, scope: Scope, node: _compiler.Node) -> list[Tensor]:
        branches = {}
        for name, block in zip(("then_branch", "else_branch"), node.blocks, strict=True):
            inner = scope.subgraph()
            results = self.block(inner, block)
            branches[name] = _subgraph(inner, [], results, [value.shape for value in node.outputs])
        if not node.outputs:
            return []
        condition = scope.reshape(scope.value(node.inputs[0]), [])
        branch = helper.make_node("If", [], [], **branches)
        return scope.append(branch, [condition], [value.dtype for value in node.outputs])

    def _loop(self, scope: Scope, node: _compiler.Node, symbols: Sizes) -> list[Tensor]:
        if not node.outputs:
            return []
        block, inner, index = node.blocks[0], scope.subgraph(), symbols[0]
        assert not isinstance(index, int)
        dtypes = ["int64", "bool", *(value.dtype for value in block.parameters)]
        trip, goes_on, *carried = ports = [Tensor(scope.shared.new_name("state"), dtype) for dtype in dtypes]
        inner.known[index] = inner.reshape(trip, [])
        for parameter, tensor in zip(block.parameters, carried, strict=True):
            inner.define(parameter, tensor, symbols)
        results = self.block(inner, block)
        initial = [scope.value(value) for value in node.inputs]
        starts = scope.constant(True, "bool")
        if node.attributes.get("conditional"):
            starts, goes_on = scope.reshape(initial[0], []), inner.reshape(results[0], [])
        shapes = [value.shape for value in block.parameters]
        stacked = [value.shape[1:] for value in node.outputs[len(carried) :]]
        inputs = [declare(port, shape) for port, shape in zip(ports, [[], [], *shapes], strict=True)]
        loop = helper.make_node(
            "Loop", [], [], body=_subgraph(inner, inputs, [goes_on, *results], [[], *shapes, *stacked])
        )
        trips = scope.size(_compiler.parts_of(index)[1])
        outputs = scope.append(loop, [trips, starts, *initial], [value.dtype for value in node.outputs])
        # Without a trip, a stacked output does not learn its symbolic sizes.
        measured = scope.inner()
        for value, tensor in zip(node.outputs, outputs, strict=True):
            measured.define(value, tensor, symbols)
        for position in range(len(carried), len(outputs)):
            outputs[position] = measured.reshape(outputs[position], node.outputs[position].shape)
        return outputs


def _subgraph(
    scope: Scope, inputs: list[onnx.ValueInfoProto], results: list[Tensor], shapes: Sequence[Sizes]
) -> onnx.GraphProto:
    outputs = [declare(scope.op("Identity", y), shape) for y, shape in zip(results, shapes, strict=True)]
    return helper.make_graph(scope.nodes, scope.shared.new_name("block"), inputs, outputs)
