"""The attention operator and its schedules, against the formula in NumPy. GPUs run this suite too."""

import itertools

import numpy as np
import pytest
import torch

import tensorkiln as kiln
from helpers.attention import LOWEST, description, draw, formula, module_of, plain
from helpers.building import interpret, noise
from helpers.sampling import seeds
from helpers.schedule_check import fenced, need
from tensorkiln import ops

# A target, a precision, and the error that it allows in a result near 1.
UNITS = [
    ("cpu", "highest", 1e-5),
    ("cpu:x86-64-v3", "highest", 1e-5),
    ("cpu:x86-64", "highest", 1e-5),
    ("cpu:x86-64-v3", "high", 2e-3),
    ("cpu:znver4", "high", 2e-3),
    ("cpu:znver4", "medium", 2e-2),
    ("cpu:amx-emulated", "highest", 1e-5),
    ("cpu:amx-emulated", "medium", 2e-2),
]


def on_unit(default_target, target):
    """A GPU has only the precision to choose its unit by."""
    return need(target) if default_target == "cpu" else default_target


@seeds(40)
def test_random_attention(seed, default_target, tmp_path):
    operands, options, named, transposed = draw(seed)
    target, precision, tolerance = UNITS[seed % len(UNITS)]
    module = module_of(operands, list(named), transposed, **options)
    model = kiln.compile(module, target=on_unit(default_target, target), precision=precision)
    assert "attention" in description(model, tmp_path)
    stored = {name: x.mT if name in transposed else x for name, x in operands.items()}
    expected, actual = formula(**operands, **options), model.run(stored)[0]
    # A score of 1e4 is rounded to a thousandth, so another sum of its terms may move it by that much.
    coarse = 2e-3 if "bias" in operands and (operands["bias"] == -1e4).any() else 0
    np.testing.assert_allclose(actual, expected, atol=tolerance * np.abs(operands["values"]).max() + coarse)
    np.testing.assert_allclose(interpret(module, *stored.values())[0], expected, atol=1e-5 + coarse)
    for threads, at_end in (1, True), (3, False), (8, True):
        again = kiln.load(tmp_path / "model.so", threads=threads)
        assert again.run({n: fenced(x, at_end) for n, x in stored.items()})[0].tobytes() == actual.tobytes()


@pytest.mark.parametrize(("target", "precision", "tolerance"), [UNITS[0], UNITS[3], UNITS[5]])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"hidden": LOWEST, "guard": "none"},
        {"hidden": -1e4, "before": 40},
        {"fills": True, "guard": "nan"},
    ],
    ids=str,
)
def test_what_outweighs_the_mask_is_not_skipped(
    target, precision, tolerance, options, default_target, tmp_path
):
    # A GPU skips only where that pays for a launch.
    sizes = {} if default_target == "cpu" else {"queries": 520, "keys": 520}
    module = module_of(plain(**sizes), named=["q"] if sizes else [], causal=True, **options)
    model = kiln.compile(module, target=on_unit(default_target, target), precision=precision)
    assert "reach" in description(model, tmp_path)
    for name, value, place in itertools.product(plain(), [np.nan, np.inf, -np.inf, 1e32], [0, 100, 299]):
        operands = plain(**sizes)
        operands[name][0, place, 3] = value
        actual, expected = model.run(operands)[0], formula(**operands, causal=True, **options)
        context = f"{value} in {name} at {place}"
        finite = np.isfinite(expected)
        np.testing.assert_array_equal(actual[~finite], expected[~finite], context)
        # A unit that rounds promises its accuracy against the norms, which a huge value dominates.
        if precision == "highest" or not np.isfinite(value):
            np.testing.assert_allclose(actual[finite], expected[finite], 1e-4, 4 * tolerance, err_msg=context)


@pytest.mark.parametrize("guard", ["blind", "none", "nan"])
def test_a_decoding_step_in_pieces_keeps_to_the_formula(guard, tmp_path):
    options = {"before": 200, "guard": guard}
    model = kiln.compile(module_of({**plain(1), "offset": np.array(0)}, named=["q", "k"], **options))
    assert "in pieces" in description(model, tmp_path)
    values, places, offsets = [np.nan, np.inf, -np.inf, 1e32], [0, 299], [299, 900]
    for name, value, place, offset in itertools.product(["keys", "values"], values, places, offsets):
        operands = {**plain(1), "offset": np.array(offset)}
        operands[name][0, place, 3] = value
        actual, expected = model.run(operands)[0], formula(**operands, **options)
        np.testing.assert_allclose(actual, expected, 1e-4, 4e-5, err_msg=f"{value} in {name} at {place}")


