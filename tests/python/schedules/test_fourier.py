"""Fourier transforms in stages and by convolution, against NumPy."""

import numpy as np
import pytest

import tensorkiln as kiln
from helpers.onnx_models import check_operator, floats, onnxruntime_session
from tensorkiln import ops

NAMES = ["fft", "ifft", "rfft", "irfft"]


def as_parts(z):
    return np.stack([z.real, z.imag] if np.iscomplexobj(z) else [z], -1)


def signal(name, *shape):
    rng = np.random.default_rng(0)
    return rng.standard_normal(shape) + (0 if name == "rfft" else 1j * rng.standard_normal(shape))


def transform(name, shape, length=None):
    builder = kiln.Builder()
    x = builder.input("x", "float64", [*shape, 1 if name == "rfft" else 2])
    return builder.finish(ops.fourier(x, length, inverse=name[0] == "i", one_sided="r" in name))


def assert_transforms(run, name, z, length=None):
    expected = as_parts(getattr(np.fft, name)(z, length))
    np.testing.assert_allclose(run(as_parts(z)), expected, rtol=0, atol=1e-12 * np.abs(expected).max())


# Two stages; three, cut and with a table that is made on each run; padded and odd; a prime.
@pytest.mark.parametrize(("samples", "length"), [(122, 122), (50_000, 48_000), (30, 315), (67, 67)])
@pytest.mark.parametrize("name", NAMES)
def test_fixed_lengths(name, samples, length):
    z = signal(name, 2, samples)
    assert_transforms(kiln.compile(transform(name, z.shape, length)), name, z, length)


@pytest.mark.parametrize("name", ["ifft", "rfft"])
def test_one_build_serves_every_length(name):
    model = kiln.compile(transform(name, ["batch", "n"]))
    for length in (1, 2, 8, 9, 17, 384, 385, 1009, 18_433, 48_000):
        assert_transforms(model, name, signal(name, 2, length))
    assert model(as_parts(signal(name, 0, 6))).shape[0] == 0


@pytest.mark.parametrize("length", [96, 67])
def test_gradient_is_the_opposite_transform(length):
    z = signal("fft", 2, length)
    # The squares of a spectrum add up to those of its signal, times the length.
    builder = kiln.Builder()
    y = ops.fourier(builder.input("x", "float64", [2, length, 2]))
    model = kiln.compile(kiln.passes.first_order_gradient(builder.finish(ops.reduce_sum(y * y))))
    np.testing.assert_allclose(model(as_parts(z))[-1], 2 * length * as_parts(z), atol=1e-9)


@pytest.mark.parametrize("length", [96, 67])
def test_export(length):
    z = signal("irfft", 2, 30)
    session = onnxruntime_session(kiln.to_onnx(transform("irfft", z.shape, length)))
    expected = as_parts(np.fft.irfft(z, length))
    np.testing.assert_allclose(session.run(None, {"x": as_parts(z)})[0], expected, atol=1e-6)


def test_short_time_transform_of_a_signal_without_its_axis_of_parts():
    x, window = floats(np.random.default_rng(0), 2, 300), np.hanning(80).astype(np.float32)
    frames = np.lib.stride_tricks.sliding_window_view(x, 80, -1)[:, ::20]
    expected = as_parts(np.fft.rfft(frames * window)).astype(np.float32)
    check_operator("STFT", [x, np.int64(20), window], expected=[expected])
