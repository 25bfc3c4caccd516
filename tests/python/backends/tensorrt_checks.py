"""The tensorrt back end on its stand-in. test_tensorrt.py runs these with the mock CUDA driver.

With KILN_TEST_REAL_TENSORRT, NVIDIA's own builder must make each engine too.
"""

import copy
import itertools
import os
import sys

import numpy as np
import onnx
import pytest

import tensorkiln as kiln
from backends import tensorrt_real as real
from backends import tensorrt_stand_in as trt
from helpers import tiny_models
from helpers.building import as_list, build, interpret, noise
from helpers.offloading import Evaluator
from helpers.tiny_models import assert_matches, dense_input, dense_reference
from tensorkiln import ops
from tensorkiln._backends.tensorrt_engines import Engines

WEIGHTS = noise(4, 300)


@pytest.fixture(autouse=True)
def stand_in(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "tensorrt", trt)
    monkeypatch.setenv("KILN_CACHE_DIR", str(tmp_path / "cache"))
    for record in (trt.builds, trt.runs, trt.failing, trt.limits):
        record.clear()
    if os.environ.get("KILN_TEST_REAL_TENSORRT"):
        monkeypatch.setattr(Engines, "_build", with_the_real_builder(Engines._build))


def with_the_real_builder(original):
    def build_twice(engines, bounds):
        plan, twin = original(engines, bounds), copy.copy(engines)
        twin._tensorrt = real.import_rtx()
        try:
            with real.refusing_doubtful_profiles():
                original(twin, bounds)
        except Exception as error:
            pytest.fail(str(error))
        return plan

    return build_twice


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


def linear_as_imported(x, weight, bias):
    """PyTorch's linear layer and ReLU, and ONNX's Gemm, are float32 between casts."""
    wide = [each.astype("float32") for each in (x, weight, bias)]
    return ops.relu((wide[0] @ wide[1].T + wide[2]).astype("float16").astype("float32")).astype("float16")


def dtypes_in(model):
    graph = onnx.shape_inference.infer_shapes(model).graph
    values = [each.type.tensor_type.elem_type for each in (*graph.input, *graph.value_info, *graph.output)]
    return {*values, *(each.data_type for each in graph.initializer)}


@pytest.mark.parametrize("width", [8, 640])  # The casts of small constants are folded at once.
@pytest.mark.parametrize("is_constant", [True, False])
def test_a_float16_layer_stays_float16(is_constant, width):
    arrays = [(noise(*shape) / 4).astype("float16") for shape in [(2, 5, width), (width, width), (width,)]]
    inputs = arrays[: 1 if is_constant else 3]
    module = build(
        lambda builder, *given: linear_as_imported(*given, *map(builder.constant, arrays[len(given) :])),
        *inputs,
    )
    x, weight, bias = (each.astype(np.float64) for each in arrays)
    expected = np.maximum(x @ weight.T + bias, 0)
    np.testing.assert_allclose(offloaded(module)(*inputs), expected, rtol=0, atol=2e-3 * expected.max())
    assert dtypes_in(trt.builds[0].model) == {onnx.TensorProto.FLOAT16}


def test_a_product_that_float16_cannot_hold_stays_wide():
    def function(_, x):
        product = x.astype("float32") @ x.astype("float32")
        return (product / 1024).astype("float16"), (product + np.float32(-(2.0**18) + 1)).astype("float16")

    x = np.full((4, 4), 256, np.float16)
    assert [np.unique(y).tolist() for y in offloaded(build(function, x))(x)] == [[256], [1]]


def test_options_reach_the_builder():
    x = dense_input()
    dense()(x)
    half = dense(tf32=True, use_fp16=True, max_workspace_size=2**26)(x)
    plain, other = trt.builds
    assert (plain.flags, other.flags) == (set(), {trt.BuilderFlag.TF32})
    assert [each.pools[trt.MemoryPoolType.WORKSPACE] for each in trt.builds] == [2**30, 2**26]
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
    assert [tuple(shape[0] for shape in each.profile["input_0"]) for each in trt.builds] == expected


def elsewhere(x):
    """Another back end takes this, so what follows is a region whose input has a formula for a size."""
    return ops.cum_prod(x, -1)


def flat(x):
    return elsewhere(ops.reshape(x, [-1, 4]))


def tied(function, *shapes, **options):
    """Gives a function that runs it at some sizes, and compares it with the evaluator."""
    builder = kiln.Builder()
    inputs = [builder.input(f"x{i}", "float32", shape) for i, shape in enumerate(shapes)]
    module = builder.finish(function(*inputs))
    model = offloaded(kiln.partition(module, Evaluator.name, takes="cum_prod"), **options)

    def run(**sizes):
        arrays = [noise(*(sizes.get(size, size) for size in shape)) for shape in shapes]
        for actual, expected in zip(as_list(model(*arrays)), interpret(module, *arrays), strict=True):
            np.testing.assert_allclose(actual, expected, rtol=1e-5, atol=1e-5)

    return run


