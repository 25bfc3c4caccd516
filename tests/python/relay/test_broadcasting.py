"""An Any() that is 1 at run time, against NumPy."""

import itertools

import numpy as np
import pytest

from relay.scripts import assert_same, normal, relay, tvm


def compiled(build, *shapes):
    sizes = ([relay.Any() if size is None else size for size in shape] for shape in shapes)
    inputs = [relay.var(f"x{i}", shape=shape) for i, shape in enumerate(sizes)]
    mod = tvm.IRModule.from_expr(relay.Function(inputs, build(*inputs)))
    return relay.create_executor("vm", mod).evaluate()


@pytest.mark.parametrize(
    ("build", "oracle"),
    [
        (relay.add, np.add),
        (lambda a, b: relay.where(relay.less(b, a), a, b), np.maximum),
        (relay.broadcast_to_like, lambda a, b: np.broadcast_to(a, b.shape)),
        (lambda a, b: relay.nn.dense(a * b, b), lambda a, b: (a * b) @ b.T),
    ],
)
def test_to_a_fixed_size(build, oracle):
    run, b = compiled(build, (None, None), (4, 3)), normal(4, 3, seed=1)
    for shape in itertools.product((1, 4), (1, 3)):
        assert_same(run(normal(*shape), b), oracle(normal(*shape), b))
    for shape in (2, 3), (5, 3), (0, 3), (4, 2):
        with pytest.raises(tvm.TVMError, match="cannot broadcast"):
            run(normal(*shape), b)


def test_to_another_open_size():
    run = compiled(lambda a, b: (a - b) * a, (None, None), (None, None))
    for (n, m), (k, j) in itertools.product([(1, 3), (3, 1), (1, 1), (19, 19), (0, 1), (1, 0)], repeat=2):
        a, b = normal(n, k), normal(m, j, seed=1)
        assert_same(run(a, b), (a - b) * a)


def test_the_batch_of_a_product():
    run, b = compiled(relay.nn.batch_matmul, (None, 2, 3), (4, 5, 3)), normal(4, 5, 3)
    for a in normal(1, 2, 3), normal(4, 2, 3):
        assert_same(run(a, b), a @ b.swapaxes(1, 2))


def test_ahead_of_a_product_open_sizes_must_agree():
    run = compiled(lambda a, b, w: relay.nn.dense(a + b, w), (None, 3), (None, 3), (2, 3))
    with pytest.raises(tvm.TVMError, match="cannot broadcast"):
        run(normal(1, 3), normal(4, 3), normal(2, 3))
