"""Converts an ExportedProgram."""

import logging
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from ... import _compiler, ops
from ..._compiler import Symbolic, size_max
from ..._graph.step import wrap
from ..._graph.value import Value
from ..._module import Module
from ..._support.errors import InputError, ModelError
from .. import decompositions
from ..call import operator_name
from ..errors import TRAINING_HINT, pytorch_errors
from ..gradients import GradientMarks
from ..graph import Scope, check_support
from ..signature import Dimensions, Signature
from ..symbols import SYMBOLIC
from ..tensors import Constants, WeightInputs, as_dtype, check
from . import autograd
from .conditions import Conditions
from .example import Example
from .small_sizes import SmallSizes
from .state import updated_by

_ANOTHER_PATH = "at which the model takes another path than it was exported on"


def input_names(program: torch.export.ExportedProgram) -> list[str]:
    """A name for each leaf of the arguments, tensor or not."""
    return [
        spec.arg.name for spec in program.graph_signature.input_specs if spec.kind == InputKind.USER_INPUT
    ]


@dataclass
class Conversion:
    program: torch.export.ExportedProgram
    shapes: Mapping[str, Dimensions] = field(default_factory=dict)
    exported_from: Example | None = None
    names: list[str] = field(default_factory=list)
    """Of the leaves of the model's arguments, if they are not the program's."""
    passed_through: Mapping[str, torch.Tensor] = field(default_factory=dict)
    """The first values of the buffers that the program takes after those, and gives beside its results."""
    weights_as_inputs: Mapping[str, Any] = field(default_factory=dict)
    owns_weights: bool = False
    """Whether nobody else has them, so that they need no copy."""

    def __post_init__(self) -> None:
        self.names = self.names or ([] if self.passed_through else input_names(self.program))
        if unknown := [name for name in self.shapes if name not in self.names]:
            raise InputError(f'the model has no input "{unknown[0]}"; it has {self.names}')
        with pytorch_errors("decompose the model"), autograd.annotated(self.program):
            self._functional = self.program.run_decompositions(decompositions.for_export())
        if self.exported_from is None and any(map(_drops, self.program.graph.nodes)):
            logging.getLogger("tensorkiln").warning(
                "the model applies dropout, as in training\n%s", TRAINING_HINT
            )
        self.updated = updated_by(self._functional)
        self._weights = {**self._functional.state_dict, **self._functional.constants}
        self._scope = Scope(constants=Constants(copies=not self.owns_weights), draws=True)
        self._scope.marks = GradientMarks()
        self._state: dict[str, Value] = {}

    def module(self) -> _compiler.Module:
        check_support(self._functional.graph_module)
        conditions = Conditions(self.program, self.exported_from)
        with self._scope.building():
            inputs, arguments = self._add_inputs(conditions)
            self._require(conditions)
            outputs, following = self._name_results(self._scope.run(self._functional.graph_module, arguments))
            pairs = {before.name: f"{before.name}.next" for before in self._state.values()}
            if taken := outputs.keys() & pairs.values():
                raise ModelError(f'the model has an output "{taken.pop()}", which is the name of its state')
            outputs |= {pairs[before.name]: following[name] for name, before in self._state.items()}
            graph = self._scope.finish([*inputs, *self._state.values()], outputs)
        return Module(graph).replace(state=pairs, defaults=self._starts())._graph if pairs else graph

    def _add_inputs(self, conditions: Conditions) -> tuple[list[Value], list[object]]:
        """The module's inputs other than state, and the graph's arguments."""
        signature = Signature(self._scope, conditions.bounds)
        weight_inputs = WeightInputs(self.weights_as_inputs, self.names)
        inputs: list[Value] = []
        arguments: list[object] = []
        names, buffers = iter(self.names), iter(self.passed_through)
        placeholders = self._functional.graph.find_nodes(op="placeholder")
        for spec, node in zip(self._functional.graph_signature.input_specs, placeholders, strict=True):
            argument = node.meta.get("val")
            name = next(names, None) if spec.kind == InputKind.USER_INPUT else None
            if name is not None:
                if isinstance(argument, (torch.Tensor, *SYMBOLIC)):
                    argument = signature.add(name, argument, self.shapes.get(name))
                    inputs.append(argument)
            elif spec.kind == InputKind.USER_INPUT or spec.target in self.updated:
                buffer = spec.target or next(buffers)
                name = f"self.{buffer}" if buffer in self.names else buffer
                argument = self._state[buffer] = signature.add(name, argument)
                self._scope.state.add(node)
            elif isinstance(weight := self._weights.get(spec.target), torch.Tensor):
                argument = weight_inputs.find(weight) if node.users else None
                argument = (
                    wrap(self._scope.constants.add(spec.target, weight)) if argument is None else argument
                )
            else:
                raise ModelError(f'the model holds "{spec.target or node.name}", which is not a tensor')
            arguments.append(argument)
        signature.settle()
        arguments = list(map(self._with_formulas, placeholders, arguments))
        return [*inputs, *weight_inputs.values()], arguments

    def _with_formulas(self, node: torch.fx.Node, argument: Any) -> Any:
        """A size that is a formula came in as a symbol of its own."""
        example = node.meta.get("val")
        if not isinstance(example, torch.Tensor) or example.is_complex():
            return argument
        shape = tuple(map(self._scope.symbols.size, example.shape))
        return argument if shape == argument.shape else ops.reshape(argument, shape)

    def _require(self, conditions: Conditions) -> None:
        """Checks at run time what PyTorch assumed of the sizes when it chose a path through the model."""
        symbols = self._scope.symbols

        def require(condition: Any, problem: str) -> None:
            if symbols.knows(condition):
                ours = {symbol.name: str(symbols.size_of(symbol)) for symbol in condition.free_symbols}
                text = re.sub(r"\w+", lambda word: ours.get(word[0], word[0]), str(condition))
                check(symbols.slack(condition), f"has sizes {problem}: it needs {text}")

        self._scope.set_origin("inputs")
        for guard in conditions.guards:
            require(guard, "for which the model was not exported")
        if self.exported_from is None or not conditions.bounds:
            return
        small = SmallSizes(self.program, self.exported_from, conditions, self.updated)
        for symbol, size in small.refused:
            ours = symbols.size_of(symbol)
            check(size_max(ours - size, size - ours) - 1, f"has a size {ours} of {size}, {_ANOTHER_PATH}")
        for condition in small.needed:
            require(condition, _ANOTHER_PATH)

    def _name_results(self, values: list[Any]) -> tuple[dict[str, Value], dict[str, Value]]:
        """The outputs, and the next value of each buffer."""
        results = list(zip(self._functional.graph_signature.output_specs, values, strict=True))
        returned = [result for spec, result in results if spec.kind == OutputKind.USER_OUTPUT]
        structure = self._functional.call_spec.out_spec
        structure = structure.child(0) if self.passed_through else structure
        outputs = {
            name: _as_tensor(result)
            for name, result in zip(_output_names(structure), returned, strict=False)
            if result is not None
        }
        pairs = zip(self.passed_through, returned[structure.num_leaves :], strict=True)
        following = {name: ops.cast(result, self._state[name].dtype) for name, result in pairs}
        for spec, result in results:
            if spec.kind != OutputKind.USER_INPUT_MUTATION and spec.target in self.updated:
                following[spec.target] = _like(self._state[spec.target], result, spec.target)
        if not outputs and not following:
            raise ModelError("the model has no outputs")
        return outputs, following

    def _starts(self) -> dict[str, torch.Tensor]:
        """The first values of the state, where they are not what any state starts with."""
        starts = {}
        for buffer, value in self._state.items():
            start = {**self._weights, **self.passed_through}[buffer].detach().cpu()
            shape = [size if isinstance(size, int) else -1 for size in value.shape]
            if any(size not in (-1, own) and own != 1 for size, own in zip(shape, start.shape, strict=True)):
                raise ModelError(
                    f'the buffer "{buffer}" changes its size, but PyTorch can export the model only for one\n'
                    "  hint: give a sliding window its full size from the start"
                )
            start = start.expand(shape)
            if start.any() or list(start.shape) != [s if isinstance(s, int) else 0 for s in value.shape]:
                starts[value.name] = start.clone(memory_format=torch.contiguous_format)
        return starts


