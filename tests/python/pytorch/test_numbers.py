"""Functions that the importer builds from others, against eager PyTorch: at exact points, in the tails and at
boundaries. Each element must be right for its own size. Many functions share one compile.
"""

import itertools

import numpy as np
import pytest
import torch
from torch.nn import functional as F

import tensorkiln as kiln
from helpers.hard_numbers import misses, pairs, report, singles
from helpers.torch_checks import Function, check, run
from tensorkiln._torch.backend import compile_graph


def calls(*texts):
    """Expressions in x and y, which are also the names that a failure shows."""
    scope = {"torch": torch, "F": F, "rows": lambda *columns: torch.stack(columns, -1)}
    listed = (each.strip() for text in texts for each in text.replace("\n", ";").split(";"))
    return {text: eval(f"lambda x, y=None: {text}", scope) for text in listed if text}


def sweep(functions, *runs, dynamic_shapes=None, ulps=32, floor=0.0):
    runs = [[torch.as_tensor(each) for each in inputs] for inputs in runs]
    net = Function(lambda inputs: [function(*inputs) for function in functions.values()])
    model = kiln.compile(kiln.from_torch(net, (runs[0],), dynamic_shapes=dynamic_shapes))
    failures = []
    for inputs in runs:
        for (name, function), ours in zip(functions.items(), run(model, inputs), strict=True):
            actual, expected = ours.numpy(), function(*inputs).numpy()
            is_narrow = ulps > 0 and inputs[0].dtype in (torch.float16, torch.float32)
            precise = function(*(x.double() for x in inputs)).numpy() if is_narrow else None
            if (wrong := misses(actual, expected, precise, ulps, floor)).any():
                failures.append(
                    report(
                        f"{name} of {list(inputs[0].shape)}",
                        wrong,
                        actual,
                        expected,
                        *map(np.asarray, inputs),
                    )
                )
    assert not failures, "\n".join(failures)


UNARY = """
    x.log2(); x.log10(); x.exp2(); x.expm1(); x.log1p(); x.erfc(); x.logit(); x.logit(1e-6); x.sinc()
    x.frac(); x.rsqrt(); x.sign(); x.trunc(); x.deg2rad(); x // 0.1; x // 49; x % -3; (x / 49).floor()
    x.round(decimals=2); x.round(decimals=-1); x.round(decimals=30)
    x**2; x**3; x**-1; x**-2; x**1.5; x**0; 2**x; 10**x; 0**x; (-2)**x
    F.softplus(x); F.softplus(x, 2, 5); F.logsigmoid(x); F.silu(x); F.elu(x); F.selu(x); F.celu(x, 0.3)
    F.softsign(x); F.hardswish(x); F.hardsigmoid(x); F.softshrink(x); torch.special.entr(x)
"""
BINARY = """
    x.hypot(y); x.logaddexp(y); x.atan2(y); x % y; x.fmod(y); x // y; x.div(y, rounding_mode="trunc"); x**y
    x.xlogy(y); x.copysign(y); x.fmax(y); x.heaviside(y); x.isclose(y); x.lerp(y, 1.0)
    rows(x, y).logsumexp(-1); rows(x, y).logcumsumexp(-1); rows(x, y).argmax(-1)
    rows(x, y).norm(dim=-1); rows(x, y).norm(3, dim=-1); rows(x, y).norm(-1, dim=-1)
    rows(x, y).var(-1); rows(x, y).std(-1); torch.std_mean(rows(x, y), -1)[0]
    F.normalize(rows(x, y), dim=-1); F.huber_loss(x, y, reduction="none")
"""


@pytest.mark.parametrize(
    ("dtype", "ulps"),
    [
        ("float32", 32),
        *(pytest.param(*each, marks=pytest.mark.long) for each in [("float64", 32), ("float16", 2)]),
    ],
)
def test_functions_of_single_elements(dtype, ulps):
    sweep(calls(UNARY), [singles(dtype)], ulps=ulps)
    sweep(calls(BINARY), pairs(dtype), ulps=ulps)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_logarithms_of_powers_are_whole(dtype):
    limits = np.finfo(dtype)
    twos = np.arange(limits.minexp - limits.nmant, limits.maxexp)
    tens = np.arange(-int(np.log10(limits.max)) + 1, int(np.log10(limits.max)) + 1)
    powers = np.ldexp(1.0, twos).astype(dtype), np.array([float(f"1e{n}") for n in tens], dtype)
    module = kiln.from_torch(
        Function(lambda x, y: (x.log2(), y.log10())), tuple(map(torch.from_numpy, powers))
    )
    feed = dict(zip("xy", powers, strict=True))
    for results in kiln.compile(module).run(feed), kiln.interpret(module, feed):
        np.testing.assert_array_equal(results[0], twos)
        np.testing.assert_array_equal(results[1], tens)


