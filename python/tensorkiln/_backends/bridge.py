"""What the compiler and the runtime call: see src/bindings/backends.cpp and runners.cpp."""

from __future__ import annotations

import contextlib
import pkgutil
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from .._support.arrays import Tagged, convert_inputs
from .._support.errors import DeviceError, Error, InputError, ModelError
from . import find
from .interface import Backend, RegionCall, read_only

if TYPE_CHECKING:
    from .. import _compiler

_BOOLEANS = {"true": True, "false": False}


class Opened:
    """A back end with its options set, for the compiler."""

    def __init__(self, backend: Backend) -> None:
        from .._graph.nodes import Listing

        self._backend = backend
        self._listing = Listing()
        self.provider = f"{type(backend).__module__}:{type(backend).__qualname__}"
        self.on_device = backend.memory == "cuda"
        self.runs_unknown = backend._runs_unknown
        self.passes = tuple(backend.passes)

    def claims(self, raw: _compiler.Node) -> bool:
        with _failing(ModelError, self._backend.name, f'judge node "{raw.origin}"'):
            return bool(self._backend.claims(self._listing.add(raw)))

    def compile(self, region: str, graph: _compiler.Module) -> tuple[bytes, list[Tagged]]:
        from .._module import Module

        with _failing(ModelError, self._backend.name, f'compile region "{region}"'):
            payload, constants = self._backend.compile(Module(graph))
            if not isinstance(payload, bytes | bytearray | memoryview):
                raise TypeError(f"the payload must be bytes, not {type(payload).__name__}")
            arrays = {f"constant {i}": np.asarray(constant) for i, constant in enumerate(constants)}
            return bytes(payload), list(convert_inputs(arrays, {}).values())


def open_backend(name: str, options: Mapping[str, str]) -> Opened | None:
    with _failing(DeviceError, name, "start"):
        kind = find(name)
        return None if kind is None else Opened(_instantiate(kind, options))


def load(
    region: str,
    name: str,
    provider: str,
    options: Mapping[str, str],
    payload: bytes,
    constants: list[Tagged],
    on_device: bool,
    device: int,
) -> Callable[..., None]:
    with _failing(DeviceError, name, f'load region "{region}"'):
        kind = find(name) or _import_provider(name, provider)
        if on_device != (kind.memory == "cuda"):
            raise ValueError("it works in another kind of memory than when the model was compiled")
        runner = _instantiate(kind, options).load(payload, read_only(constants), device)
        if not callable(runner):
            raise TypeError(f"load must return a function, not {type(runner).__name__}")

    def run(inputs: list[Any], output_count: int, output: Any, stream: int) -> None:
        with _failing(DeviceError, name, f'run region "{region}"'):
            runner(RegionCall(inputs, output_count, output, stream, on_device))

    return run


def _import_provider(name: str, provider: str) -> type[Backend]:
    """Imports the class that compiled the region, as pickle would."""
    try:
        kind = pkgutil.resolve_name(provider)
    except (ImportError, AttributeError, ValueError) as error:
        raise DeviceError(
            f'the back end "{name}" is not registered, and {provider} cannot be imported: {error}\n'
            "  hint: call tensorkiln.register_backend before loading the model"
        ) from error
    if not isinstance(kind, type) or not issubclass(kind, Backend):
        raise TypeError(f"{provider} is no tensorkiln.Backend")
    return kind


def _instantiate(kind: type[Backend], options: Mapping[str, str]) -> Backend:
    return kind(**{option: _convert(kind, option, text) for option, text in options.items()})


def _convert(kind: type[Backend], option: str, text: str) -> object:
    if option not in kind.defaults:
        known = ", ".join(kind.defaults) or "none"
        raise InputError(f'back end "{kind.name}" has no option "{option}"; it has {known}')
    wanted = type(kind.defaults[option])
    try:
        return _BOOLEANS[text] if wanted is bool else wanted(text)
    except (KeyError, ValueError):
        expected = {bool: "true or false", int: "an integer", float: "a number"}[wanted]
        raise InputError(f'{option} of back end "{kind.name}" must be {expected}, not "{text}"') from None


@contextlib.contextmanager
def _failing(kind: type[Error], name: str, doing: str) -> Iterator[None]:
    try:
        yield
    except Error:
        raise
    except Exception as error:
        raise kind(f'back end "{name}" cannot {doing}: {type(error).__name__}: {error}') from error
