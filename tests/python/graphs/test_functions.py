"""Functions, closures and regions, interpreted and compiled."""

import threading

import numpy as np
import pytest

import tensorkiln as kiln
from helpers.function_cases import CASES, POWER, REPEAT, SQUARE, WRAP, X

DEPTH_LIMIT = 10000


def runner(module, level):
    """Without a level, the evaluator."""
    if level is None:
        return lambda inputs: kiln.interpret(module, inputs)
    return kiln.compile(module, opt_level=level).run


@pytest.mark.parametrize("level", [None, 0, 3])
@pytest.mark.parametrize("name", CASES)
def test_gives_what_numpy_does(name, level):
    CASES[name].check(runner(CASES[name].module(), level))


def test_a_recursive_model_is_saved_and_loaded(tmp_path):
    case = CASES["mutual recursion"]
    kiln.compile(case.module()).save(tmp_path / "model.so")
    case.check(kiln.load(tmp_path / "model.so").run)


def on_a_small_stack(action):
    outcome = []
    previous = threading.stack_size(256 << 10)
    try:
        thread = threading.Thread(target=lambda: outcome.append(action()))
        thread.start()
    finally:
        threading.stack_size(previous)
    thread.join()
    return outcome[0]


@pytest.mark.parametrize("level", [None, 0, 3])
def test_recursion_goes_as_deep_as_the_limit_and_no_deeper(level):
    module = kiln.parse("module(%x: f32[2], %k: i64[]) { %y = call power(%x, %k) return %y }" + POWER)
    run = runner(module, level)
    x = np.array([1, -1], np.float32)
    with pytest.raises(kiln.InputError, match=f'"again" exceeds the recursion depth limit of {DEPTH_LIMIT}'):
        run({"x": x, "k": np.array(DEPTH_LIMIT + 1)})
    [y] = on_a_small_stack(lambda: run({"x": x, "k": np.array(DEPTH_LIMIT)}))
    assert y.tolist() == [1, 1]


@pytest.mark.parametrize("level", [None, 3])
def test_a_recursion_without_end_is_an_error(level):
    module = kiln.parse("""
        module() { %y = call forever(f32[]{1}) return %y }
        function forever(%x: f32[]) -> (f32[]) { %y = call forever(%x) return %y }""")
    for candidate in (module, kiln.passes.partial_evaluate(module)):
        with pytest.raises(kiln.InputError, match="recursion depth limit"):
            runner(candidate, level)({})


@pytest.mark.parametrize("level", [None, 0, 3])
def test_a_call_checks_the_sizes_that_it_cannot_prove(level):
    module = kiln.parse("""
        module(%x: f32[a], %y: f32[b]) { %z = call plus(%x, %y) @"site" return %z }
        function plus(%x: f32[n], %y: f32[n]) { %z = add(%x, %y) return %z }""")
    run = runner(module, level)
    np.testing.assert_array_equal(run({"x": X, "y": X})[0], 2 * X)
    with pytest.raises(kiln.InputError, match='"site" is given a size of 2 where it needs 3'):
        run({"x": X, "y": X[:2]})


@pytest.mark.parametrize("level", [None, 3])
def test_a_result_is_held_to_its_declared_range(level):
    module = kiln.parse("""
        module(%x: f32[m]) { %y = call few(%x) return %y }
        function few(%x: f32[n]) -> [r in 1..2](f32[r]) { return %x }""")
    run = runner(module, level)
    np.testing.assert_array_equal(run({"x": X[:2]})[0], X[:2])
    with pytest.raises(kiln.InputError, match="at most 2, not 3"):
        run({"x": X})


