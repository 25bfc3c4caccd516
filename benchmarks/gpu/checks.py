"""Runs the checks side by side, each apart from the failures of the others."""

import importlib.util
import os
import pickle
import re
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from queue import SimpleQueue
from unittest import mock

import torch

from . import behaviour, offload, operators, relay
from .setting import TOLERANCES, Setting, cast, on_host, reference, relative_error
from .workers import Worker, WorkerError

_CASES = {**operators.CONTRACTIONS, **operators.FLOATING, **operators.OTHERS}
# What the checks whose names start so need besides PyTorch.
_PACKAGES = {
    "offload_tensorrt": ["tensorrt"],
    "relay_batch": ["onnx", "onnxruntime"],
    "relay_convnext": ["torchvision"],
    "relay_pass_pairs": ["onnx", "onnxruntime"],
    "relay_tril": ["onnx"],
}


@dataclass(frozen=True)
class Check:
    name: str
    setting: Setting
    function: Callable[[Setting], float | None]


@dataclass(frozen=True)
class Outcome:
    name: str
    seconds: float
    error: float | None = None
    failure: str = ""
    not_run: str = ""


def select(target: str, pattern: str, precisions: Sequence[str] | None) -> list[Check]:
    """Their names are like "conv_odd/float16"."""
    is_cuda = Setting(target).is_cuda
    every = [precision for precision in TOLERANCES if is_cuda or precision != "tf32"]
    checks = []

    def add(name: str, function: Callable[[Setting], float | None], wanted: Sequence[str]) -> None:
        for precision in wanted:
            if re.search(pattern, f"{name}/{precision}") and precision in (precisions or every):
                checks.append(Check(f"{name}/{precision}", Setting(target, precision), function))

    for function in behaviour.ON_ANY_GPU + relay.CHECKS + (behaviour.ON_CUDA if is_cuda else []):
        add(function.__name__, function, ["float32"])
    for function in behaviour.AT_EVERY_PRECISION:
        add(function.__name__, function, every)
    for cases, wanted in (
        (operators.CONTRACTIONS, every),
        (operators.FLOATING, ["float32", "float16", "bfloat16"]),
        (operators.OTHERS, ["float32"]),
    ):
        for name in cases:
            add(name, partial(_check_case, name), wanted)
    for name, (check, wanted) in offload.CHECKS.items() if is_cuda else ():
        add(name, check, wanted)
    return checks


def _missing_package(check: str) -> str | None:
    needed = (name for prefix, names in _PACKAGES.items() if check.startswith(prefix) for name in names)
    return next((name for name in needed if not importlib.util.find_spec(name)), None)


def run_all(checks: Sequence[Check], jobs: int, timeout: float) -> list[Outcome]:
    """Prints each failure as it comes, and a summary."""
    start = time.perf_counter()
    idle: SimpleQueue[Worker] = SimpleQueue()
    workers = [Worker(timeout) for _ in range(min(jobs, len(checks)))]
    for worker in workers:
        idle.put(worker)

    def run(check: Check) -> Outcome:
        if package := _missing_package(check.name):
            return Outcome(check.name, 0, not_run=f"{package} is not installed")
        worker, began = idle.get(), time.perf_counter()
        try:
            error = worker.call(_run, check)
            return Outcome(check.name, time.perf_counter() - began, error)
        except WorkerError as failure:
            print(f"FAIL {check.name}: {failure}", flush=True)
            return Outcome(check.name, time.perf_counter() - began, failure=str(failure))
        finally:
            idle.put(worker)

    with ThreadPoolExecutor(len(workers)) as pool:
        try:
            outcomes = list(pool.map(run, checks))
        finally:
            pool.shutdown(cancel_futures=True)
            for worker in workers:
                worker.stop()
    failed = [outcome.name for outcome in outcomes if outcome.failure]
    ran = sum(not outcome.not_run for outcome in outcomes)
    for reason in sorted({outcome.not_run for outcome in outcomes} - {""}):
        print(f"not run, because {reason}:", *(each.name for each in outcomes if each.not_run == reason))
    print(
        f"{ran - len(failed)} of {ran} checks passed in {time.perf_counter() - start:.0f} s",
        flush=True,
    )
    if failed:
        print("failed:", *failed, flush=True)
    return outcomes


def _run(check: Check) -> float | None:
    torch.manual_seed(0)
    return check.function(check.setting)


def _check_case(name: str, setting: Setting) -> float:
    """The first run is on poisoned memory. The others, which CUDA replays as graphs, must give its bits."""
    net, inputs = _CASES[name]()
    net, inputs = net.to(setting.dtype), cast(inputs, setting.dtype)
    model = setting.compile(net, inputs)
    with mock.patch.dict(os.environ, KILN_POISON="1"):
        first = setting.run(pickle.loads(pickle.dumps(model)), inputs)
    error = setting.expect(first, reference(net, inputs))
    # Other data in between shows a launch that reads what the run before left.
    others = [-tensor if tensor.is_floating_point() else tensor for tensor in inputs]
    placed, placed_others = setting.place(inputs), setting.place(others)
    for run in range(6 if setting.is_cuda else 1):
        model(*placed_others)
        if difference := relative_error(on_host(model(*placed)), first):
            raise AssertionError(f"repeat {run} differs from the first run by {difference:.2g}")
    return error
