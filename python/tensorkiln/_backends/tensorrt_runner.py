"""Runs one region, on the engine that serves the sizes of each run."""

from __future__ import annotations

import contextlib
import ctypes
import threading
import weakref
from dataclasses import dataclass, field
from typing import Any

from .._support.errors import DeviceError, warn
from .interface import RegionCall
from .tensorrt_engines import Engines, call_driver
from .tensorrt_sizes import Limits, Planner, Point, Range

_MOST_ENGINES = 8
_PER_THREAD_STREAM = 2
_EVENT_WITHOUT_TIMING = 2
# TensorRT refuses a null address even for an empty tensor, which it never reads.
_ADDRESS_OF_NOTHING = 256


class _Context:
    """It has working memory, which must outlast its last run. An event tells when that is: waiting for the
    whole device would break a capture on another thread, and the stream may be gone by then."""

    def __init__(self, native: Any) -> None:
        self.native, self.last_run = native, ctypes.c_void_p()
        call_driver("cuEventCreate", ctypes.byref(self.last_run), _EVENT_WITHOUT_TIMING)
        weakref.finalize(self, _Context._retire, native, self.last_run)

    @staticmethod
    def _retire(_native: Any, last_run: ctypes.c_void_p) -> None:
        with contextlib.suppress(DeviceError):
            call_driver("cuEventSynchronize", last_run)
            call_driver("cuEventDestroy_v2", last_run)


@dataclass(eq=False)
class _Engine:
    sizes: Range
    native: Any
    # Only runs that a stream orders may share a context.
    contexts: dict[tuple[int, int], _Context] = field(default_factory=dict)


class Runner:
    """An engine serves a range of sizes. A run outside it brings one for a wider range, or for another."""

    def __init__(
        self,
        engines: Engines,
        profile: Limits,
        inputs: dict[str, list[int | str]],
        outputs: list[str],
        **relations: Any,
    ) -> None:
        self._engines, self._inputs, self._outputs = engines, inputs, outputs
        self._lock = threading.Lock()
        # The one that was used last comes first.
        self._built: list[_Engine] = []
        names = dict.fromkeys(size for shape in inputs.values() for size in shape if isinstance(size, str))
        self._planner = Planner(list(names), profile, **relations)
        if not self._planner.knows_every_size:
            return
        if sizes := self._planner.first_range():
            self._build(sizes)
        else:
            self._planner.forget()
            warn(
                f'back end "tensorrt" cannot use its profile for the sizes {", ".join(names)}: the least, '
                "the usual and the greatest of them must each fit the model. Engines follow the runs instead"
            )

    def __call__(self, call: RegionCall) -> None:
        outputs = [call.output(i) for i in range(call.output_count)]
        if all(0 in y.shape for y in outputs):
            return
        point = {
            name: size
            for declared, x in zip(self._inputs.values(), call.inputs, strict=True)
            for name, size in zip(declared, x.shape, strict=True)
            if isinstance(name, str)
        }
        with self._lock:
            context = self._context_for(self._engine_for(point), call.stream)
            native = context.native
            for name, x in zip(self._inputs, call.inputs, strict=True):
                self._check(native.set_input_shape(name, x.shape), f"take the shape {x.shape}")
            for name, y in zip(self._outputs, outputs, strict=True):
                self._check(
                    tuple(native.get_tensor_shape(name)) == y.shape, f"give {name} the shape {y.shape}"
                )
            for name, tensor in zip([*self._inputs, *self._outputs], [*call.inputs, *outputs], strict=True):
                address = _ADDRESS_OF_NOTHING if 0 in tensor.shape else tensor.address
                self._check(native.set_tensor_address(name, address), f"take the tensor {name}")
            has_run = native.execute_async_v3(call.stream)
            call_driver("cuEventRecord", context.last_run, ctypes.c_void_p(call.stream))
            self._check(has_run, "run its engine")

    def _engine_for(self, point: Point) -> _Engine:
        if engine := next((each for each in self._built if each.sizes.holds(point)), None):
            self._built.remove(engine)
            self._built.insert(0, engine)
            return engine
        exact = Range(point, point, point)
        if (wider := self._planner.range_for(point, [each.sizes for each in self._built])) != exact:
            try:
                return self._build(wider)
            except DeviceError as error:
                # The greatest batch and the greatest length may fit the memory only one at a time.
                self._planner.forget()
                warn(f"{error}\n  An engine for the sizes of this run alone is tried instead")
        return self._build(exact)

    def _build(self, sizes: Range) -> _Engine:
        bounds = {
            name: [[size if isinstance(size, int) else corner[size] for size in shape] for corner in sizes]
            for name, shape in self._inputs.items()
            if any(isinstance(size, str) for size in shape)
        }
        engine = _Engine(sizes, self._engines.get(bounds))
        others = [each for each in self._built if not all(map(sizes.holds, each.sizes))]
        self._built = [engine, *others][:_MOST_ENGINES]
        return engine

    def _context_for(self, engine: _Engine, stream: int) -> _Context:
        key = stream, threading.get_ident() if stream == _PER_THREAD_STREAM else 0
        if key not in engine.contexts:
            native = engine.native.create_execution_context()
            self._check(native is not None, "make an execution context")
            engine.contexts[key] = _Context(native)
        return engine.contexts[key]

    def _check(self, succeeded: bool, doing: str) -> None:
        if not succeeded:
            raise DeviceError(self._engines.failure(doing))
