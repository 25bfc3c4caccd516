"""Where TVM 0.19 means something else than the native operator or pass of the same name.

The expected values follow the rules in TVM's source, worked out with NumPy.
"""

import importlib
import itertools
import os
import shlex

import numpy as np
import onnx
import pytest
import torch

from helpers import tiny_models
from helpers.onnx_models import parse
from relay.scripts import assert_same, evaluate, module_of, normal, relay, tvm
from tensorkiln.compat._targets import native_target

nn, const, qnn = relay.nn, relay.const, relay.qnn.op
tvmc = importlib.import_module("tvm.driver.tvmc")


def assert_exact(build, expected, *inputs):
    """`build` gives a list of results, which are both interpreted and compiled."""
    mod = module_of(lambda *variables: relay.Tuple(build(*variables)), *inputs)
    for kind in "debug", "graph":
        for place, (ours, theirs) in enumerate(zip(evaluate(mod, *inputs, kind=kind), expected, strict=True)):
            np.testing.assert_array_equal(ours.numpy(), theirs, strict=True, err_msg=f"{kind}, {place}")


def test_quantize_rounds_ties_away_and_then_adds_any_zero_point():
    x = np.float32([0.25, 0.75, 1.25, -0.25, -1.25, 0.24999999, -90, 1e10])
    steps = np.array([1, 2, 3, -1, -3, 0, -180, 2e10])
    settings = [
        ("int8", 0),
        ("int8", 3),
        ("int8", 200),
        ("uint8", 128),
        ("uint8", -1),
        ("int16", 7),
        ("int32", 0),
    ]
    assert_exact(
        lambda x: [qnn.quantize(x, const(0.5), const(zero), out_dtype=dtype) for dtype, zero in settings],
        [
            (steps + zero).clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
            for dtype, zero in settings
        ],
        x,
    )


def test_dequantize_subtracts_in_32_bits():
    q, zeros, wide = np.int8([-128, 0, 127]), np.int32([128, -300, 1]), np.int32([2**24 + 1, 0, -5])
    assert_exact(
        lambda q, zeros, wide: [
            qnn.dequantize(q, const(0.5), const(128)),
            qnn.dequantize(q, const(0.5), zeros),
            qnn.dequantize(relay.reinterpret(q, "uint8"), const(1.0), const(-1)),
            qnn.dequantize(wide, const(1.0), const(2**24)),
            qnn.dequantize(q, const(1000.0), const(0), out_dtype="float16"),
        ],
        [
            *np.float32([[-128, -64, -0.5], [-128, 150, 63], [129, 1, 128], [1, -(2**24), -(2**24 + 5)]]),
            np.float16([-65504, 0, 65504]),
        ],
        *(q, zeros, wide),
    )


@pytest.mark.parametrize("exclude", [False, True])
def test_an_empty_list_of_axes_reduces_all(exclude):
    x = normal(2, 3)
    names = ["sum", "prod", "mean", "max", "min", "std", "variance", "argmax", "argmin"]
    mod = module_of(
        lambda x: relay.Tuple([getattr(relay, name)(x, [], exclude=exclude) for name in names]), x
    )
    numbers = x.sum(), x.prod(), x.mean(), x.max(), x.min(), x.std(), x.var()
    assert_same(evaluate(mod, x), [*numbers, *np.int32([x.argmax(), x.argmin()])])

    def others(x):
        flags = x > const(0.0)
        reduced = [function(flags, [], exclude=exclude) for function in (relay.any, relay.all)]
        return relay.Tuple([*reduced, relay.logsumexp(x, []), nn.l2_normalize(x, 1e-9, [])])

    expected = [(x > 0).any(), (x > 0).all(), np.log(np.exp(x).sum()), x / np.linalg.norm(x)]
    assert_same(evaluate(module_of(others, x), x), expected)
    assert_same(evaluate(module_of(lambda x: relay.sum(x, [0, 1], exclude=True), x), x), x)


def pooled(row, kind, kernel, stride, dilation, padding, ceil_mode):
    (before, after), span = padding, (kernel - 1) * dilation + 1
    count = (len(row) + before + after - span + (stride - 1) * ceil_mode) // stride + 1
    results = []
    for start in range(-before, count * stride - before, stride):
        taps = range(start, start + span, dilation)
        inside = [row[tap] for tap in taps if 0 <= tap < len(row)]
        divisor = sum(tap < len(row) + after for tap in taps) if kind == "padded" else len(inside)
        lowest = (np.finfo if row.dtype.kind == "f" else np.iinfo)(row.dtype).min
        results.append(max(inside, default=lowest) if kind == "max" else sum(inside) / max(divisor, 1))
    return np.array(results).astype(row.dtype)


