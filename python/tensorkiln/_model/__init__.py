from __future__ import annotations

import os
import threading
from collections.abc import Iterable, Mapping
from functools import cached_property
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from .. import _runtime
from .._support.arguments import Path, device_number, encode_path, integer, thread_count
from .._support.arrays import convert_inputs, convert_outputs, numpy_dtype
from .._support.cuda_libraries import offer_packaged_libraries
from .._support.errors import InputError
from .._support.sources import NO_SOURCES, Sources
from . import cuda
from .destinations import Destinations
from .state import State


class Port(NamedTuple):
    """An input or output. A dimension that varies between runs is a name or a formula."""

    name: str
    shape: tuple[int | str, ...]
    dtype: np.dtype[Any]

    @property
    def has_default(self) -> bool:
        """Whether a run may leave this input out."""
        return False


class _PortWithDefault(Port):
    """A class and not a field, so that a port stays a tuple of three."""

    __slots__ = ()

    @property
    def has_default(self) -> bool:
        return True

    def __repr__(self) -> str:
        return repr(Port(*self)).removesuffix(")") + ", has_default=True)"


class Model:
    """A compiled model, from `compile` or `load`. Any number of threads may run it at once."""

    __module__ = "tensorkiln"

    def __init__(
        self,
        _artifact: _runtime.Artifact,
        _threads: int = 0,
        _device: int = 0,
        _sources: Sources = NO_SOURCES,
        _forced_level: str = "",
        /,
    ) -> None:
        if not isinstance(_artifact, _runtime.Artifact):
            raise InputError("a Model comes from tensorkiln.compile or tensorkiln.load")
        self._artifact = _artifact
        self._threads = _threads
        self._device = _device
        self._sources = _sources
        self._forced_level = _forced_level
        self._is_for_cuda = _artifact.is_for_cuda()
        self._input_dtypes = {name: dtype for name, _, dtype in _artifact.inputs()}
        self._output_names = [name for name, _, _ in _artifact.outputs()]
        self._state_dtypes = {name: dtype for name, _, dtype in _artifact.state()}
        self._defaulted = frozenset(_artifact.defaulted_inputs())
        self._loaded: _runtime.Model | None = None
        self._loading: dict[int, threading.Lock] = {}

    @property
    def target(self) -> str:
        """What it was compiled for, such as "cpu" or "cuda:sm_90"."""
        return self._artifact.target()

    @property
    def levels(self) -> tuple[str, ...]:
        """The kinds of CPU that a "cpu:any" model has code for, from the best down. Others have none."""
        return tuple(self._artifact.levels())

    @property
    def level(self) -> str | None:
        """The one of `levels` that runs here."""
        if not self.levels:
            return None
        self._load()
        return self._artifact.level()

    @cached_property
    def inputs(self) -> tuple[Port, ...]:
        """The name, shape and dtype of each input, in the order that calling the model takes them."""
        return tuple(
            (_PortWithDefault if name in self._defaulted else Port)(name, shape, numpy_dtype(dtype))
            for name, shape, dtype in self._artifact.inputs()
        )

    @cached_property
    def outputs(self) -> tuple[Port, ...]:
        """The name, shape and dtype of each output, in the order that they are returned."""
        return tuple(Port(name, shape, numpy_dtype(dtype)) for name, shape, dtype in self._artifact.outputs())

    @cached_property
    def state(self) -> tuple[Port, ...]:
        """The name, shape and dtype of each piece of a `State`. With none, runs need no state."""
        return tuple(Port(name, shape, numpy_dtype(dtype)) for name, shape, dtype in self._artifact.state())

    @cached_property
    def metadata(self) -> Mapping[str, str]:
        """The text that came with the model, such as its labels or its tokenizer."""
        return MappingProxyType(self._artifact.metadata())

    def new_state(self) -> State:
        """A `State` for a model that keeps one between runs. It starts empty or zero."""
        return State(self, self._load().new_state())

    def run(
        self,
        inputs: Mapping[str, object],
        *,
        out: object = None,
        state: State | None = None,
        seed: int | None = None,
        stream: object = None,
    ) -> list[Any]:
        """Runs the model on arrays given by name, and returns new arrays in the order of `outputs`.

        An input that has a default may be left out. A model with state needs a `state`, which the run carries
        on, or if it fails leaves as it was. Random numbers are fresh on each run, unless there is a `seed`.

        `out` has arrays to write the outputs into, which are then returned in place of new ones: a mapping by
        name, a list with None for any other output, or the array of the only output. Each must have its
        output's dtype and shape. A run that fails may have written part of them.

        Given a `stream` or any tensor on its device, a CUDA model puts its work on that stream and returns
        `DeviceArray`s. The stream defaults to PyTorch's current one for PyTorch's tensors.
        """
        if state is not None and not isinstance(state, State):
            raise InputError(f"state must come from Model.new_state, and not be {type(state).__name__}")
        kept = None if state is None else state._state
        bits = None if seed is None else integer(seed, "seed", 0, 2**64 - 1)
        into = None if out is None else Destinations(out, self._output_names)
        if not isinstance(inputs, Mapping) or not self._takes_stream(inputs.values(), into, stream):
            tensors = convert_inputs(inputs, self._input_dtypes)
            if into is None:
                return convert_outputs(self._load().run(tensors, kept, bits))
            return into.merge(convert_outputs(self._load().run(tensors, kept, bits, into.export())))
        if inputs.keys() != self._input_dtypes.keys():
            self._load().check_names(list(inputs))
        ordered = [inputs.get(name, cuda.LEFT_OUT) for name in self._input_dtypes]
        return cuda.run(self._load(), self._input_dtypes, ordered, stream, kept, bits, into)

    def __call__(self, /, *inputs: object, **named: Any) -> Any:
        """Like `run`, with the arrays in the order of `inputs` or by name. A single output comes back bare.

        `out`, `state`, `seed` and `stream` are those of `run`, unless they name an input not given yet.
        """
        given = dict(zip(self._input_dtypes, inputs, strict=False))
        options = {}
        for name, value in named.items():
            is_open = name in self._input_dtypes and name not in given and not isinstance(value, State)
            if name in ("out", "state", "seed", "stream") and not is_open:
                options[name] = value
            elif name in given:
                raise InputError(f'input "{name}" is given twice')
            else:
                given[name] = value
        by_name = len(named) - len(options)
        if len(inputs) != len(self._input_dtypes) and (
            len(inputs) > len(self._input_dtypes)
            or (by_name == 0 and not self._input_dtypes.keys() - given.keys() <= self._defaulted)
        ):
            raise InputError(f"the model takes the inputs {list(self._input_dtypes)}, but got {len(inputs)}")
        outputs = self.run(given, **options)
        return outputs[0] if len(outputs) == 1 else outputs

    def save(self, path: Path) -> None:
        """Writes the artifact. The file appears whole or not at all, and is on the disk afterwards.

        It does not replace a file that the model was compiled from.
        """
        encoded = encode_path(path)
        self._sources.refuse_to_replace(encoded)
        self._artifact.save(encoded)

    def __repr__(self) -> str:
        inputs, outputs = (
            ", ".join(f"{name}: {dtype}{list(shape)}" for name, shape, dtype in ports)
            for ports in (self._artifact.inputs(), self._artifact.outputs())
        )
        return f"<tensorkiln.Model ({inputs}) -> ({outputs})>"

    def __reduce__(self) -> tuple[Any, ...]:
        forced = (self._forced_level,) if self._forced_level else ()
        return _unpickle, (self._artifact.to_bytes(), self._threads, self._device, *forced)

    def _takes_stream(self, inputs: Iterable[object], out: Destinations | None, stream: object) -> bool:
        if stream is not None and not self._is_for_cuda:
            raise InputError("only a model compiled for CUDA runs on a stream")
        return self._is_for_cuda and (
            stream is not None or any(map(cuda.is_on_device, [*inputs, *(out.tensors if out else ())]))
        )

    def _load(self) -> _runtime.Model:
        # Put off until needed, so that a model compiled for another machine can be saved.
        if self._loaded is None:
            # One lock for each process, as a fork may inherit one that is held.
            with self._loading.setdefault(os.getpid(), threading.Lock()):
                if self._loaded is None:
                    self._artifact = self._artifact.at_level(self._forced_level)
                    if self._is_for_cuda:
                        offer_packaged_libraries()
                    self._loaded = _runtime.Model(self._artifact, self._threads, self._device)
        return self._loaded


