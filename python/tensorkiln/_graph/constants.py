"""Constants, from numbers and arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from .. import _compiler
from .._support.arrays import convert_inputs, numpy_dtype
from .._support.errors import InputError, ModelError
from .types import is_float

_DEFAULT_DTYPES = {"b": "bool", "i": "int64", "u": "uint64", "f": "float32"}


def is_number(value: object) -> bool:
    return isinstance(value, bool | int | float | np.generic)


def default_dtype(value: Any) -> str:
    """Python's numbers and lists have no width of their own."""
    if isinstance(value, _compiler.Symbolic):
        return "int64"
    array = np.asarray(value)
    if isinstance(value, np.generic | np.ndarray) or array.dtype.kind not in _DEFAULT_DTYPES:
        return array.dtype.name
    return _DEFAULT_DTYPES[array.dtype.kind]


def from_number(number: Any, dtype: str) -> _compiler.Value:
    """A float is rounded to fit, but an integer or a bool must come out the same."""
    number = number.item() if isinstance(number, np.generic) else number
    if not isinstance(number, int | float):
        raise InputError(f"{number!r} is not a bool, an integer or a float")
    if is_float(dtype):
        is_huge = isinstance(number, int) and number.bit_length() > 1023
        return _compiler.real_scalar(dtype, (math.inf if number > 0 else -math.inf) if is_huge else number)
    lowest, highest = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    if isinstance(number, float) or not lowest <= number <= highest:
        raise ModelError(f"cannot take {number} as {dtype}\n  hint: cast the other operand first")
    return _compiler.integer_scalar(dtype, (number + 2**63) % 2**64 - 2**63)


def from_array(value: Any, dtype: str | None = None) -> _compiler.Value:
    """A copy, so that a later change to the array does not reach the graph."""
    try:
        if hasattr(value, "detach"):
            value = value.detach()
        if dtype is None and isinstance(value, list | tuple | range):
            dtype = default_dtype(value)
        array = np.asarray(value).copy() if dtype is None else np.array(value, numpy_dtype(dtype), order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise InputError(f"cannot make a constant: {error}") from None
    return _compiler.constant("constant", convert_inputs({"constant": array}, {})["constant"])
