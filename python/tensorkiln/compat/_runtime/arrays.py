"""`tvm.nd`. An array on a CUDA device is in its memory, and any other is in the host's."""

from __future__ import annotations

import importlib
import math
from typing import Any

import numpy as np

import tensorkiln as kiln

from .._errors import NotSupported, TVMError, as_tvm_errors
from .devices import Device, cpu


class NDArray:
    def __init__(self, held: Any, device: Device, /) -> None:
        # What a native model takes and gives: a NumPy array or a kiln.DeviceArray.
        self.held = held
        self.device = device

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.held.shape)

    @property
    def dtype(self) -> str:
        return str(self.held.dtype.name)

    def numpy(self) -> Any:
        return self.held.copy() if isinstance(self.held, np.ndarray) else self.held.numpy()

    asnumpy = numpy

    def copyfrom(self, source_array: Any) -> NDArray:
        """NumPy data must have the shape, and is cast. Another NDArray need only have as many bytes."""
        if isinstance(source_array, NDArray):
            return source_array.copyto(self)
        source = np.asarray(source_array)
        if source.shape != self.shape:
            raise ValueError(f"array shape do not match the shape of NDArray {source.shape} vs {self.shape}")
        self._write(source.astype(self.held.dtype, copy=False))
        return self

    def copyto(self, target: NDArray | Device) -> NDArray:
        if isinstance(target, Device):
            return array(to_numpy(self), target)
        sizes = [math.prod(each.shape) * each.held.dtype.itemsize for each in (self, target)]
        if sizes[0] != sizes[1]:
            raise TVMError(
                f"cannot copy an array of {sizes[0]} bytes to one of {sizes[1]}: the sizes must match"
            )
        is_alike = (self.shape, self.dtype, self.device) == (target.shape, target.dtype, target.device)
        if is_alike and isinstance(self.held, kiln.DeviceArray):
            target.held = self.held  # Nothing ever writes to one.
        else:
            target._write(np.ravel(to_numpy(self)).view(target.held.dtype).reshape(target.shape))
        return target

    def same_as(self, other: object) -> bool:
        return self is other

    def __setitem__(self, key: Any, value: Any) -> None:
        if key != slice(None):
            raise ValueError("Array only support set from numpy array")
        self.copyfrom(value)

    def __array__(self, dtype: Any = None, copy: object = None) -> Any:
        return np.asarray(self.numpy(), dtype)

    def __dlpack__(self, **options: Any) -> Any:
        return self.held.__dlpack__(**options)

    def __dlpack_device__(self) -> Any:
        return self.held.__dlpack_device__()

    def to_dlpack(self) -> Any:
        return self.__dlpack__()

    def __str__(self) -> str:
        return str(to_numpy(self))

    def __repr__(self) -> str:
        return f"<tvm.nd.NDArray shape={self.shape}, {self.device}>\n{to_numpy(self)!r}"

    def _write(self, data: Any) -> None:
        if isinstance(self.held, np.ndarray):
            self.held[...] = data
        else:
            self.held = array(data, self.device).held


def to_numpy(value: Any) -> Any:
    """Unlike `numpy()`, it copies only if it must."""
    held = value.held if isinstance(value, NDArray) else value
    return held.numpy() if isinstance(held, kiln.DeviceArray) else np.asarray(held)


@as_tvm_errors()
def array(
    arr: Any, device: Device | None = None, mem_scope: None = None, *, ctx: Device | None = None
) -> NDArray:
    place, data = device or ctx or cpu(), to_numpy(arr)
    if data.dtype.kind not in "biuf" and data.dtype.name != "bfloat16":
        raise ValueError(f"an NDArray cannot hold {data.dtype}")
    if place.kind == "cuda":
        return NDArray(kiln.DeviceArray.from_numpy(data, place.device_id), place)
    if place.kind != "cpu":
        kiln.device_name(place.kind, place.device_id)
    return NDArray(np.array(data, data.dtype.newbyteorder("="), order="C"), place)


def empty(
    shape: Any,
    dtype: Any = "float32",
    device: Device | None = None,
    mem_scope: None = None,
    *,
    ctx: Device | None = None,
) -> NDArray:
    """It holds zeros."""
    place, zeros = device or ctx or cpu(), np.zeros(shape, numpy_dtype(dtype))
    return NDArray(zeros, place) if place.kind == "cpu" else array(zeros, place)


class _Capsule:
    """Gives a bare DLPack capsule the protocol that NumPy asks for."""

    def __init__(self, capsule: object) -> None:
        self._capsule = capsule

    def __dlpack__(self, **_: object) -> Any:
        return self._capsule


class _Writable:
    """NumPy will not write to what came through DLPack before 1.0, which has no flag to say that it may."""

    def __init__(self, view: Any) -> None:
        self._view = view
        self.__array_interface__ = {**view.__array_interface__, "data": (view.ctypes.data, False)}


def from_dlpack(dltensor: Any) -> NDArray:
    """The array shares its memory with the tensor or the capsule."""
    is_capsule = type(dltensor).__name__ == "PyCapsule"
    if not is_capsule and not hasattr(dltensor, "__dlpack__"):
        raise AttributeError(
            f"from_dlpack takes a capsule or has __dlpack__, unlike {type(dltensor).__name__}"
        )
    try:
        view = np.from_dlpack(_Capsule(dltensor) if is_capsule else dltensor)
    except (BufferError, RuntimeError, ValueError) as error:
        raise NotSupported(
            f"from_dlpack takes a tensor in the host's memory, and a capsule only once: {error}"
        ) from None
    return NDArray(np.asarray(_Writable(view)) if is_capsule else view, cpu())


def numpy_dtype(dtype: Any) -> np.dtype[Any]:
    if isinstance(dtype, str) and dtype == "bfloat16":
        importlib.import_module("ml_dtypes")  # This teaches NumPy the name.
    result: np.dtype[Any] = np.dtype(dtype)
    return result
