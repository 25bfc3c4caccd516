"""Runs a region on PyTorch's tensors."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils.dlpack import to_dlpack

from ... import _compiler
from ..._model import cuda
from .. import memory
from .cache import Models
from .region import Region


class Launcher:
    def __init__(self, region: Region, models: Models) -> None:
        self._operands = [operand_maker(node.meta["val"]) for node in region.arguments]
        self._results = [result_maker(node.meta["val"]) for node in region.results]
        self._device = region.device
        self._program_at = functools.cache(functools.partial(Program, region.finish(), region.device, models))
        self._program_at(precision_on(region.device))

    def run(self, arguments: Sequence[Any]) -> list[torch.Tensor]:
        program = self._program_at(precision_on(self._device))
        outputs = program.run([make(each) for make, each in zip(self._operands, arguments, strict=True)])
        return [make(output) for make, output in zip(self._results, outputs, strict=False)]


class Program:
    """A compiled module. Its outputs are in memory that is not PyTorch's."""

    def __init__(
        self, module: _compiler.Module, device: torch.device, models: Models, precision: str
    ) -> None:
        self._device = device
        self._names = list(module.input_dtypes())
        self._model = models.compile_or_load(module, device, precision)

    def run(self, inputs: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        model = self._model
        if self._device.type == "cuda":
            stream = torch.cuda.current_stream(self._device)
            with torch.cuda.device(self._device):
                arrays = cuda.run(model, dict.fromkeys(self._names, ""), [x.detach() for x in inputs], stream)
                return [torch.from_dlpack(array) for array in arrays]
        outputs = model.run(
            {name: (to_dlpack(x), False) for name, x in zip(self._names, inputs, strict=True)}
        )
        return [
            torch.from_numpy(array).view(torch.bfloat16) if is_bfloat16 else torch.from_numpy(array)
            for array, is_bfloat16 in outputs
        ]


def precision_on(device: torch.device) -> str:
    """What `torch.set_float32_matmul_precision` has set. PyTorch does not compile again when it changes."""
    backend: Any = torch.backends.cuda if device.type == "cuda" else torch.backends.mkldnn
    return {"tf32": "high", "bf16": "medium"}.get(backend.matmul.fp32_precision, "highest")


def operand_maker(example: Any) -> Callable[[Any], torch.Tensor]:
    """What turns an argument of a region into its module's input."""
    if not isinstance(example, torch.Tensor):
        dtype = torch.float64 if isinstance(example, torch.SymFloat) else torch.int64
        return lambda number: torch.tensor(number, dtype=dtype, device="cpu")
    order = memory.axis_order(example)
    return _in_memory if order == sorted(order) else lambda tensor: _in_memory(tensor).permute(order)


def result_maker(example: torch.Tensor) -> Callable[[torch.Tensor], torch.Tensor]:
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
