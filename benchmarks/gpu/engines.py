"""One model in one engine, as it lives in a worker process."""

import math
import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice, pairwise
from typing import Any, Protocol

import torch
from torch import Tensor

import tensorkiln as kiln

from . import decoder, networks, profiles
from .setting import Setting, cast, on_host, reference, relative_error

OURS = "tensorkiln"
DECODER = "smollm2_360m"
_QUEUED_CALLS = 20
_PROMPT_TOKENS, _NEW_TOKENS = 128, 64
# An idle GPU answers in tens of microseconds. One that is shared gives each process milliseconds at a time.
_BUSY_SECONDS = 5e-4


@dataclass(frozen=True)
class Entry:
    model: str
    batch: int
    setting: Setting
    small: bool
    engine: str
    """OURS, "eager" or "compile"."""
    channels_last: bool = False

    @property
    def race(self) -> str:
        return f"{self.model}/{'token' if self.model == DECODER else self.batch}/{self.setting.precision}"

    @property
    def label(self) -> str:
        return f"{self.race}/{self.engine}{'/channels_last' * self.channels_last}"


@dataclass(frozen=True)
class Readiness:
    compile_seconds: float
    error: float
    tolerance: float


@dataclass(frozen=True)
class Turn:
    latencies: list[float]
    """The seconds of each call or token, when the caller waits for it."""
    queued: list[float]
    """Of one call among many in a row."""


class _Engine(Protocol):
    setting: Setting
    expected: list[Tensor]

    def compile(self) -> None: ...
    def outputs(self) -> list[Tensor]: ...
    def eager_outputs(self) -> list[Tensor]: ...
    def time(self, seconds: float) -> Turn: ...


_loaded: list[_Engine] = []


def prepare(entry: Entry) -> Readiness:
    """Compiles the model, warms it up and compares it with float64."""
    setting = entry.setting
    torch.set_grad_enabled(False)
    torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = setting.precision == "tf32"
    engine: _Engine = _Generation(entry) if entry.model == DECODER else _Network(entry)
    torch.cuda.empty_cache()  # Dozens of processes share the GPU.

    torch.backends.cudnn.benchmark = entry.engine != OURS
    start = time.perf_counter()
    engine.compile()
    engine.outputs()
    seconds = time.perf_counter() - start
    for _ in range(4 if setting.device == "cuda" else 0):
        engine.outputs()
    engine.time(0)  # Whatever is left to compile must not wait for a turn, when all else is paused.
    if entry.engine == "compile" and torch._dynamo.utils.counters["inductor"]["cudagraph_skips"]:
        raise RuntimeError("torch.compile has not used CUDA graphs, so its time would flatter ours")

    error = relative_error(engine.outputs(), engine.expected)
    # Rounding grows through a deep network, so below float32 the measure is what PyTorch itself loses.
    tolerance = setting.tolerance
    if setting.precision != "float32":
        lost = relative_error(engine.eager_outputs(), engine.expected)
        tolerance = max(tolerance, 2 * lost) if math.isfinite(lost) else tolerance
    torch.cuda.empty_cache()
    _loaded[:] = [engine]
    return Readiness(seconds, error, tolerance)


def take_turn(seconds: float) -> Turn:
    (engine,) = _loaded
    engine.time(seconds / 4)
    return engine.time(seconds)


def is_gpu_busy() -> bool:
    (engine,) = _loaded
    if engine.setting.device != "cuda":
        return False
    x = torch.zeros(1, device="cuda")
    x.add_(1).item()  # The first call loads the kernel.
    return statistics.mean(_time_calls(lambda: x.add_(1).item(), 0.1)) > _BUSY_SECONDS


def profile() -> list[profiles.Launch]:
    (engine,) = _loaded
    assert isinstance(engine, _Network)
    return profiles.measure(engine.call, engine.inputs)


def _time_calls(call: Callable[[], object], seconds: float) -> list[float]:
    times: list[float] = []
    end = time.perf_counter() + seconds
    while not times or time.perf_counter() < end:
        start = time.perf_counter()
        call()
        times.append(time.perf_counter() - start)
    return times


def _as_peer(entry: Entry, function: Any) -> Any:
    if entry.engine == "eager":
        return function
    mode = "reduce-overhead" if entry.setting.device == "cuda" else None
    return torch.compile(function, mode=mode, fullgraph=True)


