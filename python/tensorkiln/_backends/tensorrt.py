"""Runs regions in TensorRT. The payload is the inputs' shapes, and the ONNX model without its weights."""

from __future__ import annotations

import json
import re
import threading
from collections.abc import Callable, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from .._support.arrays import Array
from .._support.errors import DeviceError, InputError
from .interface import Backend, RegionCall
from .tensorrt_engines import WEIGHTS_FILE, Bounds, Engines, import_tensorrt, wait_for_device

if TYPE_CHECKING:
    from .._graph.nodes import Node
    from .._module import Module

_MAX_RANK = 8
_PER_THREAD_STREAM = 2
# TensorRT refuses a null address even for an empty tensor, which it never reads.
_ADDRESS_OF_NOTHING = 256

_FLOATS = ("float32", "float16")
_NUMBERS = (*_FLOATS, "int32", "int64")
_DTYPES = (*_NUMBERS, "bool")
# The ONNX operators that both versions import, with the dtypes that they take.
_KERNELS = {
    (operator, dtype)
    for operators, dtypes in (
        ("Conv ConvTranspose MatMul MaxPool AveragePool LRN Softmax LogSoftmax", _FLOATS),
        ("BatchNormalization InstanceNormalization LayerNormalization", _FLOATS),
        ("Relu LeakyRelu PRelu Elu Sigmoid HardSigmoid HardSwish Softplus Softsign Gelu Tanh Erf", _FLOATS),
        ("Exp Log Sqrt Pow Floor Ceil Round Sin Cos Tan Asin Acos Atan Sinh Cosh Asinh Acosh Atanh", _FLOATS),
        ("IsNaN IsInf ReduceSum ReduceProd ReduceMean ReduceMin ReduceMax ArgMin ArgMax Pad", _FLOATS),
        ("Add Sub Mul Div Neg Abs Min Max Equal Less LessOrEqual Where", _NUMBERS),
        ("Range Mod", ("int64",)),
        ("And Or Xor Not", ("bool",)),
        ("Cast Shape Reshape Transpose Slice Concat Expand Gather GatherElements", _DTYPES),
    )
    for operator in operators.split()
    for dtype in dtypes
}
_NEED_CONSTANT_PARAMETERS = ("conv", "conv_transpose", "batch_norm", "instance_norm")


class TensorRt(Backend):
    name = "tensorrt"
    memory = "cuda"
    defaults = MappingProxyType(
        {"use_fp16": False, "tf32": False, "max_workspace_size": 2**30, "profile": ""}
    )

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        if self.options["max_workspace_size"] < 1:
            raise InputError('max_workspace_size of back end "tensorrt" must be a positive number of bytes')
        self._ranges = _parse_profile(self.options["profile"])
        self._tensorrt = import_tensorrt()

    def claims(self, node: Node) -> bool:
        from .._onnx.model import kernels_of

        values = [value._raw for value in (*node.inputs, *node.outputs)]
        if node.operator == "opaque" or not node.inputs:
            return False
        if any(value.dtype not in _DTYPES or value.rank > _MAX_RANK for value in values):
            return False
        if node.operator in _NEED_CONSTANT_PARAMETERS and not all(
            x._raw.is_constant for x in node.inputs[1:]
        ):
            return False
        if node.operator.endswith("_pool") and any(step > 1 for step in node.attributes.get("dilations", ())):
            return False
        kernels = kernels_of(node._raw)
        return kernels is not None and kernels <= _KERNELS

    def compile(self, region: Module) -> tuple[bytes, Sequence[Array]]:
        from .. import passes
        from .._onnx.model import export

        # A strongly typed network has no switch for half precision, so it is written into the graph.
        exported = export((passes.to_mixed_precision(region) if self.options["use_fp16"] else region)._graph)
        graph = exported.model.graph
        inputs = {
            x.name: [d.dim_param or d.dim_value for d in x.type.tensor_type.shape.dim] for x in graph.input
        }
        header = json.dumps({"inputs": inputs, "outputs": [y.name for y in graph.output]})
        return header.encode() + b"\n" + exported.pointing_to(
            WEIGHTS_FILE
        ).SerializeToString(), exported.weights

    def load(self, payload: bytes, constants: list[Array], device: int) -> Callable[[RegionCall], None]:
        header, _, model = payload.partition(b"\n")
        engines = Engines(self._tensorrt, model, constants, self.options, device)
        return _Runner(engines, self._ranges, **json.loads(header))


