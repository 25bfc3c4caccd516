"""Dictionaries of arrays in TVM's binary format, so that files written by TVM load."""

from __future__ import annotations

import io
import math
import os
import struct
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from .._errors import TVMError
from .._files import saving
from .arrays import NDArray, array, numpy_dtype, to_numpy
from .devices import Device

_LIST_MAGIC = 0xF7E58D4F05049CB7
_ARRAY_MAGIC = 0xDD5E40F096B4A13F
# The magic, a reserved word, the device, the rank, and the dtype's code, bits and lanes.
_ARRAY_HEAD = "<QQiiiBBH"
_CODES = {"int": 0, "uint": 1, "float": 2, "bfloat": 4}
_BOOL = _CODES["uint"], 1


def save_param_dict(params: Mapping[str, Any]) -> bytearray:
    result = bytearray(struct.pack("<QQQ", _LIST_MAGIC, 0, len(params)))
    for name in params:
        result += struct.pack("<Q", len(name.encode())) + name.encode()
    result += struct.pack("<Q", len(params))
    for value in params.values():
        data = to_numpy(value if isinstance(value, NDArray) else array(value))
        kind = data.dtype.name.rstrip("0123456789")
        code, bits = _BOOL if kind == "bool" else (_CODES[kind], 8 * data.itemsize)
        result += struct.pack(_ARRAY_HEAD, _ARRAY_MAGIC, 0, Device.kDLCPU, 0, data.ndim, code, bits, 1)
        result += struct.pack(f"<{data.ndim + 1}q", *data.shape, data.nbytes)
        result += data.tobytes()
    return result


def load_param_dict(param_bytes: bytes | bytearray) -> dict[str, NDArray]:
    stream = io.BytesIO(param_bytes)
    try:
        magic, _, count = _unpack(stream, "<QQQ")
        if magic != _LIST_MAGIC:
            raise ValueError("it does not start as one")
        names = [_take(stream, *_unpack(stream, "<Q")).decode() for _ in range(count)]
        if _unpack(stream, "<Q") != (count,):
            raise ValueError("its counts of names and arrays differ")
        return {name: _read_array(stream) for name in names}
    except (ValueError, TypeError, OverflowError, struct.error) as error:
        raise TVMError(f"invalid parameters file: {error}") from None


def save_param_dict_to_file(params: Mapping[str, Any], path: str | os.PathLike[str]) -> None:
    with saving(path) as file:
        file.write(save_param_dict(params))


def load_param_dict_from_file(path: str | os.PathLike[str]) -> dict[str, NDArray]:
    return load_param_dict(Path(path).read_bytes())


def _read_array(stream: io.BytesIO) -> NDArray:
    magic, _, _, _, rank, code, bits, lanes = _unpack(stream, _ARRAY_HEAD)
    kind = next((name for name, number in _CODES.items() if number == code), None)
    if magic != _ARRAY_MAGIC or kind is None or lanes != 1 or rank < 0:
        raise ValueError("an array has a wrong header")
    dtype = numpy_dtype("bool" if (code, bits) == _BOOL else f"{kind}{bits}")
    *shape, size = _unpack(stream, f"<{rank + 1}q")
    if size != math.prod(shape) * dtype.itemsize:
        raise ValueError("an array's size does not match its shape")
    return array(np.frombuffer(_take(stream, size), dtype).reshape(shape))


def _unpack(stream: io.BytesIO, layout: str) -> tuple[Any, ...]:
    return struct.unpack(layout, _take(stream, struct.calcsize(layout)))


def _take(stream: io.BytesIO, size: int) -> bytes:
    data = stream.read(size)
    if len(data) != size:
        raise ValueError("it ends too soon")
    return data
