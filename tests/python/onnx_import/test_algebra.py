"""Einsum, determinants, Fourier transforms, attention and losses, against NumPy and PyTorch."""

import numpy as np
import pytest
import torch

import tensorkiln as kiln
from helpers.onnx_models import check_model, check_operator, floats, parse


@pytest.mark.parametrize(
    ("equation", "shapes"),
    [
        ("bhqd,bhkd->bhqk", [(2, 3, 5, 4), (2, 3, 7, 4)]),
        ("ij, jk, kl -> li", [(2, 3), (3, 4), (4, 5)]),
        ("ba,Bc", [(2, 3), (4, 5)]),
        ("...ij,...j->...i", [(2, 1, 3, 4), (5, 4)]),
        ("i...i", [(3, 2, 3)]),
        ("iij,jkk,j->", [(2, 2, 3), (3, 4, 4), (3,)]),
        ("ij,ij->ji", [(1, 3), (2, 1)]),
        (",i->i", [(), (3,)]),
        ("ij,jk", [(2, 0), (0, 3)]),
    ],
)
def test_einsum(equation, shapes):
    rng = np.random.default_rng(0)
    operands = [floats(rng, *shape) for shape in shapes]
    check_operator("Einsum", operands, expected=[np.einsum(equation, *operands)], equation=equation)


@pytest.mark.parametrize(
    ("equation", "message"),
    [
        ("ij,jk", "for 1 inputs"),
        ("ijk", "has the term"),
        ("...ijk", "has the term"),
        ("i.j", "malformed"),
        ("ij->k", "unknown letter"),
        ("ij->ii", "repeated"),
        ("ii", "diagonal"),
    ],
)
def test_bad_equation_is_refused(equation, message):
    with pytest.raises(kiln.ModelError, match=message):
        kiln.from_onnx(parse(f'(float[2, 3] x) => (float y) {{ y = Einsum<equation = "{equation}">(x) }}'))


@pytest.mark.parametrize("shape", [(0, 0), (1, 1), (2, 3, 7, 7), (0, 2, 2)])
def test_determinant(shape):
    x = floats(np.random.default_rng(0), *shape)
    check_operator("Det", [x], expected=[np.linalg.det(x)])


def test_determinant_with_zero_pivots():
    x = np.array([[[0, 1], [2, 0]], [[0, 1], [0, 2]]], np.float32)
    check_operator("Det", [x], expected=[np.array([-2, 0], np.float32)])


def as_parts(z):
    return np.stack([z.real, z.imag] if np.iscomplexobj(z) else [z], -1).astype(np.float32)


@pytest.mark.parametrize(("axis", "length"), [(0, 5), (1, 4), (-2, 12)])
@pytest.mark.parametrize("name", ["fft", "ifft", "rfft", "irfft"])
def test_fourier_transform(name, axis, length):
    rng = np.random.default_rng(0)
    z = floats(rng, 3, 7, 4) + (0 if name == "rfft" else 1j * floats(rng, 3, 7, 4))
    expected = as_parts(getattr(np.fft, name)(z, length, axis % 4))
    operands = [as_parts(z), np.int64(length), np.int64(axis)]
    check_operator("DFT", operands, expected=[expected], inverse=name[0] == "i", onesided="r" in name)


def test_short_time_transform_matches_pytorch():
    x, window = torch.from_numpy(floats(np.random.default_rng(0), 2, 50)), torch.hann_window(9)
    spectra = torch.stft(x, 9, 4, window=window, center=False, return_complex=True)
    check_operator("STFT", [x[..., None], np.int64(4), window], expected=[as_parts(spectra.mT.numpy())])


def test_attention_serves_every_length():
    model = parse(
        """(float[b, q, 32] x, float[b, q, 16] k, float[b, q, 16] v,
            float[b, 2, p, 8] pk, float[b, 2, p, 8] pv)
        => (float[b, q, 32] y, float[b, 2, ?, 8] keys, float[b, 2, ?, 8] values) {
        y, keys, values = Attention<q_num_heads = 4, kv_num_heads = 2, is_causal = 1>(x, k, v, "", pk, pv)
        }""",
        opset=23,
    )
    rng = np.random.default_rng(0)

    def feed(batch, count, past):
        new = {name: floats(rng, batch, count, width) for name, width in [("x", 32), ("k", 16), ("v", 16)]}
        return new | {name: floats(rng, batch, 2, past, 8) for name in ("pk", "pv")}

    check_model(model, feed(2, 19, 0), feed(1, 1, 20), feed(3, 4, 5))


@pytest.mark.parametrize("reduction", ["none", "sum", "mean"])
def test_cross_entropy_ignores_labels(reduction):
    rng = np.random.default_rng(0)
    scores, weights = 50 * floats(rng, 4, 5, 3), rng.random(5, np.float32)
    labels = rng.choice([-100, 0, 1, 4], (4, 3))
    operands = [scores, labels, weights]
    expected = torch.nn.functional.cross_entropy(*map(torch.from_numpy, operands), reduction=reduction)
    check_operator(
        "SoftmaxCrossEntropyLoss", operands, expected=[expected], reduction=reduction, ignore_index=-100
    )


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_weighted_n_grams(mode):
    check_operator(
        "TfIdfVectorizer",
        [np.random.default_rng(0).integers(0, 3, (2, 11))],
        mode=mode,
        min_gram_length=1,
        max_gram_length=3,
        max_skip_count=2,
        ngram_counts=[0, 2, 6],
        ngram_indexes=[4, 2, 0, 1, 3],
        pool_int64s=[0, 7, 1, 2, 2, 2, 0, 1, 0],
        weights=[0.5, 1.5, 2.5, 3.5, 4.5],
    )
