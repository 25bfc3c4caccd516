"""Branches, loops, functions and closures from the builder, against the same programs in plain Python."""

import functools
import math

import numpy as np
import pytest

import tensorkiln as kiln
from helpers.building import build, check, interpret, noise
from tensorkiln import FunctionType, Type, ops

INTEGER = Type("int64")
VECTOR = Type("float32", ["n"])
MAP = FunctionType(VECTOR, returns=VECTOR)


def integers(*numbers):
    return [(np.int64(number),) for number in numbers]


def test_branches_give_nested_tuples_numbers_and_different_sizes():
    def function(b, x):
        (part, (count, sign)) = b.if_else(x[0] > 0, lambda: (x[1:], (2, x[0])), lambda: (-x, (3, -1)))
        return part * sign, count

    def oracle(x):
        return (x[1:] * x[0], np.int64(2)) if x[0] > 0 else (x, np.int64(3))

    check(build(function, noise(5), symbolic=True), oracle, (abs(noise(4)),), (-abs(noise(3)),))


def test_counted_loops_nest_and_see_what_is_around_them():
    def function(b, x, count):
        def outer(i, state):
            return b.for_loop(i, lambda j, total: total + x[j], state[0]), state[1] + 1

        return b.for_loop(count, outer, (0.0, 0))

    def oracle(x, count):
        return np.float32(sum(x[:i].sum() for i in range(count))), np.int64(max(count, 0))

    runs = [(noise(5), np.int64(count)) for count in (4, 0, -2)]
    check(build(function, *runs[0]), oracle, *runs)


def test_scan_stacks():
    module = build(
        lambda b, x: b.scan("n5", lambda i, total: (total + x[i], (total, i)), b.full(["n3"], 0.0)),
        noise(5, 3),
        symbolic=True,
    )
    check(module, lambda x: (x.sum(0), x.cumsum(0) - x, np.arange(len(x))), (noise(4, 2),))


