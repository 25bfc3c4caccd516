"""What the author of a back end works with."""

from __future__ import annotations

import abc
import operator
from collections.abc import Callable, Mapping, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np

from .._support.arrays import Array, Tagged, convert_outputs, numpy_dtype
from .._support.errors import InputError

if TYPE_CHECKING:
    from .._graph.nodes import Node
    from .._module import Module


class Backend(abc.ABC):
    """An external back end. Derive from it, and give the class to `register_backend`.

    One instance is made to partition a module, and one for each region that is compiled or loaded. It holds
    the value of each option in `options`.
    """

    __module__ = "tensorkiln"

    #: Letters, digits and underscores.
    name: ClassVar[str]
    #: Where it wants its tensors: "host" or "cuda".
    memory: ClassVar[str] = "host"
    #: Its options, each with a default that is a bool, an int, a float or a string.
    defaults: ClassVar[Mapping[str, Any]] = MappingProxyType({})
    #: The passes to run before nodes are claimed.
    passes: ClassVar[Sequence[str]] = ("fold_constant",)
    #: Whether it claims `opaque` nodes, so that the command must keep a model's unknown operators.
    _runs_unknown: ClassVar[bool] = False

    def __init__(self, **options: Any) -> None:
        self.options: Mapping[str, Any] = MappingProxyType({**self.defaults, **options})

    @abc.abstractmethod
    def claims(self, node: Node) -> bool:
        """Whether it takes the node. It is asked about each, in order."""

    @abc.abstractmethod
    def compile(self, region: Module) -> tuple[bytes, Sequence[Array]]:
        """Returns a payload, and the constants that the artifact should store, each once, beside it."""

    @abc.abstractmethod
    def load(self, payload: bytes, constants: list[Array], device: int) -> Callable[[RegionCall], None]:
        """Returns the function that runs the region, perhaps on several threads at once.

        The constants are read-only and row-major, in the host's memory. They may be kept.
        """


class DeviceBuffer(NamedTuple):
    """A row-major tensor in a CUDA device's memory, which is valid for the work of one call."""

    address: int
    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    @property
    def __cuda_array_interface__(self) -> dict[str, object]:
        return {"data": (self.address, False), "shape": self.shape, "typestr": self.dtype.str, "version": 3}


class RegionCall:
    """One run of a region. Its tensors are row-major: NumPy arrays, or for CUDA objects with an `address`,
    a `shape` and a `dtype`. The work goes on `stream`, and there is no need to wait for it."""

    __module__ = "tensorkiln"

    def __init__(
        self,
        _inputs: list[Any],
        _output_count: int,
        _output: Callable[[int, bool, tuple[int, ...]], Any],
        _stream: int,
        _on_device: bool,
        /,
    ) -> None:
        self._on_device = _on_device
        self._output = _output
        self.inputs: list[Any] = list(map(_on_cuda, _inputs)) if _on_device else read_only(_inputs)
        self.output_count = _output_count
        self.stream = _stream

    def output(self, index: int, shape: Sequence[int] | None = None) -> Any:
        """The tensor to fill. Each must be asked for. `shape` is needed only if it depends on the data."""
        if not 0 <= operator.index(index) < self.output_count:
            raise InputError(f"there is no output {index}; the region has {self.output_count}")
        sizes = () if shape is None else tuple(map(operator.index, shape))
        tensor = self._output(operator.index(index), shape is not None, sizes)
        return _on_cuda(tensor) if self._on_device else convert_outputs([tensor])[0]


def read_only(tensors: list[Tagged]) -> list[Array]:
    arrays = convert_outputs(tensors)
    for array in arrays:
        array.flags.writeable = False
    return arrays


def _on_cuda(described: tuple[int, tuple[int, ...], str]) -> DeviceBuffer:
    address, shape, dtype = described
    return DeviceBuffer(address, shape, numpy_dtype(dtype))
