"""Converts an ExportedProgram."""

import copy
from collections.abc import Mapping
from typing import Any

import torch
from torch.export.graph_signature import InputKind, OutputKind
from torch.utils import _pytree as pytree

from ... import _compiler
from ..._compiler import Symbolic, size_max
from ..._graph.step import wrap
from ..._graph.value import Value
from ..._support.errors import InputError, ModelError
from .. import decompositions
from ..errors import TRAINING_HINT, pytorch_errors
from ..graph import Scope, check_support
from ..signature import Dimensions, Signature
from ..symbols import SYMBOLIC
from ..tensors import Constants, WeightInputs, as_dtype, check
from .small_sizes import Example, sizes_that_differ


def input_names(program: torch.export.ExportedProgram) -> list[str]:
    """A name for each leaf of the arguments, tensor or not."""
    return [
        spec.arg.name for spec in program.graph_signature.input_specs if spec.kind == InputKind.USER_INPUT
    ]


def convert_program(
    program: torch.export.ExportedProgram,
    shapes: Mapping[str, Dimensions],
    state: Mapping[str, Any] | None = None,
    *,
    exported_from: Example | None = None,
    owns_weights: bool = False,
) -> _compiler.Module:
    """The weights that are in `state` become inputs. The others are copied, unless nobody else has them."""
    names = input_names(program)
    if unknown := [name for name in shapes if name not in names]:
        raise InputError(f'the model has no input "{unknown[0]}"; it has {names}')
    with pytorch_errors("decompose the model"):
        functional = program.run_decompositions(decompositions.for_export())
    _check_stateless(functional)
    check_support(functional.graph_module)

    scope = Scope(constants=Constants(copies=not owns_weights))
    with scope.building():
        inputs, arguments = _add_inputs(scope, functional, names, shapes, WeightInputs(state or {}, names))
        _require_guards(scope, program)
        for symbol, size in sizes_that_differ(program, exported_from) if exported_from else []:
            ours = scope.symbols.size_of(symbol)
            problem = "at which the model takes another path than it was exported on"
            check(size_max(ours - size, size - ours) - 1, f"has a size {ours} of {size}, {problem}")
        return scope.finish(inputs, _name_outputs(functional, scope.run(functional.graph_module, arguments)))


def _add_inputs(
    scope: Scope,
    functional: torch.export.ExportedProgram,
    names: list[str],
    shapes: Mapping[str, Dimensions],
    weight_inputs: WeightInputs,
) -> tuple[list[Value], list[object]]:
    """The module's inputs, and the graph's arguments."""
    signature = Signature(scope)
    weights = {**functional.state_dict, **functional.constants}
    arguments: list[object] = []
    remaining = iter(names)
    placeholders = functional.graph.find_nodes(op="placeholder")
    for spec, node in zip(functional.graph_signature.input_specs, placeholders, strict=True):
        example = node.meta.get("val")
        if spec.kind == InputKind.USER_INPUT:
            name = next(remaining)
            varies = isinstance(example, (torch.Tensor, *SYMBOLIC))
            arguments.append(signature.add(name, example, shapes.get(name)) if varies else example)
        elif isinstance(weights.get(spec.target), torch.Tensor):
            weight = weights[spec.target]
            as_input = weight_inputs.find(weight) if node.users else None
            arguments.append(wrap(scope.constants.add(spec.target, weight)) if as_input is None else as_input)
        else:
            raise ModelError(f'the model holds "{spec.target or node.name}", which is not a tensor')
    return [*signature.inputs.values(), *weight_inputs.values()], arguments


def _name_outputs(functional: torch.export.ExportedProgram, values: list[Any]) -> dict[str, Value]:
    results = zip(functional.graph_signature.output_specs, values, strict=True)
    returned = [result for spec, result in results if spec.kind == OutputKind.USER_OUTPUT]
    outputs = {
        name: _as_tensor(result)
        for name, result in zip(_output_names(functional), returned, strict=True)
        if result is not None
    }
    if not outputs:
        raise ModelError("the model has no outputs")
    return outputs


def _as_tensor(result: Any) -> Value:
    if isinstance(result, Value):
        return result
    dtype = {bool: "bool", int: "int64", float: "float64", Symbolic: "int64"}.get(type(result))
    if dtype is None:
        raise ModelError(f"the model returns {result!r}, which is neither a tensor nor a number")
    return as_dtype(result, dtype)


def _check_stateless(program: torch.export.ExportedProgram) -> None:
    kinds = OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION
    changed = [spec.target for spec in program.graph_signature.output_specs if spec.kind in kinds]
    if any(name.endswith(("running_mean", "num_batches_tracked")) for name in changed):
        raise ModelError(f'the model is in training mode: it updates "{changed[0]}"\n{TRAINING_HINT}')
    if changed:
        raise ModelError(
            f"the model changes {changed} as it runs, but an artifact keeps nothing between runs\n"
            "  hint: pass that state as an input and return its new value"
        )


def _require_guards(scope: Scope, program: torch.export.ExportedProgram) -> None:
    """Checks at run time what PyTorch assumed of the sizes when it chose a path through the model."""
    examples = [node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")]
    sizes = [size for example in examples for size in getattr(example, "shape", [example])]
    number = next((size for size in sizes if isinstance(size, SYMBOLIC)), None)
    if number is None:
        return
    if not number.node.shape_env.guards and program._guards_code:
        _restore_guards(program)
    scope.set_origin("inputs")
    for guard in number.node.shape_env.guards:
        condition = number.node.shape_env.replace(guard.expr)
        # Unequal to 0 or 1 is assumed for the sake of strides and broadcasting, and we check the latter.
        is_about_strides = type(condition).__name__ == "Unequality" and condition.rhs in (0, 1)
        if not is_about_strides and scope.symbols.knows(condition):
            message = f"has sizes for which the model was not exported: it needs {condition}"
            check(scope.symbols.slack(condition), message)


def _restore_guards(program: torch.export.ExportedProgram) -> None:
    """A saved program keeps its guards as Python code. Running that on its fake inputs records them again."""
    specs = zip(program.graph_signature.input_specs, program.graph.find_nodes(op="placeholder"), strict=True)
    examples = [node.meta.get("val") for spec, node in specs if spec.kind == InputKind.USER_INPUT]
    with pytorch_errors("restore the model's conditions on sizes"):
        program = copy.copy(program)
        program._example_inputs = program._example_inputs or program.call_spec.in_spec.unflatten(examples)
        program.module()._guards_fn(*examples)


def _output_names(program: torch.export.ExportedProgram) -> list[str]:
    """The keys on the way to each leaf of the result, as in "logits" and "output_1_boxes"."""
    spec = program.call_spec.out_spec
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
