"""The passes that group nodes: fusion, and regions for external back ends."""

import random

import numpy as np
import pytest

import tensorkiln as kiln
from helpers.building import build, interpret, noise
from helpers.offloading import Evaluator, inspect
from helpers.onnx_models import assert_matches
from helpers.rewriting import assert_rewrites, checked, constant_bytes, convolve, operators
from tensorkiln import ops, passes

PLAIN = "%a = matmul(%x, %x)  %b = matmul(%a, %x)  %y = relu(%b)  return %y"
ANNOTATED = """
    %a = region(%x) backend="blas" block(%p) { %0 = matmul(%p, %p)  yield %0 }
    %b = region(%a, %x) backend="blas" block(%p, %q) { %0 = matmul(%p, %q)  yield %0 }
    %y = relu(%b)  return %y"""
MERGED = """
    %b = region(%x) backend="blas" block(%p) { %0 = matmul(%p, %p)  %1 = matmul(%0, %p)  yield %1 }
    %y = relu(%b)  return %y"""
FUSED = """
    %a = matmul(%x, %x)
    %y = region(%a, %x) kind="fused" block(%p, %q) { %0 = matmul(%p, %q)  %1 = relu(%0)  yield %1 }
    return %y"""


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("fuse_ops", PLAIN, FUSED),
        ("fuse_ops", FUSED, FUSED),
        ("fuse_ops", MERGED, MERGED),
        ("defuse_ops", FUSED, PLAIN),
        ("defuse_ops", MERGED, MERGED),
        ("annotate_target", PLAIN, ANNOTATED),
        ("annotate_target", MERGED, MERGED),
        ("merge_compiler_regions", ANNOTATED, MERGED),
        ("partition_graph", FUSED, FUSED),
    ],
)
def test_text(name, before, after):
    assert_rewrites(getattr(passes, name), "%x: f32[2, 2]", before, after)


def test_text_of_a_partition():
    assert passes.partition_graph(kiln.parse(f"module(%x: f32[2, 2]) {{ {MERGED} }}")) == kiln.parse("""
        module(%x: f32[2, 2]) { %b = call blas_0(%x)  %y = relu(%b)  return %y }
        function blas_0(%p: f32[2, 2]) backend="blas" { %0 = matmul(%p, %p)  %1 = matmul(%0, %p)  return %1 }
    """)


def groups_of(module):
    """The operators of each node of main, or of each node inside it."""
    nodes = (node for node in module.main.nodes if node.operator != "require")
    return [
        " ".join(inner.operator for inner in (node.blocks[0].nodes if node.blocks else [node]))
        for node in nodes
    ]


def test_fused_groups_grow_around_one_anchor():
    weights, bias = noise(4, 4, 1, 1), noise(4, 1, 1)

    def function(conv, relu, total, x):
        y = relu(conv(-x, weights) + bias)
        z = conv(y, weights) + conv(y, -weights * 2)
        return total(abs(z * z), (1,)), -x[0, 0, 0, 0] * x

    def oracle(x):
        return function(convolve, lambda y: np.maximum(y, 0), np.sum, x)

    x = noise(2, 4, 3, 5)
    module = build(lambda _, x: function(ops.conv, ops.relu, ops.reduce_sum, x), x, symbolic=True)
    fused = passes.fuse_ops(module)
    groups = groups_of(fused)
    assert groups[:5] == ["neg", "conv add relu", "conv", "conv add mul abs", "reduce_sum"]
    assert groups[-1] == "mul"  # The negation would be repeated for each element.
    checked(fused, oracle, x)
    defused = passes.defuse_ops(fused)
    assert checked(defused, oracle, x) == operators(module)


def spelled_out_softmax(x):
    powers = ops.exp(x - ops.reduce_max(x, (1,), keep_dims=True))
    return powers / ops.reduce_sum(powers, (1,), keep_dims=True)


@pytest.mark.parametrize(
    ("function", "groups"),
    [
        (spelled_out_softmax, ["reduce_max sub exp reduce_sum div"]),
        (lambda x: ops.tanh(ops.softmax(-x, 1)), ["neg softmax tanh"]),
        (lambda x: ops.relu(ops.reshape(x @ noise(16, 16), (16, 4, 4))), ["matmul reshape relu"]),
        # The two uses index the exponential differently.
        (lambda x: (y := ops.exp(x)) + ops.transpose(y, (1, 0)), ["exp", "transpose add"]),
        # No anchor's epilogue takes a part of its result.
        (lambda x: ops.relu((x @ noise(16, 16))[:3]), ["matmul", "slice relu"]),
    ],
)
def test_fused_regions_are_the_kernels(tmp_path, function, groups):
    module = build(lambda _, x: function(x), noise(16, 16))
    assert groups_of(passes.fuse_ops(module)) == groups
    assert len(inspect(kiln.compile(module, opt_level=1), tmp_path)["kernels"]) == len(groups)


def test_a_view_that_two_groups_read_stands_alone():
    module = build(lambda _, x: (-ops.exp(view := x[1:]), abs(ops.tanh(view))), noise(4))
    assert groups_of(passes.fuse_ops(module)) == ["slice", "exp neg", "tanh abs"]


