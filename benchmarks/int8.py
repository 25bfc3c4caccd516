"""Latency of models that ONNX Runtime's tool has quantised, beside it and OpenVINO on the same files."""

import argparse
import functools
import statistics
import sys
import tempfile
from pathlib import Path

import numpy as np

from . import engines, report, timing, zoo

# Each float model's quantised form.
_QUANTISED = {
    "resnet50": "resnet50_qdq",
    "mobilenet_v2": "mobilenet_v2_qdq",
    "bert_base": "bert_base_dynamic",
}
_PEERS = {"ONNX Runtime": engines.onnxruntime_runner, "OpenVINO": engines.openvino_runner}
# Values near a tie round either way in each layer, so outputs are compared by their direction.
_LEAST_COSINE = 0.99


def _cosine(actual: engines.Outputs, expected: engines.Outputs) -> float:
    a, b = (np.ravel(outputs[0]).astype(np.float64) for outputs in (actual, expected))
    return float(a @ b / (np.linalg.norm(a) * np.linalg.norm(b)))


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/benchmark int8", description=__doc__)
    parser.add_argument("--models", nargs="+", choices=list(_QUANTISED), default=list(_QUANTISED))
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--target", default="cpu", help="TensorKiln's; the peers use all that the CPU has")
    parser.add_argument("--rounds", type=int, default=7, help="turns for each engine")
    parser.add_argument("--turn", type=float, default=0.3, help="seconds of timed runs in a turn")
    options = parser.parse_args()
    if min(options.threads, options.batch, options.rounds) < 1:
        parser.error("--threads, --batch and --rounds must be at least 1")
    return options


def _measure(name: str, options: argparse.Namespace, folder: Path) -> tuple[dict[str, float], float]:
    """Each engine's seconds, and the cosine of TensorKiln's outputs."""
    variant = zoo.Variant(_QUANTISED[name], batch=options.batch)
    inputs, quantised = zoo.example_inputs(variant), zoo.fetch(variant)
    models = {
        "TensorKiln": quantised,
        "TensorKiln float32": zoo.fetch(zoo.Variant(name, batch=options.batch)),
    }
    runners = {
        title: engines.tensorkiln_runner(model, folder / f"{title}.so", options.threads, options.target)
        for title, model in models.items()
    }
    runners.update((title, make(quantised, options.threads)) for title, make in _PEERS.items())

    as_written = engines.onnxruntime_runner(quantised, options.threads, optimise=False)(inputs)
    cosine = _cosine(runners["TensorKiln"](inputs), as_written)
    if not cosine >= _LEAST_COSINE:
        sys.exit(f"error: the int8 outputs of {name} are wrong: their cosine is {cosine:.4f}")
    calls = {title: functools.partial(run, inputs) for title, run in runners.items()}
    return timing.median_latencies(calls, options.rounds, options.turn), cosine


def main() -> None:
    options = _parse_options()
    titles = ["TensorKiln", *_PEERS, "TensorKiln float32"]
    rows, speed_ups = [], []
    for name in options.models:
        with tempfile.TemporaryDirectory() as folder:
            seconds, cosine = _measure(name, options, Path(folder))
        speed_ups.append(min(seconds[peer] for peer in _PEERS) / seconds["TensorKiln"])
        times = [f"{seconds[title] * 1e3:.2f}" for title in titles]
        rows.append([name, *times, f"{speed_ups[-1]:.2f}", f"{cosine:.4f}"])
    rows.append(["geometric mean", *[""] * len(titles), f"{statistics.geometric_mean(speed_ups):.2f}", ""])
    print(report.table(["int8 (ms)", *titles, "speed-up", "cosine"], rows))
    print(f"\n{report.describe_machine()}.")
    print(f"Medians: batch {options.batch}, {options.threads} threads, target {options.target}.")
    print(
        "The speed-up is over the faster peer. The cosine is with the outputs of the graph as it is written."
    )


if __name__ == "__main__":
    main()
