"""Products at `precision` high and medium, against float64, and the units that they take."""

import json
import re

import ml_dtypes
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

import tensorkiln as kiln
from helpers.commands import run_kiln
from helpers.gpu_check import GPU, need_nvrtc, run_command
from helpers.schedule_check import inspect, need
from helpers.torch_checks import Function, assert_same
from schedules.precision_cases import (
    PROMISES,
    assert_keeps_promise,
    awkward_rows,
    awkward_weights,
    product,
    random,
)
from tensorkiln._torch.backend import compile_graph

ROUNDED_AS = {"high": np.float16, "medium": ml_dtypes.bfloat16}
AMX_TARGETS = "cpu:amx", "cpu:amx-emulated"
AMX_UNITS = {"medium": "amx", "high": "amx3", "highest": "amx6"}
UNITS = pytest.mark.parametrize(
    ("target", "precision", "unit"),
    [
        ("cpu:x86-64", "high", "i16"),
        ("cpu:x86-64-v3", "medium", "i16"),
        ("cpu:cascadelake", "high", "i16"),
        ("cpu:znver4", "medium", "bf16"),
        *((target, *pair) for target in AMX_TARGETS for pair in AMX_UNITS.items()),
    ],
)


def descriptions(model, folder):
    model.save(folder / "model.so")
    return "\n".join(kernel["description"] for kernel in inspect(folder / "model.so")["kernels"])


@UNITS
@pytest.mark.parametrize("is_input", [False, True])
def test_error_is_that_of_rounding_the_factors(target, precision, unit, is_input, tmp_path):
    x, w = random(70, 777), random(777, 150, seed=1)
    model = kiln.compile(product(x.shape, w, is_input and w.shape), target=need(target), precision=precision)
    assert f"of {unit} dots" in descriptions(model, tmp_path)
    actual, exact = model(x, w) if is_input else model(x), x.astype(np.float64) @ w
    if precision == "highest":
        rounded = (x[:, :, None] * w).cumsum(1)[:, -1]
    else:
        rounded = np.matmul(*(a.astype(ROUNDED_AS[precision]).astype(np.float64) for a in (x, w)))
    assert np.linalg.norm(actual - exact) <= 1.1 * np.linalg.norm(rounded - exact)
    assert_keeps_promise(actual, x, w, precision)


@UNITS
def test_awkward_data_give_what_float32_gives(target, precision, unit, tmp_path):
    x, w = awkward_rows(51, 601).reshape(17, 3, 601), random(601, 130, seed=1) / 30
    w[:, 0], w[:, 1], w[0, 2], w[0, 3], w[9, 4] = 0, 1, 0, 1e-9, 1e3
    model = kiln.compile(product(("batch", 3, 601), w), target=need(target), precision=precision)
    assert f"of {unit} dots" in descriptions(model, tmp_path)
    together = model(x)
    assert_keeps_promise(together, x, w, precision)
    np.testing.assert_array_equal(np.concatenate([model(rows[None]) for rows in x]), together)


@UNITS
@pytest.mark.parametrize("is_input", [False, True])
def test_awkward_weights_give_what_float32_gives(target, precision, unit, is_input):
    for left, w in awkward_weights():
        model = kiln.compile(
            product(left.shape, w, is_input and w.shape), target=need(target), precision=precision
        )
        assert_keeps_promise(model(left, w) if is_input else model(left), left, w, precision)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(
    sizes=st.tuples(st.integers(1, 3), st.integers(1, 60), st.integers(30, 1300), st.integers(40, 200)),
    named=st.sets(st.sampled_from(["batch", "rows", "depth", "columns"])),
    is_input=st.booleans(),
    precision=st.sampled_from(list(PROMISES)),
    target=st.sampled_from(["cpu", "cpu:amx-emulated"]),
)
def test_any_sizes(sizes, named, is_input, precision, target):
    batch, rows, depth, columns = sizes
    x, w = random(batch, rows, depth), random(batch, depth, columns, seed=1)
    named = named if is_input else named & {"rows"}
    b, m, k, n = (
        name if name in named else size
        for name, size in zip(["batch", "rows", "depth", "columns"], sizes, strict=True)
    )
    model = kiln.compile(product((b, m, k), w, is_input and (b, k, n)), target=target, precision=precision)
    assert_keeps_promise(model(x, w) if is_input else model(x), x, w, precision)
    if "depth" in named:
        assert not model(x[..., :0], w[:, :0]).any()


