"""Runs regions in ONNX Runtime, on the CPU. The payload is the ONNX model without its weights."""

from __future__ import annotations

import importlib
import json
from collections.abc import Callable, Sequence
from types import MappingProxyType
from typing import TYPE_CHECKING, Any

from .._support.arrays import Array
from .._support.errors import DeviceError, InputError
from .interface import Backend, RegionCall

if TYPE_CHECKING:
    from .._graph.nodes import Node
    from .._module import Module

_MOST_THREADS = 1024
_FATAL_ONLY = 4
_LACK_FLOAT64 = ("Erf", "Tan", "Asin", "Acos", "Atan", "Sinh", "Cosh", "Asinh", "Acosh", "Atanh", "Det")


class OnnxRuntime(Backend):
    name = "onnxruntime"
    defaults = MappingProxyType({"only": "", "threads": 0})
    _runs_unknown = True

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        try:
            self._runtime = importlib.import_module("onnxruntime")
        except ImportError as error:
            hint = 'pip install "tensorkiln[onnxruntime]"'
            raise DeviceError(f'back end "onnxruntime" needs ONNX Runtime: {error}\n  hint: {hint}') from None
        if not 0 <= self.options["threads"] <= _MOST_THREADS:
            raise InputError(f'threads of back end "onnxruntime" must be from 0 to {_MOST_THREADS}')
        self._only = set(self.options["only"].split("+")) - {""}

    def claims(self, node: Node) -> bool:
        from .. import _compiler
        from .._onnx.model import kernels_of

        for name in self._only:
            _compiler.check_operator_name(name)
        if node.operator == "opaque":
            return True
        if self._only and node.operator not in self._only:
            return False
        # ONNX Runtime exchanges no bfloat16 with NumPy.
        if any(value._raw.dtype == "bfloat16" for value in (*node.inputs, *node.outputs)):
            return False
        kernels = kernels_of(node._raw)
        return kernels is not None and kernels.isdisjoint((name, "float64") for name in _LACK_FLOAT64)

    def compile(self, region: Module) -> tuple[bytes, Sequence[Array]]:
        from .._onnx.model import export

        exported = export(region._graph)
        model = exported.pointing_to("weights")
        names = [tensor.name for tensor in model.graph.initializer[: len(exported.weights)]]
        payload = json.dumps(names).encode() + b"\n" + model.SerializeToString()
        if any(node.operator == "opaque" for node in region.walk()):
            # An operator that ONNX Runtime lacks too should fail now, not in the artifact.
            self.load(payload, [weight.copy() for weight in exported.weights], 0)
        return payload, exported.weights

    def load(self, payload: bytes, constants: list[Array], device: int) -> Callable[[RegionCall], None]:
        names, _, model = payload.partition(b"\n")
        options = self._runtime.SessionOptions()
        options.log_severity_level = _FATAL_ONLY  # Errors come as exceptions.
        options.intra_op_num_threads = self.options["threads"]
        # Its threads must leave the cores to the compiled kernels that follow.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        weights = [self._runtime.OrtValue.ortvalue_from_numpy(constant) for constant in constants]
        if weights:
            options.add_external_initializers(json.loads(names), weights)
        session = self._runtime.InferenceSession(
            model,
            options,
            ["CPUExecutionProvider"],
            # It would take zeros before a MaxPool for the pool's own padding, which never wins.
            disabled_optimizers=["Pad_Fusion"],
            enable_fallback=False,
        )
        return _Runner(session, (weights, constants))


class _Runner:
    def __init__(self, session: Any, weights: object) -> None:
        self._session = session
        self._weights = weights  # The session may read them where they are.
        self._names = [port.name for port in session.get_inputs()]

    def __call__(self, call: RegionCall) -> None:
        results = self._session.run(None, dict(zip(self._names, call.inputs, strict=True)))
        for index, result in enumerate(results):
            call.output(index, result.shape)[...] = result
