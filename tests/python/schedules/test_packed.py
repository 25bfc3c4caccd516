"""Products and lookups whose weights stay in 4 or 8 bits."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

import tensorkiln as kiln
from helpers.onnx_models import onnxruntime_session
from helpers.schedule_check import TARGETS, assert_close, fenced, inspect, need
from helpers.threads import assert_same_bits
from schedules.packed_cases import CASES, Case, Products, of_one_input, rounded_rows, with_ports


@pytest.fixture
def built(tmp_path):
    """Gives a model, the descriptions of its kernels, and the bytes that its weights take when loaded."""

    def build(model, **options):
        kiln.compile(model, **options).save(tmp_path / "model.so")
        report = inspect(tmp_path / "model.so")
        kernels = [kernel["description"] for kernel in report["kernels"]]
        return (
            kiln.load(tmp_path / "model.so"),
            kernels,
            report["bytes"]["weights"] + report["bytes"]["prepared"],
        )

    return build


@pytest.mark.parametrize("target", TARGETS)
def test_every_format_at_any_number_of_rows(target, built, tmp_path):
    products = Products(CASES)
    model, kernels, _ = built(products.model(), target=need(target))
    assert sum(kernel.startswith("packed") for kernel in kernels) == 2 * len(CASES)
    threaded = kiln.load(tmp_path / "model.so", threads=5)
    for rows in 0, 1, 2, 13, 301:
        feed = {name: fenced(x, at_end=True) for name, x in products.feed(rows).items()}
        outputs = model.run(feed)
        assert_close(outputs, products.expected(feed), f"{rows} rows")
        assert_same_bits(threaded.run(feed), outputs, f"{rows} rows")

    alone = model.run({name: x[7:8] for name, x in feed.items()})
    for case, one, many in zip(CASES, alone, outputs, strict=True):
        assert not case.rounds or np.array_equal(one[0], many[7]), case


@pytest.mark.parametrize("rows", [1, 3, 25])
def test_fixed_rows(rows):
    products = Products(CASES[:3] + CASES[-2:], rows)
    feed = products.feed(rows)
    assert_close(kiln.compile(products.model()).run(feed), products.expected(feed))


def test_a_depth_of_several_pieces():
    products = Products([Case(9000, 33, rounds=True), Case(9000, 33, block=128)])
    model = kiln.compile(products.model())
    for feed in products.feed(1), products.feed(110):
        assert_close(model.run(feed), products.expected(feed))


@pytest.mark.parametrize("options", [{}, {"opt_level": 0}, {"opt_level": 1, "disabled_passes": ["fuse_ops"]}])
def test_onnx_runtime_agrees(options):
    products = Products([Case(96, 64), Case(100, 37, block=16, zeros="bytes"), *CASES[-2:]])
    feed = products.feed(5)
    expected = onnxruntime_session(products.model()).run(None, feed)
    assert_close(kiln.compile(products.model(), **options).run(feed), expected)


def test_the_formula_of_packed_weights_is_the_one_that_was_packed():
    products = Products([case for case in CASES if not case.rounds] + [Case(64, 41, 8, zeros="bytes")])
    seen = {}
    kiln.compile(products.model(), instrument=lambda report: seen.update({report.name: report.module}))
    assert sum(node.operator == "packed_matmul" for node in seen["pack_weights"].walk()) == len(
        products.cases
    )
    feed = products.feed(3)
    assert_close(kiln.interpret(kiln.parse(str(seen["pack_weights"])), feed), products.expected(feed))


@pytest.mark.parametrize(("precision", "rounds"), [("high", False), ("medium", True)])
def test_only_medium_precision_rounds_data_unasked(precision, rounds):
    products = Products([Case(96, 64)])
    x = products.feed(3)["x0"]
    expected = (rounded_rows(x, 32) if rounds else x) @ products.weights[0]
    assert_close([kiln.compile(products.model(), precision=precision)(x)], [expected.astype(np.float32)])


@pytest.mark.parametrize("target", TARGETS[:2])
def test_hard_numbers_reach_the_result(target):
    products = Products(
        [Case(96, 40, rounds=True), Case(96, 40, bits=8, zeros="bytes", rounds=True), Case(96, 40)]
    )
    model = kiln.compile(products.model(), target=need(target))
    x = products.feed(7)["x0"]
    x[0, 5], x[1, 40], x[2, 95], x[3], x[4], x[5] = np.nan, np.inf, -np.inf, 0, x[4] * 1e36, x[5] * 1e-33
    for rows in [slice(None), *(slice(i, i + 1) for i in range(7))]:
        outputs = model.run(dict.fromkeys(["x0", "x1", "x2"], x[rows]))
        for output, weights in zip(outputs, products.weights, strict=True):
            with np.errstate(invalid="ignore"):
                expected = (x[rows, :, np.newaxis] * weights).sum(1)
            for actual, row in zip(output, expected, strict=True):
                limit = 0.03 * np.abs(row[np.isfinite(row)]).max(initial=0)
                np.testing.assert_allclose(actual, row, rtol=0, atol=limit)


@pytest.mark.parametrize(("bits", "rounds"), [(4, False), (4, True), (8, True)])
def test_weights_stay_small(bits, rounds, built):
    _, _, size = built(Products([Case(512, 256, bits, rounds=rounds)]).model())
    assert size < 512 * 256 * (bits / 8 + 4 / 32) + 2048


@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_signed_bytes_with_a_scale_for_each_channel(dtype, built):
    random = np.random.default_rng(0)
    codes = random.integers(-128, 128, (150, 300)).astype(np.int8)
    scales, bias = (random.normal(size=150) / 100).astype(dtype), random.normal(size=150).astype(dtype)
    products = Products([])
    weights = products.node("DequantizeLinear", [products.constant(codes), products.constant(scales)], axis=0)
    products.node("Gemm", ["x", weights, products.constant(bias)], "y", transB=1)
    kind = helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    model, _, size = built(with_ports(products, {"x": (kind, ["rows", 300])}, ["y"]))
    assert size < 1.3 * codes.size
    for rows in 1, 20:
        x = random.normal(size=(rows, 300)).astype(dtype)
        assert_close([model(x)], [(x @ (codes.T * scales.astype(np.float64)) + bias).astype(dtype)])


@pytest.mark.parametrize("returns_gate", [False, True])
def test_a_gated_layer_is_one_launch(returns_gate, built):
    products = of_one_input([Case(64, 70), Case(64, 70, bits=8), Case(64, 64)])
    products.node("Mul", ["y0", products.node("Sigmoid", ["y0"])], "gate")
    products.node("Mul", ["gate", "y1"], "gated")
    products.node("Add", ["y2", "x"], "sum")
    outputs = ["gated", "sum", *["gate"] * returns_gate]
    source = with_ports(products, {"x": (TensorProto.FLOAT, ["batch", "length", 64])}, outputs)
    model, kernels, _ = built(source)
    assert [kernel.count("packed") for kernel in kernels] == [0, 3, 3]
    for shape in (1, 1, 64), (3, 50, 64):
        feed = {"x": np.random.default_rng(0).standard_normal(shape, np.float32)}
        assert_close(model.run(feed), onnxruntime_session(source).run(None, feed))


def test_a_product_waits_for_what_its_epilogue_reads():
    products = of_one_input([Case(64, 64), Case(64, 64), Case(64, 64)])
    first, second, third = products.nodes
    products.nodes = [first]
    softened = products.node("Softmax", ["y0"])
    products.nodes.append(second)
    products.node("Add", ["y1", softened], "late")
    products.nodes.append(third)
    products.node("Add", ["y2", products.node("Transpose", ["y0"])], "crossed")
    source = with_ports(products, {"x": (TensorProto.FLOAT, [64, 64])}, ["late", "crossed"])
    feed = {"x": np.random.default_rng(0).standard_normal((64, 64), np.float32)}
    assert_close(kiln.compile(source).run(feed), onnxruntime_session(source).run(None, feed))


@pytest.mark.parametrize("is_tied", [False, True])
def test_a_table_is_stored_once_and_stays_small(is_tied, built):
    products = Products([Case(128, 300)])
    codes, scales = products.nodes[0].input[1:]
    shaped = [
        products.node("Reshape", [name, products.constant(np.int64([300, -1]))]) for name in (codes, scales)
    ]
    products.node(
        "GatherBlockQuantized", [shaped[0], "ids", shaped[1]], "rows", domain="com.microsoft", block_size=32
    )
    inputs = {"x0": (TensorProto.FLOAT, [1, 128]), "ids": (TensorProto.INT64, ["batch", "length"])}
    model, _, size = built(with_ports(products, inputs, ["rows", *["y0"] * is_tied]))
    assert size < 0.75 * 128 * 300
    ids = np.int64([[0, 299, -1], [37, 32, 31]])
    assert_close(
        model.run({**products.feed(1), "ids": ids})[:1], [products.weights[0].T[ids].astype(np.float32)]
    )


def test_scales_that_are_not_finite_give_what_the_formula_does():
    products = Products([Case(70, 40)])
    scales = onnx.numpy_helper.to_array(products.constants[1]).copy()
    scales[2], scales[4] = np.inf, np.nan
    products.constants[1].raw_data = scales.tobytes()
    feed = products.feed(2)
    (actual,), (expected,) = kiln.compile(products.model()).run(feed), products.expected(feed)
    assert not np.isfinite(actual[:, :2]).any()
    assert_close([actual[:, 2:]], [expected[:, 2:]])
