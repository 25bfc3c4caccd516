"""Compiles the engines of one model side by side, and then times them in turns on a quiet machine."""

import argparse
import asyncio
import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

from . import engines, profiles
from .engines import DECODER, OURS, Entry
from .results import Results, Timing
from .setting import Setting
from .workers import Pool, Worker, WorkerError

_ROUNDS = 5
# All else is paused during a turn, so one that hangs must not be waited for long.
_TURN_TIMEOUT_SECONDS = 30
_SECONDS_BETWEEN_TRIES = 10
_TRIES = 10


def select(setting: Setting, arguments: argparse.Namespace, batch: int) -> list[list[Entry]]:
    """The entries of each race, ours first. The decoder generates one text, in its first precision."""
    races = []
    for position, precision in enumerate(arguments.model_precisions):
        for model in arguments.models:
            if model == DECODER and (batch > 1 or (position > 0 and not arguments.precisions)):
                continue
            common = model, batch, setting.at(precision), arguments.small
            layouts = [False] if model in ("bert_base", DECODER) else [False, True]
            peers = [Entry(*common, peer, layout) for peer in arguments.peers for layout in layouts]
            races.append([Entry(*common, OURS), *peers])
    return races


class _Runner:
    def __init__(self, entry: Entry, pool: Pool, results: Results) -> None:
        self.timing = Timing(entry)
        self.worker = Worker(pool)
        self.is_ready = False
        self._pool, self._results = pool, results
        self._latencies: list[float] = []
        self._queued: list[float] = []
        results.models.append(self.timing)

    async def prepare(self, timeout: float) -> None:
        entry = self.timing.entry
        async with self._pool.core:
            ready = self.timing.readiness = await self._call(timeout, engines.prepare, entry)
        if ready is None:
            return
        self.is_ready = True
        if not ready.error <= ready.tolerance and entry.engine == OURS:
            self._fail(f"the error is {ready.error:.2g}, above {ready.tolerance:.2g}")
        else:
            self._results.say(f"ready {entry.label}, with an error of {ready.error:.1e}")

    async def finds_gpu_busy(self) -> bool:
        return bool(await self._call(_TURN_TIMEOUT_SECONDS, engines.is_gpu_busy))

    async def take_turn(self, seconds: float) -> None:
        if turn := await self._call(_TURN_TIMEOUT_SECONDS + 2 * seconds, engines.take_turn, seconds):
            self._latencies += turn.latencies
            self._queued += turn.queued
            self.timing.latency_ms = 1e3 * statistics.median(self._latencies)
            self.timing.queued_ms = 1e3 * statistics.median(self._queued) if self._queued else None
            self._results.save()

    async def profile(self, timeout: float) -> None:
        label = self.timing.entry.label
        try:
            self.timing.launches = await self.worker.call(timeout, engines.profile)
            self._results.say(f"profile of {label}: {profiles.table(self.timing.launches)}")
        except WorkerError as error:
            self._results.say(f"no profile of {label}: {error}")

    async def _call(self, timeout: float, function: Callable[..., Any], *arguments: object) -> Any:
        try:
            return await self.worker.call(timeout, function, *arguments)
        except WorkerError as error:
            self.is_ready = False
            self._fail(str(error))
            return None

    def _fail(self, why: str) -> None:
        self.timing.failure = why
        self._results.say(f"FAIL {self.timing.entry.label}: {why}")


class Race:
    def __init__(
        self, entries: Sequence[Entry], pool: Pool, results: Results, arguments: argparse.Namespace
    ) -> None:
        self._runners = [_Runner(entry, pool, results) for entry in entries]
        self._pool, self._results, self._arguments = pool, results, arguments
        self._ours = self._runners[0]
        self._is_profiled = arguments.profile and self._ours.timing.entry.model != DECODER

    def start(self, last_call: float) -> list[asyncio.Task[None]]:
        """An engine that is not ready by the last call is left out, so that the others get their times."""
        timeout = self._arguments.deadline
        preparing = [asyncio.create_task(runner.prepare(timeout)) for runner in self._runners]
        return [*preparing, asyncio.create_task(self._run(preparing, last_call))]

    async def profile(self) -> None:
        if self._is_profiled and self._ours.is_ready:
            await self._ours.profile(self._arguments.timeout)
        self._ours.worker.stop()

    async def _run(self, preparing: list[asyncio.Task[None]], last_call: float) -> None:
        await asyncio.wait(preparing, timeout=max(0, last_call - time.monotonic()))
        await asyncio.wait(preparing[:1])
        for task in preparing:
            task.cancel()
        # A paused process's kernels run on, and one that hangs does so until that process is killed.
        for tries_left in reversed(range(_TRIES)):
            if await self._time(even_if_busy=not tries_left or time.monotonic() > last_call):
                break
            await asyncio.sleep(_SECONDS_BETWEEN_TRIES)
        for runner in self._runners[self._is_profiled :]:
            runner.worker.stop()

    async def _time(self, even_if_busy: bool) -> bool:
        runners = [runner for runner in self._runners if runner.is_ready]
        if not runners:
            return True
        async with self._pool.alone([runner.worker for runner in runners]):
            is_busy = await runners[0].finds_gpu_busy()
            if is_busy and not even_if_busy:
                return False
            for runner in _ROUNDS * runners:
                if runner.is_ready:
                    runner.timing.was_disturbed = is_busy
                    await runner.take_turn(self._arguments.seconds / _ROUNDS)
        for timing in (runner.timing for runner in runners if runner.timing.latency_ms):
            self._results.say(f"timed {timing.entry.label}: {timing.latency_ms:.3f} ms")
        return True
