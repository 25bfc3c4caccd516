"""Walks a functional FX graph of ATen operators and converts each node."""

from __future__ import annotations

import copy
import operator
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any

import torch

from .. import _compiler, ops
from .._builder.builder import Builder
from .._graph.random import SEED
from .._graph.step import adding_to, wrap
from .._graph.value import Value
from .._support.errors import InternalError, ModelError
from . import conversions  # noqa: F401 (it fills the table)
from .call import CONVERSIONS, Call, conversion_name, is_complex, operator_name
from .errors import COMPILE_HINT
from .gradients import GradientMarks
from .symbols import SYMBOLIC, Symbols
from .tensors import DTYPES, Constants, dtype_name

_MAX_PLACES_SHOWN = 8


Expand = Callable[[torch.fx.Node], torch.fx.GraphModule | None]


class Scope:
    """One block of the graph that is being built. `expand` gives a graph to convert in a node's place."""

    def __init__(
        self, constants: Constants | None = None, expand: Expand = lambda _: None, draws: bool = False
    ) -> None:
        self.builder = Builder()
        self.symbols = Symbols()
        self.constants = constants or Constants()
        self.values: dict[torch.fx.Node, Any] = {}
        self.draws = draws
        self.marks: GradientMarks | None = None
        self.state: set[torch.fx.Node] = set()
        self.writes: dict[torch.fx.Node, Any] = {}
        self._expand = expand

    def building(self) -> AbstractContextManager[None]:
        """All that makes values must run inside this."""
        return adding_to(self.builder._graph)

    def set_origin(self, origin: str) -> None:
        self.builder._graph.given_origin = origin
        self.builder._graph.scope.native.set_origin(origin)

    def finish(self, inputs: Iterable[Value], outputs: Mapping[str, Value]) -> _compiler.Module:
        results = {name: value._raw for name, value in outputs.items()}
        graph, parameters = self.builder._graph, [value._raw for value in inputs]
        if graph.seed is None:
            return graph.root.native.finish_module(parameters, results)
        return graph.root.native.finish_module([*parameters, graph.seed], results).attach(seed=SEED)

    def nested(self) -> Scope:
        """For a branch or a loop body, which keeps the symbols that it defines to itself."""
        inner = self._beside()
        inner.symbols = Symbols(self.symbols)
        return inner

    def run(self, module: torch.fx.GraphModule, arguments: Sequence[object]) -> list[Any]:
        """Adds the graph's nodes, and returns its results."""
        self.values.update(zip(module.graph.find_nodes(op="placeholder"), arguments, strict=True))
        for node in module.graph.nodes:
            if node.op == "placeholder" and self.marks is not None:
                self.marks.add_argument(node, self.values[node])
            elif node.op == "get_attr":
                self.values[node] = self.read_attribute(module, node)
            elif node.op == "call_function" and not (_is_arithmetic_on_numbers(node) or self._is_moot(node)):
                result = self.convert(node, self.expansion_of(node))
                self.values[node] = result if self.marks is None else self.marks.finish(node, result)
        results = self._look_up(module.graph.output_node().args[0])
        return list(results) if isinstance(results, list | tuple) else [results]

    def read_attribute(self, module: torch.fx.GraphModule, node: torch.fx.Node) -> Any:
        held = operator.attrgetter(node.target)(module)
        return wrap(self.constants.add(node.target, held)) if isinstance(held, torch.Tensor) else held

    def expansion_of(self, node: torch.fx.Node) -> torch.fx.GraphModule | None:
        """What `convert` needs: None if the node has a conversion. It is an error if it has neither."""
        expansion = self._expand(node)
        if expansion is None and node.target is not operator.getitem and not _has_conversion(node):
            raise ModelError(f"there is no conversion for {node.target}")
        return expansion

    def _is_moot(self, node: torch.fx.Node) -> bool:
        is_check = node.target is torch.ops.aten._assert_scalar.default
        return is_check and any(self.symbols.is_open(each.meta.get("val")) for each in node.all_input_nodes)

    def _beside(self) -> Scope:
        """For another graph's nodes in the same block."""
        other = copy.copy(self)
        other.values = {}
        return other

    def _look_up(self, argument: Any) -> Any:
        def find(node: torch.fx.Node) -> Any:
            number = node.meta.get("val")
            if isinstance(number, SYMBOLIC) or node not in self.values:
                return self.symbols.resolve(number)
            return self.values[node]

        return torch.fx.map_arg(argument, find)

    def convert(self, node: torch.fx.Node, expansion: torch.fx.GraphModule | None = None) -> Any:
        if node.target is operator.getitem:
            return self.values[node.args[0]][node.args[1]]
        origin = "/".join(filter(None, (module_path(node), node.name)))
        self.set_origin(origin)
        try:
            return self._conform(node, self._convert(node, expansion), node.meta.get("val"))
        except ModelError as error:
            raise ModelError(f'node "{origin}" ({node.target}) {error}') from None

    def _convert(self, node: torch.fx.Node, expansion: torch.fx.GraphModule | None) -> Any:
        if expansion is not None:
            results = self._beside().run(expansion, self._look_up(node.all_input_nodes))
            if not isinstance(node.meta.get("val"), list | tuple):
                return results[0]
            # A definition need not give a result that only gradients use.
            used = {user.args[1] for user in node.users if user.users}
            return [result if part in used else None for part, result in enumerate(results)]
        args, options = list(self._look_up(node.args)), dict(self._look_up(node.kwargs))
        schema = node.target._schema.arguments if isinstance(node.target, torch._ops.OpOverload) else []
        for parameter in schema[len(args) :]:
            options.setdefault(parameter.name, parameter.default_value)
            if not parameter.kwarg_only:
                args.append(options.pop(parameter.name))
        return CONVERSIONS[conversion_name(node)](Call(self, node, options), *args)

    def _conform(self, node: torch.fx.Node, result: Any, expected: Any) -> Any:
        """Gives a result PyTorch's dtype, and learns the sizes that depend on data."""
        if isinstance(expected, list | tuple) and result is not None:
            return [self._conform(node, *pair) for pair in zip(result, expected, strict=True)]
        if not isinstance(result, Value) or not isinstance(expected, torch.Tensor):
            return result
        if expected.is_complex():
            return ops.cast(result, dtype_name(expected.dtype.to_real()))
        if result.ndim != expected.dim() or any(
            isinstance(ours, int) and isinstance(theirs, int) and ours != theirs
            for ours, theirs in zip(result.shape, expected.shape, strict=True)
        ):
            raise InternalError(
                f"{node.target} gave the shape {list(result.shape)}, not {list(expected.shape)}"
            )
        for ours, theirs in zip(result.shape, expected.shape, strict=True):
            if self.symbols.unknowns(theirs) or node.meta.get("unbacked_bindings"):
                self.symbols.unify(theirs, ours, "a size")
        # A view at a position that depends on data has an offset that only PyTorch's own checks read.
        if node.meta.get("unbacked_bindings") and self.symbols.unknowns(expected.storage_offset()):
            self.symbols.leave_open(expected.storage_offset())
        return ops.cast(result, dtype_name(expected.dtype))


