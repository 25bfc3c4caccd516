"""The GPU's schedule of attention, against the formula in NumPy.

schedules/test_attention.py runs on a GPU too. These are the cases that only a GPU's tilings bring about.
"""

import itertools
import json
import random

import numpy as np
import pytest
import torch

import tensorkiln as kiln
from helpers.attention import LOWEST, description, draw, formula, module_of, plain
from helpers.building import noise
from helpers.gpu_check import GPU, need_nvrtc, run_command, with_tf32
from helpers.sampling import seeds
from helpers.schedule_check import inspect

pytestmark = pytest.mark.gpu

# The error that each type of factors allows in a result, against the largest value.
ERRORS = {"float32": 1e-5, "tf32": 2e-3, "float16": 2e-3, "bfloat16": 2e-2}


def heads(count, queries, keys, features, dtype="float32", group=1):
    lengths = {"queries": (count * group, queries), "keys": (count, keys), "values": (count, keys)}
    return {name: noise(*lead, features, seed=len(name)).astype(dtype) for name, lead in lengths.items()}


def assert_near(actual, operands, error, **options):
    wide = {name: x.astype(np.float32) if x.dtype.itemsize == 2 else x for name, x in operands.items()}
    expected = formula(**wide, **options)
    largest = np.abs(wide["values"][np.isfinite(wide["values"])]).max()
    np.testing.assert_allclose(actual.astype(np.float32), expected, atol=error * largest)


def with_any_tilings(module, target, folder, seed):
    """Draws them from all that the cost model offers."""
    (folder / "model.graph").write_text(str(module))
    arguments = "compile", folder / "model.graph", "--target", target, "-o", folder / "model.so"
    assert run_command(*arguments, "--dump", folder).returncode == 0
    lines = (line.split("\t") for line in (folder / "decisions.txt").read_text().splitlines())
    chosen = {key: random.Random(seed).choice(names) for key, *names in lines}
    records = {"format": "tensorkiln-records", "version": 1, "threads": 1, "tried": {}, "chosen": chosen}
    records["cpu"] = inspect(folder / "model.so")["target"]["cpu"]
    (folder / "records.json").write_text(json.dumps(records))
    assert run_command(*arguments, "--records", folder / "records.json").returncode == 0
    model = kiln.load(folder / "model.so")
    assert any(name in description(model, folder) for name in chosen.values())
    return model


@seeds(1)
@pytest.mark.parametrize("unit", ERRORS)
def test_any_tiling_on_each_unit(unit, seed, tmp_path):
    number = 1000 + seed * len(ERRORS) + list(ERRORS).index(unit)
    operands, options, named, transposed = draw(number)
    for name in ("queries", "keys", "values") if unit.endswith("16") else ():
        operands[name] = operands[name].astype(unit)
    module = module_of(operands, list(named), transposed, **options)
    model = with_any_tilings(module, with_tf32(GPU, unit == "tf32"), tmp_path, number)
    stored = {name: x.mT if name in transposed else x for name, x in operands.items()}
    actual = model.run(stored)[0]
    # A score of 1e4 is rounded to a thousandth.
    coarse = 1e-3 if "bias" in operands and (operands["bias"] == -1e4).any() else 0
    assert_near(actual, operands, ERRORS[unit] + coarse, **options)
    assert model.run(stored)[0].tobytes() == actual.tobytes()


def test_blocks_are_skipped_only_if_they_cannot_matter(tmp_path):
    """The window hides the later blocks, and the padding the first."""
    operands = {**heads(8, 200, 200, 8), "mask": np.arange(200) >= 0}
    options = {"causal": True, "hidden": LOWEST}
    model = kiln.compile(module_of(operands, **options), target=GPU)
    assert "reach of scores" in description(model, tmp_path)
    for padding, (name, value) in itertools.product(
        [0, 130], [("keys", 1), ("keys", np.nan), ("values", np.inf), ("values", np.nan)]
    ):
        changed = {**operands, name: operands[name].copy(), "mask": np.arange(200) >= padding}
        changed[name][0, 199, 3] = changed[name][1, 0, 5] = value
        assert_near(model.run(changed)[0], changed, 1e-5, **options)