class Layers(torch.nn.Module):
    """Strided, padded, grouped and pointwise convolutions, and causal attention."""

    def __init__(self):
        super().__init__()
        self.strided, self.wide = torch.nn.Conv2d(40, 200, 3, 2, 1), torch.nn.Conv2d(200, 384, 1)
        self.grouped = torch.nn.Conv2d(384, 384, (1, 3), padding=(0, 2), dilation=2, groups=2)

    def forward(self, x):
        y = self.grouped(self.wide(self.strided(x).relu()))
        query, key, value = y.flatten(2).unflatten(1, (3, 2, 64)).mT.unbind(1)
        return y, F.scaled_dot_product_attention(query * 4, key * 4, value, is_causal=True)


@UNITS
def test_convolutions_and_attention(target, precision, unit, tmp_path):
    torch.manual_seed(0)
    net, x = Layers().eval(), torch.randn(2, 40, 35, 34)
    model = kiln.compile(kiln.from_torch(net, (x,)), target=need(target), precision=precision)
    assert descriptions(model, tmp_path).count(f"of {unit} dots") >= 4
    results = model(x)
    with torch.no_grad():
        for ours, theirs in zip(results, net(x), strict=True):
            assert (
                np.abs(ours - theirs.numpy()).max()
                <= max(2 * PROMISES[precision], 1e-5) * theirs.abs().max().item()
            )
    for threads in 1, 3, 7:
        np.testing.assert_equal(kiln.load(tmp_path / "model.so", threads=threads)(x), results)


@pytest.mark.parametrize(("channels", "side"), [(64, 56), (131, 27), (300, 28)])
def test_winograd_takes_16_bit_integers_at_medium(channels, side, tmp_path):
    torch.manual_seed(0)
    net, x = (
        torch.nn.Conv2d(channels, 200, 3, padding=1, bias=False).eval(),
        torch.randn(1, channels, side, side),
    )
    x[..., 3:14, 5:20], x[0, 7, 22, 22], x[0, 9, 0, 26] = 0, torch.inf, torch.nan
    model = kiln.compile(kiln.from_torch(net, (x,)), target=need("cpu:x86-64-v3"), precision="medium")
    assert re.search("winograd.* of i16 dots", descriptions(model, tmp_path))
    weight, finite = net.weight.detach(), x.nan_to_num(0, 0, 0)
    actual, exact = torch.from_numpy(model(x)), F.conv2d(x.double(), weight.double(), padding=1)
    assert_same(
        [actual == 0, actual.isnan(), actual.isposinf()], [exact == 0, exact.isnan(), exact.isposinf()]
    )
    rounded = F.conv2d(finite.bfloat16().double(), weight.bfloat16().double(), padding=1)
    assert (actual - exact)[exact.isfinite()].norm() <= (rounded - exact)[exact.isfinite()].norm()


def test_amx_is_taken_only_by_its_own_target(tmp_path):
    product((128, 768), random(768, 256)).save(tmp_path / "model.kiln")
    for target, has_tiles in ("cpu:amx", True), ("cpu:sapphirerapids", False), ("cpu", False):
        options = "-o", tmp_path / "model.so", "--dump", tmp_path / target, "--precision", "medium"
        run_kiln("compile", tmp_path / "model.kiln", "--target", target, *options)
        assembly = (tmp_path / target / "kernels.s").read_text()
        assert {word in assembly for word in ("ldtilecfg", "tdpbf16ps", "tilerelease")} == {has_tiles}
        assert ("amx-tile" in inspect(tmp_path / "model.so")["target"]["features"]) == has_tiles


def test_nothing_lowers_accuracy_unasked(tmp_path):
    w = random(512, 256).astype(np.float16)
    widened = Function(lambda x: x @ torch.from_numpy(w).float())
    for module in product((64, 512), w.astype(np.float32)), kiln.from_torch(widened, (torch.ones(64, 512),)):
        assert "dots" not in descriptions(kiln.compile(module, target="cpu:znver4"), tmp_path)
    strict = kiln.compile(product((64, 512), w.astype(np.float64)), target="cpu:znver4", precision="medium")
    assert "dots" not in descriptions(strict, tmp_path)
    high = kiln.compile(product((64, 512), w.astype(np.float32)), target="cpu:znver4", precision="high")
    assert "bf16" not in descriptions(high, tmp_path)


