"""Operators whose results depend on the order of their work give the same bits on any number of threads."""

import json

import numpy as np
import pytest

from helpers.commands import compile_to, run_kiln
from helpers.onnx_models import assert_matches, floats, onnxruntime_session, parse
from helpers.threads import assert_same_bits, run_on_any_threads

COUNTS = (*range(2, 18), 31, 33, 64, 255)
# Each takes x and z of these shapes. The first size of x is also compiled as a symbolic one.
CASES = {
    "sum of rows": ([23, 50_003], [1], "axes = Constant<value_ints=[1]>() y = ReduceSum(x, axes)"),
    "sum of columns": ([2001, 531], [1], "axes = Constant<value_ints=[0]>() y = ReduceSum(x, axes)"),
    "norm of rows": ([11, 70_001], [70_001], "y = LayerNormalization(x, z)"),
    "softmax of columns": ([3001, 131], [1], "y = Softmax<axis=0>(x)"),
    "running sums": ([301, 1001], [1], "axis = Constant<value_int=1>() y = CumSum(x, axis)"),
    "first of equal maxima": ([67, 9001], [1], "r = Round(x) y = ArgMax<axis=1>(r)"),
    "top of equal values": (
        [67, 3001],
        [1],
        "r = Round(x) k = Constant<value_ints=[40]>() v, y = TopK(r, k)",
    ),
    "colliding scatter": (
        [301, 1001],
        [301, 1001],
        'r = Abs(z) i = Cast<to=7>(r) y = ScatterElements<reduction="add">(x, i, z)',
    ),
    "compaction": ([301, 1001], [1], "r = Round(x) y = NonZero(r)"),
    "deep product": ([3, 20_011], [20_011, 70], "y = MatMul(x, z)"),
    "ragged product": ([211, 301], [301, 197], "y = MatMul(x, z)"),
    "convolution": ([3, 35, 29, 31], [37, 35, 3, 3], "y = Conv<pads=[1, 1, 1, 1]>(x, z)"),
    "overlapping windows": ([3, 19, 21, 23], [19, 17, 4, 4], "y = ConvTranspose<strides=[2, 2]>(x, z)"),
}


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_bits_do_not_depend_on_threads(name, symbolic, tmp_path):
    x_shape, z_shape, body = CASES[name]
    declared = ["n", *x_shape[1:]] if symbolic else x_shape
    model = parse(f"(float[{', '.join(map(str, declared))}] x, float{z_shape} z) => (y) {{ {body} }}")
    rng = np.random.default_rng(0)
    feed = {"x": floats(rng, *x_shape), "z": floats(rng, *z_shape)}
    artifact = compile_to(tmp_path / "model.so", model)
    assert_matches(run_on_any_threads(artifact, feed, COUNTS), onnxruntime_session(model).run(None, feed))

    np.savez(tmp_path / "feed.npz", **feed)
    profile = run_kiln("bench", artifact, "-i", tmp_path / "feed.npz", "--runs", 1, "--profile", "--json")
    tasks = [launch["tasks"] for launch in json.loads(profile.stdout)["launches"]]
    assert max(tasks) > 1, "there is nothing to share out"


@pytest.mark.parametrize("other", [np.float32(-0.0), np.float32(1e-45), np.zeros(1, np.float32)])
def test_the_least_difference_is_seen(other):
    with pytest.raises(AssertionError, match="output 0 has other bits"):
        assert_same_bits([other], [np.float32(0)], "")
