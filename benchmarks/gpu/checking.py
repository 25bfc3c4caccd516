"""Runs checks side by side, each apart from the failures of the others."""

import asyncio
import os
import time

from .checks import Check
from .results import Outcome, Results
from .workers import Pool, Worker, WorkerError, WorkerTimeoutError

_PATIENCE_WITH_THE_LAST = 4
_ONE_BY_ONE = {"KILN_CUDA_GRAPHS": "0", "KILN_CUDA_OVERLAP": "0"}


class Checker:
    def __init__(self, pool: Pool, results: Results, timeout: float) -> None:
        self._pool, self._results, self._timeout = pool, results, timeout
        # Starting CUDA and PyTorch's exporter takes longer than most checks, so workers are used again.
        self._idle: list[Worker] = []

    def start(self, check: Check) -> asyncio.Task[None]:
        outcome = Outcome(check.name, not_run=check.obstacle())
        self._results.checks.append(outcome)
        return asyncio.create_task(self._run(check, outcome))

    async def _run(self, check: Check, outcome: Outcome) -> None:
        if outcome.not_run:
            outcome.status = "not run"
            return
        timeout = self._timeout * (_PATIENCE_WITH_THE_LAST if check.is_last else 1)
        async with self._pool.core:
            worker = self._idle.pop() if self._idle else Worker(self._pool)
            outcome.status, start, has_hung = "running", time.monotonic(), False
            self._results.save()
            try:
                outcome.error = await worker.call(timeout, check.run)
                self._idle.append(worker)
            except WorkerError as error:
                outcome.failure, has_hung = str(error), isinstance(error, WorkerTimeoutError)
            outcome.status, outcome.seconds = (
                "failed" if outcome.failure else "passed",
                time.monotonic() - start,
            )
            self._results.say(
                f"FAIL {check.name}: {outcome.failure}" if outcome.failure else f"ok {check.name}"
            )
        if outcome.failure and check.setting.is_cuda and not has_hung and not check.is_last:
            await self._try_one_by_one(check, outcome)

    async def _try_one_by_one(self, check: Check, outcome: Outcome) -> None:
        """This tells a wrong kernel from a wrong order of kernels. It queues behind all other work."""
        async with self._pool.core:
            worker = Worker(self._pool)
            try:
                await worker.call(self._timeout, _run_one_by_one, check)
                outcome.launched_one_by_one = "passes"
            except WorkerError:
                outcome.launched_one_by_one = "fails too"
            worker.stop()
            self._results.say(f"{check.name} {outcome.launched_one_by_one} when launched one by one")


def _run_one_by_one(check: Check) -> None:
    os.environ.update(_ONE_BY_ONE)
    check.run()
