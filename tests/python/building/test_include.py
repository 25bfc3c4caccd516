"""`Builder.include`, against NumPy."""

import numpy as np
import pytest

import tensorkiln as kiln
from helpers.building import build, check, noise
from tensorkiln import Type, ops


def scaled_rows(factor):
    """x * w * factor, by way of a function that is not inlined."""

    def function(b, x, w):
        scale = b.function(Type("float32", ["k"]), name="scale", inline=False)(lambda v: v * factor)
        return scale(ops.flatten(x * w))

    return build(function, noise(2, 3), noise(3), symbolic=True)


def test_modules_are_joined_and_inputs_bound():
    double, triple, w = scaled_rows(2), scaled_rows(3), noise(4)
    module = build(
        lambda b, x: [*b.include(double, x, w), *b.include(triple, x, w), *b.include(double, -x, w)],
        noise(5, 4),
    )
    assert list(module.functions) == ["scale", "scale_1", "scale_2"]
    assert module.functions["scale_1"].attributes == {"inline": "never"}
    assert [result.shape for result in module.main.results] == [(20,)] * 3
    check(module, lambda x: [(x * w * factor).ravel() for factor in (2, 3, -2)], [noise(5, 4)])


def test_sizes_that_must_agree_are_checked_at_run_time():
    module = build(lambda b, x, w: b.include(scaled_rows(2), x, w), noise(5, 4), noise(6), symbolic=True)
    check(module, lambda x, w: (2 * x * w).ravel(), [noise(1, 7), noise(7)])
    with pytest.raises(kiln.InputError, match="size of 6 where it needs 4"):
        kiln.compile(module)(noise(5, 4), noise(6))


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ([noise(2, 3)], "gives 1 arguments"),
        ([noise(2, 3), noise(4)], "argument 1"),
        ([np.ones((2, 3)), noise(3)], "f64"),
    ],
)
def test_wrong_inputs_add_nothing(inputs, message):
    builder = kiln.Builder()
    with pytest.raises(kiln.ModelError, match=message):
        builder.include(scaled_rows(2), *inputs)
    assert not builder.finish(builder.constant(0)).functions
