"""Speed against error at each precision and of the peers as they ship, on trained models and real inputs."""

import argparse
import json
import statistics
import sys
import tempfile
import wave
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image
from torch.overrides import TorchFunctionMode
from torchvision import transforms

from . import chart, engines, report, timing, zoo
from .report import ENGINE_TITLES
from .zoo.make import network_of

_MODELS = ("resnet50_pretrained", "vit_b_16", "bert_base", "gpt2", "whisper_encoder")
_ENGINES = ("tensorkiln", "high", "medium", "onnxruntime", "openvino_default")
_TOKENIZERS = {"bert_base": "google-bert/bert-base-uncased", "gpt2": "openai-community/gpt2"}
_PROSE = Path(__file__).parents[1] / "LICENSE"
_ROUNDED = "float16 factors"


class _Float16Factors(TorchFunctionMode):  # type: ignore[misc]
    """Rounds the factors of linear and convolution layers, and sums in float32."""

    def __torch_function__(self, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name = getattr(function, "__name__", "")
        factors = (1, 2) if name == "addmm" else (0, 1) if name in ("linear", "conv1d", "conv2d") else ()
        return function(
            *(x.half().float() if i in factors else x for i, x in enumerate(args)), **kwargs or {}
        )


def _real_inputs(variant: zoo.Variant, options: argparse.Namespace) -> zoo.Arrays:
    if variant.name in _TOKENIZERS:
        tokenizer = transformers.AutoTokenizer.from_pretrained(_TOKENIZERS[variant.name])
        prose = " ".join(_PROSE.read_text().split())
        tokens = tokenizer(prose, truncation=True, max_length=variant.tokens, return_tensors="np")
        return {name: tokens[name] for name in zoo.example_inputs(variant)}
    if variant.name == "whisper_encoder":
        with wave.open(str(options.speech)) as file:
            samples = (
                np.frombuffer(file.readframes(file.getnframes()), np.int16)[:: file.getnchannels()] / 2**15
            )
            times = np.arange(0, len(samples), file.getframerate() / 16000)
        resampled = np.interp(times, np.arange(len(samples)), samples)
        features = transformers.WhisperFeatureExtractor()(resampled, sampling_rate=16000, return_tensors="np")
        return {"input": features.input_features}
    prepare = transforms.Compose([transforms.Resize(256), transforms.CenterCrop(224), transforms.ToTensor()])
    pixels = prepare(Image.open(options.image).convert("RGB"))
    moments = (0.5, 0.5) if variant.name == "vit_b_16" else ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
    return {"input": transforms.Normalize(*moments)(pixels)[None].numpy()}


def _measure(name: str, options: argparse.Namespace) -> tuple[dict[str, float], dict[str, float]]:
    """Milliseconds and errors, by engine."""
    print(f"measuring {name}", file=sys.stderr)
    variant = zoo.Variant(name)
    inputs, network = _real_inputs(variant, options), network_of(variant)
    with torch.no_grad():
        expected = engines.run_network(network, inputs)
        with _Float16Factors():
            errors = {_ROUNDED: engines.relative_error(engines.run_network(network, inputs), expected)}
    with tempfile.TemporaryDirectory() as folder:
        model = zoo.fetch(variant)
        runners = {each: engines.file_runner(each, model, Path(folder), options.threads) for each in _ENGINES}
        errors |= {engine: engines.relative_error(run(inputs), expected) for engine, run in runners.items()}
        calls = {engine: partial(run, inputs) for engine, run in runners.items()}
        seconds = timing.median_latencies(calls, options.rounds, options.turn)
    return {engine: 1000 * value for engine, value in seconds.items()}, errors


def _parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="scripts/benchmark precision", description=__doc__)
    parser.add_argument("--image", type=Path, required=True, help="a photograph")
    parser.add_argument("--speech", type=Path, required=True, help="a WAV file of 16-bit samples")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=5, help="turns for each engine")
    parser.add_argument("--turn", type=float, default=0.2, help="seconds of timed runs in a turn")
    parser.add_argument("--chart", type=Path, help="where to draw the geometric means, as SVG")
    parser.add_argument("--json", action="store_true")
    return parser.parse_args()


def main() -> None:
    options = _parse_options()
    results = {name: _measure(name, options) for name in _MODELS}
    if options.chart:
        mean = statistics.geometric_mean
        points = {
            engine: (
                mean(errors[engine] for _, errors in results.values()),
                mean(times["onnxruntime"] / times[engine] for times, _ in results.values()),
            )
            for engine in _ENGINES
        }
        options.chart.write_text(chart.draw_speed_against_error(points))
    if options.json:
        print(json.dumps(results, indent=2))
        return
    rows = [
        [name, *(f"{times[each]:.1f} ms, {errors[each]:.1e}" for each in _ENGINES), f"{errors[_ROUNDED]:.1e}"]
        for name, (times, errors) in results.items()
    ]
    print(report.table(["model", *(ENGINE_TITLES[engine] for engine in _ENGINES), _ROUNDED], rows))
    print(f"\n{report.describe_machine()}. Errors are max |error| / max |reference|, against PyTorch.")


if __name__ == "__main__":
    main()
