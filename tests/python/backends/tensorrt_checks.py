"""The tensorrt back end on its stand-in. test_tensorrt.py runs these with the mock CUDA driver."""

import sys

import numpy as np
import onnx
import pytest

import tensorkiln as kiln
from backends import tensorrt_stand_in as trt
from helpers import tiny_models
from helpers.building import build, noise
from helpers.tiny_models import assert_matches, dense_input, dense_reference
from tensorkiln import ops

WEIGHTS = noise(4, 300)


@pytest.fixture(autouse=True)
def stand_in(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "tensorrt", trt)
    monkeypatch.setenv("KILN_CACHE_DIR", str(tmp_path / "cache"))
    for record in (trt.builds, trt.runs, trt.failing):
        record.clear()


def offloaded(module, **options):
    return kiln.compile(kiln.partition(module, "tensorrt", **options), target="cuda")


def dense(weights=WEIGHTS, batch=2, **options):
    return offloaded(kiln.from_onnx(tiny_models.dense(weights), shapes={"x": (batch, 4)}), **options)


@pytest.mark.parametrize("version", ["10.0.1", "11.4.0.106"])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("is_constant", [True, False])
def test_dense_layer(is_constant, dtype, version, tmp_path, monkeypatch):
    monkeypatch.setattr(trt, "__version__", version)
    x, weight = noise(12, 128, 64).astype(dtype), noise(64, 64).astype(dtype)
    inputs = [x] if is_constant else [x, weight]
    model = offloaded(
        build(lambda builder, x, w=None: x @ (builder.constant(weight) if w is None else w).T, *inputs)
    )
    model.save(tmp_path / "dense.so")
    expected = x.astype(np.float64) @ weight.T
    for each in (model, kiln.load(tmp_path / "dense.so")):
        tolerance = {"float32": 1e-4, "float16": 1e-3}[dtype] * np.abs(expected).max()
        np.testing.assert_allclose(each(*inputs), expected, rtol=0, atol=tolerance)
    assert (len(trt.builds), len(trt.runs)) == (1, 2)


def test_options_reach_the_builder():
    x = dense_input()
    dense()(x)
    half = dense(tf32=True, use_fp16=True, max_workspace_size=4096)(x)
    plain, other = trt.builds
    assert (plain.flags, other.flags) == (set(), {trt.BuilderFlag.TF32})
    assert [each.limits[trt.MemoryPoolType.WORKSPACE] for each in trt.builds] == [2**30, 4096]
    weights = [each.model.graph.initializer[0].data_type for each in trt.builds]
    assert weights == [onnx.TensorProto.FLOAT, onnx.TensorProto.FLOAT16]
    assert half.dtype == np.float32
    np.testing.assert_allclose(half, dense_reference(x, WEIGHTS), atol=2e-2)


def test_engines_are_cached_by_all_that_makes_them(tmp_path, monkeypatch):
    x, changed = dense_input(), WEIGHTS.copy()
    changed[-1, -1] += 1

    def builds_after(weights=WEIGHTS, **options):
        assert_matches(dense(weights, **options)(x), dense_reference(x, weights))
        return len(trt.builds)

    assert [builds_after(), builds_after(), builds_after(changed), builds_after(tf32=True)] == [1, 1, 2, 3]
    monkeypatch.setattr(trt, "__version__", "10.14.0")
    assert builds_after() == 4
    monkeypatch.setattr("tensorkiln._runtime.cuda_compute_capability", lambda device: 120)
    assert builds_after() == 5
    files = list((tmp_path / "cache" / "tensorrt").iterdir())
    assert len(files) == 5
    for file in files:
        file.write_bytes(file.read_bytes()[:-9])
    assert [builds_after(), builds_after()] == [6, 6]


def test_a_cache_that_cannot_be_written_is_only_a_warning(tmp_path, caplog):
    (tmp_path / "cache").touch()
    assert_matches(dense()(dense_input()), dense_reference(dense_input(), WEIGHTS))
    assert "cannot keep TensorRT's engine" in caplog.text


@pytest.mark.parametrize(
    ("profile", "expected"),
    [("", [(4, 4, 4), (2, 4, 4), (2, 9, 9)]), ("batch:1:3:8+other:1:1:1", [(1, 3, 8), (1, 9, 9)])],
)
def test_profiles_grow_with_the_sizes(profile, expected):
    model = dense(batch="batch", profile=profile)
    for batch in (4, 2, 3, 9, 5):
        assert_matches(model(dense_input(batch)), dense_reference(dense_input(batch), WEIGHTS))
    assert [tuple(shape[0] for shape in each.profiles[0]["input_0"]) for each in trt.builds] == expected


def test_what_it_cannot_take_stays_compiled():
    def function(_, x, kernel):
        pooled = ops.max_pool(ops.conv(x, kernel), 2, dilations=2)
        return ops.cum_prod(ops.relu(pooled), 1), ops.exp(x.astype("float64")), ops.conv(x, noise(2, 2, 1, 1))

    module = kiln.partition(build(function, noise(1, 2, 8, 8), noise(2, 2, 3, 3)), "tensorrt")
    taken = [node.operator for body in module.functions.values() for node in body.nodes]
    assert sorted(taken) == ["conv", "relu"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("parse", "read the region\n  UNSUPPORTED_NODE"),
        ("build", "an engine\n  no tactic fits"),
        ("execute", "run its"),
    ],
)
def test_failures_are_errors(call, message):
    trt.failing.add(call)
    with pytest.raises(kiln.DeviceError, match=message):
        dense()(dense_input())


def test_a_missing_or_old_library_is_an_error(tmp_path, monkeypatch):
    dense().save(tmp_path / "dense.so")
    monkeypatch.setattr(trt, "__version__", "8.6.1")
    with pytest.raises(kiln.DeviceError, match=r"10 or 11, not 8\.6\.1"):
        dense()
    monkeypatch.setitem(sys.modules, "tensorrt", None)
    for action in (dense, lambda: kiln.load(tmp_path / "dense.so")):
        with pytest.raises(kiln.DeviceError, match="needs TensorRT"):
            action()


@pytest.mark.parametrize("options", [{"profile": "batch:8:1:4"}, {"profile": "8"}, {"max_workspace_size": 0}])
def test_bad_options(options):
    with pytest.raises(kiln.InputError, match=next(iter(options))):
        dense(**options)