@pytest.mark.parametrize(("dtype", "unit"), [(torch.float16, "i16"), (torch.bfloat16, "bf16")])
def test_16_bit_models_take_a_unit_of_their_own_accuracy(dtype, unit, tmp_path):
    layers = torch.nn.Conv2d(128, 256, 1), torch.nn.GELU(), torch.nn.Flatten(2), torch.nn.Linear(256, 256)
    net, x = torch.nn.Sequential(*layers).to(dtype).eval(), torch.randn(1, 128, 16, 16).to(dtype)
    module = kiln.from_torch(net, (x,))
    assert f"of {unit} dots" in descriptions(kiln.compile(module, target="cpu:znver4"), tmp_path)
    assert inspect(tmp_path / "model.so")["bytes"]["prepared"] < 4096
    expected = net.double()(x.double()).detach().numpy()
    error = np.abs(kiln.compile(module)(x).astype(np.float64) - expected).max()
    assert error <= 2 * torch.finfo(dtype).eps * np.abs(expected).max()


def test_products_that_count_stay_exact():
    mask, ones = (random(80, 1500) > 0).astype(np.float16), np.ones((1500, 128), np.float16)
    np.testing.assert_array_equal(kiln.compile(product(mask.shape, ones))(mask), mask @ ones)


def test_a_short_input_of_symbolic_size_still_has_many_tasks(tmp_path):
    module = product(("batch", "length", 384), random(384, 1536))
    kiln.compile(module, target=need("cpu:x86-64-v3"), precision="high").save(tmp_path / "model.so")
    options = "--profile", "--runs", 2, "--json", "--shape", "x=1,64,384"
    launches = json.loads(run_kiln("bench", tmp_path / "model.so", *options).stdout)["launches"]
    assert min(launch["tasks"] for launch in launches if "dots" in launch["description"]) >= 8


def test_weights_take_half_the_space(tmp_path):
    w = random(1024, 512)
    kiln.compile(product((64, 1024), w), target="cpu:x86-64-v3", precision="high").save(tmp_path / "model.so")
    sizes = inspect(tmp_path / "model.so")["bytes"]
    assert sizes["weights"] + sizes["prepared"] < 0.51 * w.nbytes


@pytest.mark.parametrize("precision", ["high", "medium"])
def test_the_command_records_profiles_and_verifies_it(precision, tmp_path):
    text, other, artifact = tmp_path / "model.kiln", tmp_path / "other.kiln", tmp_path / "model.so"
    w = random(512, 256)
    product((64, 512), w).save(text)
    w[:, 7] *= 1.5
    product((64, 512), w).save(other)
    run_kiln("compile", text, "-o", artifact, "--precision", precision, "--target", need("cpu:x86-64-v3"))
    assert inspect(artifact)["precision"] == precision
    profile = json.loads(run_kiln("bench", artifact, "--profile", "--runs", 2, "--json").stdout)
    assert max(launch["unit_rate"] for launch in profile["launches"]) > 1
    run_kiln("verify", artifact, text)
    run_kiln("verify", artifact, other, status=1)
    run_kiln("compile", text, "--precision", "low", status=2)


def test_a_wrong_precision_is_refused():
    for precision in "low", None:
        with pytest.raises(kiln.InputError, match='"highest", "high" or "medium"'):
            kiln.compile(product((2, 2), random(2, 2)), precision=precision)


def test_cuda_takes_tf32(tmp_path):
    module = product((256, 512), random(512, 256))
    assert "tf32" in descriptions(kiln.compile(module, target="opencl:sm_90", precision="high"), tmp_path)
    assert "tf32" not in descriptions(kiln.compile(module, target="opencl:sm_90"), tmp_path)