# Each takes x[a, b, 4]. A reshape that stands alone is a region too.
FORMULAS = {
    "product": lambda x: ops.reshape(ops.relu(flat(x)), x.shape) + x,
    "product without its factors": lambda x: ops.relu(flat(x)),
    "sum": lambda x: elsewhere(ops.concat([x[:, 0], x[0]], 0))[x.shape[0] :] * x[0],
    "quotient": lambda x: elsewhere(x[:, ::2]) + x[:, ::2],
    "two formulas": lambda x: flat(x) + ops.reshape(elsewhere(ops.reshape(x, [-1])), [-1, 4]),
}
SIZES = [(2, 6), (5, 2), (1, 9), (3, 3), (5, 9), (1, 2)]


@pytest.mark.parametrize("name", FORMULAS)
def test_sizes_that_are_formulas_grow_together(name, caplog):
    run = tied(FORMULAS[name], ["a", "b", 4])
    for a, b in SIZES:
        run(a=a, b=b)
    trt.builds.clear()
    for a, b in itertools.product((1, 4, 5), (2, 7)):
        run(a=a, b=b)
    assert (trt.builds, caplog.text) == ([], "")


@pytest.mark.parametrize("name", FORMULAS)
def test_a_profile_covers_the_formulas_of_its_sizes(name, caplog):
    run = tied(FORMULAS[name], ["a", "b", 4], profile="a:1:2:5+b:2:3:9")
    run(a=2, b=3)
    trt.builds.clear()
    for a, b in SIZES:
        run(a=a, b=b)
    assert (trt.builds, caplog.text) == ([], "")


def test_the_range_of_a_difference_pairs_opposite_ends():
    run = tied(lambda x, y: ops.relu(elsewhere(x[y.shape[0] :])), ["a", 4], ["b"], profile="a:8:9:12+b:1:2:5")
    run(a=9, b=2)
    assert [(3, 4), (7, 4), (11, 4)] in [list(each.profile["input_0"]) for each in trt.builds]


@pytest.mark.parametrize("profile", ["a:1:2:6", "b:1:2:6"])
def test_sizes_that_must_be_equal_share_a_range(profile):
    run = tied(lambda x, y, z: x + y + z, ["a", 4], ["b", 4], ["a", 1], profile=profile)
    for size in 3, 1, 6, 8:
        run(a=size, b=size)
    ranges = [
        {tuple(shape[0] for shape in shapes) for shapes in each.profile.values()} for each in trt.builds
    ]
    assert ranges == [{(1, 2, 6)}, {(1, 8, 8)}]


def test_sizes_that_no_one_range_holds_get_several_engines(caplog):
    """The number of elements must be even, which that of the least a and the least b is not."""
    run = tied(lambda x: ops.relu(ops.reshape(x, [-1, 2])), ["a", "b"])
    for a, b in 2 * [(1, 4), (4, 1), (2, 6), (3, 8)]:
        run(a=a, b=b)
    assert (len(trt.builds), caplog.text) == (4, "")


def test_sizes_with_a_fixed_sum_get_an_engine_each(caplog):
    run = tied(lambda x, y: ops.concat([x, y], 0) + noise(12), ["a"], ["b"])
    for a in *range(1, 12), 1, 11:
        run(a=a, b=12 - a)
    assert (len(trt.builds), caplog.text) == (11, "")


def test_a_profile_that_the_model_cannot_take_is_left_aside(caplog):
    run = tied(lambda x: ops.conv(x, noise(2, 2, 3)), [1, 2, "width"], profile="width:1:8:16")
    run(width=5)
    assert "cannot use its profile for the sizes width" in caplog.text


def test_a_range_that_is_too_large_gives_way_to_the_sizes_of_the_run(caplog):
    trt.limits["elements"] = 100
    run = tied(ops.relu, ["a", "b"])
    for a, b in 2 * [(50, 1), (1, 50)]:
        run(a=a, b=b)
    assert len(trt.builds) == 2
    assert "out of memory" in caplog.text


def test_empty_tensors():
    run = tied(lambda x, y: ops.concat([ops.relu(x), y], 0), ["a", 4], ["b", 4])
    run(a=0, b=0)
    assert trt.runs == []
    for a, b in (0, 3), (2, 0), (1, 1):
        run(a=a, b=b)


def test_what_it_cannot_take_stays_compiled():
    def function(_, x, kernel):
        pooled = ops.max_pool(ops.conv(x, kernel), 2, dilations=2)
        return ops.cum_prod(ops.relu(pooled), 1), ops.exp(x.astype("float64")), ops.conv(x, noise(2, 2, 1, 1))

    module = kiln.partition(build(function, noise(1, 2, 8, 8), noise(2, 2, 3, 3)), "tensorrt")
    taken = [node.operator for body in module.functions.values() for node in body.nodes]
    assert sorted(taken) == ["conv", "relu"]


def test_what_its_parser_fails_on_stays_compiled():
    vector_times_batch = build(lambda _, a, b: a @ b, noise(4), noise(2, 4, 3))
    open_channels = build(lambda _, x: ops.conv_transpose(x, noise(2, 3, 3)), noise(1, 2, 5), symbolic=True)
    for module in vector_times_batch, open_channels:
        assert not kiln.partition(module, "tensorrt").functions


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
