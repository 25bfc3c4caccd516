"""One model in one engine, as it lives in a worker process."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch

import tensorkiln as kiln

from . import networks, profiles
from .setting import Setting, cast, on_host, reference, relative_error

OURS = "tensorkiln"
_QUEUED_CALLS = 20


@dataclass(frozen=True)
class Entry:
    model: str
    setting: Setting
    engine: str
    """OURS, "eager" or "compile"."""
    channels_last: bool = False
    small: bool = False


@dataclass(frozen=True)
class Readiness:
    device: str
    compile_seconds: float
    error: float
    tolerance: float


@dataclass
class _Loaded:
    engine: Any
    inputs: list[torch.Tensor]
    wait: Callable[[], None]


_loaded: list[_Loaded] = []


def prepare(entry: Entry) -> Readiness:
    """Compiles the model, warms it up and compares it with float64."""
    setting = entry.setting
    torch.set_grad_enabled(False)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = setting.precision == "tf32"
    net, inputs = networks.build(entry.model, entry.small)
    net, inputs = net.to(setting.dtype), cast(inputs, setting.dtype)
    expected = reference(net, inputs, setting.device)
    torch.cuda.empty_cache()  # Dozens of processes share the GPU.

    torch.backends.cudnn.benchmark = entry.engine != OURS
    start = time.perf_counter()
    engine = setting.compile(net, inputs) if entry.engine == OURS else None
    net, inputs = net.to(setting.device), setting.place(inputs)
    if entry.channels_last:
        net = net.to(memory_format=torch.channels_last)
        inputs = [tensor.contiguous(memory_format=torch.channels_last) for tensor in inputs]
    call: Any = engine or (torch.compile(net, mode="reduce-overhead") if entry.engine == "compile" else net)
    call(*inputs)
    seconds = time.perf_counter() - start

    for _ in range(4 if setting.is_cuda else 0):
        call(*inputs)
    error = relative_error(on_host(call(*inputs)), expected)
    # Rounding grows through a deep network, so below float32 the measure is what PyTorch itself loses.
    tolerance = setting.tolerance
    if setting.precision != "float32":
        lost = relative_error(on_host(net(*inputs)), expected)
        tolerance = max(tolerance, 2 * lost) if math.isfinite(lost) else tolerance
    torch.cuda.empty_cache()
    _loaded[:] = [_Loaded(call, inputs, torch.cuda.synchronize if setting.is_cuda else lambda: None)]
    return Readiness(
        torch.cuda.get_device_name() if setting.is_cuda else setting.target, seconds, error, tolerance
    )


def take_turn(seconds: float) -> tuple[list[float], float]:
    """The seconds of each call when the caller waits for its result, and of one among many in a row."""
    (loaded,) = _loaded
    _time_calls(loaded, seconds / 4)
    times = _time_calls(loaded, seconds)
    count = min(_QUEUED_CALLS, len(times))
    start = time.perf_counter()
    for _ in range(count):
        loaded.engine(*loaded.inputs)
    loaded.wait()
    return times, (time.perf_counter() - start) / count


def profile() -> list[profiles.Launch]:
    (loaded,) = _loaded
    assert isinstance(loaded.engine, kiln.Model)
    return profiles.measure(loaded.engine, loaded.inputs)


def _time_calls(loaded: _Loaded, seconds: float) -> list[float]:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        loaded.engine(*loaded.inputs)
        loaded.wait()
        times.append(time.perf_counter() - start)
    return times
