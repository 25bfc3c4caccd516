"""The processes of the command that checks a real GPU."""

import asyncio
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from benchmarks.gpu.workers import Pool, Worker, WorkerError, WorkerTimeoutError
from helpers.paths import ROOT


def with_workers(test, count=1):
    async def main():
        pool = Pool(1)
        try:
            await test(pool, *(Worker(pool) for _ in range(count)))
        finally:
            pool.stop()

    asyncio.run(main())


def reaches(process, states):
    """The state T is stopped, and Z ended."""
    for _ in range(1000):
        try:
            state = Path(f"/proc/{process}/stat").read_text().rpartition(")")[2].split()[0]
        except (FileNotFoundError, ProcessLookupError):
            state = "Z"
        if state in states:
            return True
        time.sleep(0.01)
    return False


def start_a_child():
    return os.spawnlp(os.P_NOWAIT, "sleep", "sleep", "600")


def test_a_worker_outlives_a_crash_and_a_hang():
    async def test(_, worker):
        with pytest.raises(WorkerError, match="ended with status 3"):
            await worker.call(60, os._exit, 3)
        child = await worker.call(60, start_a_child)
        with pytest.raises(WorkerTimeoutError):
            await worker.call(0.1, time.sleep, 600)
        assert reaches(child, "Z")
        assert await worker.call(60, abs, -2) == 2

    with_workers(test)


def test_the_others_are_paused_and_lose_none_of_their_time():
    async def test(pool, timed, other):
        child = await other.call(60, start_a_child)
        call = asyncio.create_task(other.call(2, time.sleep, 0.5))
        await asyncio.sleep(0)
        async with pool.alone([timed]):
            assert reaches(child, "T")
            await timed.call(60, time.sleep, 2.5)
            assert not call.done()
        await call
        assert reaches(child, "S")

    with_workers(test, 2)


def test_a_paused_worker_dies_with_the_command():
    program = """
import asyncio, os, signal
from benchmarks.gpu.workers import Pool, Worker

async def main():
    pool = Pool(1)
    print(await Worker(pool).call(60, os.getpid), flush=True)
    async with pool.alone([]):
        os.kill(os.getpid(), signal.SIGKILL)

asyncio.run(main())
"""
    done = subprocess.run([sys.executable, "-c", program], cwd=ROOT, capture_output=True, timeout=60)
    assert reaches(int(done.stdout), "Z")
