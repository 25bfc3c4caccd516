"""Partitioning, and regions in compiled programs."""

import pickle
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tensorkiln as kiln
from helpers.building import as_list, build, check, interpret, noise
from helpers.gpu_check import GPU, need_nvrtc
from helpers.offloading import command, inspect, python, regions_of
from helpers.onnx_models import assert_matches
from helpers.rewriting import convolve
from tensorkiln import ops, passes

W, V = noise(8, 8), noise(8, 8, seed=1)


def layers(x, relu):
    """The last product depends on the first through its neighbours and a ReLU, and through a transpose."""
    first = x @ W
    return (relu(first) @ V @ W) @ first.T


def expected_layers(x):
    return layers(x, lambda y: np.maximum(y, 0))


def partitioned_layers(backend="blas", symbolic=False):
    shape = ("n" if symbolic else 5, 8)
    builder = kiln.Builder()
    return kiln.partition(builder.finish(layers(builder.input("x", "float32", shape), ops.relu)), backend)


def test_the_module_shows_maximal_regions_and_round_trips():
    module = partitioned_layers()
    assert regions_of(module) == [["matmul"], 3 * ["matmul"]]
    assert str(module).count('backend="blas"') == 2
    assert kiln.parse(str(module)) == module
    assert kiln.partition(module, "blas") == module
    check(kiln.parse(str(module)), expected_layers, [noise(5, 8)])


@pytest.mark.parametrize("backend", ["blas", "numpy", "evaluator"])
@pytest.mark.parametrize("level", range(5))
def test_every_level_with_symbolic_sizes(backend, level, tmp_path):
    model = kiln.compile(partitioned_layers(backend, symbolic=True), opt_level=level)
    assert [region["backend"] for region in inspect(model, tmp_path)["regions"]] == 2 * [backend]
    for rows in 5, 1, 0, 70:
        x = noise(rows, 8)
        assert_matches([model(x)], [expected_layers(x)])


@pytest.mark.parametrize("backend", ["blas", "numpy"])
def test_a_host_back_end_in_a_gpu_artifact(backend):
    model = kiln.compile(partitioned_layers(backend, symbolic=True), target=GPU)
    for rows in 5, 0, 33, 5:
        x = noise(rows, 8)
        assert_matches([model(x)], [expected_layers(x)])


@pytest.mark.parametrize("backend", ["blas", "numpy"])
def test_many_threads_and_pickling(backend):
    model = pickle.loads(pickle.dumps(kiln.compile(partitioned_layers(backend, symbolic=True))))
    inputs = [noise(1 + i % 9, 8, seed=i) for i in range(100)]
    with ThreadPoolExecutor(4) as pool:
        assert_matches(list(pool.map(model, inputs)), list(map(expected_layers, inputs)))


SHAPES = [
    ((4,), (4,)),
    ((4,), (2, 3, 4, 5)),
    ((2, 3, 4), (4,)),
    ((3, 4), (2, 4, 5)),
    ((2, 3, 6, 4), (2, 3, 4, 5)),
    ((2, 1, 6, 4), (3, 4, 5)),
    ((2, 3, 6, 4), (2, 1, 4, 5)),
    ((2, 1, 3, 2, 4), (5, 1, 7, 1, 4, 3)),
    ((2, 3, 0), (0, 5)),
    ((0, 3, 4), (1, 4, 5)),
]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_blas_broadcasts_as_numpy_does(dtype):
    arrays = [noise(*shape, seed=i).astype(dtype) for pair in SHAPES for i, shape in enumerate(pair)]

    def products(*factors):
        return [a @ b for a, b in zip(factors[::2], factors[1::2], strict=True)]

    module = kiln.partition(build(lambda _, *factors: products(*factors), *arrays), "blas")
    assert len(module.functions) == len(SHAPES)
    check(module, products, arrays)


