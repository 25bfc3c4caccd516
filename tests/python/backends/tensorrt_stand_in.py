"""Stands in for the `tensorrt` package beside the mock CUDA driver, whose device memory is the host's.

It has the calls that the back end makes, and records the builds. An engine is the ONNX model, which ONNX
Runtime runs. It refuses what TensorRT refuses, and also a least or greatest shape that does not fit the
network, of which TensorRT only warns. test_tensorrt_package.py holds all that against the real package.
"""

from __future__ import annotations

import ctypes
import enum
import functools
import inspect
import pickle
import types

import numpy as np
import onnx

from helpers.onnx_models import onnxruntime_session

__version__ = "10.16.1.11"

BuilderFlag = enum.Enum("BuilderFlag", {"TF32": 6})
MemoryPoolType = enum.Enum("MemoryPoolType", {"WORKSPACE": 0})
Dims, Buffer = tuple | list, bytes | memoryview
_ALIGNMENT = 256

builds = []
# The context and the stream of each run.
runs = []
# Names of calls that are to fail.
failing = set()
# A build fails if an input may have more elements than this.
limits = {}
# Those whose methods are TensorRT's.
CLASSES = []


def __getattr__(name):
    if name != "NetworkDefinitionCreationFlag":
        raise AttributeError(name)
    return enum.IntEnum(name, {"STRONGLY_TYPED": 1 if __version__.startswith("10.") else 0})


def methods_of(kind):
    methods = {name: each for name, each in vars(kind).items() if inspect.isfunction(each)}
    is_made_by_users = not kind.__name__.startswith("I")
    return {name: each for name, each in methods.items() if name != "__init__" or is_made_by_users}


def _strict(kind):
    """The bindings take no argument of another type."""

    def checked(method):
        @functools.wraps(method)
        def call(*arguments, **keywords):
            for name, value in inspect.signature(method).bind(*arguments, **keywords).arguments.items():
                if name != "self" and not isinstance(value, eval(method.__annotations__[name])):
                    raise TypeError(f"{method.__name__}(): incompatible function arguments: {name}")
            return method(*arguments, **keywords)

        return call

    for name, method in methods_of(kind).items():
        setattr(kind, name, checked(method))
    CLASSES.append(kind)
    return kind


class ILogger:
    Severity = enum.IntEnum("Severity", ["INTERNAL_ERROR", "ERROR", "WARNING", "INFO", "VERBOSE"], start=0)


class INetworkDefinition(types.SimpleNamespace):
    pass


@_strict
class IOptimizationProfile:
    def __init__(self):
        self._shapes = {}

    def set_shape(self, input: str, min: Dims, opt: Dims, max: Dims):
        if not len(min) == len(opt) == len(max) or any(size < 0 for size in (*min, *opt, *max)):
            raise RuntimeError("Shape provided is inconsistent with other shapes.")
        self._shapes[input] = min, opt, max


@_strict
class IBuilderConfig:
    def __init__(self):
        self._flags, self._pools, self._profile = {BuilderFlag.TF32}, {}, {}

    def clear_flag(self, flag: BuilderFlag):
        self._flags.discard(flag)

    def set_memory_pool_limit(self, pool: MemoryPoolType, pool_size: int):
        self._pools[pool] = pool_size

    def add_optimization_profile(self, profile: IOptimizationProfile):
        if not all(_is_between(*shapes) for shapes in profile._shapes.values()):
            return -1
        self._profile = dict(profile._shapes)
        return 0


@_strict
class Builder:
    def __init__(self, logger: ILogger):
        self._logger = logger

    def create_network(self, flags: int = 0):
        assert flags == 2 if __version__.startswith("10.") else flags in (0, 1), "it is not strongly typed"
        return INetworkDefinition()

    def create_builder_config(self):
        return IBuilderConfig()

    def create_optimization_profile(self):
        return IOptimizationProfile()

    def build_serialized_network(self, network: INetworkDefinition, config: IBuilderConfig):
        model, profile = network.model, config._profile
        if fault := "no tactic fits the workspace" if "build" in failing else _fault_of(model, profile):
            self._logger.log(ILogger.Severity.ERROR, fault)
            return None
        record = types.SimpleNamespace(model=model, flags=config._flags, pools=config._pools, profile=profile)
        builds.append(record)
        return pickle.dumps((model.SerializeToString(), profile))


