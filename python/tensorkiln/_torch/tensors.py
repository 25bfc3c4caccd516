"""PyTorch's dtypes, numbers and tensors, as values of a graph."""

from collections.abc import Mapping, Sequence

import torch

from .. import _compiler, ops
from .._compiler import Symbolic
from .._graph.step import as_value, current_step, read_sizes, wrap
from .._graph.types import Size, is_float
from .._graph.value import Value
from .._support.errors import ModelError

Operand = Value | Size | float

_NAMES = "bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 bfloat16 float32 float64"
DTYPES: dict[torch.dtype, str] = {getattr(torch, name): name for name in _NAMES.split()}


def dtype_name(dtype: torch.dtype) -> str:
    if dtype not in DTYPES:
        raise ModelError(f"has the dtype {dtype}, which is not supported")
    return DTYPES[dtype]


def as_dtype(operand: Operand, dtype: str) -> Value:
    """Unlike the operators, it takes a number that does not fit: an integer wraps, and a float saturates."""
    if isinstance(operand, Value | Symbolic):
        return ops.cast(as_value(operand), dtype)
    if isinstance(operand, complex):
        raise ModelError(f"uses the complex number {operand}, which is not supported")
    if isinstance(operand, int) and not is_float(dtype):
        return wrap(_compiler.integer_scalar(dtype, (operand + 2**63) % 2**64 - 2**63))
    return wrap(_compiler.real_scalar(dtype, float(operand)))


def equals(operand: Operand | None, *numbers: float) -> bool:
    """Whether it is one of the numbers in every run."""
    return not isinstance(operand, Value) and operand in numbers


def full(shape: Sequence[Size], operand: Operand, dtype: str) -> Value:
    return ops.broadcast_to(as_dtype(operand, dtype), shape)


def along(vector: Value, axis: int, rank: int) -> Value:
    """A vector, reshaped to lie along one axis of a tensor of that rank."""
    return ops.reshape(vector, [*vector.shape, *[1] * (rank - 1 - axis % rank)])


def at_least_1d(x: Value) -> Value:
    """PyTorch lets a tensor of rank 0 have an axis 0."""
    return x if x.ndim > 0 else ops.reshape(x, [1])


def read_size(x: Value, lowest: int, highest: int) -> Size:
    return read_sizes(x, lowest, highest)[0]


def check(slack: Size, message: str, *details: Size) -> None:
    """Fails a run in which `slack` is negative. Even if it always is, its branch may never be taken."""
    current_step().native.require(slack, message, details)


class Constants:
    """Tied weights become one constant. Without `copies`, tensors must not change until they are compiled."""

    def __init__(self, copies: bool = True) -> None:
        self._copies = copies
        # The tensor is kept so that no other takes its address.
        self._known: dict[object, tuple[torch.Tensor, _compiler.Value]] = {}

    def add(self, name: str, tensor: torch.Tensor) -> _compiler.Value:
        if tensor.is_complex():
            tensor = torch.view_as_real(tensor.resolve_conj())
        if tensor.is_meta or tensor.layout != torch.strided or tensor.dtype not in DTYPES:
            kind = f"{tensor.dtype}, {tensor.layout}, on {tensor.device}"
            raise ModelError(f'weight "{name}" is not a dense tensor of plain numbers in memory: {kind}')
        key = _place_of(tensor), tensor.device, tensor.is_neg()
        if key not in self._known:
            on_host = tensor.detach().resolve_neg().cpu()
            if self._copies and on_host.data_ptr() == tensor.data_ptr():
                on_host = _copy_of(on_host)
            self._known[key] = tensor, _compiler.constant(name, (on_host, False))
        return self._known[key][1]


class WeightInputs:
    """Inputs that stand for the entries of a state dictionary. Tied weights share the first one's name."""

    def __init__(self, state: Mapping[str, object], taken: Sequence[str]) -> None:
        self._taken = taken
        self._names: dict[object, str] = {}
        self._inputs: dict[str, Value] = {}
        for name, tensor in state.items():
            if isinstance(tensor, torch.Tensor) and tensor.layout == torch.strided and tensor.dtype in DTYPES:
                self._names.setdefault(_place_of(tensor), name)

    def find(self, tensor: torch.Tensor) -> Value | None:
        name = self._names.get(_place_of(tensor)) if tensor.layout == torch.strided else None
        if name is None:
            return None
        if name in self._taken:
            raise ModelError(f'the weight "{name}" cannot become an input, because an input has that name')
        if name not in self._inputs:
            self._inputs[name] = wrap(_compiler.parameter(name, DTYPES[tensor.dtype], list(tensor.shape)))
        return self._inputs[name]

    def values(self) -> list[Value]:
        return [self._inputs[name] for name in self._names.values() if name in self._inputs]


def _copy_of(tensor: torch.Tensor) -> torch.Tensor:
    """An axis that is broadcast stays so."""
    distinct = tensor[tuple(slice(None if stride else 1) for stride in tensor.stride())]
    return distinct.clone().expand(tensor.shape)


def _place_of(tensor: torch.Tensor) -> object:
    return tensor.data_ptr(), tensor.dtype, tensor.shape, tensor.stride()
