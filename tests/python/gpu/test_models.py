"""Whole models on a GPU target. The cases marked `long` run under scripts/test-models."""

import json

import onnx
import pytest
import torch
from torchvision.models import MobileNetV2

import tensorkiln as kiln
from benchmarks.engines import TOLERANCE, relative_error
from benchmarks.gpu.networks import build
from benchmarks.zoo import CNNS, Variant, example_inputs, fetch
from benchmarks.zoo.catalog import TRANSFORMERS
from benchmarks.zoo.weights import randomise
from helpers.gpu_check import GPU, need_nvrtc, run_command

MODELS = ["resnet50", "mobilenet_v2", "convnext_base", "bert_base"]


def small_mobilenet():
    torch.manual_seed(0)
    blocks = [[1, 16, 1, 1], [6, 24, 2, 2]]
    net, x = MobileNetV2(10, 0.5, blocks).eval(), torch.randn(2, 3, 32, 32)
    randomise(net, lambda: net(x))
    return net, [x[:1]]


def assert_matches_the_cpu(module, *inputs):
    on_gpu, on_cpu = (kiln.compile(module, target=target) for target in (GPU, "cpu"))
    feed = dict(zip((port.name for port in on_cpu.inputs), inputs, strict=True))
    assert relative_error(on_gpu.run(feed), on_cpu.run(feed)) <= TOLERANCE


@pytest.mark.gpu
@pytest.mark.parametrize("name", MODELS)
def test_small_model_matches_the_cpu(name):
    net, inputs = small_mobilenet() if name == "mobilenet_v2" else build(name, small=True)
    assert_matches_the_cpu(kiln.from_torch(net, inputs), *inputs)


@pytest.mark.gpu
@pytest.mark.long
@pytest.mark.parametrize("name", MODELS)
def test_model_matches_the_cpu(name):
    assert_matches_the_cpu(fetch(Variant(name)), *example_inputs(Variant(name)).values())


@pytest.mark.long
@pytest.mark.parametrize("card", ["sm_86", "sm_90"])
@pytest.mark.parametrize("name", [*CNNS, *TRANSFORMERS])
def test_model_compiles_for_cuda_without_spills_or_bloat(name, card, tmp_path):
    need_nvrtc()
    path, artifact = fetch(Variant(name)), tmp_path / "model.so"
    result = run_command("compile", path, "--target", f"cuda:{card}", "-o", artifact)
    assert result.returncode == 0, result.stderr
    report = json.loads(run_command("inspect", artifact, "--json").stdout)
    artifact.unlink()
    products = [
        k for k in report["kernels"] if k["description"].startswith(("contraction", "attention", "chain"))
    ]
    assert products
    assert [kernel for kernel in products if kernel["spill_bytes"]] == []
    weights = sum(onnx.numpy_helper.to_array(tensor).nbytes for tensor in onnx.load(path).graph.initializer)
    assert report["bytes"]["file"] <= 1.02 * weights + 2e6
