"""Runs a region with its weights compiled in, which `options={"freezing": True}` asks for."""

import threading
from collections.abc import Sequence, Set
from dataclasses import dataclass
from typing import Any

import torch
from torch.multiprocessing.reductions import StorageWeakRef

from ... import _compiler
from ..tensors import Constants
from .cache import Models
from .launcher import Boundary, Program, precision_on
from .region import Region

_Stamp = tuple[int, int]


@dataclass
class _Frozen:
    program: Program
    stamps: dict[int, _Stamp]
    """Of the arguments that are compiled in, by position."""
    storages: dict[int, StorageWeakRef]
    """While a storage lives, no other has its address."""

    def changed(self, arguments: Sequence[Any]) -> set[int]:
        return {
            position
            for position, stamp in self.stamps.items()
            if _stamp_of(arguments[position]) != stamp or self.storages[position].expired()
        }


class FrozenLauncher:
    """One graph serves every instance of a module's class, so there is a program for each set of parameters.

    A change that PyTorch has recorded compiles the region again. If no parameter changed, what did is taken
    for state, and is an input from then on.
    """

    def __init__(self, region: Region, weights: Set[torch.fx.Node]) -> None:
        self._module = region.finish()
        self._device = region.device
        self._boundary = Boundary(region)
        self._weights = {position for position, node in enumerate(region.arguments) if node in weights}
        self._parameters: list[int] | None = None
        self._instances: dict[object, _Frozen] = {}
        self._lock = threading.Lock()

    def run(self, arguments: Sequence[Any]) -> list[torch.Tensor]:
        with self._lock:
            frozen = self._frozen_for(arguments)
        return self._boundary.run(frozen.program, arguments, frozen.stamps)

    def _frozen_for(self, arguments: Sequence[Any]) -> _Frozen:
        if self._parameters is None:
            self._parameters = [i for i in self._weights if isinstance(arguments[i], torch.nn.Parameter)]
        instance = precision_on(self._device), *[arguments[i].data_ptr() for i in self._parameters]
        if frozen := self._instances.get(instance):
            changed = frozen.changed(arguments)
            if not changed:
                return frozen
            if changed.isdisjoint(self._parameters):
                self._weights -= changed
        self._instances = {
            key: frozen
            for key, frozen in self._instances.items()
            if not any(storage.expired() for storage in frozen.storages.values())
        }
        frozen = self._instances[instance] = self._freeze(arguments)
        return frozen

    def _freeze(self, arguments: Sequence[Any]) -> _Frozen:
        builder, constants = _compiler.Builder(), Constants(copies=False)
        values = list(self._module.main().parameters)
        inputs = [value for position, value in enumerate(values) if position not in self._weights]
        for i in self._weights:
            values[i] = constants.add(values[i].name, self._boundary.input(arguments, i))
        results, _ = builder.include(self._module, values, {})
        module = builder.finish_module(inputs, dict(zip(self._module.output_names(), results, strict=True)))
        return _Frozen(
            Program(module, self._device, Models(), precision_on(self._device)),
            {i: _stamp_of(arguments[i]) for i in self._weights},
            {i: StorageWeakRef(arguments[i].untyped_storage()) for i in self._weights},
        )


def _stamp_of(tensor: torch.Tensor) -> _Stamp:
    return tensor.data_ptr(), 0 if tensor.is_inference() else tensor._version
