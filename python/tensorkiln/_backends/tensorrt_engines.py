"""Builds TensorRT's engines, and keeps them on disk under a hash of all that they were made from."""

from __future__ import annotations

import collections
import contextlib
import ctypes
import functools
import hashlib
import importlib
import json
import logging
import os
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from .. import _runtime
from .._support.arrays import Array
from .._support.errors import DeviceError
from .._support.files import bytes_of, cache_folder, drop_least_recent, replacing, write_weights

WEIGHTS_FILE = "weights"
_VERSIONS = ("10", "11")
_CHECKSUM_BYTES = hashlib.sha256().digest_size

# For each input with symbolic sizes, its least, usual and greatest shape.
Bounds = dict[str, list[list[int]]]

# TensorRT says why a call failed only to its logger.
_errors: collections.deque[str] = collections.deque(maxlen=8)


def import_tensorrt() -> Any:
    try:
        tensorrt = importlib.import_module("tensorrt")
    except (ImportError, OSError) as error:
        hint = 'pip install "tensorkiln[tensorrt]"'
        raise DeviceError(f'back end "tensorrt" needs TensorRT: {error}\n  hint: {hint}') from None
    if tensorrt.__version__.partition(".")[0] not in _VERSIONS:
        raise DeviceError(f'back end "tensorrt" needs TensorRT 10 or 11, not {tensorrt.__version__}')
    return tensorrt


def _describe_gpu(device: int) -> str:
    handle, name = ctypes.c_int(), ctypes.create_string_buffer(256)
    call_driver("cuDeviceGet", ctypes.byref(handle), device)
    call_driver("cuDeviceGetName", name, len(name), handle)
    return f"{name.value!r} sm_{_runtime.cuda_compute_capability(device)}"


def call_driver(function: str, *arguments: object) -> None:
    if status := getattr(_driver(), function)(*arguments):
        raise DeviceError(f"{function} failed with CUDA's error {status}")


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


@functools.cache
def _logger(tensorrt: Any) -> Any:
    """TensorRT uses the first one that it is given for the whole process."""

    class Logger(tensorrt.ILogger):  # type: ignore[misc]
        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(tensorrt.ILogger.Severity.ERROR):
                _errors.append(message)
            logging.getLogger("tensorkiln").debug("TensorRT: %s", message)

    return Logger()


class Engines:
    """Those of one region."""

    def __init__(
        self, tensorrt: Any, model: bytes, weights: list[Array], options: Mapping[str, Any], device: int
    ) -> None:
        self._tensorrt = tensorrt
        self._model = model
        self._weights = weights
        self._options = options
        self._runtime = tensorrt.Runtime(_logger(tensorrt))
        # The profile counts through the bounds of each engine.
        deciding = {name: value for name, value in options.items() if name != "profile"}
        setting = json.dumps(
            [tensorrt.__version__, _describe_gpu(device), deciding, len(model)], sort_keys=True
        )
        self._hash = hashlib.sha256(setting.encode() + model)
        for weight in weights:
            self._hash.update(bytes_of(weight))

    def get(self, bounds: Bounds) -> Any:
        _errors.clear()
        key = self._hash.copy()
        key.update(json.dumps(bounds).encode())
        path = cache_folder("tensorrt") / f"{key.hexdigest()}.engine"
        plan = _read_cached(path)
        engine = self._runtime.deserialize_cuda_engine(plan) if plan else None
        if engine is None:
            plan = self._build(bounds)
            engine = self._runtime.deserialize_cuda_engine(plan)
            if engine is None:
                raise DeviceError(self.failure("load the engine that it built"))
            _write_cached(path, plan)
        return engine

    def failure(self, doing: str, *details: str) -> str:
        lines = [*details, *_errors.copy()]
        _errors.clear()
        return "\n  ".join([f"TensorRT cannot {doing}", *dict.fromkeys(lines)])

    def _build(self, bounds: Bounds) -> memoryview:
        tensorrt, logger = self._tensorrt, _logger(self._tensorrt)
        builder = tensorrt.Builder(logger)
        # From version 11 on every network is strongly typed, and the flag is deprecated.
        is_old = tensorrt.__version__.startswith("10.")
        network = builder.create_network(
            1 << int(tensorrt.NetworkDefinitionCreationFlag.STRONGLY_TYPED) if is_old else 0
        )
        config = builder.create_builder_config()
        config.set_memory_pool_limit(tensorrt.MemoryPoolType.WORKSPACE, self._options["max_workspace_size"])
        if not self._options["tf32"]:
            config.clear_flag(tensorrt.BuilderFlag.TF32)
        if bounds:
            profile = builder.create_optimization_profile()
            for name, shapes in bounds.items():
                profile.set_shape(name, *map(tuple, shapes))
            if config.add_optimization_profile(profile) < 0:
                raise DeviceError(self.failure("take the ranges of the sizes"))

        # The parser owns the weights, so it has to outlive the build. It reads them from a file.
        parser = tensorrt.OnnxParser(network, logger)
        with tempfile.TemporaryDirectory(prefix="kiln-") as folder:
            Path(folder, "region.onnx").write_bytes(self._model)
            with Path(folder, WEIGHTS_FILE).open("wb") as file:
                write_weights(file, self._weights)
            if not parser.parse_from_file(os.path.join(folder, "region.onnx")):
                raise DeviceError(
                    self.failure(
                        "read the region", *(str(parser.get_error(i)) for i in range(parser.num_errors))
                    )
                )
            plan = builder.build_serialized_network(network, config)
        if plan is None:
            raise DeviceError(self.failure("build an engine"))
        return memoryview(plan)


def _read_cached(path: Path) -> memoryview | None:
    """TensorRT trusts what it is given, so a damaged file must not reach it."""
    with contextlib.suppress(OSError):
        stored = memoryview(path.read_bytes())
        if hashlib.sha256(stored[_CHECKSUM_BYTES:]).digest() == stored[:_CHECKSUM_BYTES]:
            with contextlib.suppress(OSError):
                os.utime(path)
            return stored[_CHECKSUM_BYTES:]
    return None


def _write_cached(path: Path, plan: memoryview) -> None:
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with replacing(path) as file:
            file.write(hashlib.sha256(plan).digest())
            file.write(plan)
        drop_least_recent(path.parent, "*.engine")
    except OSError as error:
        logging.getLogger("tensorkiln").warning("cannot keep TensorRT's engine in the cache: %s", error)
