from __future__ import annotations

from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from . import _runtime
from ._arguments import Path, encode_path, thread_count
from ._arrays import Array, convert_inputs, convert_outputs, numpy_dtype
from ._errors import InputError


class Port(NamedTuple):
    """An input or output. A dimension that varies between runs is a name or a formula."""

    name: str
    shape: tuple[int | str, ...]
    dtype: np.dtype[Any]


class Model:
    """A compiled model, from `compile` or `load`. Any number of threads may run it at once."""

    __module__ = "tensorkiln"

    def __init__(self, _artifact: _runtime.Artifact, _threads: int = 0, /) -> None:
        if not isinstance(_artifact, _runtime.Artifact):
            raise InputError("a Model comes from tensorkiln.compile or tensorkiln.load")
        self._artifact = _artifact
        self._threads = _threads
        self._input_dtypes = {name: dtype for name, _, dtype in _artifact.inputs()}
        self._loaded: _runtime.Model | None = None

    @cached_property
    def inputs(self) -> tuple[Port, ...]:
        """The name, shape and dtype of each input, in the order that calling the model takes them."""
        return tuple(Port(name, shape, numpy_dtype(dtype)) for name, shape, dtype in self._artifact.inputs())

    @cached_property
    def outputs(self) -> tuple[Port, ...]:
        """The name, shape and dtype of each output, in the order that they are returned."""
        return tuple(Port(name, shape, numpy_dtype(dtype)) for name, shape, dtype in self._artifact.outputs())

    def run(self, inputs: Mapping[str, object]) -> list[Array]:
        """Runs the model on arrays given by name, and returns new arrays in the order of `outputs`."""
        return convert_outputs(self._load().run(convert_inputs(inputs, self._input_dtypes)))

    def __call__(self, *inputs: object) -> Any:
        """Runs the model on arrays in the order of `inputs`. A single output comes back bare."""
        names = list(self._input_dtypes)
        if len(inputs) != len(names):
            raise InputError(f"the model takes the inputs {names}, but got {len(inputs)}")
        outputs = self.run(dict(zip(names, inputs, strict=True)))
        return outputs[0] if len(outputs) == 1 else outputs

    def save(self, path: Path) -> None:
        """Writes the artifact. The file appears whole or not at all."""
        self._artifact.save(encode_path(path))

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{name}: {dtype}{list(shape)}" for name, shape, dtype in ports)
            for ports in (self._artifact.inputs(), self._artifact.outputs())
        )
        return f"<tensorkiln.Model ({inputs}) -> ({outputs})>"

    def __reduce__(self) -> tuple[Any, ...]:
        return _unpickle, (self._artifact.to_bytes(), self._threads)

    def _load(self) -> _runtime.Model:
        # Put off until needed, so that a model compiled for another machine can be saved.
        if self._loaded is None:
            self._loaded = _runtime.Model(self._artifact, self._threads)
        return self._loaded


def _unpickle(artifact: bytes, threads: int) -> Model:
    return Model(_runtime.Artifact.from_bytes(artifact), threads)


def load(path: Path, *, threads: int | None = None) -> Model:
    """Loads an artifact, which is native code and must be trusted as any library is.

    Each run uses `threads` threads; by default, one for each CPU that the process may use.
    """
    count = thread_count(threads)
    model = Model(_runtime.Artifact.open(encode_path(path)), count)
    model._load()
    return model
