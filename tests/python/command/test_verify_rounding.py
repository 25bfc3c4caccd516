"""`kiln verify` passes right artifacts whose rounding differs from the evaluator's, and fails wrong ones."""

import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import tensorkiln as kiln
from benchmarks import zoo
from command.rounding_models import FORMATS, NETWORKS, Network, perceptron, residual_blocks, transformer
from helpers.commands import PYTHON_ENVIRONMENT, run_kiln
from helpers.onnx_models import parse


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def verify(model, compiled, *options, status=0):
    if isinstance(model, onnx.ModelProto):
        onnx.save(model, model := "model.onnx")
    compiled.save("model.so")
    return json.loads(run_kiln("verify", "model.so", model, "--json", *options, status=status).stdout)


def check_both_directions(make, number_format, seed, **options):
    model = make(Network(number_format, seed))
    assert verify(model, kiln.compile(model, **options))["ok"]
    wrong = make(Network(number_format, seed, wrong=seed % 5, fault=["scale", "row"][seed % 2]))
    assert "first_different_node" in verify(model, kiln.compile(wrong, **options), status=1)


@pytest.mark.parametrize(("seed", "number_format"), list(enumerate(FORMATS)))
@pytest.mark.parametrize("make", NETWORKS)
def test_passes_a_right_artifact_and_fails_one_with_a_wrong_layer(make, seed, number_format):
    check_both_directions(make, number_format, seed)


@pytest.mark.long
@pytest.mark.parametrize(
    "options", [{"opt_level": 0}, {"opt_level": 2}, {"opt_level": 4}, {"target": "opencl"}]
)
@pytest.mark.parametrize("number_format", FORMATS)
@pytest.mark.parametrize("make", [residual_blocks, transformer])
def test_does_so_with_other_options(make, number_format, options):
    check_both_directions(make, number_format, 7, **options)


def chaotic(change):
    """Its float sums come within rounding of a tie now and then, and each such step moves the rest."""
    net = Network("int8", 0)

    def body(x):
        for layer in range(8):
            weights = net.random.normal(size=(256, 256)) / 8
            weights[5, 7] += change if layer == 6 else 0
            x = net.rounded(net.node("Tanh", net.node("MatMul", x, net.constant(weights))))
        return x

    return net.finish([256, 256], body)


def test_finds_an_error_that_is_smaller_than_what_rounding_grows_to():
    report = verify(chaotic(0), kiln.compile(chaotic(0)))
    assert report["checked_by_launches"]
    found = verify(chaotic(0), kiln.compile(chaotic(0.1)), status=1)["first_different_node"]
    assert found["relative_error"] < report["outputs"][0]["relative_error"]


def test_a_given_tolerance_is_a_limit_for_the_outputs():
    compiled = kiln.compile(chaotic(0))
    error = verify(chaotic(0), compiled)["outputs"][0]["relative_error"]
    verify(chaotic(0), compiled, "--tolerance", error / 2, status=1)
    verify(chaotic(0), compiled, "--tolerance", error * 2)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_an_artifact_of_mixed_precision_is_held_against_its_float32_model(dtype):
    model, passes = residual_blocks(Network("float32", 0)), [f"to_mixed_precision:dtype={dtype}"]
    assert verify(model, kiln.compile(model, passes=passes))["checked_by_launches"]
    verify(model, kiln.compile(residual_blocks(Network("float32", 0, 3, "row")), passes=passes), status=1)


def test_a_back_end_may_round_in_its_own_way():
    def status_of(model):
        kiln.compile(kiln.partition(kiln.from_onnx(model), "onnxruntime", only="matmul")).save("model.so")
        command = [sys.executable, "-m", "tensorkiln", "verify", "model.so", "model.onnx"]
        return subprocess.run(command, env=PYTHON_ENVIRONMENT).returncode

    onnx.save(transformer(Network("float16", 0)), "model.onnx")
    assert status_of("model.onnx") == 0
    assert status_of(transformer(Network("float16", 0, 3, "row"))) == 1


def test_nodes_need_no_names():
    def text(**fault):
        return re.sub(r' @"[^"]*"', "", str(kiln.from_onnx(perceptron(Network("float16", 1, **fault)))))

    Path("model.kiln").write_text(text())
    verify("model.kiln", kiln.compile(kiln.parse(text())))
    verify("model.kiln", kiln.compile(kiln.parse(text(wrong=2, fault="row"))), status=1)


def test_a_wrong_float32_part_is_not_excused_by_a_float16_one():
    text = """(float[64, 64] x) => (a, b) <float factor = {%s}> {
        half = Cast<to = 10>(x)
        a = MatMul(half, half)
        b = Mul(x, factor)
    }"""
    verify(parse(text % 1.5), kiln.compile(parse(text % 1.501)), status=1)


@pytest.mark.long
def test_a_quantised_resnet():
    path = zoo.fetch(zoo.Variant("resnet50_qdq"))
    verify(path, kiln.compile(path))
    changed = onnx.load(path)
    tensor = [tensor for tensor in changed.graph.initializer if len(tensor.dims) == 4][20]
    values = onnx.numpy_helper.to_array(tensor)
    tensor.CopyFrom(onnx.numpy_helper.from_array(np.int8(np.round(values * 0.95)), tensor.name))
    verify(path, kiln.compile(changed), status=1)