def test_regions_in_loops_branches_and_recursion():
    def power(b, x, count):
        looped = b.for_loop(3, lambda _, y: y @ W, x)
        repeat = b.declare("repeat", x.type, count.type, returns=x.type)

        @repeat.define
        def _(y, left):
            return b.if_else(left > 0, lambda: repeat(y @ V, left - 1), lambda: y)

        return repeat(looped, count)

    x = noise(2, 8)
    module = kiln.partition(build(power, x, np.int64(0)), "blas")
    assert str(module).count('backend="blas"') == 2
    oracle = lambda x, count: x @ W @ W @ W @ np.linalg.matrix_power(V, count)  # noqa: E731
    check(module, oracle, (x, np.int64(0)), (x, np.int64(3)))


@pytest.mark.parametrize("takes", ["matmul", "reshape", "matmul+reshape+concat", "iota", "iota+cast+add"])
def test_sizes_that_are_formulas_or_in_no_input_of_the_region(takes):
    module = kiln.parse("""module(%x: f32[n, m, 2], %w: f32[2, 2]) {
        %twice = concat(%x, %x) axis=0
        %flat = reshape(%twice) shape=[2*n*m, 2]
        %product = matmul(%flat, %w)
        %back = reshape(%product) shape=[2*n, m, 2]
        return %back }""")
    if "iota" in takes:
        module = build(
            lambda b, x, _: b.iota(x.shape[0] + 1).astype("float32") + 1, noise(3, 4), W, symbolic=True
        )
    partitioned = kiln.partition(module, "evaluator", takes=takes)
    assert partitioned.functions
    for n, m in (3, 4), (2, 5):
        arrays = (noise(n, m), W) if "iota" in takes else (noise(n, m, 2), W[:2, :2])
        assert_matches([kiln.compile(partitioned)(*arrays)], interpret(module, *arrays))


def test_a_formula_for_a_size_adds_no_node_that_the_back_end_did_not_claim():
    module = kiln.parse("""module(%x: f32[n, 5, 8], %w: f32[8, 8]) {
        %flat = reshape(%x) shape=[5*n, 8]
        %once = matmul(%flat, %w)
        %twice = matmul(%once, %w)
        return %twice }""")
    partitioned = kiln.partition(module, "blas")
    assert 'backend="blas"' in str(partitioned)
    check(partitioned, lambda x, w: x.reshape(-1, 8) @ w @ w, (noise(1, 5, 8), W), (noise(3, 5, 8), W))


def test_a_region_may_find_out_the_size_of_its_result():
    module = kiln.parse("""module(%x: f32[6], %k: i64[1]) {
        %head = region(%x, %k) backend="evaluator" block(%v, %count) {
          read_sizes(%count) defines(r)
          %part = slice(%v) sizes=[r] starts=[0] steps=[1]
          yield %part
        }
        %y = concat(%head, %x) axis=0
        return %y }""")
    check(
        module, lambda x, k: np.concatenate([x[: k[0]], x]), *((noise(6), np.array([k])) for k in (4, 0, 6))
    )


def test_passes_leave_what_a_back_end_has_claimed():
    x = noise(5, 8)
    annotated = passes.annotate_target(build(lambda b, x: (x @ W, b.constant(W) @ V), x))
    for module in annotated, passes.partition_graph(annotated):
        for rewrite in (
            passes.to_mixed_precision,
            passes.fold_constant,
            passes.dynamic_to_static,
            passes.partial_evaluate,
        ):
            assert rewrite(module) == module
        assert_matches(kiln.compile(module)(x), [x @ W, W @ V])


def test_a_scale_is_not_folded_into_weights_that_a_back_end_has():
    module = kiln.parse("""module(%x: f32[3, 2]) {
        %scaled = mul(%x, f32[2]{2, 3})
        %y = region() backend="blas" block() { %0 = matmul(%scaled, f32[2, 2]{1, 2, 3, 4})  yield %0 }
        return %y }""")
    check(
        passes.forward_fold_scale_axis(module),
        lambda x: np.float32(x * [2, 3] @ [[1, 2], [3, 4]]),
        [noise(3, 2)],
    )