def test_equal_elements_have_no_variance():
    x = torch.tensor([0.1, 1e4 / 3, 3e38])[:, None].repeat(1, 1001)
    sweep(calls("x.var(-1); x.std(-1); torch.var_mean(x, 1)[0]"), [x], ulps=0)


def test_ranges_hit_their_ends_and_their_whole_numbers():
    exact = """
        torch.linspace(0, 49, 50); torch.linspace(0, 63, 22).long(); torch.linspace(0.1, 0.7, 4)[[0, 3]]
        torch.linspace(0, 223, 8, dtype=torch.long); torch.linspace(0, 1, 1); torch.logspace(0, 5, 6)
        torch.arange(1, 1.3, 0.1); torch.arange(16777210, 16777230, 1.0)
        torch.arange(0.5, 9, 1.5, dtype=torch.long)
    """
    sweep(calls(exact), [torch.ones(1)], ulps=0)


def interpolations(modes, amounts):
    return calls(*(f"F.interpolate(x, {amount}, mode={mode})" for mode in modes for amount in amounts))


NEAREST = '"nearest"', '"nearest-exact"'
AMOUNTS = "scale_factor=2.04", "scale_factor=1.01", "scale_factor=0.7", "size=1", "size=22"


@pytest.mark.parametrize(
    ("shape", "dtype", "layout"),
    [
        ((1, 1, 20, 23), torch.float32, torch.contiguous_format),
        ((1, 1, 70, 66), torch.float64, torch.contiguous_format),
        ((1, 4, 70, 66), torch.float32, torch.channels_last),
        ((1, 4, 3, 5, 20), torch.float32, torch.channels_last_3d),
        ((1, 1, 26), torch.uint8, torch.contiguous_format),
    ],
)
def test_nearest_picks_the_same_pixels(shape, dtype, layout):
    """PyTorch has two kernels, which disagree, and chooses by the size and the layout."""
    x = torch.arange(np.prod(shape)).reshape(shape).to(dtype).contiguous(memory_format=layout)
    amounts = [*AMOUNTS, "scale_factor=2.004", *["scale_factor=41"] * (x.dim() == 3)]
    sweep(interpolations(NEAREST, amounts), [x], ulps=0)


def test_filters_at_sizes_that_stay_or_shrink_to_one():
    options = "", ", align_corners=True", ", antialias=True", ", antialias=True, align_corners=True"
    modes = [f'"{mode}"{option}' for mode in ("bilinear", "bicubic") for option in options]
    torch.manual_seed(0)
    sweep(interpolations(modes, AMOUNTS[:4]), [torch.randn(1, 1, 20, 23)], floor=3e-5)


def test_interpolation_of_dynamic_sizes():
    modes = *NEAREST, '"bilinear"', '"bicubic"', '"bilinear", antialias=True', '"area"'
    torch.manual_seed(0)
    runs = [[torch.randn(1, 1, *sizes)] for sizes in [(20, 23), (11, 22), (70, 90), (110, 7)]]
    dynamic = ([dict.fromkeys((2, 3), torch.export.Dim.AUTO)],)
    sweep(interpolations(modes, [*AMOUNTS[:2], AMOUNTS[-1]]), *runs, dynamic_shapes=dynamic, floor=3e-5)


def test_grids_that_fall_between_pixels():
    along = torch.cat([torch.arange(-60, 61) / 20, torch.arange(-24, 25) / 8])
    grid = torch.stack([along, torch.zeros_like(along)], -1)
    settings = itertools.product(("zeros", "border", "reflection"), (True, False))
    functions = calls(
        *(f'F.grid_sample(x, y, "nearest", "{padding}", {aligned})' for padding, aligned in settings)
    )
    sweep(
        functions, [torch.arange(40.0).view(1, 1, 5, 8), torch.cat([grid, grid.flip(-1)])[None, None]], ulps=0
    )


