"""kiln.quantize(weights=...)."""

import json
import logging
import subprocess
import sys

import ml_dtypes
import numpy as np
import onnxruntime
import pytest

import tensorkiln as kiln
from helpers.commands import PYTHON_ENVIRONMENT, run_kiln
from helpers.schedule_check import TARGETS, assert_close, inspect, need
from schedules.packed_cases import rounded_rows
from tensorkiln import ops


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape, np.float32)


def linear(weights, gains=None):
    builder = kiln.Builder()
    x = builder.input("x", weights.dtype.name, ["rows", len(weights)])
    return builder.finish((x if gains is None else x * gains) @ builder.constant(weights))


def weights_of(module, depth):
    return kiln.interpret(module, {"x": np.eye(depth, dtype=np.float32)})[0]


def relative_error(actual, expected):
    return np.linalg.norm(np.float64(actual) - np.float64(expected)) / np.linalg.norm(np.float64(expected))


def loaded_bytes(model, folder):
    model.save(folder / "model.so")
    sizes = inspect(folder / "model.so")["bytes"]
    return sizes["weights"] + sizes["prepared"]


def plainly_rounded(weights):
    """Blocks of 32, each with its largest element as -8 steps: 4.5 bits with a 16-bit scale."""
    blocks = weights.T.reshape(-1, 32)
    steps = np.take_along_axis(blocks, np.abs(blocks).argmax(1)[:, np.newaxis], 1) / -8
    return (np.rint(blocks / steps).clip(-8, 7) * steps).reshape(weights.T.shape).T


@pytest.mark.parametrize("tails", [3, 100])
def test_four_bits_are_closer_and_smaller_than_plain_rounding(tails, tmp_path):
    weights = np.random.default_rng(0).standard_t(tails, (576, 256)).astype(np.float32)
    module = kiln.quantize(linear(weights), weights="int4")
    assert relative_error(weights_of(module, 576), weights) < 0.95 * relative_error(
        plainly_rounded(weights), weights
    )
    assert loaded_bytes(kiln.compile(module), tmp_path) < weights.size * 4.5 / 8


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    ("kind", "depth", "group", "limit"),
    [("int4", 576, 192, 0.085), ("int4", 77, 96, 0.085), ("int8", 300, 160, 0.008)],
)
def test_the_product_is_that_of_the_rounded_rows(target, kind, depth, group, limit):
    weights = normal(depth, 45)
    module = kiln.quantize(linear(weights), weights=kind)
    rounded = weights_of(module, depth)
    assert relative_error(rounded, weights) < limit
    model, x = kiln.compile(module, target=need(target)), normal(29, depth, seed=1)
    assert_close([model(x)], [(rounded_rows(x, group) @ rounded).astype(np.float32)])
    np.testing.assert_array_equal(model(x[3:4]), model(x)[3:4])


@pytest.mark.parametrize("size", [0, 1e-30, 1e30])
def test_weights_of_any_size(size):
    weights = normal(64, 32) * np.float32(size)
    error = np.abs(weights_of(kiln.quantize(linear(weights), weights="int4"), 64) - weights).max()
    assert error <= 0.6 * size


def test_samples_lower_the_error_on_other_inputs():
    weights, mixing = normal(1100, 64), normal(40, 1100, seed=1)
    known, unknown = (
        normal(600, 40, seed=seed) @ mixing + normal(600, 1100, seed=seed + 2) for seed in (2, 3)
    )
    plain, guided = (
        relative_error(
            kiln.interpret(kiln.quantize(linear(weights), samples, weights="int4"), {"x": unknown})[0],
            unknown @ weights,
        )
        for samples in (None, [known[:300], known[300:]])
    )
    assert guided < 0.5 * plain


def test_channels_with_a_large_gain_get_more_care():
    weights, gains = normal(256, 64), np.where(np.arange(256) % 32 == 0, 20, 1).astype(np.float32)
    aware = weights_of(kiln.quantize(linear(weights, gains), weights="int4"), 256)
    unaware = weights_of(kiln.quantize(linear(weights), weights="int4"), 256) * gains[:, np.newaxis]
    exact = weights * gains[:, np.newaxis]
    assert relative_error(aware, exact) < 0.7 * relative_error(unaware, exact)


def decoder():
    """A table that is also the output layer, a small matrix beside a large one, and state."""
    builder = kiln.Builder()
    ids, past = builder.input("ids", "int64", ["length"]), builder.input("past", "float32", ["before", 16])
    table = builder.constant(normal(512, 128))
    x = ops.gather(table, ids)
    hidden = ops.relu(x @ builder.constant(normal(128, 256, seed=1))) @ builder.constant(
        normal(256, 128, seed=2)
    )
    present = ops.concat([past, x @ builder.constant(normal(128, 16, seed=3))], 0)
    module = builder.finish({"logits": hidden @ ops.transpose(table, [1, 0]), "present": present})
    return module.replace(state={"past": "present"}, metadata={"name": "tiny"})


@pytest.mark.parametrize("samples", [None, [np.arange(300)]])
def test_a_decoder_keeps_its_state_and_its_table_once(samples, tmp_path, caplog):
    module = decoder()
    with caplog.at_level(logging.INFO, "tensorkiln"):
        small = kiln.quantize(module, samples, weights="int4")
    precisions = [layer["precision"] for layer in caplog.records[0].report["layers"]]
    assert precisions == ["int6", "int4", "int4", "int6", "int6"]
    assert small.state == module.state
    assert small.metadata == {**module.metadata, "tensorkiln.quantized": "yes" if samples else "int4"}
    model = kiln.compile(kiln.parse(str(small)))
    assert loaded_bytes(model, tmp_path) < 1.1 * (512 * 128 * 0.75 + 128 * 256 * 1.1 + 128 * 32)
    ids = np.int64([5, 511, -2])
    expected = kiln.interpret(module, {"ids": ids, "past": np.zeros((0, 16), np.float32)})[0]
    assert relative_error(model.run({"ids": ids}, state=model.new_state())[0], expected) < 0.2
    with pytest.raises(kiln.InputError, match="out of range"):
        model.run({"ids": np.int64([512])}, state=model.new_state())


