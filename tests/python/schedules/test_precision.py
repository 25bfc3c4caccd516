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
from helpers.schedule_check import inspect, need
from helpers.torch_checks import Function, assert_same
from tensorkiln import ops
from tensorkiln._torch.backend import compile_graph

# Twice the unit roundoff of TensorFloat-32 and of bfloat16, since a product has two factors. In float32 the
# sum's own rounding counts too.
PROMISES = {"highest": 2.0**-20, "high": 2.0**-10, "medium": 2.0**-7}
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


def random(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(np.float32)


def product(left_shape, right, right_shape=None):
    """`right` is compiled in, unless it has a shape."""
    builder = kiln.Builder()
    x = builder.input("x", right.dtype.name, left_shape)
    w = builder.input("w", right.dtype.name, right_shape) if right_shape else right
    return builder.finish({"y": ops.matmul(x, w)})


def descriptions(model, folder):
    model.save(folder / "model.so")
    return "\n".join(kernel["description"] for kernel in inspect(folder / "model.so")["kernels"])


def assert_keeps_promise(actual, x, w, precision):
    """NaN and infinity are where float32 has them, and the rest is within the promise."""
    with np.errstate(all="ignore"):
        terms = x[..., :, :, None].astype(np.float64) * w[..., None, :, :]
        expected = terms.sum(-2)
        rows, columns = (np.sqrt(np.square(a.astype(np.float64)).sum(axis)) for a, axis in ((x, -1), (w, -2)))
        # A sum of denormals has no relative accuracy in float32 either.
        limit = PROMISES[precision] * rows[..., :, None] * columns[..., None, :] + 2.0**-149 * x.shape[-1]
    finite = np.isfinite(expected)
    np.testing.assert_array_equal(actual[~finite], expected[~finite])
    assert np.all(np.abs(actual[finite] - expected[finite]) <= limit[finite])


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


def awkward_rows(count, depth):
    x = random(count, depth)
    x[0] = 0
    for row, scale in enumerate([1e30, 1e19, 1e-19, 1e-22, 1e-30, 1e-41], 1):
        x[row] *= np.float32(scale)
    x[7, 5], x[8, -1], x[9, 0] = 1e5, np.nan, np.inf
    x[10, [3, 4, depth - 2]] = -np.inf
    x[11], x[12] = np.inf, 1
    x[13, : depth // 2] *= np.float32(1e-30)
    x[14, 1:] = 0
    return x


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
    x, usual = random(60, 300), random(300, 130, seed=1)
    special = usual.copy()
    special[3, 0], special[4, 70], special[[0, 299], 129] = np.nan, np.inf, -np.inf
    cases = [(x, special), (x * np.float32(1e-30), usual * np.float32(1e30))]
    cases += [(x * np.float32(1e15), usual * np.float32(1e-40))]
    for left, w in cases:
        model = kiln.compile(
            product(x.shape, w, is_input and w.shape), target=need(target), precision=precision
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
