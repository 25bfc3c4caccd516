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
from tensorkiln import ops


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


def test_a_cache_is_narrowed_in_the_model_if_it_is_in_the_artifact():
    builder = kiln.Builder()
    x, past = builder.input("x", "float32", [2, "n", 64]), builder.input("past", "float32", [2, "before", 64])
    keys = ops.concat([past, x @ builder.constant(floats(np.random.default_rng(0), 64, 64) / 8)], 1)
    module = builder.finish({"y": ops.attention(x, keys, keys), "keys": keys})
    module.save("decoder.kiln")

    in_python("compile", "decoder.kiln", "--weights", "int8", "--state", "past=keys")
    model = kiln.load("decoder.so")
    model(np.ones((2, 1, 64), np.float32), state=(state := model.new_state()))
    assert state["past"].dtype == np.float16
    in_python("verify", "decoder.so", "decoder.kiln")
    run_kiln("verify", "decoder.so", "decoder.kiln", "--tolerance", "0.1")

    kiln.compile(kiln.quantize(module, weights="int8"), state={"past": "keys"}).save("wide.so")
    in_python("verify", "wide.so", "decoder.kiln")
