"""kiln verify, for a quantised artifact and the float model that it was made from."""

import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

import tensorkiln as kiln
from helpers.commands import PYTHON_ENVIRONMENT, run_kiln
from helpers.onnx_models import floats, parse


def save_model(path, seed):
    """With a fixed length, the lookup of positions would be folded and so not be quantised."""
    model = parse("""(float[n, 64] x) => (y) {
        zero = Constant <value_int = 0> ()  one = Constant <value_int = 1> ()
        shape = Shape(x)  length = Gather(shape, zero)  positions = Range(zero, length, one)
        rows = Gather(table, positions)  sum = Add(x, rows)  y = MatMul(sum, w)
    }""")
    rng = np.random.default_rng(seed)
    model.graph.initializer.extend(
        numpy_helper.from_array(floats(rng, 64, 64), name) for name in ("table", "w")
    )
    onnx.save(model, path)


def in_python(*arguments, status=0):
    command = [sys.executable, "-m", "tensorkiln", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, env=PYTHON_ENVIRONMENT, timeout=600)
    assert result.returncode == status, result.stderr
    return result


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_model("model.onnx", 0)


@pytest.mark.parametrize("weights", ["int4", "int8"])
def test_the_weights_of_the_model_are_quantised_alike(weights):
    in_python("compile", "model.onnx", "--weights", weights)
    assert f"has {weights} weights" in in_python("verify", "model.so", "model.onnx", "--shape", "n=5").stderr
    save_model("other.onnx", 1)
    assert "does not match" in in_python("verify", "model.so", "other.onnx", status=1).stderr


@pytest.mark.parametrize("samples", [None, [np.ones((3, 64), np.float32)]])
def test_no_node_is_blamed_if_that_cannot_be_repeated(samples):
    """The native executable has no quantiser, and neither has the samples."""
    module = kiln.quantize(kiln.from_onnx("model.onnx"), samples, weights="int4")
    module.save("model.kiln")
    kiln.compile(module).save("model.so")
    verify = run_kiln if samples is None else in_python
    result = verify("verify", "model.so", "model.onnx", "--json", status=1)
    assert 'is quantised and "model.onnx" is not' in result.stderr
    report = json.loads(result.stdout)
    assert report["only_artifact_is_quantized"] and "first_different_node" not in report
    verify("verify", "model.so", "model.onnx", "--tolerance", "0.5")
    assert not verify("verify", "model.so", "model.kiln").stderr
