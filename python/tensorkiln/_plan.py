"""The user's say in the passes of a compile, in the form that src/bindings/passes.cpp reads."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, NamedTuple, TypeVar

from ._module import Module
from ._support.errors import InputError

if TYPE_CHECKING:
    from . import _compiler

_Item = TypeVar("_Item")


class PassReport(NamedTuple):
    """What the `instrument` of `compile` is told after each pass: its name, its time and its result."""

    name: str
    seconds: float
    module: Module


class Plan(NamedTuple):
    enabled: tuple[tuple[str, Callable[[_compiler.Module], _compiler.Module] | None], ...] = ()
    disabled: tuple[str, ...] = ()
    instrument: Callable[[str, float, _compiler.Module], object] | None = None


def make_plan(
    passes: Iterable[str | Callable[[Module], Module]],
    disabled: Iterable[str | Callable[[Module], Module]],
    instrument: Callable[[PassReport], object] | None,
) -> Plan:
    if instrument is not None and not callable(instrument):
        raise InputError(f"instrument must be a function that takes a PassReport, not {instrument!r}")
    return Plan(
        tuple((_name(p), None if isinstance(p, str) else _on_graphs(p)) for p in _items(passes, "passes")),
        tuple(map(_name, _items(disabled, "disabled_passes"))),
        None
        if instrument is None
        else lambda name, seconds, graph: instrument(PassReport(name, seconds, Module(graph))),
    )


def _items(items: Iterable[_Item], what: str) -> Iterable[_Item]:
    if isinstance(items, str | bytes) or not isinstance(items, Iterable):
        raise InputError(f'{what} must be a list such as ["fold_constant"], not {items!r}')
    return items


def _name(item: object) -> str:
    if isinstance(item, str):
        return item
    if not callable(item):
        raise InputError(f"a pass is a name or a function from Module to Module, not {item!r}")
    function = getattr(item, "func", item)  # That of a functools.partial.
    return str(getattr(function, "__name__", type(function).__name__))


def _on_graphs(function: Callable[[Module], Module]) -> Callable[[_compiler.Module], _compiler.Module]:
    def run(graph: _compiler.Module) -> _compiler.Module:
        result = function(Module(graph))
        if not isinstance(result, Module):
            raise InputError(f"the pass {_name(function)} must return a Module, not {type(result).__name__}")
        return result._graph

    return run
