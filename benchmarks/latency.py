"""Compares TensorKiln's latency with ONNX Runtime's and OpenVINO's, after checking the outputs."""

import argparse
import json
import statistics
import sys
import tempfile
from dataclasses import asdict, dataclass, replace
from functools import partial
from importlib import metadata
from pathlib import Path

from . import engines, report, timing, zoo
from .report import ENGINE_TITLES
from .zoo.variant import EXPORTERS

_SUITES = {
    "main": [*zoo.CNNS, *zoo.TRANSFORMERS],
    "others": [*zoo.OTHER_CNNS, "resnet18", "inception_v3", "minilm", "whisper_encoder"],
}
_ONNX_ONLY = ("minilm", "resnet_qdq", "resnet50_qdq")
_AVX2_TARGET = "cpu:x86-64-v3"
_AVX2_NOTES = {
    "onnxruntime": "ONNX Runtime cannot be held to AVX2, and uses all that the CPU has.",
    "openvino": "OpenVINO is held to AVX2, except in the fully connected layers that it gives to MLAS.",
    "inductor": "Inductor is held to AVX2.",
}
_FASTEST = "fastest peer"
# The back end, and whether it freezes the weights.
_TORCH_COMPILE = {
    "backend": ("tensorkiln", False),
    "frozen_backend": ("tensorkiln", True),
    "default_inductor": ("inductor", False),
    "inductor": ("inductor", True),
}


@dataclass
class Result:
    model: str
    milliseconds: dict[str, float]
    errors: dict[str, float]

    def ratio(self, engine: str, baseline: str) -> float:
        return self.milliseconds[engine] / self.milliseconds[baseline]


def _runner(engine: str, variant: zoo.Variant, options: argparse.Namespace, folder: Path) -> engines.Runner:
    if engine in _TORCH_COMPILE:
        return engines.torch_compile_runner(variant, options.threads, *_TORCH_COMPILE[engine])
    if engine == "from_torch":
        return engines.from_torch_runner(variant, folder / f"{engine}.so", options.threads, options.target)
    model = zoo.fetch(replace(variant, symbolic=engine == "symbolic"))
    return engines.file_runner(engine, model, folder, options.threads, options.target)


def _measure(name: str, options: argparse.Namespace) -> Result:
    print(f"measuring {name}", file=sys.stderr)
    variant = zoo.Variant(name, batch=options.batch, tokens=options.tokens, exporter=options.exporter)
    inputs = zoo.example_inputs(variant)
    expected = engines.onnxruntime_runner(zoo.fetch(variant), options.threads)(inputs)
    with tempfile.TemporaryDirectory() as folder:
        runners = {engine: _runner(engine, variant, options, Path(folder)) for engine in options.engines}
        errors = {engine: engines.relative_error(run(inputs), expected) for engine, run in runners.items()}
        for engine, error in errors.items():
            if error > engines.NARROW_TOLERANCES.get(engine, engines.TOLERANCE):
                raise RuntimeError(
                    f"{ENGINE_TITLES[engine]} differs from ONNX Runtime on {name} by {error:.1e}"
                )
        calls = {engine: partial(run, inputs) for engine, run in runners.items()}
        seconds = timing.median_latencies(calls, options.rounds, options.turn)
    return Result(name, {engine: 1000 * value for engine, value in seconds.items()}, errors)


def _ratios(results: list[Result], baseline: str, others: list[str]) -> dict[str, list[float]]:
    """Each engine's time over the baseline's, by model. Among several peers, also the fastest one's."""
    ratios = {engine: [result.ratio(engine, baseline) for result in results] for engine in others}
    peers = [ratios[engine] for engine in others if engine in report.PEERS]
    if len(peers) > 1:
        ratios[_FASTEST] = list(map(min, *peers))
    return ratios


