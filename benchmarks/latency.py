"""Compares TensorKiln's latency with ONNX Runtime's and OpenVINO's, after checking the outputs."""

import argparse
import json
import statistics
import sys
import tempfile
from dataclasses import asdict, dataclass, replace
from functools import partial
from pathlib import Path

from . import engines, report, timing, zoo
from .zoo.variant import EXPORTERS

_TITLES = {
    "tensorkiln": "TensorKiln",
    "symbolic": "symbolic build",
    "onnxruntime": "ONNX Runtime",
    "openvino": "OpenVINO",
}


@dataclass
class Result:
    model: str
    milliseconds: dict[str, float]
    errors: dict[str, float]

    def ratio(self, engine: str, baseline: str) -> float:
        return self.milliseconds[engine] / self.milliseconds[baseline]


def _runner(engine: str, variant: zoo.Variant, options: argparse.Namespace, folder: Path) -> engines.Runner:
    model = zoo.fetch(replace(variant, symbolic=engine == "symbolic"))
    if engine == "onnxruntime":
        return engines.onnxruntime_runner(model, options.threads)
    if engine == "openvino":
        return engines.openvino_runner(model, options.threads)
    return engines.tensorkiln_runner(model, folder / f"{engine}.so", options.threads, options.target)


def _measure(name: str, options: argparse.Namespace) -> Result:
    print(f"measuring {name}", file=sys.stderr)
    variant = zoo.Variant(name, batch=options.batch, tokens=options.tokens, exporter=options.exporter)
    inputs = zoo.example_inputs(variant)
    expected = engines.onnxruntime_runner(zoo.fetch(variant), options.threads)(inputs)
    with tempfile.TemporaryDirectory() as folder:
        runners = {engine: _runner(engine, variant, options, Path(folder)) for engine in options.engines}
        errors = {engine: engines.relative_error(run(inputs), expected) for engine, run in runners.items()}
        for engine, error in errors.items():
            if error > engines.TOLERANCE:
                raise RuntimeError(f"{_TITLES[engine]} differs from ONNX Runtime on {name} by {error:.1e}")
        calls = {engine: partial(run, inputs) for engine, run in runners.items()}
        seconds = timing.median_latencies(calls, options.rounds, options.turn)
    return Result(name, {engine: 1000 * value for engine, value in seconds.items()}, errors)


def _mean_ratios(results: list[Result], baseline: str, others: list[str]) -> dict[str, float]:
    return {
        engine: statistics.geometric_mean(result.ratio(engine, baseline) for result in results)
        for engine in others
    }


def _table(results: list[Result], baseline: str, others: list[str]) -> str:
    header = [
        "model",
        *(f"{_TITLES[engine]} (ms)" for engine in (baseline, *others)),
        *(f"{_TITLES[engine]} / {_TITLES[baseline]}" for engine in others),
        "error",
    ]
    rows = [
        [
            result.model,
            *(f"{result.milliseconds[engine]:.2f}" for engine in (baseline, *others)),
            *(f"{result.ratio(engine, baseline):.2f}" for engine in others),
            f"{result.errors[baseline]:.0e}",
        ]
        for result in results
    ]
    means = (f"{ratio:.2f}" for ratio in _mean_ratios(results, baseline, others).values())
    return report.table(header, [*rows, ["geometric mean", *[""] * (1 + len(others)), *means, ""]])


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.latency", description=__doc__)
    defaults = [*zoo.CNNS, *zoo.TRANSFORMERS]
    parser.add_argument("models", nargs="*", default=defaults, help=f"default: {' '.join(defaults)}")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--tokens", type=int, default=128, help="sequence length")
    parser.add_argument("--target", default="cpu")
    parser.add_argument("--exporter", choices=EXPORTERS, default=EXPORTERS[0])
    parser.add_argument("--rounds", type=int, default=7, help="turns for each engine")
    parser.add_argument("--turn", type=float, default=0.3, help="seconds of timed runs in a turn")
    parser.add_argument("--json", action="store_true")
    chosen = parser.add_mutually_exclusive_group()
    chosen.add_argument(
        "--engines",
        nargs="+",
        choices=list(_TITLES),
        default=["tensorkiln", "onnxruntime", "openvino"],
        help="the first is the baseline of the ratios",
    )
    chosen.add_argument(
        "--symbolic",
        dest="engines",
        action="store_const",
        const=["tensorkiln", "symbolic"],
        help="compare the static build with one whose batch and sequence length are named",
    )
    options = parser.parse_args()
    if min(options.threads, options.batch, options.tokens, options.rounds) < 1:
        parser.error("--threads, --batch, --tokens and --rounds must be at least 1")
    if unknown := [name for name in options.models if name not in zoo.CATALOG]:
        parser.error(f"no model is called {unknown[0]!r}; there are {', '.join(sorted(zoo.CATALOG))}")
    return options


def main() -> None:
    options = _parse_options()
    try:
        results = [_measure(name, options) for name in options.models]
    except (RuntimeError, ValueError) as error:
        sys.exit(f"error: {error}")
    baseline, *others = options.engines
    if options.json:
        summary = {
            "machine": report.describe_machine(),
            "options": vars(options),
            "results": [asdict(result) for result in results],
            "geometric_mean_ratios": _mean_ratios(results, baseline, others),
        }
        print(json.dumps(summary, indent=2))
        return
    print(_table(results, baseline, others))
    print(f"\n{report.describe_machine()}.")
    print(
        f"Medians in float32: batch {options.batch}, {options.tokens} tokens, {options.threads} threads, "
        f"target {options.target}. A ratio above 1 means that {_TITLES[baseline]} is faster."
    )


if __name__ == "__main__":
    main()
