"""External back ends that are written in Python, and how they are found."""

import importlib
import importlib.util
import inspect
import pkgutil
import re
from typing import TypeVar

from .._support.errors import InputError
from .interface import Backend

BUILT_IN = {
    "onnxruntime": "tensorkiln._backends.onnxruntime:OnnxRuntime",
    "tensorrt": "tensorkiln._backends.tensorrt:TensorRt",
}
_NATIVE = ("blas", "cublas", "cudnn")
_NAME = re.compile(r"[A-Za-z0-9_]+")

_Class = TypeVar("_Class", bound=type[Backend])
_registered: dict[str, type[Backend]] = {}


def register_backend(backend: _Class) -> _Class:
    """Makes a subclass of `Backend` known by its `name`, in place of any earlier one. Also a decorator."""
    if not isinstance(backend, type) or not issubclass(backend, Backend):
        raise InputError(f"register_backend takes a subclass of tensorkiln.Backend, not {backend!r}")
    name = getattr(backend, "name", None)
    if not isinstance(name, str) or not _NAME.fullmatch(name):
        raise InputError(f"{backend.__name__} needs a `name` of letters, digits and underscores")
    if name in BUILT_IN or name in _NATIVE:
        raise InputError(f'the back end "{name}" is built in')
    if inspect.isabstract(backend):
        raise InputError(f"{backend.__name__} lacks {', '.join(sorted(backend.__abstractmethods__))}")
    if backend.memory not in ("host", "cuda"):
        raise InputError(f'the memory of {backend.__name__} must be "host" or "cuda", not {backend.memory!r}')
    for option, default in backend.defaults.items():
        if not option.isidentifier() or option in ("backend", "inline"):
            raise InputError(f'{backend.__name__} cannot have an option named "{option}"')
        if type(default) not in (bool, int, float, str):
            raise InputError(f'the default of option "{option}" must be a bool, an int, a float or a string')
    _registered[name] = backend
    return backend


def find(name: str) -> type[Backend] | None:
    """One that is built in, is registered, or registers itself when kiln_backend_NAME is imported."""
    if name in BUILT_IN:
        built_in: type[Backend] = pkgutil.resolve_name(BUILT_IN[name])
        return built_in
    module = f"kiln_backend_{name}"
    if name not in _registered and _NAME.fullmatch(name) and importlib.util.find_spec(module):
        importlib.import_module(module)
    return _registered.get(name)
