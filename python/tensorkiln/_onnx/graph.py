"""Writes ONNX nodes, each in a dtype that both the standard and ONNX Runtime have for its operator."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx import helper

from .._support.arrays import Array, numpy_dtype

# The newest that every TensorRT 10 reads.
OPSET = 20
IR_VERSION = 9
# Smaller constants are sizes, axes and the like, which shape inference has to see.
SMALL_BYTES = 512

HALVES = ("float16", "bfloat16")
_NUMBERS = ("int32", "int64")
_ORDERED = ("int8", "uint8", *_NUMBERS)
# For the operators that do not take every integer and bool, those that they do take.
_INTEGERS_OF = {
    **dict.fromkeys(("CumSum", "MatMul", "Neg"), _NUMBERS),
    **dict.fromkeys(("ReduceMin", "ReduceMax", "ArgMin", "ArgMax", "TopK", "Where"), _ORDERED),
    **dict.fromkeys(("Min", "Max", "Pad"), (*_ORDERED, "uint32", "uint64")),
    **dict.fromkeys(("Less", "LessOrEqual"), (*_ORDERED, "int16", "uint16", "uint32", "uint64")),
    "Unique": ("int8", "int64"),
}
_TAKE_BFLOAT16 = frozenset(
    ("Cast", "Concat", "Gather", "GatherElements", "GatherND", "Identity", "Reshape", "Shape", "Transpose")
)


class Inexpressible(Exception):
    """ONNX cannot say what a node does. The message, if there is one, says why."""


@dataclass(frozen=True, eq=False)
class Tensor:
    name: str
    dtype: str
    constant: Array | None = None


# A Python number takes the dtype of the data beside it, and None is an omitted input.
Operand: TypeAlias = Tensor | int | float | None


def is_float(dtype: str) -> bool:
    return "float" in dtype


def element_type(dtype: str) -> int:
    return helper.np_dtype_to_tensor_dtype(numpy_dtype(dtype))


def limits(dtype: str) -> tuple[float, float]:
    if is_float(dtype):
        return -np.inf, np.inf
    return (0, 1) if dtype == "bool" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))


def _carrier(operator: str, dtype: str) -> str:
    """uint64 wraps into int64, which keeps sums and products but not order."""
    if dtype == "bfloat16" and operator not in _TAKE_BFLOAT16:
        return "float32"
    choices = _INTEGERS_OF.get(operator)
    if choices is None or is_float(dtype):
        return dtype
    return next(
        (choice for choice in (dtype, *choices) if choice in choices and np.can_cast(dtype, choice)), "int64"
    )


@dataclass
class Shared:
    """What all the graphs of one model have in common."""

    taken: set[str] = field(default_factory=set)
    opsets: dict[str, int] = field(default_factory=lambda: {"": OPSET})
    # Those that some node uses.
    constants: dict[str, Array] = field(default_factory=dict)
    small_constants: dict[object, Tensor] = field(default_factory=dict)
    # Each operator that was written, with the dtype that it works in.
    kernels: set[tuple[str, str]] = field(default_factory=set)
    counter: itertools.count[int] = field(default_factory=itertools.count)

    def new_name(self, stem: str) -> str:
        while (name := f"{stem}_{next(self.counter)}") in self.taken:
            pass
        return name


class Graph:
    def __init__(self, shared: Shared, nodes: list[onnx.NodeProto]) -> None:
        self.shared = shared
        self.nodes = nodes

    def op(self, operator: str, *operands: Operand, dtype: str | None = None, **attributes: Any) -> Tensor:
        """A node with one output, which has the dtype of the data unless `dtype` is given."""
        return self.outputs(operator, operands, [dtype], attributes)[0]

    def outputs(
        self,
        operator: str,
        operands: Sequence[Operand],
        dtypes: Sequence[str | None],
        attributes: dict[str, Any],
    ) -> list[Tensor]:
        data = next(x.dtype for x in operands[operator == "Where" :] if isinstance(x, Tensor))
        working = _carrier(operator, data)
        inputs = [self.constant(x, working) if isinstance(x, int | float) else x for x in operands]
        inputs = [self.cast(x, working) if x and x.dtype == data else x for x in inputs]
        self.shared.kernels.add((operator, working))
        node = helper.make_node(operator, [], [], **attributes)
        results = self.append(node, inputs, [dtype or working for dtype in dtypes])
        return [self.cast(result, dtype or data) for result, dtype in zip(results, dtypes, strict=True)]

    def append(
        self, node: onnx.NodeProto, inputs: Sequence[Tensor | None], dtypes: Sequence[str]
    ) -> list[Tensor]:
        """Adds a node as it is, and names its inputs and outputs."""
        self.shared.constants.update({x.name: x.constant for x in inputs if x and x.constant is not None})
        results = [Tensor(self.shared.new_name(node.op_type), dtype) for dtype in dtypes]
        node.input[:] = [x.name if x else "" for x in inputs]
        node.output[:] = [result.name for result in results]
        node.name = results[0].name
        self.nodes.append(node)
        return results

    def constant(self, value: object, dtype: str = "int64") -> Tensor:
        array = np.asarray(value, numpy_dtype(dtype))
        if array.nbytes > SMALL_BYTES:
            return Tensor(self.shared.new_name("weight"), dtype, array)
        key = dtype, array.shape, array.tobytes()
        if key not in self.shared.small_constants:
            self.shared.small_constants[key] = Tensor(self.shared.new_name("constant"), dtype, array)
        return self.shared.small_constants[key]

    def cast(self, x: Tensor, dtype: str) -> Tensor:
        """ONNX's own cast, which leaves a float that an integer cannot hold undefined."""
        if x.dtype == dtype:
            return x
        if (
            x.constant is not None
            and x.constant.size <= 1
            and np.can_cast(x.constant.dtype, numpy_dtype(dtype))
        ):
            return self.constant(x.constant, dtype)
        return self.op("Cast", x, dtype=dtype, to=element_type(dtype))

    def widen(self, x: Tensor) -> Tensor:
        """For formulas of several steps, which round a 16-bit float only once."""
        return self.cast(x, "float32") if x.dtype in HALVES else x
