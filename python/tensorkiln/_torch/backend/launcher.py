"""Runs a region on PyTorch's tensors."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable, Container, Sequence
from typing import Any

import torch
from torch.utils.dlpack import to_dlpack

from ... import _compiler
from ..._model import cuda
from .. import memory
from .cache import Models
from .region import Region


class Boundary:
    """Makes a module's inputs of a region's arguments, and the region's results of the module's outputs."""

    def __init__(self, region: Region) -> None:
        self._inputs = [_input_maker(node.meta["val"]) for node in region.arguments]
        self._results = [_result_maker(node.meta["val"]) for node in region.results]

    def input(self, arguments: Sequence[Any], position: int) -> torch.Tensor:
        return self._inputs[position](arguments[position])

    def run(
        self, program: Program, arguments: Sequence[Any], frozen: Container[int] = ()
    ) -> list[torch.Tensor]:
        pairs = enumerate(zip(self._inputs, arguments, strict=True))
        outputs = program.run([make(each) for i, (make, each) in pairs if i not in frozen])
        return [make(output) for make, output in zip(self._results, outputs, strict=False)]


class Launcher:
    def __init__(self, region: Region, models: Models) -> None:
        self._boundary = Boundary(region)
        self._device = region.device
        self._program_at = functools.cache(functools.partial(Program, region.finish(), region.device, models))
        self._program_at(precision_on(region.device))

    def run(self, arguments: Sequence[Any]) -> list[torch.Tensor]:
        return self._boundary.run(self._program_at(precision_on(self._device)), arguments)


class Program:
    """A compiled module. Its outputs are not PyTorch's memory, and must be copied on the current stream."""

    def __init__(
        self, module: _compiler.Module, device: torch.device, models: Models, precision: str
    ) -> None:
        self._device = device
        self._dtypes = dict.fromkeys(module.input_dtypes(), "")
        self._model = models.compile_or_load(module, device, precision)

    def run(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        if self._device.type == "cuda":
            stream = torch.cuda.current_stream(self._device)
            with torch.cuda.device(self._device):
                arrays = cuda.run(
                    self._model, self._dtypes, [x.detach() for x in inputs], stream, is_current=True
                )
                return [torch.from_dlpack(cuda.borrow(array)) for array in arrays]
        outputs = self._model.run(
            {name: (to_dlpack(x), False) for name, x in zip(self._dtypes, inputs, strict=True)}
        )
        return [
            torch.from_numpy(array).view(torch.bfloat16) if is_bfloat16 else torch.from_numpy(array)
            for array, is_bfloat16 in outputs
        ]


def precision_on(device: torch.device) -> str:
    """What `torch.set_float32_matmul_precision` has set. PyTorch does not compile again when it changes."""
    backend: Any = torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn
    return {"tf32": "high", "bf16": "medium"}.get(backend.matmul.fp32_precision, "highest")


def _input_maker(example: Any) -> Callable[[Any], torch.Tensor]:
    """What turns an argument of a region into its module's input."""
    if not isinstance(example, torch.Tensor):
        dtype = torch.float64 if isinstance(example, torch.SymFloat) else torch.int64
        return lambda number: torch.tensor(number, dtype=dtype, device="cpu")
    order = memory.axis_order(example)
    return _in_memory if order == sorted(order) else lambda tensor: _in_memory(tensor).permute(order)


def _result_maker(example: torch.Tensor) -> Callable[[torch.Tensor], torch.Tensor]:
    """What turns an output into a tensor that PyTorch owns, and so can resize, with eager's strides."""
    order = memory.axis_order(example)
    places = sorted(range(len(order)), key=order.__getitem__)
    dtype, device = example.dtype, example.device
    # These also have the strides of axes of size 1, from which PyTorch infers memory formats.
    strides = example.stride() if all(isinstance(stride, int) for stride in example.stride()) else None

    def make(output: torch.Tensor) -> torch.Tensor:
        output = output.permute(places)
        result = torch.empty_strided(output.shape, strides or output.stride(), dtype=dtype, device=device)
        if not (result.is_cpu and output.is_cpu):
            return result.copy_(output)
        # `copy_` would wake PyTorch's threads, which then spin on the cores that the next run needs.
        ctypes.memmove(result.data_ptr(), output.data_ptr(), output.nbytes)
        return result

    return make


def _in_memory(tensor: torch.Tensor) -> torch.Tensor:
    """PyTorch can keep a negation, or a whole tensor of zeros, as a flag."""
    return tensor.clone() if tensor.is_neg() or tensor._is_zerotensor() else tensor
