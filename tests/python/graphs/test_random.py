"""A few random graphs, and proof that their checks can fail. scripts/random-graphs runs more."""

import collections

import numpy as np
import pytest

import tensorkiln as kiln
from helpers.building import build, noise
from helpers.random_graphs import check, generate, report, shrink
from helpers.random_graphs.compare import LEVELS, ONNX, Levels
from helpers.random_graphs.onnx_nodes import WRITERS, OnnxNode
from helpers.random_graphs.rounding import Reference
from helpers.sampling import seeds
from tensorkiln import ops
from tensorkiln.patterns import op, rewrite, wildcard


@seeds(80)
def test_graph(seed, tmp_path):
    recipe = generate(seed)
    if failure := check(recipe):
        pytest.fail(report(*shrink(recipe, failure), tmp_path))


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(12762, id="ONNX Runtime's sum of 561 equal terms drifts"),
        pytest.param(18384, id="a scale after a sum that nearly overflows"),
    ],
)
def test_graph_that_once_failed(seed):
    assert check(generate(seed)) is None


def test_graphs_are_seeded_and_varied():
    assert str(generate(7).module()) == str(generate(7).module())
    recipes = list(map(generate, range(150)))
    values = [x for recipe in recipes for node in recipe.module().walk() for x in node.outputs]
    tensors = [x for x in values if isinstance(x.type, kiln.Type)]
    sizes = {size if isinstance(size, int) else "symbolic" for x in tensors for size in x.shape}
    assert len({x.dtype for x in tensors}) == 13
    assert {x.ndim for x in tensors} >= {0, 1, 2, 3, 4}
    assert sizes >= {0, 1, 17, "symbolic"}
    assert len({x.producer.operator for x in values}) > 75
    inputs = [x for recipe in recipes for x in recipe.feed(0).values()]
    assert any(np.isnan(x).any() and np.isinf(x).any() for x in inputs if x.dtype == np.float32)
    assert any((x == -(2**63)).any() for x in inputs if x.dtype == np.int64)


def test_a_level_is_only_skipped_if_its_artifact_is_not_new(tmp_path):
    def checksums_of_code_and_weights(model):
        """The program differs in any case, since it records the level."""
        model.save(tmp_path / "model.so")
        trailer = (tmp_path / "model.so").read_bytes()[-96:]
        return trailer[16:24], trailer[64:72]

    skipped = 0
    for seed in range(4):
        module, seen = generate(seed).module(), set()
        levels = Levels(module, "cpu", {})
        for level in LEVELS:
            if model := levels.compile_if_new(level):
                seen.add(checksums_of_code_and_weights(model))
            else:
                assert checksums_of_code_and_weights(kiln.compile(module, opt_level=level)) in seen
                skipped += 1
    assert skipped > 0


def test_the_tolerance_follows_each_element():
    def function(_, x):
        return ops.exp(x), ops.exp(x) - ops.exp(x * 1.000001), ops.floor(x * 3), -x

    x = np.array([1 / 3, 1.5, -40], np.float32)
    reference = Reference(build(function, x), {"x0": x})
    powers, differences, floors, negated = reference.results
    assert not reference.objection(0, np.nextafter(powers, 9))
    assert "at [2]" in reference.objection(0, powers * np.float32([1, 1, 1.00001]))
    assert not reference.objection(1, differences * np.float32([1.3, 1.1, 1]))
    assert reference.objection(1, differences * np.float32([1, 1, 2]))
    assert not reference.objection(2, floors - np.float32([1, 0, 0]))
    assert reference.objection(2, floors - np.float32([0, 1, 0]))
    assert reference.objection(3, np.nextafter(negated, 9))
    assert reference.objection(0, np.where(x < 0, np.float32("nan"), powers))
    assert reference.objection(0, powers[:2]) and reference.objection(0, noise(3).astype(np.float64))


A, B = wildcard(), wildcard()
IS_FLOAT32 = A.where(lambda value: value.dtype == np.float32)
FAULTS = {
    "a product is off by 1e-4": (op("matmul", IS_FLOAT32, B), lambda _, m: m.value * 1.0001),
    "a maximum drops NaN": (
        op("reduce_max", IS_FLOAT32),
        lambda _, m: ops.select(ops.is_nan(m.value), 0, m.value),
    ),
    "int64 goes through a double": (
        op("cast", A, to="int64"),
        lambda _, m: m[A].astype("float64").astype("int64"),
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_planted_fault_is_found_and_shrunk(fault, tmp_path):
    pattern, replace = FAULTS[fault]

    def faulty(module):
        return rewrite(module, pattern, replace)

    suspects = (
        recipe for recipe in map(generate, range(600)) if kiln.patterns.find(recipe.module(), pattern)
    )
    checked = ((recipe, check(recipe, subjects=[1], passes=[faulty])) for recipe in suspects)
    recipe, failure = next(pair for pair in checked if pair[1])
    report(*shrink(recipe, failure, passes=[faulty]), tmp_path)

    module, inputs = kiln.parse(tmp_path / "graph.kiln"), dict(np.load(tmp_path / "inputs0.npz"))
    assert len(module.main.nodes) <= 2
    assert kiln.interpret(module, inputs)[0].tobytes() != kiln.interpret(faulty(module), inputs)[0].tobytes()


def test_onnx_runtime_is_heard(monkeypatch):
    counts = collections.Counter()
    monkeypatch.setitem(WRITERS, "sub", lambda _, operands, _result: OnnxNode("Sub", operands[::-1], {}))
    failures = (check(generate(seed), subjects=[ONNX], counts=counts) for seed in range(100))
    assert "ONNX Runtime's Sub" in next(filter(None, failures)).message
    assert counts["nodes run by ONNX Runtime"] > counts["nodes"] / 2