UNRESOLVABLE = {
    "chooses it by data": (
        """module(%x: f32[3], %k: i64[]) {
          %c = less(%k, i64[]{5})
          %f = function square()
          %g = closure() block(%v: f32[3]) { yield %v }
          %h = if(%c) block() { yield %f } block() { yield %g }
          %y = apply(%h, %x)
          return %y
        }"""
        + SQUARE,
        X * X,
    ),
    "changes it from trip to trip": (
        """module(%x: f32[3], %k: i64[]) {
          read_sizes(%k) defines(n)
          %f = closure() block(%v: f32[3]) { yield %v }
          %h = loop(%f) defines(i < n) block(%g) {
            %next = closure() block(%v: f32[3]) { %a = apply(%g, %v) %b = add(%a, %x) yield %b }
            yield %next
          }
          %y = apply(%h, %x)
          return %y
        }""",
        3 * X,
    ),
    'gets it from the recursive function "wrap"': (
        """module(%x: f32[3], %k: i64[]) {
          %f = function square()
          %g = call wrap(%f, %k)
          %y = apply(%g, %x)
          return %y
        }"""
        + WRAP
        + SQUARE,
        X * X + 2,
    ),
    "ever more deeply nested": (
        """module(%x: f32[3], %k: i64[]) { %f = function square() %y = call go(%f, %x, %k) return %y }
        function go(%f: fn(f32[3]) -> (f32[3]), %x: f32[3], %k: i64[]) -> (f32[3]) {
          %done = less_equal(%k, i64[]{0})
          %y = if(%done) block() { %a = apply(%f, %x) yield %a } block() {
            %g = closure() block(%v: f32[3]) { %a = apply(%f, %v) %b = add(%a, %x) yield %b }
            %j = sub(%k, i64[]{1})
            %b = call go(%g, %x, %j)
            yield %b
          }
          return %y
        }"""
        + SQUARE,
        X * X + 2 * X,
    ),
}


@pytest.mark.parametrize("reason", UNRESOLVABLE)
def test_a_function_known_only_at_run_time_is_interpreted_but_not_compiled(reason):
    text, expected = UNRESOLVABLE[reason]
    module = kiln.parse(text)
    np.testing.assert_allclose(kiln.interpret(module, {"x": X, "k": np.array(2)})[0], expected)
    with pytest.raises(kiln.ModelError, match=f"cannot be resolved at compile time: .*{reason}"):
        kiln.compile(module)


@pytest.mark.parametrize("level", [None, 3])
def test_a_model_cannot_return_a_function(level):
    module = kiln.parse("module() { %f = function square() return %f }" + SQUARE)
    with pytest.raises(kiln.ModelError, match='output "f" is fn'):
        runner(module, level)({})


def test_a_long_chain_of_closures_is_an_error_in_the_evaluator():
    module = kiln.parse(UNRESOLVABLE["changes it from trip to trip"][0])
    with pytest.raises(kiln.InputError, match="recursion depth limit"):
        kiln.interpret(module, {"x": X, "k": np.array(10**6)})


def test_functions_that_each_call_the_next_twice_compile():
    levels = 60
    text = "module(%x: f32[3], %c: bool[]) { %y = call f0(%x, %c) return %y }"
    text += f"function f{levels}(%x: f32[3], %c: bool[]) -> (f32[3]) {{ %y = neg(%x) return %y }}"
    for level in range(levels):
        call = f"block() {{ %a = call f{level + 1}(%x, %c) yield %a }}"
        text += (
            f"function f{level}(%x: f32[3], %c: bool[]) -> (f32[3]) {{ %y = if(%c) {call} {call} return %y }}"
        )
    np.testing.assert_array_equal(kiln.compile(kiln.parse(text))(X, np.array(True)), -X)


def test_a_long_chain_of_functions_is_inlined():
    count = 1001
    text = "module(%x: f32[3]) { %y = call f0(%x) return %y }"
    text += f"function f{count}(%x: f32[3]) -> (f32[3]) {{ return %x }}"
    for i in range(count):
        text += f"function f{i}(%x: f32[3]) -> (f32[3]) {{ %a = neg(%x) %y = call f{i + 1}(%a) return %y }}"
    inlined = kiln.passes.inline(kiln.parse(text))
    assert "call" not in str(inlined)
    np.testing.assert_array_equal(kiln.interpret(inlined, {"x": X})[0], -X)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("%y = call square(%x, %x)", 'gives 2 arguments to function "square", which takes 1'),
        (
            "%y = call square(i64[1]{1})",
            r'gives i64\[1\] as argument 0 of function "square", which takes f32',
        ),
        ("%y = apply(%x, %x)", r"calls f32\[3\], which is no function"),
        ("%f = function square() %y = neg(%f)", "needs a tensor as input 0, not a function"),
        (
            "%f = closure() block(%v: f32[2]) { yield %v } %y = call repeat(%f, %x, i64[]{1})",
            r"gives fn\(f32\[2\]\) -> \(f32\[2\]\) as argument 0",
        ),
        ("%a = neg(%x) kill(%a) %y = neg(%a)", "uses a value that has been killed"),
        (
            "%y = region() block() { %a = neg(%x) kill(%x) yield %a }",
            "kills a value that its block does not define",
        ),
    ],
)
def test_a_misuse_is_refused(body, message):
    with pytest.raises(kiln.ModelError, match=message):
        kiln.parse(f"module(%x: f32[3]) {{ {body} return %y }}" + SQUARE + REPEAT)