@pytest.mark.parametrize("may_round", [False, True])
def test_only_attention_that_may_round_takes_a_narrow_unit(may_round, default_target, tmp_path):
    operands = plain(features=64)
    model = kiln.compile(
        module_of(operands, may_round=may_round), target=on_unit(default_target, "cpu:znver4")
    )
    assert (("dots" if default_target == "cpu" else "tf32") in description(model, tmp_path)) == may_round
    np.testing.assert_allclose(model.run(operands)[0], formula(**operands), atol=2e-3 if may_round else 1e-5)


def test_one_artifact_serves_every_length():
    model = kiln.compile(module_of(plain(), named=["q", "k"], causal=True, before=150))
    for queries, keys in itertools.product([1, 4, 5, 7, 16, 33, 129, 257, 600], [1, 127, 129, 600]):
        operands = plain(queries, keys)
        np.testing.assert_allclose(
            model.run(operands)[0], formula(**operands, causal=True, before=150), atol=1e-5
        )
    assert model.run(plain(0, 5))[0].shape == (2, 0, 16)
    np.testing.assert_array_equal(model.run(plain(40, 0))[0], np.zeros((2, 40, 16), np.float32))


@pytest.mark.parametrize("queries", [1, 70])
def test_keys_past_the_length_are_left_out(queries):
    operands = {**plain(queries), "lengths": np.array(140), "offset": np.array(140 - queries)}
    expected = formula(**operands, causal=True)
    operands["keys"][:, 140:] = operands["values"][:, 140:] = np.nan
    module = module_of(operands, causal=True)
    np.testing.assert_allclose(kiln.compile(module).run(operands)[0], expected, atol=1e-5)
    np.testing.assert_allclose(interpret(module, *operands.values())[0], expected, atol=1e-5)


def test_tiny_weights_and_huge_values_keep_their_product():
    operands = {name: np.zeros_like(x) for name, x in plain(32, 2).items()}
    operands["values"][:, 1] = 1e38
    operands["bias"] = np.float32([0, -95])
    actual = kiln.compile(module_of(operands)).run(operands)[0]
    np.testing.assert_allclose(actual, np.exp(-95.0) * 1e38, rtol=1e-3)


def test_mask_whose_sizes_have_other_names():
    operands = {**plain(20, 140), "mask": noise(20, 140) > 0}
    builder = kiln.Builder()
    shapes = {"keys": (1, "k", 16), "values": (1, "k", 16), "mask": ("rows", 140)}
    inputs = {name: builder.input(name, x.dtype, shapes.get(name, x.shape)) for name, x in operands.items()}
    model = kiln.compile(builder.finish(ops.attention(**inputs)))
    np.testing.assert_allclose(model.run(operands)[0], formula(**operands), atol=1e-5)


@pytest.mark.parametrize(
    ("more", "options"),
    [
        ({"offset": np.array(2**47)}, {"before": 2**47 - 3}),
        ({"bias": np.float32([-300] * 128 + [0] * 172)}, {"before": 0, "hidden": 1000.0, "fills": True}),
    ],
    ids=["far offset", "hiding that raises"],
)
def test_unlikely_windows(more, options):
    operands = {**plain(), **more}
    actual = kiln.compile(module_of(operands, **options)).run(operands)[0]
    np.testing.assert_allclose(actual, formula(**operands, **options), atol=1e-4)


def test_a_query_that_sees_no_key_has_no_gradient():
    operands = {**plain(5, 7), "mask": np.arange(35).reshape(5, 7) > 9}
    gradients = interpret(kiln.passes.first_order_gradient(module_of(operands)), *operands.values())[1:]
    *tensors, mask = (torch.tensor(x, requires_grad=x.dtype != bool) for x in operands.values())
    torch.nn.functional.scaled_dot_product_attention(*tensors, mask, enable_gqa=True).sum().backward()
    for ours, theirs in zip(gradients, tensors, strict=True):
        np.testing.assert_allclose(ours, theirs.grad, atol=1e-5, equal_nan=False)


@pytest.mark.parametrize("queries", [2, 70])
def test_log_sum(queries):
    operands = {**plain(queries), "offset": np.array(-1)}
    log_sum = kiln.compile(module_of(operands, causal=True, log_sum=True)).run(operands)[1]
    powers = np.exp(operands["queries"].astype(np.float64) @ operands["keys"].mT / 4)
    sums = np.tril(powers, -1).sum(-1)
    np.testing.assert_allclose(log_sum, np.log(np.where(sums == 0, 1, sums)), atol=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"keys": noise(1, 300, 8)}, "queries of 16 features and keys of 8"),
        ({"values": noise(1, 299, 16)}, "300 for its keys and of 299 for its values"),
        ({"keys": noise(3, 300, 16), "values": noise(3, 300, 16)}, "cannot share 3 heads among 2"),
        ({"mask": noise(300, 300)}, "numbers to add are a bias"),
        ({"lengths": np.array(3, np.int32)}, "of i64"),
    ],
)
def test_operands_that_do_not_fit(change, message):
    with pytest.raises(kiln.ModelError, match=message):
        module_of({**plain(), **change})
