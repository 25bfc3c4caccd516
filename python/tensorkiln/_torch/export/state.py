"""The buffers that a model updates, which become state.

torch.export knows of writes in place. It overlooks an assignment in a submodule, and lets no buffer grow,
so a buffer that is assigned is passed into the model and out of it instead.
"""

import contextlib
import copy
import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.export.graph_signature import OutputKind
from torch.fx.experimental.symbolic_shapes import statically_known_true
from torch.utils import _pytree as pytree

from ..._support.errors import ModelError
from ..errors import TRAINING_HINT
from ..symbols import size_hint
from .example import Example, with_weights_of

_LEAST_EXAMPLE = 2
_GROWTH_HINT = "  hint: register a tensor with all its axes, and with a size of 0 along one that grows"


@dataclass
class Changes:
    """What one run does to a model's attributes."""

    assigned: dict[str, dict[int, int]] = field(default_factory=dict)
    """For each buffer that another tensor replaces, the sizes that change, by axis."""
    numbers: list[str] = field(default_factory=list)


@contextlib.contextmanager
def watching(model: torch.nn.Module) -> Iterator[Changes]:
    """Around an export, during which the buffers are stand-ins."""
    changes, numbers = Changes(), _numbers_of(model)
    before: dict[str, torch.Tensor] = {}

    def remember(*_: object) -> None:
        before.update(model.named_buffers(remove_duplicate=False))

    def compare(*_: object) -> None:
        for name, buffer in model.named_buffers(remove_duplicate=False):
            if name not in before:
                _report_new_buffer(name)
            elif before[name] is not buffer:
                changes.assigned[name] = _new_sizes(name, before[name].shape, buffer.shape)
        for name, number in _numbers_of(model).items():
            if name in numbers and not statically_known_true(number == numbers[name]):
                changes.numbers.append(name)

    with model.register_forward_pre_hook(remember), model.register_forward_hook(compare):
        yield changes


def _report_new_buffer(name: str) -> None:
    """It may only be a table that is made on first use. torch.export takes that, but only in a submodule."""
    problem = (
        f'the buffer "{name}" gets its first tensor as the model runs, so it cannot be state\n{_GROWTH_HINT}'
    )
    if "." not in name:
        raise ModelError(problem)
    logging.getLogger("tensorkiln").warning("%s", problem)


def _numbers_of(model: torch.nn.Module) -> dict[str, Any]:
    return {
        f"{path}.{name}".lstrip("."): value
        for path, module in model.named_modules()
        for name, value in vars(module).items()
        if type(value) in (int, torch.SymInt)
    }


def _new_sizes(name: str, old: Sequence[int], new: Sequence[Any]) -> dict[int, int]:
    if len(old) != len(new):
        raise ModelError(
            f'the model changes the rank of its buffer "{name}" from {len(old)} to {len(new)}\n{_GROWTH_HINT}'
        )
    return {
        axis: size_hint(size, _LEAST_EXAMPLE)
        for axis, size in enumerate(new)
        if not statically_known_true(size == old[axis])
    }


def updated_by(functional: torch.export.ExportedProgram) -> list[str]:
    kinds = OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION
    names = [spec.target for spec in functional.graph_signature.output_specs if spec.kind in kinds]
    called = {node.target for node in functional.graph.nodes}
    trains = torch.ops.aten._native_batch_norm_legit_functional.default in called
    if trains and (statistics := [name for name in names if name.endswith("running_mean")]):
        raise ModelError(f'the model is in training mode: it updates "{statistics[0]}"\n{TRAINING_HINT}')
    return names


@contextlib.contextmanager
def passing_through(example: Example, assigned: Mapping[str, Mapping[int, int]]) -> Iterator[Example]:
    """A model that takes the leaves of the arguments and those buffers, and gives results and buffers."""
    model, structure = example.model, pytree.tree_structure((example.args, example.kwargs))
    places = [(model.get_submodule(path), name) for path, _, name in (n.rpartition(".") for n in assigned)]

    def forward(leaves: list[Any], buffers: list[torch.Tensor]) -> Any:
        for (owner, name), buffer in zip(places, buffers, strict=True):
            vars(owner)[name] = buffer
        try:
            args, kwargs = structure.unflatten(leaves)
            return model(*args, **kwargs), [getattr(*place) for place in places]
        finally:
            for owner, name in places:
                del vars(owner)[name]

    buffers = [
        _larger(getattr(*place), sizes) for place, sizes in zip(places, assigned.values(), strict=True)
    ]
    dims = example.dims(), [dict.fromkeys(sizes, torch.export.Dim.AUTO) for sizes in assigned.values()]
    tables = [(owner._buffers, copy.copy(owner._buffers)) for owner, _ in places]
    try:
        for owner, name in places:
            del owner._buffers[name]
        yield Example(with_weights_of(model, forward), (example.leaves, buffers), {}, dims)
    finally:
        for table, entries in tables:
            table.clear()
            table.update(entries)


def _larger(buffer: torch.Tensor, new_sizes: Mapping[int, int]) -> torch.Tensor:
    """An example at which PyTorch leaves the sizes open. A size of 1 may be about to be broadcast."""
    shape = list(buffer.shape)
    for axis, new in new_sizes.items():
        shape[axis] = max(new if shape[axis] == 1 else shape[axis], _LEAST_EXAMPLE)
    return buffer.new_zeros(shape)
