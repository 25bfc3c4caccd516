"""Turns what users have into an ExportedProgram, and converts that."""

from collections.abc import Mapping
from typing import Any

import torch
from torch.export.dynamic_shapes import _combine_args, _tree_map_with_path

from ... import _compiler
from ..._support.errors import InputError, ModelError
from ..errors import TRAINING_HINT, pytorch_errors
from ..signature import Dimensions
from . import torchscript
from .program import convert_program, input_names
from .small_sizes import Example


def import_model(
    model: Any, args: Any, kwargs: Any, dynamic_shapes: Any, weights_as_inputs: bool = False
) -> _compiler.Module:
    state = _state_of(model) if weights_as_inputs else {}
    if isinstance(model, torch.export.ExportedProgram):
        if dynamic_shapes is not None:
            raise InputError("an ExportedProgram already has its shapes; give dynamic_shapes to torch.export")
        return convert_program(model, {}, state)

    args, kwargs = _check_examples(args, kwargs)
    if isinstance(model, torch.jit.ScriptModule | torch.jit.ScriptFunction):
        if not args and not kwargs:
            args = torchscript.traced_inputs(model)
        model = torchscript.as_module(model, len(args), list(kwargs))
    elif isinstance(model, torch.nn.Module):
        _check_evaluation_mode(model)
    else:
        kinds = "an nn.Module, an ExportedProgram or a TorchScript module"
        raise InputError(f"from_torch takes {kinds}, not {type(model).__name__}")
    return _export_and_convert(model, args, kwargs, dynamic_shapes, state)


def _state_of(model: Any) -> Any:
    state = getattr(model, "state_dict", {})
    return state() if callable(state) else state


def _export_and_convert(
    model: Any, args: Any, kwargs: Any, dynamic_shapes: Any, state: Any
) -> _compiler.Module:
    args, kwargs = _distinct((args, kwargs))
    with pytorch_errors("export the model"), torch.no_grad():
        program = torch.export.export(model, args, kwargs, dynamic_shapes=dynamic_shapes, strict=False)
    leaves = torch.utils._pytree.tree_leaves((args, kwargs))
    names = _dimension_names(model, args, kwargs, dynamic_shapes)
    pairs = zip(input_names(program), leaves, strict=True)
    shapes = {name: names[id(leaf)] for name, leaf in pairs if id(leaf) in names}
    return convert_program(program, shapes, state, exported_from=Example(model, args, kwargs))


def _check_examples(args: Any, kwargs: Any) -> tuple[tuple[Any, ...], dict[str, Any]]:
    if isinstance(args, torch.Tensor):
        args = (args,)
    if not isinstance(args, tuple | list):
        raise InputError(f"the example inputs must be a tuple, not {type(args).__name__}")
    if not isinstance(kwargs, Mapping | None):
        raise InputError(f"the example keyword arguments must be a dictionary, not {type(kwargs).__name__}")
    return tuple(args), dict(kwargs or {})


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
    # A captured graph no longer reads the flag. Its operators show the mode that it was captured in.
    if isinstance(model, torch.fx.GraphModule):
        return
    for path, module in model.named_modules():
        if getattr(module, "training", False):
            subject = f'the submodule "{path}"' if path else "the model"
            raise ModelError(f"{subject} is in training mode\n{TRAINING_HINT}")


def _dimension_names(model: Any, args: Any, kwargs: Any, dynamic_shapes: Any) -> dict[int, Dimensions]:
    """The names of the user's `Dim`s, which PyTorch forgets, by the `id` of each example tensor."""
    names: dict[int, Dimensions] = {}
    if not isinstance(dynamic_shapes, dict | tuple | list):
        return names

    def note(_path: object, tensor: Any, dims: Any) -> None:
        if isinstance(tensor, torch.Tensor) and dims is not None:
            by_axis = dims if isinstance(dims, dict) else dict(enumerate(dims))
            names[id(tensor)] = [getattr(by_axis.get(axis), "__name__", None) for axis in range(tensor.dim())]

    examples = _combine_args(model, args, kwargs)
    if not isinstance(dynamic_shapes, dict):
        examples = type(dynamic_shapes)(examples.values())
    _tree_map_with_path(note, examples, dynamic_shapes)
    return names