def _drops(node: torch.fx.Node) -> bool:
    is_dropout = re.fullmatch(r"\w*dropout_?", operator_name(node.target)) is not None
    return is_dropout and bool(node.args[1]) and node.args[2] is not False


def _like(before: Value, after: Value, name: str) -> Value:
    sizes = zip(before.shape, after.shape, strict=False)
    if before.ndim != after.ndim or any(isinstance(new, int) and new != old for old, new in sizes):
        raise ModelError(
            f'the program changes the shape of the buffer "{name}"\n'
            "  hint: give from_torch the nn.Module, in which a buffer may grow"
        )
    return ops.reshape(ops.cast(after, before.dtype), before.shape) if before.type != after.type else after


def _as_tensor(result: Any) -> Value:
    if isinstance(result, Value):
        return result
    dtype = {bool: "bool", int: "int64", float: "float64", Symbolic: "int64"}.get(type(result))
    if dtype is None:
        raise ModelError(f"the model returns {result!r}, which is neither a tensor nor a number")
    return as_dtype(result, dtype)


def _output_names(spec: Any) -> list[str]:
    """The keys on the way to each leaf of the result, as in "logits" and "output_1_boxes"."""
    try:
        paths = pytree.tree_flatten_with_path(spec.unflatten(range(spec.num_leaves)))[0]
    except Exception:  # A user's container may not take numbers, or may not name its parts.
        paths = []
    names = {}
    for path, position in paths:
        keys = [str(getattr(key, "key", getattr(key, "name", getattr(key, "idx", key)))) for key in path]
        is_named = bool(path) and not isinstance(path[0], pytree.SequenceKey)
        names[position] = "_".join(keys if is_named else ["output", *keys])
    if len(set(names.values())) != spec.num_leaves:
        return [f"output_{position}" for position in range(spec.num_leaves)]
    return [names[position] for position in range(spec.num_leaves)]