@pytest.mark.parametrize("is_also_summed", [False, True])
def test_a_cache_that_only_attention_reads_gets_16_bits(is_also_summed):
    builder = kiln.Builder()
    x, past = builder.input("x", "float32", [2, "n", 64]), builder.input("past", "float32", [2, "before", 64])
    keys = ops.concat([past, x @ builder.constant(normal(64, 64) / 8)], 1)
    y = ops.attention(x, keys, keys)
    outputs = {"y": y + ops.reduce_mean(keys) if is_also_summed else y, "keys": keys}
    module = builder.finish(outputs).replace(state={"past": "keys"})
    rounded = kiln.quantize(module, weights="int8")
    assert ("may_round=1" in repr(rounded)) != is_also_summed
    exact, small = kiln.compile(module), kiln.compile(rounded)
    states = exact.new_state(), small.new_state()
    for length in 300, 1, 1:
        tokens = normal(2, length, 64, seed=length)
        assert relative_error(small(tokens, state=states[1]), exact(tokens, state=states[0])) < 0.05
    assert states[1]["past"].dtype == (np.float32 if is_also_summed else np.float16)


def test_the_last_product_gets_more_bits():
    builder, last = kiln.Builder(), normal(256, 64, seed=1)
    x = builder.input("x", "float32", ["rows", 256])
    first = builder.constant(normal(256, 256))
    module = builder.finish((x @ first, ops.relu(x @ first) @ builder.constant(last)))
    hidden, result = kiln.interpret(kiln.quantize(module, weights="int4"), {"x": normal(50, 256, seed=2)})
    assert 0.01 < relative_error(result, np.maximum(hidden, 0) @ last) < 0.03


def test_a_table_of_four_bits(tmp_path):
    builder, table = kiln.Builder(), normal(301, 75)
    module = builder.finish(ops.gather(builder.constant(table), builder.input("ids", "int32", ["batch", 2])))
    small, ids = kiln.quantize(module, weights="int4"), np.int32([[0, 300], [33, -1]])
    model = kiln.compile(small)
    assert loaded_bytes(model, tmp_path) < table.size
    np.testing.assert_array_equal(model(ids), kiln.interpret(small, {"ids": ids})[0])
    assert relative_error(model(ids), table[ids]) < 0.1


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_sixteen_bit_models(dtype):
    weights, x = normal(96, 40).astype(dtype), normal(5, 96, seed=1).astype(dtype)
    result = kiln.compile(kiln.quantize(linear(weights), weights="int8"))(x)
    assert result.dtype == dtype
    assert relative_error(result, np.float32(x) @ np.float32(weights)) < 0.02


def test_weights_on_the_left_vectors_and_loops():
    builder, weights = kiln.Builder(), normal(48, 48) / 7
    x, w = builder.input("x", "float32", [48, 3]), builder.constant(weights)
    module = builder.finish((w @ x, x[:, 0] @ w, builder.for_loop(2, lambda _, y: w @ y, x)))
    data = normal(48, 3, seed=1)
    small = kiln.quantize(module, [data], weights="int4")
    assert "matmul" not in {node.operator for node in small.walk()}
    expected = weights @ data, data[:, 0] @ weights, weights @ weights @ data
    assert max(map(relative_error, kiln.compile(small).run({"x": data}), expected)) < 0.15


def test_what_cannot_be_quantised_stays_and_is_reported(caplog):
    weights = normal(64, 32)
    weights[3, 4] = np.inf
    module = linear(weights)
    assert kiln.quantize(module, weights="int4") == module
    assert caplog.records[0].levelno == logging.WARNING
    assert "its weights are not all finite" in caplog.text


@pytest.mark.parametrize("kind", ["int4", "int8"])
def test_export(kind, tmp_path):
    module, x = kiln.quantize(linear(normal(77, 40)), weights=kind), normal(3, 77, seed=1)
    kiln.to_onnx(module, tmp_path / "model.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    assert_close(session.run(None, {"x": x}), kiln.interpret(module, {"x": x}))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "needs samples"),
        ({"weights": "int3"}, "must be"),
        ({"weights": ["int4"]}, "must be"),
        ({"weights": "int4", "tolerance": 0.1}, "tolerance"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(kiln.InputError, match=message):
        kiln.quantize(linear(normal(32, 32)), **arguments)


def test_the_command(tmp_path):
    linear(normal(256, 64)).save(tmp_path / "model.kiln")
    command = [sys.executable, "-m", "tensorkiln", "quantize", "model.kiln", "--weights", "int4", "--json"]
    report = json.loads(subprocess.check_output(command, cwd=tmp_path, env=PYTHON_ENVIRONMENT, timeout=120))
    assert (report["output"], report["layers"][0]["precision"]) == ("model.int4.kiln", "int4")
    run_kiln("compile", "model.int4.kiln", "-o", "model.so", cwd=tmp_path)
    run_kiln("verify", "model.so", "model.int4.kiln", cwd=tmp_path)
    assert "--weights" in run_kiln("quantize", "model.kiln", status=2, cwd=tmp_path).stderr