def table(results: list[Result], baseline: str, others: list[str]) -> str:
    ratios = _ratios(results, baseline, others)
    header = [
        "model",
        *(f"{ENGINE_TITLES[engine]} (ms)" for engine in (baseline, *others)),
        *(f"{ENGINE_TITLES.get(name, name)} / {ENGINE_TITLES[baseline]}" for name in ratios),
        "error",
    ]
    rows = [
        [
            result.model,
            *(f"{result.milliseconds[engine]:.2f}" for engine in (baseline, *others)),
            *(f"{column[index]:.2f}" for column in ratios.values()),
            f"{result.errors[baseline]:.0e}",
        ]
        for index, result in enumerate(results)
    ]
    blanks = [""] * (1 + len(others))
    means = [f"{statistics.geometric_mean(column):.2f}" for column in ratios.values()]
    minima = [f"{min(column):.2f}" for column in ratios.values()]
    return report.table(
        header, [*rows, ["geometric mean", *blanks, *means, ""], ["minimum", *blanks, *minima, ""]]
    )


def _notes(options: argparse.Namespace) -> list[str]:
    notes = []
    if _TORCH_COMPILE.keys() & set(options.engines):
        notes.append(f"PyTorch is {metadata.version('torch')}.")
    if options.target == _AVX2_TARGET:
        notes += [_AVX2_NOTES[engine] for engine in options.engines if engine in _AVX2_NOTES]
    return notes


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.latency", description=__doc__)
    parser.add_argument("models", nargs="*", help="default: those of the suite")
    suites = "; ".join(f"{name}: {' '.join(models)}" for name, models in _SUITES.items())
    parser.add_argument("--suite", choices=list(_SUITES), default="main", help=suites)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--batch", type=int, default=1)
    parser.add_argument("--tokens", type=int, default=128, help="sequence length")
    parser.add_argument(
        "--target", default="cpu", help=f"{_AVX2_TARGET} also holds the peers to AVX2, if they allow it"
    )
    parser.add_argument("--exporter", choices=EXPORTERS, default=EXPORTERS[0])
    parser.add_argument("--rounds", type=int, default=7, help="turns for each engine")
    parser.add_argument("--turn", type=float, default=0.3, help="seconds of timed runs in a turn")
    parser.add_argument("--json", action="store_true")
    chosen = parser.add_mutually_exclusive_group()
    chosen.add_argument(
        "--engines",
        nargs="+",
        choices=list(ENGINE_TITLES),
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
    chosen.add_argument(
        "--from-torch",
        dest="engines",
        action="store_const",
        const=["tensorkiln", "from_torch"],
        help="compare the import from ONNX with the import of the same model from PyTorch",
    )
    options = parser.parse_args()
    options.models = options.models or _SUITES[options.suite]
    if min(options.threads, options.batch, options.tokens, options.rounds) < 1:
        parser.error("--threads, --batch, --tokens and --rounds must be at least 1")
    if unknown := [name for name in options.models if name not in zoo.CATALOG]:
        parser.error(f"no model is called {unknown[0]!r}; there are {', '.join(sorted(zoo.CATALOG))}")
    if {*_TORCH_COMPILE, "from_torch"} & set(options.engines) and (
        onnx_only := set(options.models) & set(_ONNX_ONLY)
    ):
        parser.error(f"PyTorch does not have {min(onnx_only)}, which is an ONNX file only; name the models")
    return options


def main() -> None:
    options = _parse_options()
    if options.target == _AVX2_TARGET:
        engines.hold_peers_to_avx2()
    try:
        results = [_measure(name, options) for name in options.models]
    except (RuntimeError, ValueError) as error:
        sys.exit(f"error: {error}")
    baseline, *others = options.engines
    if options.json:
        ratios = _ratios(results, baseline, others)
        summary = {
            "machine": report.describe_machine(),
            "options": vars(options),
            "results": [asdict(result) for result in results],
            "geometric_mean_ratios": {name: statistics.geometric_mean(ratios[name]) for name in ratios},
            "minimum_ratios": {name: min(ratios[name]) for name in ratios},
            "notes": _notes(options),
        }
        print(json.dumps(summary, indent=2))
        return
    print(table(results, baseline, others))
    print(f"\n{report.describe_machine()}.")
    print(
        f"Medians: batch {options.batch}, {options.tokens} tokens, {options.threads} threads, "
        f"target {options.target}. A ratio above 1 means that {ENGINE_TITLES[baseline]} is faster."
    )
    for note in _notes(options):
        print(note)


if __name__ == "__main__":
    main()
