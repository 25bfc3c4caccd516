"""One run of the command: the order of its work, and its deadline."""

import argparse
import asyncio
import platform
import signal
import sys
import time

import numpy as np
import torch

# Every worker needs these, and inherits them.
import torch.export._trace

import tensorkiln as kiln
import tensorkiln._torch.export.capture

from . import checks, race
from .checking import Checker
from .engines import Entry
from .results import EXIT_CODES, Results
from .setting import Setting
from .workers import Pool, Worker, WorkerError

# The part of the deadline after which a race starts without the engines that are still compiling.
_LAST_CALL = 0.92


async def run(arguments: argparse.Namespace, start: float) -> int:
    """`start` is when the process began, by `time.monotonic`."""
    pool, results = Pool(arguments.jobs), Results(arguments.json, start)
    work = asyncio.create_task(_work(arguments, pool, results, start + _LAST_CALL * arguments.deadline))
    loop = asyncio.get_running_loop()
    for number in signal.SIGINT, signal.SIGTERM:
        loop.add_signal_handler(number, work.cancel)
    loop.call_later(start + arguments.deadline - time.monotonic(), work.cancel)
    try:
        await work
    except asyncio.CancelledError:
        print("stopped by the deadline or a signal")
    except WorkerError as error:
        results.failure = str(error)
        results.save()
        print(f'error: nothing runs on "{arguments.target}": {error}', file=sys.stderr)
        return EXIT_CODES["FAILED"]
    finally:
        pool.stop()
    results.save()
    print(results.summary(), flush=True)
    return EXIT_CODES[results.verdict()]


async def _work(arguments: argparse.Namespace, pool: Pool, results: Results, last_call: float) -> None:
    setting = Setting(arguments.target, is_torch_on_cpu=arguments.torch_on_cpu)
    chosen = checks.select(setting, arguments.checks, arguments.precisions) * (arguments.only != "models")
    batches = arguments.batches * (arguments.only != "checks")
    entries = [race.select(setting, arguments, batch) for batch in batches]
    if not chosen and not any(entries):
        sys.exit("error: no check or model matches")

    # The tasks ask for cores in this order, and so get them in it.
    checker, tasks, races = Checker(pool, results, arguments.timeout), [], []

    def start_races(of_batches: list[list[list[Entry]]]) -> None:
        for engines in (each for of_batch in of_batches for each in of_batch):
            races.append(race.Race(engines, pool, results, arguments))
            tasks.extend(races[-1].start(last_call))

    probe = Worker(pool)
    try:
        async with pool.alone([probe]):
            tasks += [checker.start(check) for check in chosen if check.name in checks.FIRST]
            start_races(entries[:1])
            tasks += [
                checker.start(each) for each in chosen if each.name not in checks.FIRST and not each.is_last
            ]
            start_races(entries[1:])
            tasks += [checker.start(check) for check in chosen if check.is_last]
            results.machine = await probe.call(arguments.timeout, _describe_machine, setting)
            probe.stop()
        results.say(
            f"{len(results.checks)} checks and {len(results.models)} timings on {arguments.jobs} cores"
        )
        await asyncio.wait(tasks)
        for task in tasks:
            if not task.cancelled():
                task.result()
        for each in races:
            await each.profile()
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)


def _describe_machine(setting: Setting) -> dict[str, str]:
    """It raises unless a model compiles and loads, which saves hundreds of failures with one cause."""
    builder = kiln.Builder()
    setting.build(builder.finish(-builder.input("x", "float32", [4])))(np.zeros(4, np.float32))
    machine = {"target": setting.target, "Python": platform.python_version(), "PyTorch": torch.__version__}
    if setting.device == "cuda":
        machine |= {"GPU": torch.cuda.get_device_name(), "CUDA": torch.version.cuda}
    return {name: str(value) for name, value in machine.items()}
