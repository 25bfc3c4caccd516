"""Any passes in any order, in one process. The cases marked `long` go further with the same checks.

Every pass verifies its own result, and the parser verifies it again.
"""

import ctypes
import gc
import itertools
import random
import re

import ml_dtypes
import numpy as np
import pytest
from onnx import TensorProto, numpy_helper

import tensorkiln as kiln
from helpers.onnx_cases import RANDOM, REFUSED, node_cases
from helpers.sampling import drawn_or_long
from helpers.texts import assert_round_trips
from passes.models import models

ALL = sorted(name for name in vars(kiln.passes) if not name.startswith("_"))
PAIRED = [name for name in ALL if name not in ("annotate_target", "fuse_ops", "to_mixed_precision")]
GRADIENT = "first_order_gradient"
# Parts of the largest value. Rounding to float16, or to the other side of a quantisation step, shows more.
TOLERANCE = 1e-4
ROUNDING = {"to_mixed_precision": 2e-2, "fake_quantization_to_integer": 2e-2}


def assert_close(actual, expected, tolerance):
    for got, wanted in zip(actual, expected, strict=True):
        assert (got.dtype, got.shape) == (wanted.dtype, wanted.shape)
        if wanted.dtype.kind in "biu":
            np.testing.assert_array_equal(got, wanted)
            continue
        part = max(tolerance, 2 * float(ml_dtypes.finfo(wanted.dtype).eps))
        got, wanted = got.astype(np.float64), wanted.astype(np.float64)
        scale = np.abs(wanted[np.isfinite(wanted)]).max(initial=0)
        np.testing.assert_allclose(got, wanted, rtol=0, atol=part * scale)


def run(name, module):
    """The result, or None if the gradient refuses the module and says why."""
    try:
        return getattr(kiln.passes, name)(module)
    except kiln.ModelError as error:
        operators = set(re.findall(r"= (\w+)", str(module)))
        assert name == GRADIENT and operators & set(re.findall(r"\w+", str(error))), error
        return None


class Walk:
    """Takes one model through sequences of passes. What a text computes is worked out only once."""

    def __init__(self, start, feeds):
        self.start, self.feeds = start, feeds
        self.outputs = {}

    def outputs_of(self, module):
        text = str(module)
        if text not in self.outputs:
            assert_round_trips(module)
            self.outputs[text] = [kiln.interpret(module, feed) for feed in self.feeds]
        return self.outputs[text]

    def step(self, name, module, tolerance):
        text = str(module)
        result = run(name, module) or module
        assert str(module) == text
        if str(result) != text:
            for actual, expected in zip(self.outputs_of(result), self.outputs_of(module), strict=True):
                assert_close(actual[: len(expected)] if name == GRADIENT else actual, expected, tolerance)
        return result

    def follow(self, names, module=None, *, compile_at=None):
        """Once values are rounded coarsely, any small change may round one of them the other way."""
        module, tolerance = module or self.start, TOLERANCE
        try:
            for name in names:
                tolerance = max(tolerance, ROUNDING.get(name, 0))
                module = self.step(name, module, tolerance)
            if compile_at is not None:
                model = kiln.compile(module, opt_level=compile_at)
                for feed, expected in zip(self.feeds, self.outputs_of(module), strict=True):
                    assert_close(model.run(feed), expected, tolerance)
        except (AssertionError, kiln.Error) as error:
            raise AssertionError(f"{names}, opt_level {compile_at}, failed on\n{module!r}") from error
        return module


def test_every_pass_changes_some_model():
    for name in set(ALL) - {"infer_type"}:
        modules = [kiln.passes.dead_code_elimination(module) for module, _ in models().values()]
        modules = [module for module, _ in models().values()] if name == "dead_code_elimination" else modules
        assert any(run(name, module) not in (None, module) for module in modules), name


@pytest.mark.parametrize("model", models())
def test_all_ordered_pairs(model):
    assert len(PAIRED) ** 2 == 900
    walk = Walk(*models()[model])
    for first in PAIRED:
        module = walk.follow([first])
        for second in PAIRED:
            walk.follow([second], module)


def random_sequence(rng):
    names = rng.choices(ALL, k=rng.randint(3, 12))
    # Each gradient is several times the size of what it differentiates.
    return [name for i, name in enumerate(names) if name != GRADIENT or names[:i].count(GRADIENT) < 2]


@pytest.mark.parametrize(
    "batch", drawn_or_long([f"{model} {i}" for model in models() for i in range(20)], 20)
)
def test_random_sequences(batch):
    walk, rng = Walk(*models()[batch.rpartition(" ")[0]]), random.Random(batch)
    walk.follow(random_sequence(rng), compile_at=rng.randrange(5))
    for _ in range(9):
        walk.follow(random_sequence(rng))


@pytest.mark.parametrize(
    "name", drawn_or_long(sorted(node_cases().keys() - REFUSED.keys() - RANDOM), one_in=100)
)
def test_every_pass_takes_onnx_node_tests(name):
    case = node_cases()[name]
    arrays = [numpy_helper.to_array(x) if isinstance(x, TensorProto) else x for x in case.data_sets[0][0]]
    feed = dict(zip((port.name for port in case.model.graph.input), map(np.asarray, arrays), strict=True))
    walk = Walk(kiln.from_onnx(case.model), [feed])
    for sequence in *([single] for single in ALL), random_sequence(random.Random(name)):
        walk.follow(sequence)


def bytes_allocated():
    class Statistics(ctypes.Structure):
        _fields_ = [("counts", ctypes.c_size_t * 10)]

    gc.collect()
    mallinfo2 = ctypes.CDLL(None).mallinfo2
    mallinfo2.restype = Statistics
    counts = mallinfo2().counts
    return counts[4] + counts[7]  # In mapped blocks, and in the heap.


def test_memory_stays_flat():
    def round_of(pairs):
        for (first, second), (module, _) in zip(pairs, itertools.cycle(models().values())):
            kiln.parse(str(run(second, run(first, module) or module) or module))
        return bytes_allocated()

    pairs = list(itertools.product(PAIRED, repeat=2))
    warm = round_of(pairs)
    # Keeping a single node of each result would take several times this.
    assert round_of(pairs) - warm < 64 * len(pairs)
