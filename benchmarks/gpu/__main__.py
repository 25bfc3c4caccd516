"""Checks TensorKiln on this machine's GPU against PyTorch, and times both. It ends by its deadline."""

import argparse
import asyncio
import os
import re
import sys
import time
import warnings
from pathlib import Path

_MODELS = ["smollm2_360m", "convnext_base", "bert_base", "resnet50"]  # The slowest to compile start first.
_TIMED = ["float16", "tf32", "float32", "bfloat16"]


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    add = parser.add_argument
    add("--target", default="cuda", help="cuda or opencl, for which PyTorch runs on the CPU")
    add("--json", metavar="FILE", type=Path, default="gpu-check.json", help="results (default: %(default)s)")
    add("--deadline", type=float, default=570, help="seconds for the whole run (default: %(default)s)")
    add("--only", choices=["checks", "models"])
    add("--checks", metavar="REGEX", default="", help="run the checks whose names match")
    add("--models", nargs="+", choices=_MODELS, default=_MODELS)
    add("--batches", nargs="+", type=_count, default=[1, 32])
    add("--precisions", nargs="+", choices=[*_TIMED, "high", "medium"], help="for models: float16 and tf32")
    add("--peers", nargs="*", choices=["eager", "compile"], default=["compile"])
    add("--no-peers", dest="peers", action="store_const", const=[])
    add("--profile", action=argparse.BooleanOptionalAction, default=True, help="time each of our launches")
    add("--small", action="store_true", help="narrow, shallow models")
    add("--torch-on-cpu", action="store_true", help="for a PyTorch without CUDA: inputs come from the host")
    add("--seconds", type=float, default=0.5, help="how long each engine is timed (default: %(default)s)")
    add("--timeout", type=float, default=90, help="seconds for one check (default: %(default)s)")
    add("--jobs", type=_count, default=len(os.sched_getaffinity(0)), help="processes that work at once")
    arguments = parser.parse_args()
    arguments.model_precisions = [each for each in arguments.precisions or _TIMED[:2] if each in _TIMED]
    try:
        re.compile(arguments.checks)
    except re.error as error:
        parser.error(f"--checks is no regular expression: {error}")
    if arguments.json.is_dir() or not os.access(arguments.json.parent, os.W_OK):
        parser.error(f"cannot write {arguments.json}")
    return arguments


def _count(text: str) -> int:
    if not text.isdigit() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a positive whole number")
    return int(text)


def main() -> int:
    start = time.monotonic()
    arguments = parse_arguments()
    warnings.simplefilter("ignore")
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # So that asking for a GPU does not start the driver.
    for variable in "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "TORCHINDUCTOR_COMPILE_THREADS":
        os.environ.setdefault(variable, "1")
    from . import session  # PyTorch reads those variables when it is imported.

    return asyncio.run(session.run(arguments, start))


if __name__ == "__main__":
    sys.exit(main())
