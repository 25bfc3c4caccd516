"""Stands in for the `tensorrt` package beside the mock CUDA driver, whose device memory is the host's.

It has the calls that the back end makes, under TensorRT's names and with its ways of failing, and records the
builds. An engine is the ONNX model, which ONNX Runtime runs.
"""

import ctypes
import enum
import pickle
import types

import numpy as np
import onnx

from helpers.onnx_models import onnxruntime_session

__version__ = "10.13.0.35"

NetworkDefinitionCreationFlag = enum.IntEnum("Flag", {"STRONGLY_TYPED": 1})
BuilderFlag = enum.Enum("BuilderFlag", ["TF32"])
MemoryPoolType = enum.Enum("MemoryPoolType", ["WORKSPACE"])

builds = []
# The context and the stream of each run.
runs = []
# Names of calls that are to fail.
failing = set()


class ILogger:
    Severity = enum.IntEnum("Severity", ["INTERNAL_ERROR", "ERROR", "WARNING", "INFO", "VERBOSE"], start=0)


class Config:
    def __init__(self):
        self.flags, self.limits, self.profiles = {BuilderFlag.TF32}, {}, []

    def clear_flag(self, flag):
        self.flags.discard(flag)

    def set_memory_pool_limit(self, pool, pool_size):
        self.limits[pool] = pool_size

    def add_optimization_profile(self, profile):
        self.profiles.append(profile)
        return len(self.profiles) - 1


class Profile(dict):
    def set_shape(self, input, min, opt, max):
        assert all(a <= b <= c for a, b, c in zip(min, opt, max, strict=True))
        self[input] = min, opt, max


class Builder:
    def __init__(self, logger):
        self.logger = logger

    def create_network(self, flags=0):
        return types.SimpleNamespace(is_strongly_typed=flags == 2 or not __version__.startswith("10."))

    def create_builder_config(self):
        return Config()

    def create_optimization_profile(self):
        return Profile()

    def build_serialized_network(self, network, config):
        if "build" in failing:
            self.logger.log(ILogger.Severity.ERROR, "no tactic fits the workspace")
            return None
        assert network.is_strongly_typed
        builds.append(types.SimpleNamespace(model=network.model, **vars(config)))
        return pickle.dumps((network.model.SerializeToString(), dict(*config.profiles)))


class OnnxParser:
    def __init__(self, network, logger):
        self.network = network
        self.num_errors = 0

    def parse_from_file(self, model):
        onnx.checker.check_model(model, full_check=True)
        self.network.model = onnx.load(model)
        self.num_errors = int("parse" in failing)
        return not self.num_errors

    def get_error(self, index):
        return "UNSUPPORTED_NODE"


class Runtime:
    def __init__(self, logger):
        pass

    def deserialize_cuda_engine(self, serialized_engine):
        model, profile = pickle.loads(serialized_engine)
        return types.SimpleNamespace(
            create_execution_context=lambda: Context(onnx.ModelProto.FromString(model), profile)
        )


class Context:
    def __init__(self, model, profile):
        self.session, self.profile = onnxruntime_session(model), profile
        self.ports = {port.name: port.type.tensor_type for port in model.graph.input}
        self.outputs = [port.name for port in model.graph.output]
        self.shapes, self.addresses = {}, {}

    def set_input_shape(self, name, shape):
        declared = [size.dim_value for size in self.ports[name].shape.dim]
        least, _, greatest = self.profile.get(name, [declared] * 3)
        self.shapes[name] = shape
        return all(a <= b <= c for a, b, c in zip(least, shape, greatest, strict=True))

    def get_tensor_shape(self, name):
        return self.session.run([name], {each: self._zeros(each) for each in self.ports})[0].shape

    def set_tensor_address(self, name, memory):
        self.addresses[name] = memory
        return memory != 0

    def execute_async_v3(self, stream_handle):
        runs.append((self, stream_handle))
        # The inputs are there only once the work that is queued on this very stream has been done.
        assert ctypes.CDLL("libcuda.so.1").cuStreamSynchronize(ctypes.c_void_p(stream_handle)) == 0
        feed = {name: self._zeros(name) for name in self.ports}
        for name, x in feed.items():
            ctypes.memmove(x.ctypes.data, self.addresses[name], x.nbytes)
        for name, y in zip(self.outputs, self.session.run(None, feed), strict=True):
            ctypes.memmove(self.addresses[name], y.ctypes.data, y.nbytes)
        return "execute" not in failing

    def _zeros(self, name):
        return np.zeros(self.shapes[name], onnx.helper.tensor_dtype_to_np_dtype(self.ports[name].elem_type))