def test_a_step_over_a_narrow_cache_of_any_length(tmp_path):
    """A query too large for float16 must not be lost to the rounding."""
    module = module_of(
        heads(2, 1, 9, 16, "float16", group=3) | {"queries": noise(6, 1, 16)}, ["k"], may_round=True
    )
    model = kiln.compile(module, target=GPU)
    assert "as f16" in description(model, tmp_path) and "pieces of" in description(model, tmp_path)
    for keys in 1, 130, 1501:
        operands = heads(2, 1, keys, 16, "float16", group=3) | {"queries": noise(6, 1, 16)}
        operands["queries"][4, 0, 2] = -1e5
        assert_near(model.run(operands)[0], operands, 2e-3)


def test_maxima_that_rise_from_block_to_block():
    operands = {name: x.reshape(2, 12, 128, 64) for name, x in heads(24, 128, 128, 64).items()}
    operands["queries"] *= 2
    assert_near(kiln.compile(module_of(operands), target=GPU).run(operands)[0], operands, 2e-6)


def test_values_whose_unweighted_sum_would_overflow():
    operands = plain(3, 40, 4)
    operands["values"][..., 1] = 3e38
    actual = kiln.compile(module_of(operands), target=GPU).run(operands)[0]
    np.testing.assert_allclose(actual, formula(**operands), rtol=1e-5, atol=1e-5)


def test_projections_become_one_product(tmp_path):
    class Layer(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.projections = torch.nn.ModuleList(torch.nn.Linear(32, 32) for _ in range(3))

        def forward(self, x):
            parts = (layer(x).view(1, 20, 2, 16).transpose(1, 2) for layer in self.projections)
            return torch.nn.functional.scaled_dot_product_attention(*parts).transpose(1, 2).reshape(x.shape)

    torch.manual_seed(0)
    layer, x = Layer().eval(), torch.randn(1, 20, 32)
    model = kiln.compile(kiln.from_torch(layer, (x,)), target=GPU)
    kernels = [text.split()[0] for text in description(model, tmp_path).split("; ")]
    assert kernels[:2] == ["contraction", "attention"] and kernels.count("contraction") == 1
    np.testing.assert_allclose(model(x.numpy()), layer.double()(x.double()).detach(), atol=1e-5)


def test_memory_is_linear_in_the_length(tmp_path):
    def bytes_at(length):
        kiln.compile(module_of(heads(4, length, length, 64), causal=True), target="opencl").save(
            tmp_path / "m.so"
        )
        return inspect(tmp_path / "m.so")["bytes"]["arena"]

    assert bytes_at(1 << 14) <= 16 * bytes_at(1 << 10) < 1 << 20


@pytest.mark.parametrize("features", [1, 250, 256])
@pytest.mark.parametrize("dtype", ["float32", "float16"])
def test_every_size_of_head_fits_the_least_that_opencl_promises(features, dtype, tmp_path):
    operands = {**heads(2, 9, 9, features, dtype), "mask": noise(9, 9) > 0}
    model = kiln.compile(module_of(operands, ["q", "k"]), target="opencl:tf32")
    assert "attention [" in description(model, tmp_path)


@pytest.mark.long
@pytest.mark.parametrize("unit", ERRORS)
@pytest.mark.parametrize("features", [64, 128])
@pytest.mark.parametrize("masked", [False, True])
def test_no_class_of_sizes_spills_registers(unit, features, masked, tmp_path):
    need_nvrtc()
    operands = heads(8, 9, 9, features, unit if unit.endswith("16") else "float32", group=2)
    if masked:
        operands |= {"mask": noise(9, 9) > 0, "bias": noise(9, 9).astype(operands["keys"].dtype)}
    module = module_of(operands, ["q", "k"], causal=True)
    kiln.compile(module, target=with_tf32("cuda:sm_90", unit == "tf32")).save(tmp_path / "model.so")
    assert [kernel for kernel in inspect(tmp_path / "model.so")["kernels"] if kernel["spill_bytes"]] == []
