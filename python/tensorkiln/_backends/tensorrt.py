"""Runs regions in TensorRT. The payload describes the sizes, and has the ONNX model without its weights."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from .._support.arrays import Array
from .._support.errors import InputError
from .interface import Backend, RegionCall
from .tensorrt_engines import WEIGHTS_FILE, Engines, import_tensorrt
from .tensorrt_runner import Runner
from .tensorrt_sizes import Limits, describe

if TYPE_CHECKING:
    from .._graph.nodes import Node
    from .._module import Module

_MAX_RANK = 8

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
# Their number must be known, and their parameters constant.
_NEED_FIXED_CHANNELS = ("conv", "conv_transpose", "batch_norm", "instance_norm")


class TensorRt(Backend):
    name = "tensorrt"
    memory = "cuda"
    defaults = MappingProxyType(
        {"use_fp16": False, "tf32": False, "max_workspace_size": 2**30, "profile": ""}
    )
    passes = ("narrow_factors", "fold_constant")

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        if self.options["max_workspace_size"] < 1:
            raise InputError('max_workspace_size of back end "tensorrt" must be a positive number of bytes')
        self._profile = _parse_profile(self.options["profile"])
        self._tensorrt = import_tensorrt()

    def claims(self, node: Node) -> bool:
        from .._onnx.model import kernels_of

        values = [value._raw for value in (*node.inputs, *node.outputs)]
        if node.operator == "opaque" or not node.inputs:
            return False
        if any(value.dtype not in _DTYPES or value.rank > _MAX_RANK for value in values):
            return False
        if node.operator in _NEED_FIXED_CHANNELS and not (
            isinstance(node.inputs[0].shape[1], int) and all(x._raw.is_constant for x in node.inputs[1:])
        ):
            return False
        if node.operator.endswith("_pool") and any(step > 1 for step in node.attributes.get("dilations", ())):
            return False
        # TensorRT's parser gives a vector times a batch of matrices a wrong shape.
        if node.operator.endswith("matmul") and node.inputs[0].ndim == 1 and node.inputs[1].ndim > 2:
            return False
        kernels = kernels_of(node._raw)
        return kernels is not None and kernels <= _KERNELS

    def compile(self, region: Module) -> tuple[bytes, Sequence[Array]]:
        from .. import passes
        from .._onnx.model import export
        from .tensorrt_halves import narrow_layers

        # A strongly typed network has no switch for half precision, so it is written into the graph.
        mixed = passes.to_mixed_precision(region) if self.options["use_fp16"] else region
        exported = export(narrow_layers(mixed)._graph)
        graph = exported.model.graph
        inputs = {
            x.name: [d.dim_param or d.dim_value for d in x.type.tensor_type.shape.dim] for x in graph.input
        }
        names = {
            size: name
            for x, declared in zip(region.main.parameters, inputs.values(), strict=True)
            for size, name in zip(x.shape, declared, strict=True)
            if isinstance(name, str)
        }
        header = {"inputs": inputs, "outputs": [y.name for y in graph.output], **describe(region, names)}
        model = exported.pointing_to(WEIGHTS_FILE).SerializeToString()
        return json.dumps(header).encode() + b"\n" + model, exported.weights

    def load(self, payload: bytes, constants: list[Array], device: int) -> Callable[[RegionCall], None]:
        header, _, model = payload.partition(b"\n")
        engines = Engines(self._tensorrt, model, constants, self.options, device)
        return Runner(engines, self._profile, **json.loads(header))


def _parse_profile(text: str) -> Limits:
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