def test_a_region_may_hold_an_operator_that_compile_would_expand():
    module = kiln.partition(
        build(lambda _, x: ops.softmax(ops.log_softmax(x)), W), "evaluator", takes="softmax"
    )
    check(module, lambda x: np.exp(x) / np.exp(x).sum(-1, keepdims=True), [W])


BIG = noise(200, 136)
SHARINGS = {
    "two regions": lambda w, x, y, hide: (x @ w, hide(x) @ w),
    "two regions, one transposed": lambda w, x, y, hide: (x @ w, y @ w.T),
    "an elementwise kernel": lambda w, x, y, hide: (x @ w, w * x[0, 0]),
    "a transposed region and a kernel": lambda w, x, y, hide: (y @ w.T, w * x[0, 0]),
}


@pytest.mark.parametrize("backend", ["blas", "numpy"])
@pytest.mark.parametrize("sharing", SHARINGS)
def test_a_constant_is_stored_once(backend, sharing, tmp_path):
    x, y = noise(3, 200), noise(3, 136)
    module = build(lambda b, x, y: SHARINGS[sharing](b.constant(BIG), x, y, ops.tanh), x, y)
    report = inspect(kiln.compile(kiln.partition(module, backend)), tmp_path)
    assert report["regions"]
    assert report["bytes"]["weights"] < 1.1 * BIG.nbytes
    assert report["bytes"]["program"] < 0.1 * BIG.nbytes
    assert_matches(kiln.load(tmp_path / "inspected.so")(x, y), SHARINGS[sharing](BIG, x, y, np.tanh))


@pytest.mark.parametrize("target", ["cpu", GPU])
@pytest.mark.parametrize("compiled", ["product", "transposed product", "convolution"])
def test_a_constant_that_a_kernel_has_packed_is_stored_once(target, compiled, tmp_path):
    @kiln.register_backend
    class FirstProduct(kiln._backends.find("numpy")):
        name = "first_product"

        def claims(self, node):
            return super().claims(node) and node.inputs[0].shape[0] == 3

    def both(w, x, y, conv, reshape):
        if compiled == "convolution":
            return x @ w, conv(y, reshape(w, (200, 34, 2, 2)))
        return x @ w, y @ (w if compiled == "product" else w.T)

    x = noise(3, 200)
    y = noise(*{"product": (9, 200), "transposed product": (9, 136), "convolution": (1, 34, 6, 6)}[compiled])
    module = kiln.partition(
        build(lambda b, x, y: both(b.constant(BIG), x, y, ops.conv, ops.reshape), x, y), "first_product"
    )
    report = inspect(kiln.compile(module, target=target), tmp_path)
    assert len(report["regions"]) == 1
    assert report["bytes"]["weights"] < 1.5 * BIG.nbytes
    assert_matches(kiln.load(tmp_path / "inspected.so")(x, y), both(BIG, x, y, convolve, np.reshape))


def test_a_missing_library_is_an_error(tmp_path):
    kiln.compile(partitioned_layers()).save(tmp_path / "model.so")
    missing = {"KILN_BLAS_LIBRARY": tmp_path / "absent.so"}
    said = command("run", tmp_path / "model.so", status=1, **missing).stderr
    assert 'back end "blas" cannot load region "blas_0": OpenBLAS cannot be opened' in said
    loading = "import sys, tensorkiln; tensorkiln.load(sys.argv[1])"
    assert "DeviceError" in python("-c", loading, tmp_path / "model.so", status=1, **missing).stderr


