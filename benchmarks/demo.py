"""Compiles a pretrained ResNet-18, runs it, and checks the result against ONNX Runtime."""

import statistics
import sys
import time
import timeit
from pathlib import Path

import tensorkiln as kiln

from . import engines, zoo


def main() -> None:
    variant = zoo.Variant("resnet18")
    source, inputs = zoo.fetch(variant), zoo.example_inputs(variant)
    artifact = Path("build/resnet18.so")

    start = time.perf_counter()
    kiln.compile(source).save(artifact)
    print(f"Compiled {source} to {artifact} in {time.perf_counter() - start:.1f} s")

    model = kiln.load(artifact)
    (scores,) = model.run(inputs)
    best = ", ".join(f"{index} ({scores[0, index]:.3f})" for index in (-scores[0]).argsort()[:5])
    print(f"Top ImageNet classes (and logits) for a synthetic image: {best}")

    latency = statistics.median(timeit.repeat(lambda: model.run(inputs), number=1, repeat=50))
    print(f"Median latency: {1000 * latency:.2f} ms")

    error = engines.relative_error([scores], engines.onnxruntime_runner(source, threads=1)(inputs))
    print(f"Relative difference from ONNX Runtime: {error:.1e}")
    if error > engines.TOLERANCE:
        sys.exit("error: the outputs do not match")


if __name__ == "__main__":
    main()
