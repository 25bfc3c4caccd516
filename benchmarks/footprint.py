"""Measures what a model costs besides its latency: compiling, size on disk and starting up."""

import argparse
import json
import statistics
import sys
import tempfile
import time
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from . import report, zoo
from .process import in_fresh_process, peak_bytes

_MB = 1e6
_COMPILE_SECONDS = {"resnet50": 5.0}
_DEFAULT_COMPILE_SECONDS = 15.0
_RUNTIME_MB = 1.0
_SPARE_BYTES = 300_000_000


@dataclass
class Figure:
    value: float
    limit: float

    def __str__(self) -> str:
        return f"{self.value:.2f} ({'≤' if self.value <= self.limit else 'OVER'} {self.limit:.1f})"


@dataclass
class Result:
    model: str
    weights_mb: float
    compile_seconds: Figure
    compile_peak_mb: Figure
    artifact_mb: Figure
    start_ms: Figure
    onnxruntime_start_ms: float


def _compile(model: Path, artifact: Path, target: str) -> tuple[float, float]:
    """Seconds, and peak resident bytes with the interpreter and mapped files counted in."""
    import tensorkiln

    start = time.perf_counter()
    tensorkiln.compile(model, target=target).save(artifact)
    return time.perf_counter() - start, peak_bytes()


def _make_memory_resident(file: Path) -> None:
    """A virtual machine may have given its free memory back. Getting that again would be most of the time."""
    np.ones(4 * file.stat().st_size + _SPARE_BYTES, np.uint8)


def _start_tensorkiln(artifact: Path, inputs: zoo.Arrays, threads: int) -> float:
    import tensorkiln

    _make_memory_resident(artifact)
    start = time.perf_counter()
    model = tensorkiln.load(artifact, threads=threads)
    model.run(inputs)
    return time.perf_counter() - start


def _start_onnxruntime(model: Path, inputs: zoo.Arrays, threads: int) -> float:
    from .engines import onnxruntime_runner

    _make_memory_resident(model)
    start = time.perf_counter()
    run = onnxruntime_runner(model, threads)
    run(inputs)
    return time.perf_counter() - start


def _weight_bytes(model: Path) -> int:
    import onnx

    return sum(onnx.numpy_helper.to_array(tensor).nbytes for tensor in onnx.load(model).graph.initializer)


def _measure(name: str, options: argparse.Namespace) -> Result:
    print(f"measuring {name}", file=sys.stderr)
    variant = zoo.Variant(name)
    model, inputs = zoo.fetch(variant), zoo.example_inputs(variant)
    weights = _weight_bytes(model) / _MB
    ours, theirs = [], []
    with tempfile.TemporaryDirectory() as folder:
        artifact = Path(folder) / "model.so"
        seconds, peak = in_fresh_process(_compile, model, artifact, options.target)
        size = artifact.stat().st_size
        for _ in range(options.rounds):
            ours.append(1000 * in_fresh_process(_start_tensorkiln, artifact, inputs, options.threads))
            theirs.append(1000 * in_fresh_process(_start_onnxruntime, model, inputs, options.threads))
    return Result(
        model=name,
        weights_mb=weights,
        compile_seconds=Figure(seconds, _COMPILE_SECONDS.get(name, _DEFAULT_COMPILE_SECONDS)),
        compile_peak_mb=Figure(peak / _MB, 2.5 * weights + 300),
        artifact_mb=Figure(size / _MB, 1.02 * weights + 2),
        start_ms=Figure(statistics.median(ours), statistics.median(theirs) / 2),
        onnxruntime_start_ms=statistics.median(theirs),
    )


def _runtime_size() -> Figure:
    build = Path(__file__).parents[1] / "build"
    library = next(build.rglob("libkiln_runtime.so"), None)
    if library is None:
        raise ValueError(f"{build} holds no runtime library; scripts/benchmark builds it")
    return Figure(library.stat().st_size / _MB, _RUNTIME_MB)


def _table(results: list[Result]) -> str:
    header = [
        "model",
        "weights (MB)",
        "compile (s)",
        "compile peak (MB)",
        "artifact (MB)",
        "load + first run (ms)",
        "ONNX Runtime's (ms)",
    ]
    rows = [
        [f"{cell:.1f}" if isinstance(cell, float) else str(cell) for cell in vars(result).values()]
        for result in results
    ]
    return report.table(header, rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.footprint", description=__doc__)
    parser.add_argument("models", nargs="*", default=zoo.CNNS, help=f"default: {' '.join(zoo.CNNS)}")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--rounds", type=int, default=3, help="fresh processes for each start-up time")
    parser.add_argument("--json", action="store_true")
    options = parser.parse_args()
    try:
        runtime = _runtime_size()
        results = [_measure(name, options) for name in options.models]
    except ValueError as error:
        sys.exit(f"error: {error}")
    if options.json:
        summary = {
            "machine": report.describe_machine(),
            "options": vars(options),
            "results": [asdict(result) for result in results],
            "runtime_mb": asdict(runtime),
        }
        print(json.dumps(summary, indent=2))
        return
    print(_table(results))
    print(f"\nRuntime library (MB): {runtime}. Limits are in parentheses.")
    print(f"{report.describe_machine()}.")
    print(f"Fresh processes, imports excluded, files in the page cache, {options.threads} threads.")


if __name__ == "__main__":
    main()
