"""The onnxruntime back end."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

import tensorkiln as kiln
from benchmarks.zoo import Variant, example_inputs, fetch
from benchmarks.zoo.catalog import label
from helpers import tiny_models
from helpers.building import as_list, build, interpret, noise
from helpers.onnx_models import assert_matches, onnxruntime_session
from tensorkiln import ops


def offloaded(module, **options):
    return kiln.compile(kiln.partition(module, "onnxruntime", **options))


@pytest.mark.parametrize("only", ["", "conv+matmul+softmax"])
@pytest.mark.parametrize(
    "variant",
    [Variant("gpt2", small=True, batch=2, tokens=19), Variant("lstm", small=True, batch=2, tokens=19)]
    + [
        pytest.param(each, marks=pytest.mark.long)
        for each in (Variant("mobilenet_v2"), Variant("faster_rcnn", small=True))
    ],
    ids=label,
)
def test_model(variant, only):
    inputs = example_inputs(variant)
    expected = onnxruntime_session(onnx.load(fetch(variant))).run(None, inputs)
    assert_matches(offloaded(kiln.from_onnx(fetch(variant)), only=only).run(inputs), expected)


def test_a_weight_is_stored_once(tmp_path):
    weight, x = noise(512, 512), noise(3, 512)

    def function(builder, x):
        shared = builder.constant(weight)
        return ops.tanh(x @ shared) @ shared

    module = kiln.partition(build(function, x), "onnxruntime", only="matmul")
    assert len(module.functions) == 2
    kiln.compile(module).save(tmp_path / "model.so")
    assert (tmp_path / "model.so").stat().st_size < 1.2 * weight.nbytes
    assert_matches([kiln.load(tmp_path / "model.so")(x)], [np.tanh(x @ weight) @ weight])


def test_symbolic_sizes_from_several_threads():
    model = offloaded(kiln.from_onnx(tiny_models.dense()), threads=1)
    inputs = [tiny_models.dense_input(batch) for batch in range(12)]
    with ThreadPoolExecutor(4) as pool:
        assert_matches(list(pool.map(model, inputs)), map(tiny_models.dense_reference, inputs))


def test_results_stay_ours():
    def function(_, x):
        padded = ops.max_pool(ops.pad(-abs(x), [(0, 0), (0, 0), (1, 1), (1, 1)]), 2)
        rounded = (x + 1000).astype("float16").astype("float32") - 1000
        return padded, rounded, ops.erf(x.astype("float64")), (x.astype("bfloat16") * 3).astype("float32")

    x = noise(1, 2, 4, 4)
    module = build(function, x)
    assert_matches(as_list(offloaded(module)(x)), interpret(module, x))


def test_an_index_out_of_range_is_an_error():
    model = offloaded(build(lambda _, x, i: ops.gather(x, i), noise(3), np.array([0])))
    with pytest.raises(kiln.Error, match="out of data bounds"):
        model(noise(3), np.array([3]))


def test_a_missing_library_is_an_error(tmp_path, monkeypatch):
    module = kiln.from_onnx(tiny_models.dense())
    offloaded(module).save(tmp_path / "model.so")
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    for action in (lambda: offloaded(module), lambda: kiln.load(tmp_path / "model.so")):
        with pytest.raises(kiln.DeviceError, match="needs ONNX Runtime"):
            action()
