"""The passes over functions, closures and control flow."""

import functools
import random

import numpy as np
import pytest

import tensorkiln as kiln
from helpers.function_cases import CASES, POWER, SQUARE, TWICE, X
from tensorkiln import passes

PASSES = [
    passes.dead_code_elimination,
    passes.dynamic_to_static,
    passes.eta_expand,
    passes.infer_type,
    passes.inline,
    passes.lambda_lift,
    passes.manifest_lifetimes,
    passes.partial_evaluate,
    passes.remove_unused_functions,
]
OTHERS = [passes.eliminate_common_subexpr, passes.fold_constant, passes.simplify_expr]


def check(run_pass, before, after):
    module = kiln.parse(before)
    result = run_pass(module)
    assert result == kiln.parse(after), str(result)
    assert module == kiln.parse(before)


def check_unchanged(run_pass, text):
    check(run_pass, text, text)


@pytest.mark.parametrize("name", CASES)
def test_each_pass_keeps_the_results(name):
    for run_pass in PASSES + OTHERS:
        result = run_pass(CASES[name].module())
        CASES[name].check(functools.partial(kiln.interpret, result))
        assert kiln.parse(str(result)) == result


@pytest.mark.parametrize("name", CASES)
def test_a_sequence_of_passes_keeps_the_results_and_compiles(name):
    choices = random.Random(name)
    for _ in range(10):
        module = CASES[name].module()
        for run_pass in choices.choices(PASSES + OTHERS, k=5):
            module = run_pass(module)
        CASES[name].check(functools.partial(kiln.interpret, module))
    CASES[name].check(kiln.compile(passes.manifest_lifetimes(module)).run)


def test_inline_replaces_nested_calls_and_drops_only_what_it_used_up():
    unused = "function unused(%x: f32[]) { return %x }"
    check(
        passes.inline,
        "module(%x: f32[3]) { %y = call fourth(%x) return %y }"
        + SQUARE
        + "function fourth(%x: f32[n]) { %a = call square(%x) %b = call square(%a) return %b }"
        + unused,
        "module(%x: f32[3]) { %a = mul(%x, %x) %y = mul(%a, %a) return %y }" + unused,
    )


@pytest.mark.parametrize("attribute", ['inline="never"', 'backend="other"'])
def test_inline_leaves_marked_functions(attribute):
    check_unchanged(
        passes.inline,
        "module(%x: f32[3]) { %y = call f(%x) return %y }"
        f"function f(%x: f32[3]) {attribute} {{ %y = neg(%x) return %y }}",
    )


@pytest.mark.parametrize(
    "name", ["recursion steered by data", "sizes that only an untaken branch objects to"]
)
def test_inline_leaves_calls_that_have_to_stay(name):
    check_unchanged(passes.inline, CASES[name].text)


def test_lambda_lift_passes_the_captured_values_and_sizes():
    check(
        passes.lambda_lift,
        """module(%x: f32[m], %c: f32[]) {
          %f = closure() block(%v: f32[m]) { %w = mul(%v, %c) yield %w }
          %a = apply(%f, %x)
          %y = call twice(%f, %a)
          return %y
        }"""
        + TWICE,
        """module(%x: f32[m], %c: f32[]) {
          %f = function lambda0(%c) sizes=[m]
          %a = call lambda0(%c, %x) sizes=[m]
          %y = call twice(%f, %a)
          return %y
        }
        function lambda0(%c: f32[], %v: f32[n]) { %w = mul(%v, %c) return %w }"""
        + TWICE,
    )


def test_eta_expand_wraps_a_global_that_is_used_as_a_value():
    rest = "%y = call twice(%f, %x) return %y }" + TWICE + SQUARE
    check(
        passes.eta_expand,
        "module(%x: f32[3]) { %f = function square()" + rest,
        "module(%x: f32[3]) { %f = closure() defines(n) block(%v: f32[n]) { %w = call square(%v) yield %w }"
        + rest,
    )


def test_remove_unused_functions_follows_calls_and_values():
    used = "module(%x: f32[3]) { %f = function square() %y = call twice(%f, %x) return %y }" + TWICE + SQUARE
    check(passes.remove_unused_functions, used + POWER, used)


def test_partial_evaluate_applies_known_functions():
    check(
        passes.partial_evaluate,
        """module(%x: f32[3]) {
          %f = closure() block(%v: f32[3]) { %w = add(%v, %x) yield %w }
          %y = call twice(%f, %x)
          return %y
        }"""
        + TWICE,
        "module(%x: f32[3]) { %a = add(%x, %x) %y = add(%a, %x) return %y }" + TWICE,
    )


def test_partial_evaluate_unfolds_a_recursion_on_constants():
    check(
        passes.partial_evaluate,
        "module(%x: f32[3]) { %y = call power(%x, i64[]{3}) return %y }" + POWER,
        "module(%x: f32[3]) { %a = mul(%x, %x) %y = mul(%a, %x) return %y }" + POWER,
    )


def test_partial_evaluate_unrolls_a_short_loop():
    check(
        passes.partial_evaluate,
        "module(%x: f32[3]) { %y = loop(%x) defines(i < 2) block(%v) { %w = exp(%v) yield %w } return %y }",
        "module(%x: f32[3]) { %a = exp(%x) %y = exp(%a) return %y }",
    )