@pytest.mark.gpu
@pytest.mark.parametrize("is_input", [False, True])
def test_a_gpu_takes_bfloat16_at_medium(is_input, tmp_path):
    def multiply(x, w):
        model = kiln.compile(product(x.shape, w, is_input and w.shape), target=GPU, precision="medium")
        assert "contraction bf16" in descriptions(model, tmp_path)
        return model(x, w) if is_input else model(x)

    x, w = random(70, 200), random(200, 50, seed=1)
    rounded = np.matmul(*(a.astype(ml_dtypes.bfloat16).astype(np.float64) for a in (x, w)))
    np.testing.assert_allclose(multiply(x, w), rounded, atol=1e-4)

    x, w = awkward_rows(70, 200), w / 1000
    x[6] = 0  # These denormals are zero as bfloat16, and a GPU computes no sum again.
    largest = np.finfo(np.float32).max  # It is past the largest bfloat16, and must not become infinite.
    x[15, 3], x[:, 150], x[20, 150] = largest, 0, 0.5
    w[150, 7], w[5, 9], w[6, 11] = -largest, np.nan, np.inf
    assert_keeps_promise(multiply(x, w), x, w, "medium")


@pytest.mark.gpu
def test_convolutions_and_attention_on_a_gpu_at_medium(tmp_path):
    torch.manual_seed(0)
    net, x = Layers().eval(), torch.randn(1, 40, 9, 8)
    model = kiln.compile(kiln.from_torch(net, (x,)), target=GPU, precision="medium")
    kernels = descriptions(model, tmp_path)
    assert kernels.count("contraction bf16 ") == 3 and re.search("attention .* as tf32 ", kernels)
    for ours, theirs in zip(model(x), (y.detach().numpy() for y in net(x)), strict=True):
        assert np.abs(ours - theirs).max() <= 2 * PROMISES["medium"] * np.abs(theirs).max()


def test_cuda_takes_bfloat16_at_medium(tmp_path):
    need_nvrtc()
    w = random(512, 256)
    product((256, 512), w).save(tmp_path / "model.kiln")
    options = "-o", tmp_path / "model.so", "--dump", tmp_path, "--precision", "medium"
    assert run_command("compile", tmp_path / "model.kiln", "--target", "cuda:sm_90", *options).returncode == 0
    ptx = "".join(path.read_text() for path in tmp_path.glob("*.ptx"))
    assert re.search(r"mma\.sync\S*\.bf16\.bf16", ptx)
    assert re.search(r"ld\.global\S*\.v4\.", ptx)
    assert "cp.async" in ptx
    report = inspect(tmp_path / "model.so")
    assert not any(kernel["spill_bytes"] for kernel in report["kernels"])
    assert report["bytes"]["weights"] + report["bytes"]["prepared"] < 0.51 * w.nbytes


def test_arm_takes_bfloat16_where_it_has_it(tmp_path):
    product((128, 768), random(768, 256)).save(tmp_path / "model.kiln")
    for cpu, precision, has_dots in (
        ("neoverse-v1", "medium", True),
        ("neoverse-v1", "high", False),
        ("neoverse-n1", "medium", False),
    ):
        options = "-o", tmp_path / "model.so", "--dump", tmp_path, "--precision", precision
        run_kiln("compile", tmp_path / "model.kiln", "--target", f"cpu:{cpu}", *options)
        assembly = (tmp_path / "kernels.s").read_text()
        assert {word in assembly for word in ("bfdot", "bfcvtn")} == {has_dots}


def test_the_dump_has_the_plan(tmp_path):
    product((128, 768), random(768, 256)).save(tmp_path / "model.kiln")
    run_kiln("compile", tmp_path / "model.kiln", "-o", tmp_path / "model.so", "--dump", tmp_path)
    assert re.search("# contraction .*: blocks .* packed ahead", (tmp_path / "kernels.loop").read_text())


@torch.no_grad()
@pytest.mark.parametrize("freezing", [False, True])
def test_torch_compile_follows_pytorchs_setting(freezing, tmp_path, monkeypatch):
    monkeypatch.setenv("KILN_CACHE_DIR", str(tmp_path))
    torch.compiler.reset()
    net, x = torch.nn.Linear(512, 256), torch.randn(64, 512)
    fast, expected = torch.compile(net, backend=compile_graph, options={"freezing": freezing}), net(x)
    try:
        for precision in "medium", "high", "highest":
            torch.set_float32_matmul_precision(precision)
            assert (fast(x) - expected).abs().max() <= 2 * PROMISES[precision] * expected.abs().max()
    finally:
        torch.set_float32_matmul_precision("highest")
    assert {inspect(path)["precision"] for path in tmp_path.glob("torch/*.so")} == set(PROMISES)
