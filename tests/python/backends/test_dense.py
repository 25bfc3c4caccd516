"""A dense layer with a 64x64 weight on a [12, 128, 64] input, on every back end that runs here."""

import numpy as np
import pytest

import tensorkiln as kiln
from helpers.building import build, noise
from helpers.gpu_check import GPU
from helpers.offloading import regions_of

# Each with its target and the dtypes that it claims. benchmarks/gpu has the same case for a real GPU.
BACKENDS = [
    ("blas", "cpu", ["float32"]),
    ("blas", GPU, ["float32"]),
    ("onnxruntime", "cpu", ["float32", "float16"]),
    ("onnxruntime", GPU, ["float32"]),
    ("numpy", "cpu", ["float32", "float16"]),
]
TOLERANCES = {"float32": 1e-4, "float16": 4e-3}


@pytest.mark.parametrize("weight_is", ["constant", "parameter"])
@pytest.mark.parametrize(
    ("backend", "target", "dtype"),
    [(name, target, dtype) for name, target, dtypes in BACKENDS for dtype in dtypes],
)
def test_offloaded_equals_native(backend, target, dtype, weight_is, tmp_path):
    x, weight = noise(12, 128, 64).astype(dtype), noise(64, 64).astype(dtype)
    if weight_is == "constant":
        module, inputs = build(lambda b, x: x @ b.constant(weight).T, x), [x]
    else:
        module, inputs = build(lambda _, x, weight: x @ weight.T, x, weight), [x, weight]
    partitioned = kiln.partition(module, backend)
    assert sum(region.count("matmul") for region in regions_of(partitioned)) == 1
    assert "matmul" not in [node.operator for node in partitioned.main.nodes]

    model = kiln.compile(partitioned, target=target)
    offloaded = model(*inputs)
    assert offloaded.dtype == dtype
    exact = x.astype(np.float64) @ weight.astype(np.float64).T
    for expected in exact, kiln.compile(module, target=target)(*inputs):
        np.testing.assert_allclose(offloaded, expected, rtol=0, atol=TOLERANCES[dtype] * np.abs(exact).max())

    model.save(tmp_path / "dense.so")
    del model, module, partitioned
    np.testing.assert_array_equal(kiln.load(tmp_path / "dense.so")(*inputs), offloaded)