@pytest.mark.parametrize(
    "text",
    [
        "module(%x: f32[3], %k: i64[]) { %y = call power(%x, %k) return %y }" + POWER,
        "module(%x: f32[3]) { %y = call power(%x, i64[]{5000}) return %y }" + POWER,
        "module(%x: f32[3]) { %y = loop(%x) defines(i < 99) block(%v) { %w = sin(%v) yield %w } return %y }",
    ],
)
def test_partial_evaluate_leaves_what_data_steers_and_what_is_too_long(text):
    check_unchanged(passes.partial_evaluate, text)


def test_manifest_lifetimes_kills_after_the_last_use():
    before = """module(%x: f32[3], %unused: f32[], %c: bool[]) {
      %a = exp(%x)
      %y = if(%c) block() { %b = neg(%a) %d = abs(%b) yield %d } block() { yield %x }
      return %y
    }"""
    after = """module(%x: f32[3], %unused: f32[], %c: bool[]) {
      kill(%unused)
      %a = exp(%x)
      %y = if(%c) block() { %b = neg(%a) %d = abs(%b) kill(%b) yield %d } block() { yield %x }
      kill(%x) kill(%c) kill(%a)
      return %y
    }"""
    check(passes.manifest_lifetimes, before, after)
    check(passes.manifest_lifetimes, after, after)
    check(passes.dead_code_elimination, after, before)


def test_dynamic_to_static_gives_a_reshape_and_its_callers_static_types():
    main = "module(%x: f32[6]) { %a = call f(%x) %y = neg(%a) return %y }"
    check(
        passes.dynamic_to_static,
        main
        + """function f(%x: f32[6]) -> [r, s](f32[r, s]) {
          %shape = add(i64[2]{1, 2}, i64[]{1})
          read_sizes(%shape) defines(a, b)
          %y = reshape(%x) shape=[a, b]
          return %y
        }""",
        main + "function f(%x: f32[6]) -> (f32[2, 3]) { %y = reshape(%x) shape=[2, 3] return %y }",
    )


@pytest.mark.parametrize("shape", ["2, 2", "-2, -3"])
def test_dynamic_to_static_leaves_a_wrong_size_to_the_run(shape):
    module = kiln.parse(f"""module(%x: f32[3], %c: bool[]) {{
      %y = if(%c) block() {{ yield %x }} block() {{
        read_sizes(i64[2]{{{shape}}}) defines(a, b)
        %r = reshape(%x) shape=[a, b]
        %s = reduce_sum(%r) axes=(0) keep_dims=0
        yield %s
      }}
      return %y
    }}""")
    result = passes.dynamic_to_static(module)
    np.testing.assert_array_equal(kiln.interpret(result, {"x": X, "c": np.array(True)})[0], X)
    with pytest.raises(kiln.InputError):
        kiln.interpret(result, {"x": X, "c": np.array(False)})


def test_infer_type_replaces_a_type_that_is_more_general_than_need_be():
    rest = "block() { yield %x } block() { %b = exp(%x) yield %b } %y = concat(%a, %a) axis=0 return %y }"
    before = "module(%x: f32[3], %c: bool[]) { %a: f32[s] = if(%c) defines(s) " + rest
    check(passes.infer_type, before, "module(%x: f32[3], %c: bool[]) { %a: f32[3] = if(%c) " + rest)
    assert passes.infer_type(kiln.parse(before)) != kiln.parse(before)


def test_dead_code_elimination_drops_closures_calls_and_results():
    check(
        passes.dead_code_elimination,
        """module(%x: f32[3], %c: bool[]) {
          %f = closure() block(%v: f32[3]) { yield %v }
          %called = call square(%x)
          %a, %b = if(%c) block() { %e = exp(%x) yield %x, %e } block() { %n = neg(%x) yield %n, %called }
          %p, %q, %r, %stack = loop(%a, %x, %b) defines(i < 4) block(%u, %v, %w) {
            %sum = add(%u, %v)
            %next = sin(%v)
            %idle = add(%w, %u)
            yield %sum, %next, %idle, %sum
          }
          %y, %z = region(%p, %r) block(%s, %t) { %k = abs(%s) %l = abs(%t) yield %k, %l }
          return %y
        }"""
        + SQUARE,
        """module(%x: f32[3], %c: bool[]) {
          %a = if(%c) block() { yield %x } block() { %n = neg(%x) yield %n }
          %p, %q = loop(%a, %x) defines(i < 4) block(%u, %v) {
            %sum = add(%u, %v)
            %next = sin(%v)
            yield %sum, %next
          }
          %y = region(%p) block(%s) { %k = abs(%s) yield %k }
          return %y
        }"""
        + SQUARE,
    )


def test_rewrites_of_single_nodes_reach_into_functions_and_closures():
    def text(nodes):
        return f"""module(%x: f32[3]) {{ %y = call f(%x) return %y }}
        function f(%x: f32[3]) {{
          %g = closure() block(%v: f32[3]) {{ {nodes} yield %w }}
          %y = apply(%g, %x)
          return %y
        }}"""

    before = text("%c = add(f32[]{1}, f32[]{2}) %w = mul(%v, %c)")
    check(passes.fold_constant, before, text("%w = mul(%v, f32[]{3})"))
