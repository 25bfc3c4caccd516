"""PyTorch's own operator samples (OpInfo), compiled and compared with eager execution.

Each run takes a few samples of a share of the operators. The `long` cases take more of all of them.
"""

import random
import warnings

import pytest
import torch
from torch.utils import _pytree as pytree

import tensorkiln as kiln
from helpers.paths import ROOT
from helpers.sampling import drawn, drawn_or_long
from helpers.torch_checks import Function, assert_same, check, eager, run, tensors_in
from tensorkiln._torch import coverage
from tensorkiln._torch.backend import compile_graph

# The names of OpInfos, and of their variants after a colon.
ELEMENTWISE = """
    abs acos acosh add addcdiv addcmul asin asinh atan atan2 atanh bitwise_and bitwise_left_shift bitwise_not
    bitwise_or bitwise_xor ceil clamp clamp_min copysign cos cosh div:floor_rounding div:no_rounding_mode
    div:trunc_rounding eq erf erfc exp exp2 expm1 floor floor_divide fmax fmin fmod frac ge gt isfinite isinf
    isnan le lerp log log10 log1p log2 logaddexp logical_and logical_not logical_or logical_xor logit lt
    masked_fill maximum minimum mul nan_to_num ne neg pow reciprocal remainder round round:decimals_3 rsqrt
    rsub sigmoid sign signbit sin sinh sqrt square sub tan tanh trunc where xlogy
    angle lgamma
"""
MOVEMENT = """
    arange as_strided as_strided_scatter cat chunk clone constant_pad_nd diag_embed diagonal diagonal_scatter
    expand eye fill flip full full_like linspace narrow permute repeat reshape roll scalar_tensor select
    select_scatter slice slice_scatter split split_with_sizes squeeze squeeze:multiple stack tril triu
    unbind unfold unsqueeze view
"""
INDEXING = """
    __getitem__ argsort bucketize gather index_add index_copy index_fill index_put index_select masked_scatter
    masked_select nonzero scatter scatter_add scatter_reduce:amax scatter_reduce:amin scatter_reduce:mean
    scatter_reduce:prod scatter_reduce:sum sort take_along_dim topk
"""
ORDERING = "kthvalue median nanmedian searchsorted unique unique_consecutive"
REDUCTIONS = """
    addmm addmv all amax amin any argmax argmin baddbmm bmm cdist cumprod cumsum dot einsum linalg.vector_norm
    log_softmax logsumexp matmul max:reduction_no_dim max:reduction_with_dim mean min:reduction_with_dim mm
    native_layer_norm prod softmax std sum var var_mean
"""
LAYERS = """
    adaptive_avg_pool1d adaptive_avg_pool2d adaptive_avg_pool3d avg_pool1d avg_pool2d avg_pool3d celu conv1d
    conv2d conv3d conv_transpose1d conv_transpose2d cosine_similarity elu embedding embedding_bag gelu glu
    grid_sample group_norm hardsigmoid hardswish hardtanh interpolate:area interpolate:bicubic
    interpolate:bilinear interpolate:linear interpolate:nearest interpolate:nearest-exact
    interpolate:trilinear layer_norm leaky_relu linear logsigmoid max_pool1d max_pool2d max_pool3d mish
    normalize pad:circular pad:constant pad:reflect pad:replicate pdist pixel_shuffle prelu relu relu6
    rms_norm scaled_dot_product_attention selu silu softplus unfold
    adaptive_max_pool2d adaptive_max_pool3d one_hot
"""
NAMES = [
    *f"{ELEMENTWISE} {MOVEMENT} {INDEXING} {ORDERING} {REDUCTIONS}".split(),
    *(f"nn.functional.{name}" for name in LAYERS.split()),
    *("cummax", "cummin", "hypot", "logcumsumexp", "std_mean"),
]


@pytest.fixture(scope="module")
def infos():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        from torch.testing._internal.common_methods_invocations import op_db
    return {f"{info.name}:{info.variant_test_name}".rstrip(":"): info for info in op_db}


def is_comparable(info, sample):
    if info.name in ("topk", "kthvalue"):  # PyTorch leaves the order of ties open.
        return sample.input.unique().numel() == sample.input.numel()
    if info.name == "unique_consecutive":  # torch.export gives the result a wrong rank for this axis.
        return sample.kwargs.get("dim") != -1
    if info.name == "narrow":  # torch.export fails on a start that is a tensor.
        return not isinstance(sample.args[1], torch.Tensor)
    if info.name == "masked_select":  # torch.export asserts that the result is no larger than the input.
        return sample.input.shape == torch.broadcast_shapes(sample.input.shape, sample.args[0].shape)
    if info.name.endswith("one_hot"):  # torch.export needs the number of classes.
        return sample.kwargs["num_classes"] > 0
    # Dropout is random, and max_norm changes the weights.
    return not sample.kwargs.get("dropout_p") and sample.kwargs.get("max_norm") is None


