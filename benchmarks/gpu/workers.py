"""Processes that can crash or hang without taking the others along."""

import multiprocessing
import multiprocessing.forkserver
import os
import traceback
from collections.abc import Callable
from multiprocessing.connection import Connection
from typing import Any

_CONTEXT = multiprocessing.get_context("forkserver")


class WorkerError(Exception):
    """The call raised, crashed or took too long."""


def start_server() -> None:
    """Workers are forked from a process that has imported everything, but has not touched the GPU."""
    os.environ.setdefault("PYTHONWARNINGS", "ignore")
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # So that asking for a GPU does not start the driver.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    _CONTEXT.set_forkserver_preload(
        [
            f"{__package__}.checks",
            f"{__package__}.race",
            "tensorkiln._torch.export.capture",
            "torch.export._trace",
        ]
    )
    multiprocessing.forkserver.ensure_running()


class Worker:
    """It keeps its state from call to call. After a failure, which may have broken CUDA, it starts afresh."""

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self._running: tuple[Any, Connection] | None = None

    def call(self, function: Callable[..., Any], *arguments: object) -> Any:
        if self._running is None:
            ours, theirs = _CONTEXT.Pipe()
            process = _CONTEXT.Process(target=_serve, args=(theirs,))
            process.start()
            theirs.close()
            self._running = process, ours
        process, connection = self._running
        try:
            connection.send((function, arguments))
            answered = connection.poll(self._timeout)
            result, failure = connection.recv() if answered else (None, f"no answer in {self._timeout:g} s")
        except (EOFError, ConnectionError):
            process.join()
            result, failure = None, f"the process died with status {process.exitcode}"
        if failure:
            self.stop()
            raise WorkerError(failure)
        return result

    def stop(self) -> None:
        if self._running is not None:
            process, connection = self._running
            process.kill()
            process.join()
            connection.close()
            self._running = None


def _serve(connection: Connection) -> None:
    while True:
        function, arguments = connection.recv()
        try:
            connection.send((function(*arguments), ""))
        except Exception as error:
            ours = [
                frame
                for frame in traceback.extract_tb(error.__traceback__)
                if os.path.dirname(__file__) in frame.filename
            ]
            place = f"{os.path.basename(ours[-1].filename)}:{ours[-1].lineno}"
            connection.send((None, f"{type(error).__name__} at {place}: {str(error).strip()[:800]}"))