@_strict
class OnnxParser:
    def __init__(self, network: INetworkDefinition, logger: ILogger):
        self._network, self._errors = network, []

    @property
    def num_errors(self):
        return len(self._errors)

    def parse_from_file(self, model: str):
        self._errors = ["UNSUPPORTED_NODE"] * ("parse" in failing)
        try:
            onnx.checker.check_model(model, full_check=True)
        except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
            self._errors.append(str(error))
        self._network.model = onnx.load(model)
        return not self._errors

    def get_error(self, index: int):
        return self._errors[index]


@_strict
class Runtime:
    def __init__(self, logger: ILogger):
        pass

    def deserialize_cuda_engine(self, serialized_engine: Buffer):
        model, profile = pickle.loads(serialized_engine)
        return ICudaEngine(onnx.ModelProto.FromString(model), profile)


@_strict
class ICudaEngine:
    def __init__(self, model, profile):
        self._model, self._profile = model, profile

    def create_execution_context(self):
        return IExecutionContext(self._model, self._profile)


@_strict
class IExecutionContext:
    def __init__(self, model, profile):
        self._model, self._session, self._profile = model, onnxruntime_session(model), profile
        self._declared = _declared_shapes(model)
        self._outputs = [port.name for port in model.graph.output]
        self._shapes = {name: shape for name, shape in self._declared.items() if name not in profile}
        self._addresses = {}

    def set_input_shape(self, name: str, shape: tuple):
        least, _, greatest = self._profile.get(name, [self._declared[name]] * 3)
        if not _is_between(least, shape, greatest):
            return False
        self._shapes[name] = shape
        return True

    def get_tensor_shape(self, name: str):
        return self._session.run([name], _zeros(self._model, self._shapes))[0].shape

    def set_tensor_address(self, name: str, memory: int):
        self._addresses[name] = memory
        return name in (*self._declared, *self._outputs) and memory != 0 and memory % _ALIGNMENT == 0

    def execute_async_v3(self, stream_handle: int):
        runs.append((self, stream_handle))
        # The inputs are there only once the work that is queued on this very stream has been done.
        assert ctypes.CDLL("libcuda.so.1").cuStreamSynchronize(ctypes.c_void_p(stream_handle)) == 0
        feed = _zeros(self._model, self._shapes)
        for name, x in feed.items():
            ctypes.memmove(x.ctypes.data, self._addresses[name], x.nbytes)
        for name, y in zip(self._outputs, self._session.run(None, feed), strict=True):
            ctypes.memmove(self._addresses[name], y.ctypes.data, y.nbytes)
        return "execute" not in failing


def _is_between(least, shape, greatest):
    sizes = zip(least, shape, greatest, strict=False)
    return len(least) == len(shape) and all(a <= b <= c for a, b, c in sizes)


def _declared_shapes(model):
    return {
        x.name: [d.dim_param or d.dim_value for d in x.type.tensor_type.shape.dim] for x in model.graph.input
    }


def _zeros(model, shapes):
    dtypes = {
        x.name: onnx.helper.tensor_dtype_to_np_dtype(x.type.tensor_type.elem_type) for x in model.graph.input
    }
    return {name: np.zeros(shapes[name], dtype) for name, dtype in dtypes.items()}


def _fault_of(model, profile):
    declared = _declared_shapes(model)
    for name, shape in declared.items():
        if name not in profile and any(isinstance(size, str) for size in shape):
            return f"dynamic input tensor {name} is missing dimensions in the profile"
    session = onnxruntime_session(model)
    for corner, title in enumerate(["kMIN", "kOPT", "kMAX"]):
        shapes, named = declared | {name: each[corner] for name, each in profile.items()}, {}
        for name, shape in declared.items():
            pairs = zip(shape, shapes[name], strict=False)
            if list(shapes[name]) != [named.setdefault(a, b) if isinstance(a, str) else a for a, b in pairs]:
                return f"{title} values do not fit the dimensions of {name}"
            if np.prod(shapes[name]) > limits.get("elements", np.inf):
                return "out of memory"
        try:
            session.run(None, _zeros(model, shapes))
        except Exception as error:
            return f"{title} values violate shape constraints: {error}"
    return None
