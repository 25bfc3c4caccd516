"""Between the operators of a 16-bit graph, values keep 32 bits."""

import ml_dtypes
import numpy as np
import pytest

import tensorkiln as kiln
from helpers.building import build, interpret, noise
from helpers.gpu_check import GPU
from helpers.onnx_models import parse
from helpers.schedule_check import inspect
from tensorkiln import ops

ROWS = np.float16([[300, 1, -2, 3], [6e4, -6e4, 5e4, 0], [1e-4, -1e-4, 2e-5, 1e-5], [1, 2, 3, 4]])
WIDE = ROWS.astype(np.float64)
ROOT_MEAN = WIDE / np.sqrt((WIDE * WIDE).mean(1, keepdims=True))
CENTRED = WIDE - WIDE.mean(1, keepdims=True)
NORMS = {
    "mul": ("s = Mul(x, x) m = ReduceMean(s, last) r = Sqrt(m) y = Div(x, r)", ROOT_MEAN),
    "pow": ("s = Pow(x, two) m = ReduceMean(s, last) r = Sqrt(m) i = Reciprocal(r) y = Mul(x, i)", ROOT_MEAN),
    "sum": ("s = Mul(x, x) m = ReduceSum(s, last) r = Sqrt(m) y = Div(x, r)", ROOT_MEAN / 2),
    "squares": ("m = ReduceSumSquare(x, last) r = Sqrt(m) y = Div(x, r)", ROOT_MEAN / 2),
    "length": ("r = ReduceL2(x, last) y = Div(x, r)", ROOT_MEAN / 2),
    "layer": (
        "a = ReduceMean(x, last) c = Sub(x, a) s = Pow(c, two) "
        "m = ReduceMean(s, last) r = Sqrt(m) y = Div(c, r)",
        CENTRED / CENTRED.std(1, keepdims=True),
    ),
}


def imported(body):
    constants = "last = Constant<value_ints=[-1]>() f = Constant<value_float=2.0>() two = Cast<to=10>(f)"
    return kiln.from_onnx(parse(f"(float16[4, 4] x) => (float16[4, 4] y) {{ {constants} {body} }}"))


def every_result(module, *arrays):
    """Of the evaluator, also after a trip through text, and of each level."""
    yield interpret(module, *arrays)[0]
    yield interpret(kiln.parse(str(module)), *arrays)[0]
    for level in range(5):
        yield kiln.compile(module, opt_level=level)(*arrays)


@pytest.mark.parametrize("name", NORMS)
def test_a_norm_that_is_spelled_out(name):
    body, expected = NORMS[name]
    for actual in every_result(imported(body), ROWS):
        assert actual.dtype == np.float16
        np.testing.assert_allclose(actual, expected, rtol=1e-3)


@pytest.mark.gpu
@pytest.mark.parametrize("name", NORMS)
def test_a_norm_on_a_gpu_is_one_kernel(name, tmp_path):
    body, expected = NORMS[name]
    model = kiln.compile(imported(body), target=GPU)
    np.testing.assert_allclose(model(ROWS), expected, rtol=2e-3)
    model.save(tmp_path / "model.so")
    assert len(inspect(tmp_path / "model.so")["kernels"]) == 1


@pytest.mark.parametrize("product", ["t = Transpose(x) p = MatMul(x, t)", "p = Gemm<transB=1>(x, x)"])
def test_a_product_beyond_the_range(product):
    module = imported(f"{product} q = Identity(p) t2 = Transpose(q) a = Abs(t2) r = Sqrt(a) y = Div(r, two)")
    for actual in every_result(module, ROWS):
        np.testing.assert_allclose(actual, np.sqrt(abs(WIDE @ WIDE.T)) / 2, rtol=1e-3)


def test_a_convolution_beyond_the_range():
    x, weights = np.full((1, 8, 5, 5), 100, np.float16), np.full((8, 8, 3, 3), 100, np.float16)
    module = build(lambda _, x: ops.max_pool(ops.relu(ops.conv(x, weights)), (2, 2)) / 720, x)
    for actual in every_result(module, x):
        np.testing.assert_array_equal(actual, 1000)


def test_constants_are_folded_as_widely():
    body = "g = Constant<value_float=300.0>() c = Cast<to=10>(g) s = Mul(c, c) r = Sqrt(s) y = Div(x, r)"
    for actual in every_result(imported(body), ROWS):
        np.testing.assert_allclose(actual, WIDE / 300, rtol=1e-3, atol=1e-7)


@pytest.mark.parametrize(
    "rounding", ["h = Cast<to=10>(s)", "w = Cast<to=1>(s) c = Cast<to=10>(w) h = Identity(c)"]
)
def test_a_cast_rounds(rounding):
    with np.errstate(over="ignore"):
        squares = (WIDE * WIDE).astype(np.float16).astype(np.float64)
    for actual in every_result(imported(f"s = Mul(x, x) {rounding} y = Sqrt(h)"), ROWS):
        np.testing.assert_array_equal(actual, np.sqrt(squares).astype(np.float16))


def test_bfloat16_keeps_its_digits_between_operators():
    x = np.array([1, 2, 3], ml_dtypes.bfloat16)
    for actual in every_result(build(lambda _, x: (x + 1024) - 1024, x), x):
        np.testing.assert_array_equal(actual, x)


def test_the_weights_of_a_product_stay_narrow(tmp_path):
    x, weights = noise(1, 512).astype(np.float16), noise(512, 512).astype(np.float16)
    kiln.compile(build(lambda b, x: ops.tanh(x) @ b.constant(weights), x)).save(tmp_path / "model.so")
    assert not any("at load" in kernel["description"] for kernel in inspect(tmp_path / "model.so")["kernels"])


def test_a_value_keeps_32_bits_after_its_operand_is_killed():
    module = kiln.parse("""tensorkiln 1
        module(%x: f32[2]) {
          %narrow = cast(%x) optional=1 to=f16
          %y = sqrt(%narrow)
          return "y" = %y
        }""")
    killing = kiln.passes.manifest_lifetimes(module)
    assert "kill(%x)" in str(killing)
    for result in every_result(killing, np.float32([4, 512**2])):
        np.testing.assert_array_equal(result, np.float16([2, 512]), strict=True)
