"""Processes that can crash or hang without taking the others along.

They are forked from this process, which has imported everything but never touches the GPU. Each leads a
process group, so that the compilers which it starts are paused and killed with it.
"""

import asyncio
import contextlib
import ctypes
import multiprocessing
import os
import signal
import sys
import time
import traceback
from collections.abc import AsyncIterator, Callable, Collection
from multiprocessing.connection import Connection
from typing import Any, NoReturn

_PR_SET_PDEATHSIG = 1
_TICK_SECONDS = 0.25


class WorkerError(Exception):
    """The call raised or crashed."""


class WorkerTimeoutError(WorkerError):
    """The call took too long."""


class Pool:
    def __init__(self, cores: int) -> None:
        self.core = asyncio.Semaphore(cores)
        """Work holds one while it compiles. They are given out in the order of asking."""
        self.started: set[Worker] = set()
        self._alone: Collection[Worker] | None = None
        self._turn = asyncio.Lock()

    @contextlib.asynccontextmanager
    async def alone(self, workers: Collection["Worker"]) -> AsyncIterator[None]:
        """Pauses all the others, so that these have the processor and the GPU to themselves."""
        async with self._turn:
            self._alone = workers
            for worker in filter(self.is_paused, self.started):
                worker.signal(signal.SIGSTOP)
            try:
                yield
            finally:
                self._alone = None
                for worker in self.started:
                    worker.signal(signal.SIGCONT)

    def is_paused(self, worker: "Worker") -> bool:
        return self._alone is not None and worker not in self._alone

    def stop(self) -> None:
        for worker in list(self.started):
            worker.stop()


class Worker:
    """It keeps its state from call to call. After a failure, which may have broken CUDA, it starts afresh."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._process = 0
        self._connection: Connection

    async def call(self, timeout: float, function: Callable[..., Any], *arguments: object) -> Any:
        """The time for which it is paused does not count towards the timeout."""
        while self._pool.is_paused(self):
            await asyncio.sleep(_TICK_SECONDS)
        if self not in self._pool.started:
            self._start()
        try:
            try:
                self._connection.send((function, arguments))
                await self._wait_for_answer(timeout)
                result, failure = self._connection.recv()
            except (EOFError, OSError):
                result, failure = None, f"the process {await self._cause_of_death()}"
            if failure:
                raise WorkerError(failure)
        except BaseException:
            self.stop()
            raise
        return result

    def signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process, number)

    def stop(self) -> None:
        """It does not wait, since a process that is stuck in the GPU's driver may take long to die."""
        if self in self._pool.started:
            self._pool.started.remove(self)
            self.signal(signal.SIGKILL)
            self._connection.close()

    def _start(self) -> None:
        self._connection, theirs = multiprocessing.Pipe()
        sys.stdout.flush()
        self._process = os.fork()
        if self._process == 0:
            self._connection.close()
            _serve(theirs)
        os.setpgid(self._process, self._process)
        theirs.close()
        self._pool.started.add(self)

    async def _wait_for_answer(self, timeout: float) -> None:
        loop, descriptor, spent = asyncio.get_running_loop(), self._connection.fileno(), 0.0
        answered = loop.create_future()
        loop.add_reader(descriptor, lambda: None if answered.done() else answered.set_result(None))
        try:
            while not answered.done():
                if spent >= timeout:
                    raise WorkerTimeoutError(f"no answer in {timeout:g} s")
                start = time.monotonic()
                await asyncio.wait([answered], timeout=_TICK_SECONDS)
                spent += 0 if self._pool.is_paused(self) else time.monotonic() - start
        finally:
            loop.remove_reader(descriptor)

    async def _cause_of_death(self) -> str:
        for _ in range(20):
            # It stays a zombie, so that no other process can get its number.
            if ended := os.waitid(os.P_PID, self._process, os.WEXITED | os.WNOHANG | os.WNOWAIT):
                if ended.si_code == os.CLD_EXITED:
                    return f"ended with status {ended.si_status}"
                return f"died of {signal.Signals(ended.si_status).name}"
            await asyncio.sleep(_TICK_SECONDS)
        return "stopped answering"


def _serve(connection: Connection) -> NoReturn:
    try:
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, ctypes.c_ulong(signal.SIGKILL))
        signal.set_wakeup_fd(-1)
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, signal.SIG_DFL)
        while True:
            function, arguments = connection.recv()
            try:
                connection.send((function(*arguments), ""))
            except Exception as error:
                connection.send((None, _describe(error)))
    finally:
        os._exit(1)


def _describe(error: Exception) -> str:
    frames = traceback.extract_tb(error.__traceback__)
    ours = [frame for frame in frames if os.path.dirname(__file__) in frame.filename][-1]
    place = f"{os.path.basename(ours.filename)}:{ours.lineno}"
    return f"{type(error).__name__} at {place}: {str(error).strip()[:800]}"