def test_the_depth_of_a_group_is_limited():
    module = build(lambda _, x: ops.exp(ops.tanh(ops.relu(abs(-x)))), noise(3))
    assert groups_of(passes.fuse_ops(module, max_depth=2)) == ["neg", "abs relu", "tanh exp"]
    with pytest.raises(kiln.InputError, match="max_depth must be at least 1"):
        passes.fuse_ops(module, max_depth=0)


def partition(module, *claims):
    return passes.partition_graph(passes.merge_compiler_regions(passes.annotate_target(module, *claims)))


@pytest.mark.parametrize(
    ("claims", "regions"),
    [
        ((), 1),
        (("other", ["matmul"]), 2),
        (("other", ["matmul:int32", "cast"]), 2),
        (("other", []), 0),
        (("other", lambda node: node.operator == "cast" and node.attributes["to"] == np.int32), 1),
    ],
)
def test_what_a_back_end_claims(claims, regions):
    module = build(lambda _, x: (whole := ops.cast(x @ x, "int32")) @ whole, noise(2, 2))
    assert operators(passes.annotate_target(module, *claims))["region"] == regions


@pytest.mark.parametrize(
    ("claims", "message"),
    [
        (("", ["add"]), "needs a name"),
        (("x", ["matmull"]), "did you mean matmul"),
        (("x", ["add:real"]), "does not end in a dtype"),
        (("x", "add"), "a list of strings"),
        ((3, bool), "must be a string"),
    ],
)
def test_claims_are_checked(claims, message):
    with pytest.raises(kiln.InputError, match=message):
        passes.annotate_target(build(lambda _, x: -x, noise(1)), *claims)


def test_a_partition_shares_its_constants_and_reaches_into_blocks():
    weights = noise(150, 150) / 12

    def function(b, x):
        w = b.constant(weights)
        return b.for_loop(2, lambda _, h: ops.tanh(h @ w @ w), x @ w)

    def oracle(x):
        return np.tanh(np.tanh(x @ weights @ weights @ weights) @ weights @ weights)

    module = partition(build(function, noise(3, 150)))
    assert list(module.functions) == ["blas_0", "blas_1"]
    assert constant_bytes(module) == weights.nbytes
    checked(module, oracle, noise(3, 150))


def test_a_region_never_needs_a_size_that_follows_from_its_own_result():
    def function(b, x):
        y = -x
        return y[0] * ops.cast(b.iota(y[y > 0].shape[0]), "float32") + abs(y)[1]

    def oracle(x):
        return -x[0] * np.arange((x < 0).sum(), dtype=np.float32) + abs(x[1])

    module = partition(build(function, noise(9), symbolic=True), Evaluator.name, lambda _: True)
    assert len(module.functions) == 2
    checked(module, oracle, noise(9))


# The operators of two back ends, and those that neither claims.
OWNED = {
    "first": {"add": np.add, "neg": np.negative},
    "second": {"sub": np.subtract, "abs": np.abs},
    None: {"max": np.maximum, "floor": np.floor},
}
MEANINGS = {name: meaning for owned in OWNED.values() for name, meaning in owned.items()}


def random_graph(seed):
    """A function of a way to apply operators, and of an input."""
    rng = random.Random(seed)
    names = rng.choices(list(MEANINGS), [rng.random() ** 2 for _ in MEANINGS], k=rng.randint(3, 40))
    reach = rng.choice([2, 5, 40])
    steps = [
        (name, [-rng.randint(1, min(reach, i + 1)) for _ in range(MEANINGS[name].nin)])
        for i, name in enumerate(names)
    ]

    def run(apply, x):
        values = [x]
        for name, operands in steps:
            values.append(apply(name)(*(values[i] for i in operands)))
        return values[::-4]

    return run


def assert_maximal(block):
    """The verifier has shown that the nodes are in order, and so free of cycles."""
    makers, ancestors = {}, []
    for position, node in enumerate(block.nodes):
        parents = {makers[value] for value in node.inputs if value in makers}
        distant = set().union(*(ancestors[parent] for parent in parents))
        backend = node.attributes.get("backend")
        assert not backend or all(
            block.nodes[i].attributes.get("backend") != backend for i in parents - distant
        )
        ancestors.append(parents | distant)
        makers.update(dict.fromkeys(node.outputs, position))


@pytest.mark.parametrize("first_seed", range(0, 300, 100))
def test_regions_of_random_graphs_are_maximal_and_keep_the_results(first_seed):
    x = noise(5)
    for seed in range(first_seed, first_seed + 100):
        run = random_graph(seed)
        module = build(lambda _, x, run=run: run(vars(ops).get, x), x, symbolic=True)
        expected = run(MEANINGS.get, x)
        assert_matches(interpret(passes.fuse_ops(module, 1 + seed % 7), x), expected, f"seed {seed}")
        for backend in ("first", "second"):
            module = passes.merge_compiler_regions(
                passes.annotate_target(module, backend, list(OWNED[backend]))
            )
            assert_maximal(module.main)
        module = passes.partition_graph(module)
        assert {node.operator for node in module.main.nodes} <= {"call", *OWNED[None]}
        for name, body in module.functions.items():
            assert {node.operator for node in body.nodes} <= set(OWNED[name.split("_")[0]])
        assert_matches(interpret(module, x), expected, f"seed {seed}")
    for backend in ("first", "second"):
        kiln.register_backend(type("Owner", (Evaluator,), {"name": backend}))
    assert_matches(kiln.compile(module).run({"x0": x}), expected)
