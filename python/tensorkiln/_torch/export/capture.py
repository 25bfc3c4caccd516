"""Turns what users have into an ExportedProgram, and converts that."""

import contextlib
from collections.abc import Mapping
from typing import Any

import torch

from ... import _compiler
from ..._support.errors import Error, InputError, ModelError
from ..errors import TRAINING_HINT, without_deprecations
from ..signature import Dimensions
from . import attributes, autograd, detection, failures, quantized, state, torchscript
from .conditions import noting_conditions
from .example import Example
from .program import Conversion, input_names


def import_model(
    model: Any, args: Any, kwargs: Any, dynamic_shapes: Any, weights_as_inputs: bool = False
) -> _compiler.Module:
    weights = _state_dict_of(model) if weights_as_inputs else {}
    if isinstance(model, torch.export.ExportedProgram):
        if dynamic_shapes is not None:
            raise InputError("an ExportedProgram already has its shapes; give dynamic_shapes to torch.export")
        return Conversion(model, weights_as_inputs=weights).module()

    args, kwargs = _distinct(_check_examples(args, kwargs))
    if isinstance(model, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        if not args and not kwargs:
            args = torchscript.traced_inputs(model)
        model = torchscript.as_module(model, len(args), list(kwargs))
    elif isinstance(model, torch.nn.Module):
        # A captured graph no longer reads the flag. Its operators show the mode that it was captured in.
        is_captured = isinstance(model, torch.fx.GraphModule)
        model = quantized.as_module(model) if quantized.is_quantized(model) else model
        if not is_captured:
            _check_evaluation_mode(model)
    else:
        kinds = "an nn.Module, an ExportedProgram or a TorchScript module"
        raise InputError(f"from_torch takes {kinds}, not {type(model).__name__}")
    return convert_example(Example(model, args, kwargs, dynamic_shapes), weights_as_inputs=weights)


def convert_example(
    example: Example, shapes: Mapping[str, Dimensions] = {}, **options: Any
) -> _compiler.Module:
    """`shapes` take the place of the names of the example's `Dim`s."""
    with state.watching(example.model) as changes, attributes.watching(example.model) as changed:
        program = _export(example, example)
    attributes.refuse_memory(example, changed)
    names = input_names(program)
    shapes = {**_dimension_names(example, names), **shapes}
    starts = {name: example.model.get_buffer(name) for name in changes.assigned}
    with contextlib.ExitStack() as stack:
        if starts:
            original, example = example, stack.enter_context(state.passing_through(example, changes.assigned))
            program = _export(example, original)
        conversion = Conversion(program, shapes, example, names, starts, **options)
        if changes.numbers and (starts or conversion.updated):
            raise ModelError(
                f'the model changes its attribute "{changes.numbers[0]}", and only a buffer can be state\n'
                "  hint: register it as a buffer that holds the number"
            )
        return conversion.module()


def _export(example: Example, original: Example) -> torch.export.ExportedProgram:
    arguments = example.model, example.args, example.kwargs
    try:
        with (
            without_deprecations(),
            torch.no_grad(),
            autograd.following_modes(example.model),
            detection.exportable(),
            noting_conditions(example),
            attributes.dropping_new(original.model),
        ):
            return torch.export.export(*arguments, dynamic_shapes=example.dynamic_shapes, strict=False)
    except Error:
        raise
    except Exception as error:
        raise failures.explain(error, example, torchscript.is_stand_in(original.model)) from error


def _state_dict_of(model: Any) -> Any:
    entries = getattr(model, "state_dict", {})
    return entries() if callable(entries) else entries


def _check_examples(args: Any, kwargs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(args, torch.Tensor):
        args = (args,)
    if not isinstance(args, tuple | list):
        raise InputError(f"the example inputs must be a tuple, not {type(args).__name__}")
    if not isinstance(kwargs, Mapping | None):
        raise InputError(f"the example keyword arguments must be a dictionary, not {type(kwargs).__name__}")
    examples = tuple(args), dict(kwargs or {})
    if any(getattr(leaf, "is_quantized", False) for leaf in torch.utils._pytree.tree_leaves(examples)):
        raise ModelError(
            "the model takes a quantised tensor\n  hint: take floats, and begin with a QuantStub"
        )
    return examples


def _distinct(examples: Any) -> Any:
    """PyTorch would take a tensor that is given twice for one input, and ignore the other."""
    seen: set[int] = set()

    def copy_if_seen(tensor: torch.Tensor) -> torch.Tensor:
        storage = tensor.untyped_storage()._cdata if tensor.layout == torch.strided else id(tensor)
        if storage in seen:
            return tensor.clone()
        seen.add(storage)
        return tensor

    return torch.utils._pytree.tree_map_only(torch.Tensor, copy_if_seen, examples)


def _check_evaluation_mode(model: torch.nn.Module) -> None:
    for path, module in model.named_modules():
        # Dropout that is turned on again inside a model is meant, as for Monte Carlo estimates.
        is_meant = path and isinstance(module, torch.nn.modules.dropout._DropoutNd)
        if getattr(module, "training", False) and not is_meant:
            subject = f'the submodule "{path}"' if path else "the model"
            raise ModelError(f"{subject} is in training mode\n{TRAINING_HINT}")


def _dimension_names(example: Example, names: list[str]) -> dict[str, Dimensions]:
    """The names of the user's `Dim`s, which PyTorch forgets."""
    return {
        name: [getattr(dims.get(axis), "__name__", None) for axis in range(leaf.dim())]
        for name, leaf, dims in zip(names, example.leaves, example.dims(), strict=True)
        if isinstance(dims, dict) and isinstance(leaf, torch.Tensor)
    }
