"""Weights of 4 and 8 bits stay narrow on a GPU."""

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, helper

import tensorkiln as kiln
from helpers.gpu_check import GPU
from helpers.onnx_models import onnxruntime_session
from helpers.sampling import seeds
from helpers.schedule_check import assert_close, inspect
from schedules.packed_cases import CASES, Case, Products, of_one_input, with_ports
from tensorkiln import ops

pytestmark = pytest.mark.gpu


def build(model, folder, **options):
    """The model, its kernels' descriptions, and the bytes that its weights take on the device."""
    compiled = kiln.compile(model, target=GPU, **options)
    compiled.save(folder / "model.so")
    report = inspect(folder / "model.so")
    size = report["bytes"]["weights"] + report["bytes"]["prepared"]
    return compiled, [kernel["description"] for kernel in report["kernels"]], size


def as_bfloats(x):
    return x.astype(np.float32).astype(ml_dtypes.bfloat16).astype(np.float64)


def assert_format_is_right(case, rows, folder):
    """Tiles round both factors to bfloat16 where the data may be rounded. A stream rounds nothing."""
    products = Products([case], rows)
    model, (kernel, *_), _ = build(products.model(), folder)
    streams = rows <= 2
    assert kernel.startswith("streaming" if streams else f"contraction {'bf16' if case.rounds else 'f32'}")
    x, weights = products.feed(rows)["x0"], products.weights[0]
    expected = as_bfloats(x) @ as_bfloats(weights) if case.rounds and not streams else x @ weights
    assert_close([model(x)], [expected.astype(np.float32)])


@pytest.mark.long
@pytest.mark.parametrize("rows", [1, 2, 19])
@pytest.mark.parametrize("case", [*CASES, Case(9000, 33), Case(64, 2100, bits=8)], ids=str)
def test_every_format(case, rows, tmp_path):
    assert_format_is_right(case, rows, tmp_path)


@seeds(2)
@pytest.mark.parametrize("rows", [1, 19])
def test_some_format(rows, seed, tmp_path):
    assert_format_is_right(CASES[seed % len(CASES)], rows, tmp_path)


def test_a_gated_layer_streams_in_one_launch_and_takes_any_rows(tmp_path):
    products = of_one_input([Case(256, 70), Case(256, 70, bits=8), Case(256, 256)])
    products.node("Mul", ["y0", products.node("Sigmoid", ["y0"])], "gate")
    products.node("Mul", ["gate", "y1"], "gated")
    products.node("Add", ["y2", "x"], "sum")
    source = with_ports(products, {"x": (TensorProto.FLOAT, ["batch", "length", 256])}, ["gated", "sum"])
    model, kernels, size = build(source, tmp_path)
    assert [kernel.count("packed") for kernel in kernels if kernel.startswith("streaming")] == [3]
    assert size < 0.8 * 256 * (96 + 2 * 96 + 256)
    session = onnxruntime_session(source)
    for shape in (1, 1, 256), (2, 1, 256), (1, 3, 256), (2, 9, 256):
        feed = {"x": np.random.default_rng(0).standard_normal(shape, np.float32)}
        assert_close(model.run(feed), session.run(None, feed))
    assert model(np.zeros((1, 0, 256), np.float32))[0].shape == (1, 0, 70)


@pytest.mark.parametrize("rows", [1, 7])
def test_hard_numbers_reach_the_result(rows):
    products = Products([Case(100, 40)], rows)
    model = kiln.compile(products.model(), target=GPU)
    x = products.feed(7)["x0"]
    x[0, 5], x[1, 40], x[2, 99], x[3], x[4], x[5] = np.nan, np.inf, -np.inf, 0, x[4] * 1e36, x[5] * 1e-33
    outputs = np.concatenate([model(part) for part in np.split(x, 7 // rows)])
    with np.errstate(invalid="ignore"):
        expected = (x[:, :, np.newaxis] * products.weights[0]).sum(1)
    for actual, row in zip(outputs, expected, strict=True):
        np.testing.assert_allclose(actual, row, atol=1e-4 * np.abs(row[np.isfinite(row)]).max(initial=0))


@pytest.mark.parametrize("form", ["DequantizeLinear", "MatMulNBits"])
def test_a_float16_model_takes_tensor_cores(form, tmp_path):
    random = np.random.default_rng(0)
    codes = random.integers(-128, 128, (130, 128))
    scales = (random.normal(size=130) / 100).astype(np.float16)
    products = Products([])
    if form == "MatMulNBits":
        inputs = products.constant((codes + 128).astype(np.uint8)[:, np.newaxis]), products.constant(scales)
        sizes = {"K": 128, "N": 130, "bits": 8, "block_size": 128}
        products.node(form, ["x", *inputs], "y", domain="com.microsoft", **sizes)
    else:
        inputs = products.constant(codes.astype(np.int8)), products.constant(scales)
        products.node("Gemm", ["x", products.node(form, inputs, axis=0)], "y", transB=1)
    kind = helper.np_dtype_to_tensor_dtype(scales.dtype)
    model, kernels, size = build(with_ports(products, {"x": (kind, ["rows", 128])}, ["y"]), tmp_path)
    assert next(kernel.split()[:2] for kernel in kernels if "packed" in kernel) == ["contraction", "f16"]
    assert size < 1.4 * codes.size
    for rows in 1, 20:
        x = random.normal(size=(rows, 128)).astype(np.float16)
        assert_close([model(x)], [(x @ (codes.T * scales.astype(np.float64))).astype(np.float16)])


def test_a_quantised_table_that_is_also_multiplied_is_stored_once(tmp_path):
    table = np.random.default_rng(0).standard_normal((300, 128), np.float32)
    b = kiln.Builder()
    weights = b.constant(table)
    module = b.finish(ops.gather(weights, b.input("ids", "int64", [1])) @ ops.transpose(weights, [1, 0]))
    small = kiln.quantize(module, weights="int4")
    model, _, size = build(small, tmp_path)
    assert size < table.size
    ids = np.int64([299])
    assert_close([model(ids)], kiln.interpret(small, {"ids": ids}))
