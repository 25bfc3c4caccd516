"""Tensors in a CUDA device's memory, and the streams that order the work on them."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from .. import _runtime
from .._support.arguments import device_number
from .._support.arrays import Array, convert_inputs, convert_outputs, numpy_dtype
from .._support.errors import InputError
from .destinations import Destinations

_CUDA, _CUDA_MANAGED = 2, 13  # DLPack's device types.
_DEFAULT_STREAM = 1  # DLPack's name for it, which CUDA also takes.
_NO_ORDERING = -1

LEFT_OUT = object()


class DeviceArray:
    """A tensor in a CUDA device's memory. `torch.from_dlpack` and its like take it without a copy."""

    __module__ = "tensorkiln"
    __slots__ = ("_stream", "_tensor")

    def __init__(self, _tensor: _runtime.DeviceTensor, _stream: object, /) -> None:
        if type(_tensor) is not _runtime.DeviceTensor:
            raise InputError("a DeviceArray comes from running a CUDA model on device tensors")
        self._tensor = _tensor
        self._stream = _stream  # Keeps the caller's stream alive.

    @staticmethod
    def from_numpy(array: object, device: int = 0) -> DeviceArray:
        """A copy of a host array in the memory of that CUDA device."""
        tagged = convert_inputs({"array": array}, {})["array"]
        return DeviceArray(_runtime.DeviceTensor.from_host(*tagged, device_number(device)), _DEFAULT_STREAM)

    @property
    def shape(self) -> tuple[int, ...]:
        return self._tensor.shape()

    @property
    def dtype(self) -> np.dtype[Any]:
        return numpy_dtype(self._tensor.dtype())

    def numpy(self) -> Array:
        """Waits for the work that writes it, and returns a copy in the host's memory."""
        return convert_outputs(self._tensor.to_host())[0]

    def __array__(self, dtype: object = None, copy: object = None) -> Array:
        raise TypeError("a DeviceArray is in a GPU's memory; its method numpy() copies it to the host")

    def __dlpack_device__(self) -> tuple[int, int]:
        return _CUDA, self._tensor.device()

    def __dlpack__(
        self,
        *,
        stream: int | None = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or (dl_device is not None and tuple(dl_device) != self.__dlpack_device__()):
            raise BufferError("a DeviceArray is shared only where it is; numpy() copies it to the host")
        self._tensor.share()  # The consumer may pass it to any stream, and never says so.
        if stream != _NO_ORDERING:
            self._tensor.use_on(_DEFAULT_STREAM if stream is None else _handle_of(stream))
        return self._tensor.capsule()

    def __repr__(self) -> str:
        kind = f"{self._tensor.dtype()}{list(self.shape)}"
        return f"<tensorkiln.DeviceArray {kind} on cuda:{self._tensor.device()}>"


def synchronize(device: int = 0) -> None:
    """Waits for all work on that CUDA device, and frees the memory of what has been dropped."""
    _runtime.cuda_synchronize(device_number(device))


def is_on_device(value: Any) -> bool:
    if _is_torch(value):
        return bool(value.is_cuda)
    return hasattr(value, "__dlpack_device__") and value.__dlpack_device__()[0] in (_CUDA, _CUDA_MANAGED)


def run(
    model: _runtime.Model,
    dtypes: Mapping[str, str],
    inputs: Sequence[Any],
    stream: object,
    state: _runtime.State | None = None,
    seed: int | None = None,
    out: Destinations | None = None,
    is_current: bool = False,
) -> list[Any]:
    """`dtypes` has the name and dtype of each input, in their order. An input may be LEFT_OUT.

    `is_current` says that `stream` is PyTorch's current one, which is slow to ask for each input.
    """
    chosen = _usual_stream([*inputs, *out.tensors] if out else inputs) if stream is None else stream
    handle = _handle_of(chosen)

    def capsule_of(value: Any) -> object:
        """None for a tensor on the host."""
        if isinstance(value, DeviceArray):
            value._tensor.use_on(handle)
            return value._tensor.capsule()
        if _is_torch(value):
            return _export_torch(value, handle, is_current or stream is None) if value.is_cuda else None
        return value.__dlpack__(stream=handle) if is_on_device(value) else None

    exported: list[object] = []
    for name, value in zip(dtypes, inputs, strict=True):
        try:
            capsule = capsule_of(value)
        except (BufferError, RuntimeError, TypeError, ValueError) as error:
            raise InputError(f'input "{name}" is not a valid tensor: {error}') from None
        is_on_host = capsule is None and value is not LEFT_OUT
        exported.append(convert_inputs({name: value}, dtypes)[name] if is_on_host else capsule)
    tensors = model.run_on_stream(exported, handle, state, seed, out.export(capsule_of) if out else None)
    arrays = [DeviceArray(tensor, chosen) for tensor in tensors]
    if out is None:
        return arrays
    for array in out.tensors:
        if isinstance(array, DeviceArray):
            array._tensor, array._stream = array._tensor.rewritten_on(handle), chosen
    return out.merge(arrays)


def borrow(array: DeviceArray) -> object:
    """A DLPack capsule for work on the array's own stream alone, after which a run can reuse its memory."""
    return array._tensor.capsule()


def _is_torch(value: object) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(value, torch.Tensor)


def _usual_stream(inputs: Sequence[Any]) -> object:
    for value in inputs:
        if _is_torch(value) and value.is_cuda:
            # torch.cuda.current_stream takes as long as all the rest of a call.
            return sys.modules["torch"]._C._cuda_getCurrentRawStream(value.get_device())
    array = next((value for value in inputs if isinstance(value, DeviceArray)), None)
    torch = sys.modules.get("torch")
    # PyTorch captures and replays on its current stream, whoever made the inputs.
    if (
        torch is not None
        and torch.cuda.is_initialized()
        and (torch.cuda.is_current_stream_capturing() or (array is not None and array._tensor.is_captured()))
    ):
        return torch.cuda.current_stream(None if array is None else array._tensor.device())
    return _DEFAULT_STREAM if array is None else array._stream


def _handle_of(stream: Any) -> int:
    handle: object
    if type(stream) is int:
        handle = stream
    elif hasattr(stream, "__cuda_stream__"):
        handle = stream.__cuda_stream__()[1]
    else:
        handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", None))
    if type(handle) is not int or not 0 <= handle < 2**64:
        raise InputError(f"stream must be a stream of PyTorch or CuPy, or a CUDA handle, not {stream!r}")
    return handle or _DEFAULT_STREAM


def _export_torch(tensor: Any, stream: int, is_current: bool) -> object:
    """Tensor.__dlpack__ is slow, and refuses a tensor that needs gradients."""
    torch = sys.modules["torch"]
    if tensor.is_neg():
        tensor = tensor.resolve_neg()
    if not is_current:
        current = torch.cuda.current_stream(tensor.device)
        if (current.cuda_stream or _DEFAULT_STREAM) != stream:
            other = (
                torch.cuda.default_stream(tensor.device)
                if stream == _DEFAULT_STREAM
                else torch.cuda.ExternalStream(stream, tensor.device)
            )
            other.wait_stream(current)
            tensor.record_stream(other)  # So that PyTorch does not reuse its memory too soon.
    return torch.utils.dlpack.to_dlpack(tensor)