# Stored pickles name this function, so it keeps its module, its name and its parameters.
def _unpickle(artifact: bytes, threads: int, device: int = 0, level: str = "") -> Model:
    return Model(_runtime.Artifact.from_bytes(artifact), threads, device, NO_SOURCES, level)


def device_name(kind: str, device: int = 0) -> str:
    """The name of a "cuda" or "opencl" device. If there is no such device, a `DeviceError` says why."""
    if kind not in ("cuda", "opencl"):
        raise InputError(f'kind must be "cuda" or "opencl", not {kind!r}')
    find = _runtime.cuda_device_name if kind == "cuda" else _runtime.opencl_device_name
    return find(device_number(device))


def load(
    path: Path,
    *,
    threads: int | None = None,
    device: int = 0,
    share_weights: bool = False,
    level: str | None = None,
) -> Model:
    """Loads an artifact, which is native code and must be trusted as any library is.

    Each run uses `threads` threads; by default, one for each core that the process may use.
    `device` chooses among the CUDA or OpenCL devices, for a model that was compiled for one.
    `level` forces one of the `Model.levels` of "cpu:any", in place of the best that this machine can run.

    The whole file is read and checked, and does not matter afterwards. With `share_weights` the weights are
    checked but stay in it, so that processes share their memory. Then nothing may write into that file while
    the model lives; deleting it or renaming another over it is safe.
    """
    count, number = thread_count(threads), device_number(device)
    if level is not None and not isinstance(level, str):
        raise InputError(f'level must be a string such as "avx2", not {level!r}')
    artifact = _runtime.Artifact.open(encode_path(path), bool(share_weights), count, level or "")
    model = Model(artifact, count, number, NO_SOURCES, level or "")
    model._load()
    return model