def gather_samples(info, dtypes, count):
    """All the samples go into one function, since tracing and compiling take most of the time."""
    torch.manual_seed(0)
    calls = []
    for dtype in (dtype for dtype in dtypes if dtype in info.supported_dtypes("cpu")):
        samples = [sample for sample in info.sample_inputs("cpu", dtype) if is_comparable(info, sample)]
        chosen = random.Random(0).sample(samples, min(count, len(samples)))
        calls += [((sample.input, *sample.args), sample.kwargs) for sample in chosen]
    assert calls
    leaves, structure = pytree.tree_flatten(calls)
    places = [i for i, leaf in enumerate(leaves) if isinstance(leaf, torch.Tensor)]
    inputs = [leaves[i].detach().clone(memory_format=torch.contiguous_format) for i in places]

    def apply(tensors):
        given = dict(zip(places, tensors, strict=True))
        filled = structure.unflatten([given.get(i, leaf) for i, leaf in enumerate(leaves)])
        return [pytree.tree_leaves(info.op(*args, **kwargs)) for args, kwargs in filled]

    return calls, apply, inputs


def compare_samples(info, dtypes, count):
    calls, apply, inputs = gather_samples(info, dtypes, count)
    actual = run(kiln.compile(kiln.from_torch(Function(apply), (inputs,))), inputs)
    expected = eager(apply, inputs)
    assert len(actual) == len(expected)
    owners = [call for call, results in zip(calls, apply(inputs), strict=True) for _ in results]
    for ours, theirs, call in zip(actual, expected, owners, strict=True):
        summary = pytree.tree_map_only(torch.Tensor, lambda x: f"{x.dtype}{list(x.shape)}", call)
        assert_same([ours], [theirs], str(summary))


@pytest.mark.parametrize("name", drawn(NAMES, one_in=5))
def test_a_few_samples(infos, name):
    compare_samples(infos[name], (torch.float32, torch.int64), 2)


@pytest.mark.long
@pytest.mark.parametrize("name", NAMES)
def test_more_samples(infos, name):
    compare_samples(infos[name], (torch.float32, torch.int64, torch.bool), 4)


@pytest.mark.parametrize("name", drawn_or_long(NAMES, one_in=60))
def test_gradients_through_torch_compile(infos, name, tmp_path, monkeypatch):
    def observe(function):
        leaves = [
            x.clone().requires_grad_(x.is_floating_point() and infos[name].supports_autograd) for x in inputs
        ]
        results = tensors_in(function(leaves))
        terms = [
            (y * torch.linspace(1, 2, y.numel()).view(y.shape)).sum() for y in results if y.requires_grad
        ]
        wanted = [x for x in leaves if x.requires_grad]
        gradients = torch.autograd.grad(terms, wanted, materialize_grads=True) if terms else []
        # A gradient may be zero but for rounding, so the output gradients of about 1 set its least scale.
        return [x.detach() for x in results] + [
            torch.cat([x.to_dense().flatten(), torch.ones(1)]) for x in gradients
        ]

    monkeypatch.setenv("KILN_CACHE_DIR", str(tmp_path))
    dtype = torch.float32 if torch.float32 in infos[name].supported_dtypes("cpu") else torch.int64
    _, apply, inputs = gather_samples(infos[name], [dtype], 2)
    torch.compiler.reset()
    opaque = torch.compiler.allow_in_graph(lambda tensors: tensors_in(apply(tensors)))
    compiled = torch.compile(lambda tensors: opaque(tensors), backend=compile_graph, fullgraph=True)
    assert_same(observe(compiled), observe(apply))