def _parse_profile(text: str) -> dict[str, tuple[int, int, int]]:
    ranges = {}
    for entry in filter(None, text.split("+")):
        found = re.fullmatch(r"(.+):([0-9]+):([0-9]+):([0-9]+)", entry)
        sizes = [int(number) for number in found.groups()[1:]] if found else []
        if not found or sizes != sorted(sizes):
            raise InputError(
                f'profile of back end "tensorrt" has "{entry}"; it needs the name of a size with its least, '
                "usual and greatest value, as in batch:1:8:32+length:16:128:512"
            )
        ranges[found[1]] = sizes[0], sizes[1], sizes[2]
    return ranges


class _Runner:
    """An engine serves a range of each symbolic size. A size outside it brings one for a wider range."""

    def __init__(
        self,
        engines: Engines,
        ranges: dict[str, tuple[int, int, int]],
        inputs: dict[str, list[int | str]],
        outputs: list[str],
    ) -> None:
        self._engines = engines
        self._inputs = inputs
        self._outputs = outputs
        names = {size for shape in inputs.values() for size in shape if isinstance(size, str)}
        self._ranges = {name: ranges[name] for name in names & ranges.keys()}
        self._lock = threading.Lock()
        self._engine = self._engine_for(self._ranges) if names == self._ranges.keys() else None
        # A context has working memory, so only runs that a stream orders may share one.
        self._contexts: dict[tuple[int, int], Any] = {}

    def __call__(self, call: RegionCall) -> None:
        with self._lock:
            self._cover([x.shape for x in call.inputs])
            context = self._context_for(call.stream)
            for name, x in zip(self._inputs, call.inputs, strict=True):
                self._check(context.set_input_shape(name, x.shape), f"take the shape {x.shape}")
            outputs = [
                call.output(i, tuple(context.get_tensor_shape(y))) for i, y in enumerate(self._outputs)
            ]
            for name, tensor in zip([*self._inputs, *self._outputs], [*call.inputs, *outputs], strict=True):
                address = _ADDRESS_OF_NOTHING if 0 in tensor.shape else tensor.address
                self._check(context.set_tensor_address(name, address), f"take the tensor {name}")
            self._check(context.execute_async_v3(call.stream), "run its engine")

    def _cover(self, shapes: list[tuple[int, ...]]) -> None:
        ranges = dict(self._ranges)
        for declared, shape in zip(self._inputs.values(), shapes, strict=True):
            for name, size in zip(declared, shape, strict=True):
                if isinstance(name, str):
                    least, usual, greatest = ranges.get(name, (size, size, size))
                    ranges[name] = min(least, size), size if size > greatest else usual, max(greatest, size)
        if self._engine is None or ranges != self._ranges:
            engine = self._engine_for(ranges)
            if self._contexts:
                wait_for_device()  # The old engine may still be running.
            self._contexts.clear()
            self._engine, self._ranges = engine, ranges

    def _engine_for(self, ranges: dict[str, tuple[int, int, int]]) -> Any:
        bounds: Bounds = {
            name: [[size if isinstance(size, int) else ranges[size][i] for size in shape] for i in range(3)]
            for name, shape in self._inputs.items()
            if any(isinstance(size, str) for size in shape)
        }
        return self._engines.get(bounds)

    def _context_for(self, stream: int) -> Any:
        key = stream, threading.get_ident() if stream == _PER_THREAD_STREAM else 0
        if key not in self._contexts:
            assert self._engine is not None
            context = self._engine.create_execution_context()
            self._check(context is not None, "make an execution context")
            self._contexts[key] = context
        return self._contexts[key]

    def _check(self, succeeded: bool, doing: str) -> None:
        if not succeeded:
            raise DeviceError(self._engines.failure(doing))