def test_while_loop():
    def function(b, n):
        def body(state):
            n, steps = state
            return b.if_else(n % 2 == 0, lambda: n // 2, lambda: 3 * n + 1), steps + 1

        return b.while_loop(lambda state: state[0] != 1, body, (n, 0))[1]

    check(build(function, np.int64(0)), lambda n: np.int64({1: 0, 6: 8, 27: 111}[n]), *integers(1, 6, 27))


def test_state_that_grows():
    def function(b, x, count):
        def body(_, state):
            return ops.concat([state[0], x]), state[0]

        return b.for_loop(count, body, (x, x), varying=True)

    runs = [(noise(2), np.int64(count)) for count in (0, 3)]
    check(build(function, *runs[0]), lambda x, n: (np.tile(x, n + 1), np.tile(x, max(n, 1))), *runs)


@pytest.mark.parametrize("inline", [True, False])
def test_a_function_serves_every_size(inline):
    def function(b, x, y):
        @b.function((VECTOR, Type("float32")), inline=inline)
        def spread(pair):
            vector, scale = pair
            return vector * scale / b.size("n"), (vector[vector > 0],)

        return spread((x, 2)), spread([y, x[0]])

    def oracle(x, y):
        return x * 2 / len(x), x[x > 0], y * x[0] / len(y), y[y > 0]

    module = build(function, noise(3), noise(5))
    assert list(module.functions) == ["spread"]
    check(module, oracle, (noise(3), noise(5)))


def factorial_module():
    b = kiln.Builder()
    factorial = b.declare("factorial", INTEGER, returns=INTEGER)
    factorial.define(lambda n: b.if_else(n == 0, lambda: 1, lambda: n * factorial(n - 1)))
    return b.finish(factorial(b.input("n", "int64")))


def test_recursion():
    check(factorial_module(), lambda n: np.int64(math.factorial(n)), *integers(0, 1, 20))


def test_recursion_has_a_depth_limit():
    module = factorial_module()
    for run in (kiln.compile(module), lambda n: interpret(module, n)):
        with pytest.raises(kiln.InputError, match="factorial"):
            run(-1)


def test_mutual_recursion():
    b = kiln.Builder()
    even, odd = (b.declare(name, INTEGER, returns=Type("bool")) for name in ("even", "odd"))
    even.define(lambda n: b.if_else(n == 0, lambda: True, lambda: odd(n - 1)))
    odd.define(lambda n: b.if_else(n == 0, lambda: False, lambda: even(n - 1)))
    check(b.finish(even(b.input("n", "int64"))), lambda n: np.bool_(n % 2 == 0), *integers(0, 7, 100))


def test_closures_capture_and_are_passed_and_returned():
    def function(b, x, scale):
        @b.function(MAP, VECTOR)
        def twice(f, v):
            return f(f(v))

        @b.function(VECTOR)
        def square(v):
            return v * v

        @b.function(VECTOR)
        def adder(offset):
            return b.closure(VECTOR)(lambda v: (v + offset, (v,)))

        @b.closure(x.type)
        def scaled(v):
            return v * scale + x

        total, (same,) = adder(x)(x)
        return scaled(x), twice(scaled, x), twice(square, x), total, same

    def oracle(x, scale):
        return x * scale + x, (x * scale + x) * scale + x, x**4, 2 * x, x

    check(build(function, noise(3), noise(), symbolic=True), oracle, (noise(4), noise()))


def test_a_function_that_is_known_only_at_run_time_cannot_be_compiled():
    def function(b, x, count):
        def wrap(_, f):
            return b.closure(x.type)(lambda v: f(v) + 1)

        return b.for_loop(count, wrap, b.closure(x.type)(lambda v: v))(x)

    with pytest.raises(kiln.ModelError, match="function"):
        kiln.compile(build(function, noise(2), np.int64(0)))


def identity(b, name="identity"):
    return b.function(VECTOR, name=name)(lambda v: v)


MISUSE = [
    (lambda b, x: b.if_else(x > 0, lambda: x, lambda: x), r"needs one bool as its condition, not bool\[3\]"),
    (lambda b, x: b.if_else(True, x, x), "expected a Python function"),
    (lambda b, x: b.if_else(True, lambda: (x, x), lambda: x), r"branches that give \(_, _\) and _"),
    (lambda b, x: b.if_else(True, lambda: x, lambda: x > 0), r"branches that give f32\[3\] and bool\[3\]"),
    (lambda b, x: b.if_else(True, lambda: None, lambda: x), "not NoneType"),
    (lambda b, x: b.for_loop(2, lambda i, s: s[1:], x), r"state from f32\[3\] to f32\[2\]\n.*varying=True"),
    (lambda b, x: b.for_loop(2, lambda i, s: s > 0, x, varying=True), r"from f32\[3\] to bool\[3\]$"),
    (lambda b, x: b.for_loop(2, lambda i, s: (s, s), x), r"in the form \(_, _\) where it needs _"),
    (lambda b, x: b.for_loop(x, lambda i, s: s, x), "needs one integer as a size"),
    (lambda b, x: b.scan(2, lambda i, s: s, x), "returns a pair"),
    (lambda b, x: b.while_loop(lambda s: s[0], lambda s: s, x), "needs one bool"),
    (lambda b, x: b.function(VECTOR)(lambda v: v + x), "comes from outside a global function"),
    (lambda b, x: b.function("float32")(lambda v: v), "expected a Type"),
    (lambda b, x: (identity(b), identity(b)), 'already a function called "identity"'),
    (lambda b, x: identity(b).define(lambda v: v), "already has a body"),
    (lambda b, x: identity(b)(x, x), r"identity\(f32\[3\], f32\[3\]\) has values in the form"),
    (lambda b, x: identity(b)(x > 0), r"gives bool\[3\] as argument 0"),
    (lambda b, x: identity(kiln.Builder())(x), "belongs to another graph"),
    (lambda b, x: b.finish(identity(kiln.Builder())), "belongs to another graph"),
    (lambda b, x: b.finish(identity(b)), "is a function, not a tensor"),
    (lambda b, x: x + b.closure(VECTOR)(lambda v: v), "is a function, not a tensor"),
    (lambda b, x: b.function(MAP)(lambda f: 1)(lambda v: v), "use Builder.closure"),
    (lambda b, x: b.function(MAP)(lambda f: 1)(b.closure(INTEGER)(lambda n: n)), "as argument 0"),
    (lambda b, x: b.declare("f", VECTOR, returns=INTEGER).define(lambda v: v), "but is declared with i64"),
    (lambda b, x: b.finish(b.declare("f", VECTOR, returns=VECTOR)(x)), "declared, but has no body"),
]


@pytest.mark.parametrize(("misuse", "message"), MISUSE)
def test_misuse(misuse, message):
    b = kiln.Builder()
    with pytest.raises((kiln.ModelError, kiln.InputError), match=message) as raised:
        misuse(b, b.input("x", "float32", [3]))
    assert str(raised.value).count("test_control.py:") == 1


def test_the_builder_survives_an_error_in_a_callback():
    b = kiln.Builder()
    x = b.input("x", "float32", [3])
    with pytest.raises(ZeroDivisionError):
        b.if_else(True, lambda: -x, lambda: 1 / 0)
    assert [node.operator for node in b.finish(abs(x)).walk()] == ["abs"]


def test_blocks_nest_no_deeper_than_the_text_form_takes():
    def nested(depth):
        b = kiln.Builder()
        flag = b.input("flag", "bool")
        branch = functools.partial(ops.not_, flag)
        for _ in range(depth):
            branch = functools.partial(b.if_else, flag, branch, lambda: flag)
        return b.finish(branch())

    deepest = kiln.passes.annotate_target(nested(200), claims=["not"])
    assert kiln.parse(str(deepest)) == deepest
    with pytest.raises(kiln.ModelError, match=r"test_control.py:\d+: .* more than 200 deep"):
        nested(201)