def test_gradient_operators():
    """OpInfo has no samples of these."""
    aten = torch.ops.aten

    def gradients(x, weight, small, pooled):
        window = [2, 1], [1, 0], [1, 2]
        normed, mean, deviation = aten.native_layer_norm(x, [7], x[0, 0, 0], x[0, 0, 1], 1e-5)
        grouped = aten.native_group_norm(x, None, None, 2, 4, 56, 2, 1e-5)
        maxima, indices = aten.max_pool2d_with_indices(x, [3, 3], [2, 2])
        everything = [True] * 3
        return (
            aten.convolution_backward(small, x, weight, [6], *window, False, [0, 0], 2, everything),
            aten.convolution_backward(x, small, weight, [4], *window, True, [1, 0], 2, everything),
            aten.avg_pool2d_backward(pooled, x, [3, 2], [2, 3], [1, 1], False, False, None),
            aten._adaptive_avg_pool2d_backward(pooled, x),
            aten.max_pool2d_with_indices_backward(maxima, x, [3, 3], [2, 2], [0, 0], [1, 1], False, indices),
            aten.native_layer_norm_backward(
                normed.sin(), x, [7], mean, deviation, x[0, 0, 0], x[0, 0, 1], everything
            ),
            aten.native_group_norm_backward(
                x.sin(), x, *grouped[1:], None, 2, 4, 56, 2, [True, False, False]
            ),
            aten.embedding_dense_backward(x[0, 0], torch.arange(8) % 3, 5, 1, False),
        )

    torch.manual_seed(0)
    check(gradients, *map(torch.randn, [(2, 4, 8, 7), (6, 2, 3, 3), (2, 6, 4, 3), (2, 4, 4, 3)]))


def test_other_core_operators_without_samples():
    def others(x, patches):
        functional = torch.nn.functional
        return (
            functional.fold(patches, (4, 5), (2, 2)),
            functional.instance_norm(x, weight=x[0, :, 0], bias=x[1, :, 0]),
            x.clone().resize_(2, 4),
            torch.empty_strided((2, 3), (1, 2)).copy_(x[0, 0, :3]),
            x * x.stride(0) + x.numel() + x[1].storage_offset(),
        )

    torch.manual_seed(0)
    check(others, torch.randn(2, 3, 5), torch.randn(1, 8, 12))


def test_fourier_transforms():
    def transforms(x, turns):
        fft, parts = torch.fft, torch.view_as_real
        return (
            parts(fft.rfft(x)),
            parts(fft.fft2(x, norm="ortho")),
            fft.irfft2(fft.rfft2(x, dim=(0, 2)) * 2, s=(3, 6), dim=(0, 2)),
            fft.irfft(fft.rfft(x, dim=1, norm="forward"), n=5, dim=1),
            fft.ifft(fft.fft(x).transpose(0, 1)[..., 1:]).imag,
            (fft.rfft(x) * torch.view_as_complex(turns)).abs(),
            parts(torch.polar(x[..., :1].abs(), x[0])),
        )

    torch.manual_seed(0)
    check(transforms, torch.randn(3, 5, 6), torch.randn(4, 2))


def test_complex_arithmetic():
    def arithmetic(x, y):
        z, w = torch.view_as_complex(x), torch.complex(y, y.flip(0))
        results = [
            *(z + w, z - y, 2 - z, torch.add(z, w, alpha=2j), -z, z * (1 + 2j), y * 1j),
            *(z / w, z / 3, y / z, 1 / z, (z * 1e-30) / (w * 1e-30), z.exp()),
            *(z.conj() * w, z.conj().resolve_conj(), z.conj_physical(), z.mH.sum(0), z.detach().mean()),
            *(torch.cat([z, z.conj()], -1), torch.stack([z[1], w]), w.expand(2, 4), torch.fft.fftshift(z)),
        ]
        return [*map(torch.view_as_real, results), z.angle(), z.conj().angle(), z.conj().imag, z.conj().real]

    torch.manual_seed(0)
    check(arithmetic, torch.randn(3, 4, 2), torch.randn(4))


def test_complex_infinities():
    def overflowing(x):
        z = torch.view_as_complex(x)
        return [torch.view_as_real(y) for y in (z.exp(), (2 + 3j) / z.exp(), 1 / (z * 1j).exp())]

    check(overflowing, torch.tensor([[100.0, 0], [1, 0], [1, 2]]))


@pytest.mark.parametrize(("dtype", "tolerance"), [(torch.float32, 2e-7), (torch.float64, 1e-13)])
def test_log_gamma_everywhere(dtype, tolerance):
    special = [
        0,
        -0.0,
        1,
        2,
        1.001,
        1.999,
        -1,
        -3,
        1e-30,
        -1e-30,
        1e30,
        -1e30,
        torch.inf,
        -torch.inf,
        torch.nan,
    ]
    x = torch.cat([torch.tensor(special), torch.linspace(-30.01, 30, 997)]).to(dtype)
    (y,) = run(kiln.compile(kiln.from_torch(Function(lambda x: x.lgamma()), (x,))), x)
    expected = x.double().lgamma().to(dtype)
    torch.testing.assert_close(y, expected, rtol=tolerance, atol=2e-14, equal_nan=True)
    assert y[2:4].tolist() == [0, 0]


def test_the_page_of_operators_is_current():
    page = ROOT / "docs" / "pytorch-operators.md"
    assert page.read_text() == coverage.page(), "run: python -m tensorkiln._torch.coverage > " + str(page)