def module_path(node: torch.fx.Node) -> str:
    """The submodule that a node comes from, as in "features.3.conv"."""
    stack = node.meta.get("nn_module_stack") or {"": ("", "")}
    path: str = node.meta.get("custom", {}).get("module_path") or list(stack.values())[-1][0]
    # torch.compile starts it with the variable that holds the model.
    return re.sub(r"^[LG]\['\w+'\]\.?", "", path)


def check_support(module: torch.fx.GraphModule) -> None:
    """Raises one error that lists every operator without a conversion."""
    if any(map(is_complex, module.graph.output_node().all_input_nodes)):
        raise ModelError("the model returns complex numbers\n  hint: return torch.view_as_real of them")
    places: dict[str, dict[str, None]] = {}
    for graph in (part.graph for part in module.modules() if isinstance(part, torch.fx.GraphModule)):
        for node in graph.nodes:
            if node.op == "call_function" and (problem := _problem_with(node)):
                path = module_path(node)
                places.setdefault(problem, {})[f'"{path}"' if path else "the top-level module"] = None
    if not places:
        return
    lines = [f"the model uses {len(places)} unsupported operator{'s' if len(places) > 1 else ''}:"]
    for problem, paths in places.items():
        more = f" and {len(paths) - _MAX_PLACES_SHOWN} more" if len(paths) > _MAX_PLACES_SHOWN else ""
        lines.append(f"  {problem}, in {', '.join(list(paths)[:_MAX_PLACES_SHOWN])}{more}")
    lines.append("  hint: tensorkiln.register_torch_conversion defines an operator in terms of others")
    lines.append(COMPILE_HINT)
    raise ModelError("\n".join(lines))


def _problem_with(node: torch.fx.Node) -> str | None:
    if node.target is operator.getitem or _is_arithmetic_on_numbers(node):
        return None
    if not _has_conversion(node):
        return f"{node.target}{' on complex numbers' * conversion_name(node).startswith('complex:')}"
    result = node.meta.get("val")
    if isinstance(result, torch.Tensor) and result.dtype.to_real() not in DTYPES:
        return f"{node.target} giving {result.dtype}"
    return None


def _has_conversion(node: torch.fx.Node) -> bool:
    return conversion_name(node) in CONVERSIONS


def _is_arithmetic_on_numbers(node: torch.fx.Node) -> bool:
    """Such a node needs no conversion, since PyTorch has worked out a formula for its result."""
    return (
        isinstance(node.meta.get("val"), (*SYMBOLIC, int, float))
        and node.target is not operator.getitem
        and operator_name(node.target) not in CONVERSIONS
    )