@pytest.mark.parametrize(("rank", "dtype"), [(1, "float32"), (2, "float32"), (3, "int32")])
def test_pools_keep_every_window(rank, dtype):
    row = np.array([-3, 5, -7, 2, -9], dtype)
    x, ones = row.reshape(1, 1, *[1] * (rank - 1), -1), [1] * (rank - 1)
    paddings = [(0, 0), (1, 1), (0, 2), (3, 0)]
    settings = list(itertools.product(["max", "mean", "padded"], [1, 2, 3], [2, 3], [1, 2], paddings, [0, 1]))

    def pool(x, kind, kernel, stride, dilation, padding, ceil_mode):
        sizes = [*ones, kernel], [*ones, stride], [*ones, dilation]
        pads = [amount for side in padding for amount in (*[0] * (rank - 1), side)]
        options = {} if kind == "max" else {"count_include_pad": kind == "padded"}
        function = getattr(nn, f"{'max' if kind == 'max' else 'avg'}_pool{rank}d")
        return function(x, *sizes, pads, ceil_mode=ceil_mode, **options)

    results = evaluate(module_of(lambda x: relay.Tuple([pool(x, *each) for each in settings]), x), x)
    for ours, setting in zip(results, settings, strict=True):
        np.testing.assert_allclose(ours.numpy().ravel(), pooled(row, *setting), 1e-6, err_msg=str(setting))


def test_a_compiled_pool_of_any_size_keeps_its_last_window():
    x = relay.var("x", shape=(1, 1, relay.Any(), relay.Any()))
    mod = tvm.IRModule.from_expr(nn.max_pool2d(x, 2, 2, padding=1, ceil_mode=True))
    result = evaluate(mod, np.ones((1, 1, 3, 4), "float32"), kind="vm").numpy()
    np.testing.assert_array_equal(result[0, 0], np.float32([[1] * 3, [1] * 3, [np.finfo("float32").min] * 3]))


def test_an_imported_node_keeps_its_meaning_when_it_is_rewritten():
    model = parse("""(float[1, 1, 5] x) => (y) {
        same = ReduceSum <noop_with_empty_axes = 1> (x)
        y = MaxPool <kernel_shape = [2], strides = [2], pads = [1, 1], ceil_mode = 1> (same)
    }""")
    main = relay.frontend.from_onnx(model)[0]["main"]

    class Copier(relay.ExprMutator):
        def visit_call(self, call):
            return relay.Call(call.op, [self.visit(each) for each in call.args], call.attrs)

    x = np.float32([[[1, 2, 3, 4, 5]]])
    assert_same(evaluate(tvm.IRModule.from_expr(Copier().visit(main)), x), np.float32([[[1, 3, 5]]]))


def test_logarithms_and_float_quotients():
    x, a, b = np.float32([8192, 32768, 2**-20]), np.float32([1, -1, 7]), np.float32([0.1, 0.1, 2])
    assert_exact(
        lambda x, a, b: [
            relay.log2(x),
            relay.log10(relay.abs(a / b) * const(100.0)),
            relay.floor_divide(a, b),
        ],
        [np.float32([13, 15, -20]), np.float32([3, 3, np.log10(350)]), np.float32([10, -10, 3])],
        *(x, a, b),
    )


def test_nearest_resizing_picks_the_pixels_that_tvm_does():
    x, sizes = np.arange(14, dtype="float32").reshape(1, 1, 1, 14), range(1, 50)

    def expected(size, shift):
        coordinates = (np.arange(size, dtype="float32") + shift) * (np.float32(14) / np.float32(size)) - shift
        return x[..., np.floor(coordinates + 1e-5).clip(0, 13).astype(int)]

    for transform, shift in ("asymmetric", 0), ("half_pixel", 0.5):
        options = {"method": "nearest_neighbor", "coordinate_transformation_mode": transform}
        mod = module_of(lambda x: relay.Tuple([relay.image.resize2d(x, (1, n), **options) for n in sizes]), x)  # noqa: B023
        assert_same(evaluate(mod, x), [expected(size, shift) for size in sizes])


@pytest.mark.parametrize(
    ("tag", "native"),
    [
        ("nvidia/nvidia-t4", "cuda:sm_75"),
        ("nvidia/nvidia-a100", "cuda:sm_80"),
        ("nvidia/geforce-rtx-3090-ti", "cuda:sm_86"),
        ("nvidia/jetson-agx-orin-32gb", "cuda:sm_87"),
        ("nvidia/nvidia-h100", "cuda:sm_90"),
        ("aws/cpu/c5.12xlarge", "cpu:cascadelake"),
        ("raspberry-pi/4b-aarch64", "cpu:cortex-a72"),
    ],
)
def test_a_tag_names_its_chip(tag, native):
    assert native_target(tvm.target.Target(tag)) == native
    assert tag in tvm.target.list_tags()


def test_an_unknown_or_old_card_is_refused():
    with pytest.raises(ValueError, match="is not defined"):
        tvm.target.Target("nvidia/abacus")
    with pytest.raises(tvm.TVMError, match="sm_61 is too old"):
        relay.build(module_of(relay.exp, normal(2)), "nvidia/geforce-gtx-1080")


