"""The types of tensors and functions, and the names of dtypes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Integral
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from .._compiler import MAX_SIZE, Symbolic
from .._support.arrays import numpy_dtype
from .._support.errors import InputError

Size: TypeAlias = int | Symbolic

_SHORT_NAMES = {
    "bool": "bool",
    "bfloat16": "bf16",
    **{f"{kind}{bits}": f"{kind[0]}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)},
    **{f"float{bits}": f"f{bits}" for bits in (16, 32, 64)},
}


def dtype_name(dtype: DTypeLike) -> str:
    try:
        name = dtype if isinstance(dtype, str) or dtype is None else np.dtype(dtype).name
    except (TypeError, ValueError):
        name = None
    if name not in _SHORT_NAMES:
        raise InputError(f"{dtype!r} is not one of the dtypes {', '.join(sorted(_SHORT_NAMES))}")
    return name


def is_float(dtype: str) -> bool:
    return "float" in dtype


def working_type(dtype: str) -> str:
    """The arithmetic of 16-bit floats is done in float32, and rounded once."""
    return "float32" if dtype.endswith("float16") else dtype


@dataclass(frozen=True, init=False, repr=False)
class Type:
    """A tensor's dtype and shape. A dimension is a size, or a name for one that varies."""

    __module__ = "tensorkiln"

    _dtype: str
    shape: tuple[Size | str, ...]

    def __init__(self, dtype: DTypeLike, shape: Sequence[Size | str] = ()) -> None:
        if isinstance(shape, str) or not isinstance(shape, Iterable):
            raise InputError(f"a shape must be a sequence of sizes and names, not {shape!r}")
        object.__setattr__(self, "_dtype", dtype_name(dtype))
        object.__setattr__(self, "shape", tuple(map(_dimension, shape)))

    @property
    def dtype(self) -> np.dtype[Any]:
        return numpy_dtype(self._dtype)

    def __repr__(self) -> str:
        return f"{_SHORT_NAMES[self._dtype]}[{', '.join(map(str, self.shape))}]"


@dataclass(frozen=True, init=False, repr=False)
class FunctionType:
    """The type of a function that is passed or returned."""

    __module__ = "tensorkiln"

    parameters: tuple[Types, ...]
    returns: Types

    def __init__(self, *parameters: Types, returns: Types) -> None:
        object.__setattr__(self, "parameters", checked_types(parameters))
        object.__setattr__(self, "returns", checked_types(returns))

    def __repr__(self) -> str:
        return f"fn({', '.join(map(repr, self.parameters))}) -> {self.returns!r}"


Types: TypeAlias = "Type | FunctionType | Sequence[Types]"


def checked_types(types: object) -> Any:
    if isinstance(types, tuple | list):
        return tuple(map(checked_types, types))
    if not isinstance(types, Type | FunctionType):
        raise InputError(f"expected a Type, a FunctionType or a tuple of them, not {types!r}")
    return types


def _dimension(size: object) -> Size | str:
    if isinstance(size, Symbolic) or (isinstance(size, str) and size):
        return size
    if isinstance(size, Integral) and not isinstance(size, bool) and 0 <= int(size) <= MAX_SIZE:
        return int(size)
    raise InputError(f"a dimension must be a name or an integer from 0 to {MAX_SIZE}, not {size!r}")