@pytest.mark.parametrize(
    ("name", "options", "message"),
    [
        ("absent", {}, 'no back end named "absent"'),
        ("../blas", {}, "no back end named"),
        (3, {}, "is a string"),
        ("blas", {"fast": True}, 'has no option "fast"; it has none'),
        ("cublas", {"tf32": "yes"}, "tf32 of .* must be true or false"),
        ("cublas", {"tf32": None}, "must be a bool, a number or a string"),
        ("evaluator", {"error": "large"}, "error of .* must be a number"),
        ("evaluator", {"take": "add"}, 'no option "take"; it has takes, spoils, error'),
    ],
)
def test_wrong_names_and_options(name, options, message):
    with pytest.raises(kiln.InputError, match=message):
        kiln.partition(build(lambda _, x: x @ W, W), name, **options)


def test_a_region_is_never_quietly_compiled():
    module = build(lambda _, x: ops.exp(x @ W), W)
    with pytest.raises(kiln.InputError, match='no back end named "absent"'):
        kiln.compile(passes.annotate_target(module, "absent"))
    with pytest.raises(kiln.ModelError, match='cannot compile region "blas_0": it does not claim the exp'):
        kiln.compile(passes.annotate_target(module, "blas", ["exp"]))
    for target in "cpu", "opencl":
        with pytest.raises(kiln.InputError, match='"cublas" works in a CUDA device'):
            kiln.compile(kiln.partition(module, "cublas"), target=target)


BIAS, FILTER = noise(8), noise(8, 8, 3, 3)
CLAIMS = [
    ("cublas", {}, lambda x: ops.gelu_tanh(x @ W + BIAS), [["matmul", "add", "gelu_tanh"]]),
    ("cublas", {}, lambda x: ops.gelu(BIAS + x @ W), [["matmul", "add"]]),
    ("cublas", {}, lambda x: ops.relu(x @ W + BIAS), [["matmul", "add"]]),
    ("cublas", {"propagate_nan": False}, lambda x: ops.relu(ops.relu(x @ W)), [["matmul", "relu"]]),
    ("cublas", {}, lambda x: x @ W + BIAS[:, None], [["matmul"]]),
    ("cublas", {}, lambda x: x @ W + ops.exp(x[0, 0, 0]), [["matmul"]]),
    ("cublas", {}, lambda x: ((y := x @ W) + BIAS, y), [["matmul"]]),
    ("cublas", {}, lambda x: (x @ W + BIAS) @ x, [["matmul", "add", "matmul"]]),
    (
        "cublas",
        {},
        lambda x: (wide := x.astype("float16").astype("float32")) @ wide + BIAS,
        [["widening_matmul", "add"]],
    ),
    ("cudnn", {}, lambda x: ops.softmax(ops.relu(ops.conv(x, FILTER, BIAS))), [["conv", "relu", "softmax"]]),
    ("cudnn", {}, lambda x: ops.conv(x, FILTER, padding=((1, 0), (0, 0))), []),
    ("cudnn", {}, lambda x: ops.relu(ops.log_softmax(x, 1)), [["log_softmax"]]),
    ("cudnn", {}, lambda x: ops.softmax(x, (1, 3)), []),
]


@pytest.mark.parametrize(("backend", "options", "function", "regions"), CLAIMS)
def test_what_nvidias_libraries_claim(backend, options, function, regions):
    module = build(lambda _, x: function(x), noise(2, 8, 8, 8))
    partitioned = kiln.partition(module, backend, **options)
    assert regions_of(partitioned) == regions
    assert kiln.parse(str(partitioned)) == partitioned


def test_all_that_they_claim_compiles(tmp_path):
    need_nvrtc()
    module = build(lambda _, x: as_list([function(x) for _, _, function, _ in CLAIMS]), noise(2, 8, 8, 8))
    module = kiln.partition(kiln.partition(module, "cublas", propagate_nan=False), "cudnn", tf32=True)
    regions = inspect(kiln.compile(module, target="cuda:sm_90"), tmp_path)["regions"]
    assert len(regions) == len(module.functions)
    assert {(region["backend"], region["memory"], *region["options"].items()) for region in regions} == {
        ("cublas", "cuda", ("propagate_nan", "false")),
        ("cudnn", "cuda", ("tf32", "true")),
    }