class _Network:
    def __init__(self, entry: Entry) -> None:
        self.setting, self._entry = entry.setting, entry
        net, inputs = networks.build(entry.model, entry.small, entry.batch)
        self._net, self.inputs = net.to(self.setting.dtype), cast(inputs, self.setting.dtype)
        self.expected = reference(self._net, self.inputs, self.setting.device)
        self.call: Any = None

    def compile(self) -> None:
        setting = self.setting
        ours = setting.compile(self._net, self.inputs) if self._entry.engine == OURS else None
        self._net, self.inputs = self._net.to(setting.device), setting.place(self.inputs)
        if self._entry.channels_last:
            self._net = self._net.to(memory_format=torch.channels_last)
            self.inputs = [x.contiguous(memory_format=torch.channels_last) for x in self.inputs]
        self.call = ours or _as_peer(self._entry, self._net)

    def outputs(self) -> list[Tensor]:
        return on_host(self.call(*self.inputs))

    def eager_outputs(self) -> list[Tensor]:
        return on_host(self._net(*self.inputs))

    def time(self, seconds: float) -> Turn:
        latencies = _time_calls(lambda: self._call_and_wait(1), seconds)
        count = min(_QUEUED_CALLS, len(latencies))
        (together,) = _time_calls(lambda: self._call_and_wait(count), 0)
        return Turn(latencies, [together / count])

    def _call_and_wait(self, count: int) -> None:
        for _ in range(count):
            self.call(*self.inputs)
        if self.setting.device == "cuda":
            torch.cuda.synchronize()


class _Generation:
    """Greedy, with each token given to Python as it comes. The prompt's time is left out."""

    def __init__(self, entry: Entry) -> None:
        self.setting, self._entry = entry.setting, entry
        shape = decoder.SMALL if entry.small else decoder.SMOLLM2_360M
        self._net = decoder.build(shape).to(self.setting.dtype)
        self._prompt_length, self._count = (16, 8) if entry.small else (_PROMPT_TOKENS, _NEW_TOKENS)
        # The outputs that are compared are the logits after the prompt, and after each of four given tokens.
        self._ids = torch.randint(shape.vocabulary, (1, self._prompt_length + 4))
        pieces = self._ids.split([self._prompt_length, 1, 1, 1, 1], 1)
        # With other strides than a generated token's, torch.compile would compile the step twice.
        self._pieces = [piece.clone(memory_format=torch.contiguous_format) for piece in pieces]
        self.expected = decoder.expected_logits(self._net, self._pieces, self.setting.device)

    def compile(self) -> None:
        is_ours = self._entry.engine == OURS
        self._model = decoder.compile_with_state(self._net, self.setting) if is_ours else None
        self._static = decoder.StaticCache(self._net, self._prompt_length + self._count)
        self._static.to(self.setting.device)
        self._step = None if is_ours else _as_peer(self._entry, self._static)

    def outputs(self) -> list[Tensor]:
        if self._model is None:
            return self._static_outputs(self._step)
        state = self._model.new_state()
        return [on_host(self._model(ids.numpy(), state=state))[0] for ids in self._pieces]

    def eager_outputs(self) -> list[Tensor]:
        return self._static_outputs(self._static)

    def time(self, seconds: float) -> Turn:
        latencies: list[float] = []

        def generate() -> None:
            moments = [time.perf_counter() for _ in islice(self._tokens(), 1 + self._count)]
            # The mean of a text, since the few steps that make room or capture a graph count too.
            latencies.append(statistics.mean(after - before for before, after in pairwise(moments)))

        _time_calls(generate, seconds)
        return Turn(latencies, [])

    def _static_outputs(self, step: Any) -> list[Tensor]:
        prompt, *tokens = self.setting.place(self._pieces)
        self._static.length.zero_()
        return [self._static(prompt)[0].cpu(), *(step(token)[0].cpu() for token in tokens)]

    def _tokens(self) -> Iterator[int]:
        prompt = self._pieces[0]
        if self._model is not None:
            yield from kiln.generate(self._model, prompt[0].tolist(), max_new_tokens=1 + self._count)
            return
        assert self._step
        self._static.length.zero_()
        token = self._static(prompt.to(self.setting.device))[1]
        while True:
            yield int(token)
            # A graph's next replay overwrites its outputs.
            token = self._step(token.clone())[1]
