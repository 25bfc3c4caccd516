"""Refuses a model whose results depend on what an earlier run left in an attribute that is not a buffer.

torch.export takes such an attribute for a constant, so every run of the artifact would be like the first.
Most attributes that change are harmless caches and records. So we run the model to tell them apart.
"""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch
from torch.utils import _pytree as pytree

from ..._support.errors import ModelError
from ..errors import COMPILE_HINT
from .example import Example
from .small_sizes import agree, copies

Place = tuple[str, str]
"""The path of a submodule, and the name of its attribute."""

_OF_EVERY_MODULE = frozenset(vars(torch.nn.Module()))


@contextlib.contextmanager
def watching(model: torch.nn.Module) -> Iterator[list[Place]]:
    """Around an export. Gives the attributes that it assigns, or whose lists and dictionaries it changes."""
    before: dict[Place, list[Any]] = {}
    changed: list[Place] = []

    def remember(*_: object) -> None:
        before.update(_contents_of(model))

    def compare(*_: object) -> None:
        for place, leaves in _contents_of(model).items():
            if place not in before or list(map(id, leaves)) != list(map(id, before[place])):
                changed.append(place)

    with model.register_forward_pre_hook(remember), model.register_forward_hook(compare):
        yield changed


@contextlib.contextmanager
def dropping_new(model: torch.nn.Module) -> Iterator[None]:
    """torch.export restores the attributes that there were, but leaves its stand-ins in new ones."""
    tables = [(vars(module), set(vars(module))) for module in model.modules()]
    try:
        yield
    finally:
        for table, names in tables:
            for name in table.keys() - names:
                del table[name]


def _contents_of(model: torch.nn.Module) -> dict[Place, list[Any]]:
    return {
        (path, name): pytree.tree_leaves(value)
        for path, module in model.named_modules()
        for name, value in vars(module).items()
        if name not in _OF_EVERY_MODULE
    }


def refuse_memory(example: Example, changed: Sequence[Place]) -> None:
    if not changed:
        return
    try:
        first, _ = _run(example, changed, {})
        # With other inputs, since the attributes may hold the example's already.
        _, left = _run(example, changed, {}, disturbed=True)
    except Exception:
        return  # What only exports, as with weights on the meta device, cannot be tried.

    def matter(places: Sequence[Place]) -> bool:
        try:
            return not agree(_run(example, changed, {p: left[p] for p in places if p in left})[0], first)
        except Exception:
            return True

    # Results that differ with no attribute carried over show nothing.
    if not matter(changed) or matter([]):
        return
    suspects = changed
    while len(suspects) > 1:
        halves = suspects[: len(suspects) // 2], suspects[len(suspects) // 2 :]
        if (half := next(filter(matter, halves), None)) is None:
            break
        suspects = half
    name = ".".join(suspects[0]).lstrip(".")
    raise ModelError(
        f'the model keeps "{name}" from one run for the next, and only a buffer can be state\n'
        f"  hint: register it as a buffer, or pass it in and out\n{COMPILE_HINT}"
    )


def _run(
    example: Example, changed: Sequence[Place], starts: Mapping[Place, Any], disturbed: bool = False
) -> tuple[list[torch.Tensor], dict[Place, Any]]:
    """The results, and what the run leaves in the attributes. Those in `starts` begin with that value."""
    tables = {place: vars(example.model.get_submodule(place[0])) for place in changed}
    with example.trial([*example.model.buffers(), *example.model.parameters()]):
        for place, table in tables.items():
            if place in starts or place[1] in table:
                table[place[1]] = _copy_of(starts[place] if place in starts else table[place[1]])
        inputs = example.args, example.kwargs
        args, kwargs = pytree.tree_map_only(torch.Tensor, _disturb, inputs) if disturbed else _copy_of(inputs)
        results = copies([example.model(*args, **kwargs), list(example.model.buffers())])
        return results, {place: table[place[1]] for place, table in tables.items() if place[1] in table}


def _copy_of(value: Any) -> Any:
    """Lists and dictionaries are copied too, so that a run cannot append to the model's own."""
    return pytree.tree_map_only(torch.Tensor, torch.clone, value)


def _disturb(tensor: torch.Tensor) -> torch.Tensor:
    return tensor + torch.rand_like(tensor) if tensor.is_floating_point() else tensor.clone()
