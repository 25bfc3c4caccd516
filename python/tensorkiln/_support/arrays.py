"""Turns what callers pass into tensors that the extension modules read, and their results into arrays."""

import importlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .errors import DeviceError, InputError

Array = NDArray[Any]
# A tensor, and whether its 16-bit integers stand for bfloat16, which NumPy cannot exchange.
Tagged = tuple[Any, bool]


def numpy_dtype(name: str) -> np.dtype[Any]:
    if name == "bfloat16":
        try:
            importlib.import_module("ml_dtypes")  # This teaches NumPy the name.
        except ImportError:
            raise DeviceError("NumPy needs ml_dtypes for bfloat16: pip install ml_dtypes") from None
    return np.dtype(name)


def convert_inputs(inputs: Mapping[str, object], dtypes: Mapping[str, str]) -> dict[str, Tagged]:
    """`dtypes` names the dtype of each input that the model has."""
    if not isinstance(inputs, Mapping):
        raise InputError(
            f"inputs must be a dictionary with the keys {list(dtypes)}, not {type(inputs).__name__}"
        )
    converted = {}
    for name, value in inputs.items():
        try:
            converted[name] = _convert(value, dtypes.get(name))
        except (TypeError, ValueError, OverflowError) as error:
            raise InputError(f'input "{name}" is not a valid tensor: {error}') from None
        except MemoryError:
            raise DeviceError(f'out of memory: input "{name}" cannot be copied') from None
    return converted


def convert_outputs(outputs: list[Tagged]) -> list[Array]:
    return [array.view(numpy_dtype("bfloat16")) if is_bfloat16 else array for array, is_bfloat16 in outputs]


def _convert(value: Any, expected: str | None) -> Tagged:
    if not isinstance(value, np.ndarray) and hasattr(value, "__dlpack__"):
        return _from_framework(value), False
    array = np.asarray(value)
    if expected is not None and type(value) in (bool, int, float, list, tuple, range):
        array = _from_python(value, array, expected)
    if array.dtype.kind not in "biuf":
        if array.dtype.name != "bfloat16":
            raise TypeError(f"its dtype is {array.dtype}" + (f", not {expected}" if expected else ""))
        return _exchangeable(array.view(np.uint16)), True
    return _exchangeable(array), False


def _from_framework(tensor: Any) -> Any:
    """PyTorch will not export a tensor that needs gradients, and exports a lazily negated one as it was."""
    return tensor.detach().resolve_neg() if hasattr(tensor, "resolve_neg") else tensor


def _from_python(value: Any, array: Array, expected: str) -> Array:
    """Python's numbers have no width, so they take the input's dtype unless that changes their kind."""
    kinds = "b" if expected == "bool" else "biuf" if "float" in expected else "biu"
    if array.dtype.kind not in kinds and array.size > 0:
        return array
    converted = np.asarray(value, dtype=numpy_dtype(expected))
    # NumPy checks the range of Python's integers, but lets those of an array in a list wrap around.
    if converted.dtype.kind in "iu" and not np.array_equal(converted, array):
        raise OverflowError(f"it holds a value that is out of range for {expected}")
    return converted


def _exchangeable(array: Array) -> Array:
    """DLPack has no byte order, and counts strides in whole elements."""
    if array.dtype.isnative and array.flags.aligned:
        return array
    return array.astype(array.dtype.newbyteorder("="))