def test_mixed_precision_leaves_results_narrow():
    x, weight = normal(2, 4), const(normal(3, 4))

    def results(x):
        y = nn.dense(x, weight)
        wide = relay.exp(y)
        return relay.Tuple(
            [y, nn.relu(y) * y, nn.softmax(y), wide + y, relay.sum(y), x, x + x, relay.argmax(y)]
        )

    def dtypes(mod):
        return [each.dtype for each in evaluate(relay.transform.ToMixedPrecision()(mod), x, kind="graph")]

    mod = module_of(results, x)
    assert dtypes(mod) == ["float16"] * 2 + ["float32"] * 4 + ["float16", "int32"]
    with tvm.transform.PassContext(config={"relay.ToMixedPrecision.keep_orig_output_dtype": True}):
        assert dtypes(mod) == ["float32"] * 7 + ["int32"]

    imported, _ = relay.frontend.from_onnx(tiny_models.dense(), {"x": [2, 4]})
    narrow = evaluate(relay.transform.ToMixedPrecision()(imported), x, kind="graph").numpy()
    assert narrow.dtype == np.float16
    np.testing.assert_allclose(narrow, tiny_models.dense_reference(x), atol=2e-2)


def test_from_dlpack_takes_a_capsule_once_and_shares_its_memory():
    tensor = torch.zeros(2, 3)
    capsule = torch.utils.dlpack.to_dlpack(tensor)
    array = tvm.nd.from_dlpack(capsule)
    array.copyfrom(np.ones((2, 3)))
    assert tensor.sum() == 6
    del tensor
    assert tvm.nd.from_dlpack(array.to_dlpack()).numpy().sum() == 6
    with pytest.raises(tvm.TVMError, match="only once"):
        tvm.nd.from_dlpack(capsule)
    with pytest.raises(AttributeError, match="__dlpack__"):
        tvm.nd.from_dlpack([1, 2])


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(
        tiny_models.dense(), "dense.onnx", save_as_external_data=True, location="w.relay", size_threshold=0
    )
    return tmp_path


def test_tvmc_compile_takes_its_arguments_in_order(folder, capsys):
    model, x = tvmc.load("dense.onnx", shape_dict={"x": [2, 4]}), tiny_models.dense_input()
    kinds = relay.backend.Executor("graph"), relay.backend.Runtime("cpp")
    options = {
        "disabled_pass": "FuseOps,FoldScaleAxis",
        "print_ir_after": ["FoldConstant"],
        "mod_name": "net",
    }
    tvmc.compile(
        model, "llvm", 3, *kinds, None, "out.tar", None, None, "tar", print_pass_times=True, **options
    )
    printed = capsys.readouterr().out
    assert "nn.relu" in printed and "SimplifyExpr: " in printed and "FoldScaleAxis: " not in printed
    dynamic = tvmc.compile(tvmc.load("dense.onnx"), "llvm", use_vm=True)
    for package in tvmc.TVMCPackage("out.tar"), dynamic:
        result = tvmc.run(package, "cpu", inputs={"x": x})
        tiny_models.assert_matches(result.outputs["output_0"], tiny_models.dense_reference(x))
    with pytest.raises(tvmc.TVMCException, match="must be given"):
        tvmc.run(dynamic, "cpu")
    with pytest.raises(tvmc.TVMCException, match="tuning_records and package_path by name"):
        tvmc.compile(model, "llvm", 3, "records")


def test_tvmc_overwrites_nothing_that_it_reads(folder, capsys):
    model = "dense.onnx --target llvm --input-shapes x:[2,4]"
    assert tvmc.main.main(shlex.split(f"compile {model} -o package.npz")) == 0
    np.savez("in.npz", x=tiny_models.dense_input())
    os.symlink("w.relay", "link")
    (folder / "records").write_text("damaged")
    before = {path: path.read_bytes() for path in folder.iterdir()}
    for command in (
        *(
            f"{action} {model} -o {name}"
            for action in ("compile", "tune")
            for name in ("dense.onnx", "w.relay", "link")
        ),
        f"compile {model} -o w --dump-code relay",
        f"compile {model} --dump-offloads w.relay",
        f"compile {model} -o records --tuning-records records",
        "run package.npz -o package",
        "run package.npz -i in.npz -o in.npz",
    ):
        assert tvmc.main.main(shlex.split(command)) == 4
        assert "which is an input" in capsys.readouterr().err
    assert tvmc.main.main(shlex.split(f"tune {model} -o in.npz --tuning-records records")) == 4
    assert {path: path.read_bytes() for path in folder.iterdir()} == before


def test_a_save_is_on_the_disk_before_it_replaces_a_file(tmp_path, monkeypatch):
    path, seen = tmp_path / "saved.tar", []
    library = relay.build(module_of(relay.exp, normal(2)), "llvm")
    monkeypatch.setattr(os, "fsync", lambda _: seen.append(path.read_bytes()))
    for save in library.export_library, lambda path: tvm.runtime.save_param_dict_to_file({}, path):
        path.write_bytes(b"old")
        seen.clear()
        save(path)
        assert seen[0] == b"old" != path.read_bytes()