def test_adaptive_windows_and_grids_of_one_row():
    x = torch.randint(5, (2, 2, 7, 10), generator=torch.Generator().manual_seed(0)).float()
    functions = calls(
        *(
            f"F.adaptive_{call}" % (size,)
            for call in ("avg_pool2d(x, %s)", "max_pool2d(x, %s)", "max_pool2d(x, %s, True)[1]")
            for size in [(3, 4), (7, 5), (9, 23)]
        ),
        "F.adaptive_max_pool3d(x, 3, True)[1]; F.affine_grid(x[:, 0, :2, :3], [2, 1, 1, 5], False)",
    )
    sweep(functions, [x], floor=1e-6)


@pytest.mark.parametrize(
    "text",
    [
        "F.embedding(y, x)",
        "F.embedding(y.int(), x)",
        "F.embedding_bag(y[None], x)",
        "x.index_select(1, y)",
        "x.gather(0, y[None])",
        "x.scatter(0, y[None], 1.0)",
        "x.scatter_add(0, y[None], x)",
        "x.index_add(0, y, x)",
        "x.index_copy(0, y, x)",
        "F.one_hot(y, 3)",
        "F.nll_loss(x, y)",
    ],
)
def test_an_index_that_pytorch_refuses_is_refused(text):
    function, x = calls(text)[text], torch.arange(9.0).view(3, 3)
    model = check(function, x, torch.tensor([2, 0, 1]))
    for index in -1, 3:
        with pytest.raises((RuntimeError, IndexError)):
            function(x, torch.tensor([2, index, 1]))
        with pytest.raises(kiln.InputError, match="index out of range"):
            model(x, torch.tensor([2, index, 1]))


def test_other_negative_indices_count_from_the_end():
    text = """
        x[y]; x.index_put((y,), x); x.index_fill(0, y, 7); x.take(y); x.take_along_dim(y[None], 0)
        F.nll_loss(x, y, ignore_index=-1)
    """
    sweep(calls(text), [torch.arange(9.0).view(3, 3), torch.tensor([0, -1, 1])], ulps=0)


@pytest.mark.parametrize("text", ["x // y", "x % y", "x.fmod(y)", "7 // y", "x // (y.numel() - 2)"])
def test_dividing_integers_by_zero_is_refused(text):
    function, x = calls(text)[text], torch.tensor([7])
    model = check(function, x, torch.tensor([2, -3, 1]), dynamic_shapes=(None, {0: torch.export.Dim.AUTO}))
    with pytest.raises(kiln.InputError, match="divides an integer by zero"):
        model(x, torch.tensor([2, 0]))


def test_a_constant_divisor_is_not_checked_at_run_time():
    divisors = torch.tensor([2, -3])
    text = str(kiln.from_torch(Function(lambda x: x // 5 + x % divisors), (torch.tensor([7, 8]),)))
    assert "require" not in text and "read_sizes" not in text


def test_recurrent_states_have_their_shapes():
    torch.manual_seed(0)
    for layer in torch.nn.LSTM(3, 4), torch.nn.LSTM(3, 4, 2, bidirectional=True), torch.nn.GRU(3, 4):
        check(layer.eval(), torch.randn(2, 1, 3))


@pytest.mark.parametrize("dynamic", [False, pytest.param(True, marks=pytest.mark.long)])
def test_torch_compile_interpolates_as_eager_does(dynamic, tmp_path, monkeypatch):
    monkeypatch.setenv("KILN_CACHE_DIR", str(tmp_path))
    functions = interpolations(['"nearest"', '"bilinear"', '"bicubic"'], [*AMOUNTS[:2], "scale_factor=2"])

    def resize(x):
        return [function(x) for function in functions.values()]

    torch.compiler.reset()
    fast = torch.compile(resize, backend=compile_graph, dynamic=dynamic)
    torch.manual_seed(0)
    for x in torch.randn(1, 2, 20, 23), torch.randn(1, 2, 9, 11, requires_grad=True):
        ours, theirs = fast(x), resize(x)
        torch.testing.assert_close(ours, theirs, rtol=0, atol=3e-5)
    # Resizing is linear, so its results give its gradient. Eager's own is wrong for bicubic at 1.01.
    (gradient,), direction = torch.autograd.grad(sum(y.square().sum() for y in ours), x), torch.randn_like(x)
    slope = sum((2 * y * step).sum() for y, step in zip(theirs, resize(direction), strict=True))
    torch.testing.assert_close((gradient * direction).sum(), slope, rtol=1e-4, atol=1e-3)
